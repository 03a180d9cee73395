"""Whose turn it is under `<concurrency per>`.

The claim alone decides. It holds each run whose turn has not come, which takes that run out of the ready queue, so a
key with a long backlog delays no other.
"""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, ScalarSelect, and_, bindparam, func, select, update

from orchestrator.model.runs import ACTIVE_STATES, Hold, State
from orchestrator.runs.conditions import HAS_PERMIT
from orchestrator.runs.overlap import is_in_doubt_and_recent
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction

_other = runs.alias("other")
_HAS_SAME_KEY = and_(_other.c.concurrency_key == runs.c.concurrency_key, _other.c.identifier == runs.c.identifier)
_IS_IN_DOUBT = and_(_other.c.state == fixed(State.UNKNOWN), is_in_doubt_and_recent(_other))
_IS_AHEAD = _other.c.state == fixed(State.QUEUED), _other.c.id < runs.c.id, _other.c.has_permit.is_(None)


def _count(*conditions: ColumnElement[bool]) -> ScalarSelect[int]:
    some = select(_other.c.id).where(_HAS_SAME_KEY, *conditions).limit(bindparam("most")).correlate(runs)
    return select(func.count()).select_from(some.subquery()).scalar_subquery()


_TURNS = select(
    runs.c.id,
    runs.c.concurrency_key,
    _count(*_IS_AHEAD)
    + _count(_other.c.state.in_([fixed(State.SENDING), fixed(State.RUNNING)]))
    + _count(_IS_IN_DOUBT),
    select(func.min(_other.c.timeout_at))
    .where(_HAS_SAME_KEY, _IS_IN_DOUBT, _other.c.timeout_at > bindparam("now", type_=Instant))
    .scalar_subquery(),
).where(among(runs.c.id))
_BETWEEN_STEPS = (
    select(runs.c.concurrency_key + "", func.count())
    .where(HAS_PERMIT, runs.c.identifier == bindparam("name"), runs.c.state + "" == fixed(State.QUEUED))
    .group_by(runs.c.concurrency_key)
)
_HOLD = update(runs).where(runs.c.id == bindparam("run")).values(hold=fixed(Hold.KEY))
_A_BLOCKER = select(
    func.coalesce(
        *(
            select(_other.c.id).where(_HAS_SAME_KEY, condition).order_by(_other.c.id).limit(1).scalar_subquery()
            for condition in (
                _other.c.state.in_([fixed(state) for state in ACTIVE_STATES[1:]]),
                _IS_IN_DOUBT,
                and_(_other.c.state == fixed(State.QUEUED), _other.c.hold.is_distinct_from(fixed(Hold.KEY))),
            )
        )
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
