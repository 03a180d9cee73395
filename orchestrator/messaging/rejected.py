"""Messages that could not be used: listing, replaying and discarding them."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime

from sqlalchemy import bindparam, select, update

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.messaging.corrected_files import text_of_correction
from orchestrator.messaging.corrections import check_correction, earlier_run_of, remember_original
from orchestrator.messaging.formats import read_message
from orchestrator.messaging.intake import admit
from orchestrator.messaging.posting import message_in, outgoing, post
from orchestrator.model.message_text import body_for, text_of, with_plain_line_ends
from orchestrator.model.messages import JSON, Delivery, Message, apparent_type
from orchestrator.model.portions import in_portions
from orchestrator.model.problems import NotFound, Refusal
from orchestrator.runs.endings import note_progress
from orchestrator.runs.records import find_run
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.store.tables import rejections
from orchestrator.store.transaction import Row, Transaction

_IS_OPEN = rejections.c.settled_at.is_(None)
_FIND = select(rejections).where(rejections.c.id == bindparam("number"))
_CHANGE = update(rejections).where(rejections.c.id == bindparam("number"))
_PAGE = 200
_REPLAYS_AT_ONCE = 50


@dataclass(frozen=True)
class Rejection:
    id: int
    received_at: datetime
    reason: str
    queue: str
    message_id: str | None
    content_type: str | None


@dataclass(frozen=True)
class WholeRejection(Rejection):
    body: str
    body_base64: str | None
    """The exact body. It is given only if its bytes are not that text in UTF-8."""


_LISTED = select(*(rejections.c[each.name] for each in fields(Rejection)))


def open_rejections(store: Store, after: int = 0) -> Iterator[Rejection]:
    """Lists the rejections that are neither replayed nor discarded, the oldest first."""
    while True:
        with store.read() as tx:
            rows = tx.rows(_LISTED.where(_IS_OPEN, rejections.c.id > after).order_by(rejections.c.id).limit(_PAGE))
        if not rows:
            return
        yield from (Rejection(*row) for row in rows)
        after = rows[-1].id


def whole_rejection(store: Store, number: int) -> WholeRejection:
    with store.read() as tx:
        row = _find(tx, number)
    body = text_of(row.body) or row.body.decode(errors="replace")
    exact = None if body.encode() == row.body else base64.b64encode(row.body).decode()
    listed = {each.name: getattr(row, each.name) for each in fields(Rejection)}
    return WholeRejection(**listed, body=body, body_base64=exact)


def body_of(store: Store, number: int) -> bytes:
    with store.read() as tx:
        return bytes(_find(tx, number).body)


def correction_from(store: Store, number: int, text: str, content_type: str | None = None) -> Message:
    """The text that a person has edited, in the encoding and with the line ends of the rejected message."""
    return Message("", body_for(text, body_of(store, number)), content_type or apparent_type(text.encode()))


def correction_from_file(store: Store, number: int, saved: Message) -> Message:
    text = with_plain_line_ends(text_of_correction(saved.body, body_of(store, number)))
    return correction_from(store, number, text, JSON if saved.is_json else None)


def replay(store: Store, catalog: Catalog, actor: Actor, number: int, correction: Message | None = None) -> int | str:
    """Returns its run, or what else became of it. If it still cannot be used it stays, and the reason is raised."""
    with catalog.writing(store) as (tx, revision):
        row = _find_open(tx, number)
        message = original = message_in(row)
        if correction:
            message = original.but(body=correction.body, content_type=correction.content_type)
        if row.is_outgoing and (message.is_result or message.queue not in revision.consumed_queues):
            return _send_again(tx, revision, actor, row, message)
        earlier = earlier_run_of(tx, original)
        if message.body != original.body:
            check_correction(tx, revision, row, message, earlier)
        result = earlier or _admit(tx, revision, message, row.parent_id)
        if correction and isinstance(result, int) and not earlier:
            remember_original(tx, revision, original, result)
        record(tx, actor, "replay", f"rejection {number}")
        if not isinstance(result, Refusal):
            kept_as = f"run {result}" if isinstance(result, int) else result
            _settle(tx, revision, row, f"replayed as {kept_as}")
            return result
        if not correction:
            tx.change(_CHANGE, number=number, reason=str(result))
    raise Refusal(f"rejection {number} still cannot be used: {result}")


def replay_all(
    store: Store, catalog: Catalog, actor: Actor, numbers: Sequence[int], correction: Message | None = None
) -> Iterator[tuple[int, int | str | Refusal]]:
    """Many to a commit, but so few that nodes do not wait long for the store."""
    for some in in_portions(numbers, _REPLAYS_AT_ONCE):
        catalog.load(store)
        results: list[tuple[int, int | str | Refusal]] = []
        with store.as_one() as joined:
            for number in some:
                try:
                    results.append((number, replay(joined, catalog, actor, number, correction)))
                except Refusal as refusal:
                    results.append((number, refusal))
        yield from results


def discard(store: Store, catalog: Catalog, actor: Actor, number: int) -> None:
    with catalog.writing(store) as (tx, revision):
        _settle(tx, revision, _find_open(tx, number), f"discarded by {actor}")
        record(tx, actor, "discard", f"rejection {number}")


def _send_again(tx: Transaction, revision: Revision, actor: Actor, row: Row, message: Message) -> str:
    """Sends again a message of ours that the broker has refused."""
    post(tx, [outgoing(message)])
    record(tx, actor, "replay", f"rejection {row.id}")
    result = f"a message to {message.queue}"
    _settle(tx, revision, row, f"replayed as {result}")
    return result


def _admit(tx: Transaction, revision: Revision, message: Message, parent_id: int | None) -> int | str | Refusal:
    try:
        content = read_message(message)
    except Refusal as refusal:
        return refusal
    return admit(tx, revision, {0: Delivery(message, content, parent_id)}, is_replay=True)[0]


def _find(tx: Transaction, number: int) -> Row:
    row = tx.first(_FIND, number=number)
    if row is None:
        raise NotFound(f"there is no rejection {number}; `orchestrator rejected list` shows them")
    return row


def _find_open(tx: Transaction, number: int) -> Row:
    row = _find(tx, number)
    if row.settled_at:
        raise Refusal(f"rejection {number} was already {row.settled_as}")
    return row


def _settle(tx: Transaction, revision: Revision, row: Row, how: str) -> None:
    """What waits for its parent's tree counts it as a failure until now."""
    tx.change(_CHANGE, number=row.id, settled_at=tx.now, settled_as=how)
    if parent := find_run(tx, row.parent_id):
        note_progress(tx, revision, parent)
