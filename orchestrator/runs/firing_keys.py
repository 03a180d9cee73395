"""The keys of firings, which record what was sent and which run answers for it."""

from collections.abc import Collection, Mapping

from sqlalchemy import bindparam, select

from orchestrator.model.messages import Firing
from orchestrator.runs.idempotency import INSERT_KEY, firing_key, firing_prefix, forget_keys
from orchestrator.runs.tables import keys
from orchestrator.store.transaction import Transaction

_BEFORE = (
    select(keys)
    .where(keys.c.key > bindparam("low"), keys.c.key < bindparam("high"))
    .order_by(keys.c.key.desc())
    .limit(1)
)
_BETWEEN = (
    select(keys.c.key, keys.c.run_id)
    .where(keys.c.key >= bindparam("low"), keys.c.key <= bindparam("high"))
    .order_by(keys.c.key)
    .limit(bindparam("most"))
)
_ALL = 2**31 - 1
# Keys sort as text. No timer has fired before this second, in 2001.
_TEN_DIGITS = 10**9


def has_overtaken(tx: Transaction, firing: Firing, arrived: Collection[str]) -> bool:
    """Whether the firing that was sent before it is still on its way, perhaps to another node."""
    before = tx.first(_BEFORE, low=firing_prefix(firing.identifier), high=firing_key(firing))
    return bool(before and before.run_id is None and before.key not in arrived)


def last_firing_by(tx: Transaction, identifier: str, second: int) -> int | None:
    """Returns when the latest firing was due that has been sent or skipped, up to that second."""
    found = tx.first(_BEFORE, low=firing_prefix(identifier), high=f"{firing_prefix(identifier)}{second + 1}")
    return int(found.key.rpartition(" ")[2]) if found else None


def firings_between(
    tx: Transaction, identifier: str, first: int, last: int, most: int | None = None
) -> dict[int, int | None]:
    """The run of each firing that has been sent, by the second at which it was due."""
    rows = tx.rows(_BETWEEN, **_range(identifier, first, last, most))
    return {int(row.key.rpartition(" ")[2]): row.run_id for row in rows}


def prefetch_firings(tx: Transaction, identifier: str, first: int, last: int) -> None:
    tx.prefetch(_BETWEEN, **_range(identifier, first, last, None))


def _range(identifier: str, first: int, last: int, most: int | None) -> dict[str, object]:
    low, high = (f"{firing_prefix(identifier)}{max(second, _TEN_DIGITS)}" for second in (first, last))
    return {"low": low, "high": high, "most": _ALL if most is None else most}


def assign_firings(tx: Transaction, run_ids: Mapping[Firing, int | None]) -> None:
    """Says which run answers for each firing. None marks one that is sent and not yet received."""
    by_key = {firing_key(firing): run_id for firing, run_id in run_ids.items()}
    forget_keys(tx, by_key)
    tx.change_each(INSERT_KEY, [{"key": key, "run_id": run_id} for key, run_id in by_key.items()])
