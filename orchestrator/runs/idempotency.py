"""Keys say that a firing or a message has been seen before."""

from collections.abc import Collection, Mapping
from hashlib import blake2b

from sqlalchemy import bindparam, delete, insert, select

from orchestrator.model.fields import to_json
from orchestrator.model.messages import Firing, Message
from orchestrator.schedule.local_time import seconds_of
from orchestrator.store.queries import among
from orchestrator.store.tables import keys
from orchestrator.store.transaction import Row, Transaction

_BEFORE = (
    select(keys)
    .where(keys.c.key > bindparam("low"), keys.c.key < bindparam("high"))
    .order_by(keys.c.key.desc())
    .limit(1)
)
_FIND = select(keys).where(among(keys.c.key))
_FORGET = delete(keys).where(among(keys.c.key))
_LONGEST_IDS = 1000
# Keys sort as text. No timer has fired before this second, in 2001.
_TEN_DIGITS = 10**9
INSERT_KEY = insert(keys)


# Each key starts with its orchestration's name and a space, so that a rename finds them all in one range.
def _before_the_second(identifier: str) -> str:
    return f"{identifier} firing "


def firing_key(firing: Firing) -> str:
    return f"{_before_the_second(firing.identifier)}{seconds_of(firing.due_at)}"


def message_key(message: Message, identifier: str, kind: str = "request") -> str:
    ids = to_json([message.queue, message.message_id or [message.place_in_stream]])
    # PostgreSQL indexes no long text, and takes no NUL.
    name = identifier.replace("\0", "\\0")
    return f"{name} {kind} {ids.decode() if len(ids) <= _LONGEST_IDS else digest_of(ids).hex()}"


def digest_of(body: bytes) -> bytes:
    return blake2b(body, digest_size=16).digest()


def find_keys(tx: Transaction, wanted: Collection[str]) -> dict[str, Row]:
    return {row.key: row for row in tx.rows_among(_FIND, wanted)}


def forget_keys(tx: Transaction, unwanted: Collection[str]) -> None:
    tx.change_among(_FORGET, unwanted)


def has_overtaken(tx: Transaction, firing: Firing, arrived: Collection[str]) -> bool:
    """Whether the firing that was sent before it is still on its way, perhaps to another node."""
    before = tx.first(_BEFORE, low=_before_the_second(firing.identifier), high=firing_key(firing))
    return bool(before and before.run_id is None and before.key not in arrived)


def firings_between(
    tx: Transaction, identifier: str, first: int, last: int, most: int | None = None
) -> dict[int, int | None]:
    """The run of each firing that has been sent, by the second at which it was due."""
    prefix = _before_the_second(identifier)
    low, high = (f"{prefix}{max(second, _TEN_DIGITS)}" for second in (first, last))
    rows = tx.rows(
        select(keys.c.key, keys.c.run_id).where(keys.c.key >= low, keys.c.key <= high).order_by(keys.c.key).limit(most)
    )
    return {int(row.key.removeprefix(prefix)): row.run_id for row in rows}


def assign_firings(tx: Transaction, run_ids: Mapping[Firing, int | None]) -> None:
    """Says which run answers for each firing. None marks one that is sent and not yet received."""
    by_key = {firing_key(firing): run_id for firing, run_id in run_ids.items()}
    forget_keys(tx, by_key)
    tx.change_each(INSERT_KEY, [{"key": key, "run_id": run_id} for key, run_id in by_key.items()])
