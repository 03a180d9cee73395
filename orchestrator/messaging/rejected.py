"""Messages that could not be used: listing, replaying and discarding them."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime

from sqlalchemy import bindparam, select, update

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.messaging.corrected_files import text_of_correction
from orchestrator.messaging.corrections import check_correction, earlier_runs_of, remember_original
from orchestrator.messaging.formats import read_message
from orchestrator.messaging.intake import admit
from orchestrator.messaging.posting import message_in, outgoing, post
from orchestrator.model.message_text import body_for, text_of, with_plain_line_ends
from orchestrator.model.messages import JSON, Delivery, Message, apparent_type
from orchestrator.model.portions import in_portions
from orchestrator.model.problems import NotFound, Refusal
from orchestrator.runs.endings import note_progress
from orchestrator.runs.records import runs_by_id
from orchestrator.store.audit import Actor, BulkEntry, Subject
from orchestrator.store.database import Store
from orchestrator.store.queries import among
from orchestrator.store.tables import rejections
from orchestrator.store.transaction import Row, Transaction

_IS_OPEN = rejections.c.settled_at.is_(None)
_FIND = select(rejections).where(rejections.c.id == bindparam("number"))
_AMONG = select(rejections).where(among(rejections.c.id))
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
    settled_at: datetime | None
    settled_as: str | None
    """Who has replayed or discarded it, and what it has become."""
    run_id: int | None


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
    settled = {name: getattr(row, name) for name in ("settled_at", "settled_as", "run_id")}
    return WholeRejection(**listed, **settled, body=body, body_base64=exact)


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
        entry = BulkEntry(actor, "replay", "rejection")
        result = _replay_together(tx, revision, entry, [_find_open(tx, number)], correction)[number]
    if isinstance(result, Refusal):
        raise result
    return result


def replay_all(
    store: Store, catalog: Catalog, actor: Actor, numbers: Sequence[int], correction: Message | None = None
) -> Iterator[tuple[int, int | str | Refusal]]:
    """Many to a commit, but so few that nodes do not wait long for the store."""
    entry = BulkEntry(actor, "replay", "rejection")
    for some in in_portions(numbers, _REPLAYS_AT_ONCE):
        results: list[tuple[int, int | str | Refusal]] = []
        with catalog.writing(store) as (tx, revision):
            while some:
                rows = _independent(tx, some[:1] if correction else some)
                try:
                    done = _replay_together(tx, revision, entry, rows or [_find_open(tx, some[0])], correction)
                except Refusal as refusal:
                    done = {some[0]: refusal}
                results += [(number, done[number]) for number in some[: len(done)]]
                some = some[len(done) :]
        yield from results


def _independent(tx: Transaction, numbers: Sequence[int]) -> list[Row]:
    """Returns the first few, for as long as they are open and none has the message_id of an earlier one."""
    found = {row.id: row for row in tx.rows_among(_AMONG, numbers) if not row.settled_at}
    rows: dict[object, Row] = {}
    for number in numbers:
        if not (row := found.get(number)) or (row.message_id or number) in rows:
            break
        rows[row.message_id or number] = row
    return list(rows.values())


def _replay_together(
    tx: Transaction, revision: Revision, entry: BulkEntry, rows: Sequence[Row], correction: Message | None
) -> dict[int, int | str | Refusal]:
    """Only a correction that may not be made raises a Refusal, and that before anything has changed."""
    originals = {row.id: message_in(row) for row in rows}
    earlier = earlier_runs_of(tx, originals)
    results: dict[int, int | str | Refusal] = {}
    deliveries = {}
    for row in rows:
        message = original = originals[row.id]
        if correction:
            message = original.but(body=correction.body, content_type=correction.content_type)
        if row.is_outgoing and (message.is_result or message.queue not in revision.consumed_queues):
            post(tx, [outgoing(message)])  # It is a message of ours that the broker has refused.
            results[row.id] = f"a message to {message.queue}"
            continue
        if message.body != original.body:
            check_correction(tx, revision, row, message, earlier.get(row.id))
        try:
            if row.id in earlier:
                results[row.id] = earlier[row.id]
            else:
                deliveries[row.id] = Delivery(message, read_message(message), row.parent_id)
        except Refusal as refusal:
            results[row.id] = refusal
    results |= admit(tx, revision, deliveries, is_replay=True)
    settled, refused, subjects, detail = [], [], [], ""
    for row in rows:
        result = results[row.id]
        run_id = result if isinstance(result, int) else None
        subjects.append(Subject(f"rejection {row.id}", run_id))
        is_edited = correction and correction.body != originals[row.id].body
        if isinstance(result, Refusal):
            refused.append({"number": row.id, "reason": str(result)})
            results[row.id] = Refusal(f"rejection {row.id} still cannot be used: {result}")
            detail = "it still cannot be used"
            continue
        if correction and run_id and row.id in deliveries:
            remember_original(tx, revision, originals[row.id], run_id)
        detail = f"as {f'run {run_id}' if run_id else result}, {'edited' if is_edited else 'unchanged'}"
        settled.append((row, f"replayed {detail}, by {entry.actor}", run_id))
    entry.add(tx, subjects, detail)
    tx.change_each(_CHANGE, [] if correction else refused)
    _settle(tx, revision, settled)
    return results


def discard(store: Store, catalog: Catalog, actor: Actor, numbers: Sequence[int]) -> None:
    """A portion with one that is not open is refused, and so are those after it."""
    entry = BulkEntry(actor, "discard", "rejection")
    for some in in_portions(list(dict.fromkeys(numbers)), _PAGE):
        with catalog.writing(store) as (tx, revision):
            _settle(tx, revision, [(_find_open(tx, number), f"discarded by {actor}", None) for number in some])
            entry.add(tx, [Subject(f"rejection {number}") for number in some])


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


def _settle(tx: Transaction, revision: Revision, settled: Sequence[tuple[Row, str, int | None]]) -> None:
    """Each comes with how it is settled, and its run. Until now, its parent's tree has counted it as a failure."""
    changes = [{"number": row.id, "settled_at": tx.now, "settled_as": how, "run_id": run} for row, how, run in settled]
    tx.change_each(_CHANGE, changes)
    for parent in runs_by_id(tx, {row.parent_id for row, _, _ in settled if row.parent_id}):
        note_progress(tx, revision, parent)
