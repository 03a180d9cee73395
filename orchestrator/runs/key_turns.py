"""Whose turn it is under `<concurrency per>`.

The claim alone decides. It holds each run whose turn has not come, which takes that run out of the ready queue, so a
key with a long backlog delays no other.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import FromClause, Select, TextClause, bindparam, func, or_, select, update

from orchestrator.model.runs import Hold, State
from orchestrator.runs.conditions import HAS_PERMIT, QUEUED_WITH_KEY, UNFINISHED_WITH_KEY
from orchestrator.runs.overlap import is_in_doubt_and_recent
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction

_other = runs.alias("other")


def first_with_key(run: FromClause, condition: TextClause) -> Select[Any]:
    """Selects the ids of the other runs with this run's key that meet an index's condition, oldest first.

    The key is given as a range, so that no other index seems to PostgreSQL to serve as well.
    """
    has_same_key = _other.c.concurrency_key.between(run.c.concurrency_key, run.c.concurrency_key)
    found = select(_other.c.id).where(has_same_key, condition).correlate(run)
    return found.order_by(_other.c.concurrency_key, _other.c.turn)


_HAS_PERMIT = (
    _other.c.concurrency_key == runs.c.concurrency_key,
    UNFINISHED_WITH_KEY,
    or_(_other.c.state + "" != fixed(State.UNKNOWN), is_in_doubt_and_recent(_other)),
)
_FIRST_QUEUED = first_with_key(runs, QUEUED_WITH_KEY).where(_other.c.has_permit.is_(None))
_heads = _FIRST_QUEUED.add_columns(_other.c.turn).limit(bindparam("most")).subquery("heads")
_TURNS = select(
    runs.c.id,
    runs.c.concurrency_key,
    select(func.count()).where(_heads.c.turn < runs.c.turn).correlate(runs).scalar_subquery()
    + select(func.count()).where(*_HAS_PERMIT).scalar_subquery(),
    select(func.min(_other.c.timeout_at))
    .where(*_HAS_PERMIT, _other.c.state + "" == fixed(State.UNKNOWN))
    .where(_other.c.timeout_at > bindparam("now", type_=Instant))
    .scalar_subquery(),
).where(among(runs.c.id))
_BETWEEN_STEPS = (
    select(runs.c.concurrency_key, func.count())
    .where(HAS_PERMIT, runs.c.identifier == bindparam("name"), runs.c.state + "" == fixed(State.QUEUED))
    .group_by(runs.c.concurrency_key)
)
_HOLD = update(runs).where(runs.c.id == bindparam("run")).values(hold=fixed(Hold.KEY))
_A_BLOCKER = select(
    func.coalesce(
        select(_other.c.id).where(*_HAS_PERMIT).limit(1).scalar_subquery(),
        func.nullif(_FIRST_QUEUED.limit(1).scalar_subquery(), runs.c.id),
    )
).where(runs.c.id == bindparam("run"))


def take_turns(tx: Transaction, identifier: str, most: int, candidates: Sequence[int]) -> list[int]:
    """Returns the candidates whose turn it is, in their order, and holds the others."""
    between_steps = {row[0]: row[1] for row in tx.rows(_BETWEEN_STEPS, name=identifier)}
    held = {
        run_id: doubt_ends_at
        for run_id, key, blockers, doubt_ends_at in tx.rows_among(_TURNS, candidates, most=most, now=tx.now)
        if key and blockers + between_steps.get(key, 0) >= most
    }
    tx.change_each(_HOLD, [{"run": run_id, "wake_at": at} for run_id, at in held.items()])
    return [run_id for run_id in candidates if run_id not in held]


def why_held_for_key(tx: Transaction, run: Run) -> str:
    blocker, field = tx.scalar(_A_BLOCKER, run=run.id, now=tx.now), (run.concurrency_key or "").rpartition(" ")[0]
    return f"waiting for {f'run {blocker}' if blocker else 'an earlier run'}, which has the same {field or 'key'}"
