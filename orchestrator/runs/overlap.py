"""A firing waits while another firing of its timer, or a child of one, is under way."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    FromClause,
    and_,
    bindparam,
    exists,
    or_,
    select,
    union_all,
    update,
)

from orchestrator.model.runs import ACTIVE_STATES, Hold, Origin, State
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among, distinct_values, fixed
from orchestrator.store.tables import runs, timers
from orchestrator.store.transaction import Row, Transaction


def is_in_doubt_and_recent(run: FromClause) -> ColumnElement[bool]:
    """An `unknown` run counts as under way until its timeout has passed, and while it may still settle itself."""
    now = bindparam("now", type_=Instant)
    return or_(and_(run.c.timeout_at > now, run.c.started_at <= now), run.c.poll_at.is_not(None))


def _ways_of_being_under_way(run: FromClause) -> list[ColumnElement[bool]]:
    """Kept apart, since each is one range of an index, and an OR of them would read the timer's whole history."""
    is_active = run.c.state.in_([fixed(state) for state in ACTIVE_STATES])
    return [
        and_(is_active, run.c.hold.is_(None)),
        and_(run.c.state == fixed(State.QUEUED), run.c.hold.in_([fixed(Hold.DELAY)])),
        and_(run.c.state == fixed(State.UNKNOWN), is_in_doubt_and_recent(run)),
    ]


_other = runs.alias("other")
_IS_HELD = runs.c.hold == fixed(Hold.OVERLAP)
_IS_BUSY = or_(
    *(exists().where(_other.c.timer == timers.c.identifier, way) for way in _ways_of_being_under_way(_other))
)
_BUSY_TIMERS = select(timers.c.identifier).where(among(timers.c.identifier), _IS_BUSY)


def _under_way(*conditions: ColumnElement[bool]) -> CompoundSelect[Any]:
    of_timer = select(runs.c.id).where(runs.c.timer == bindparam("timer"), *conditions)
    return union_all(*(of_timer.where(way) for way in _ways_of_being_under_way(runs)))


_ACTIVE_STATES = _under_way()
_A_BLOCKER = _ACTIVE_STATES.limit(1)
_IS_THE_TIMERS_OWN = runs.c.origin != fixed(Origin.ONLINE)
_ONE_OF_ITS_OWN = _under_way(_IS_THE_TIMERS_OWN).limit(1)
_ONE_BEGUN = _under_way(_IS_THE_TIMERS_OWN, or_(runs.c.attempts > 0, runs.c.parent_id.is_not(None))).limit(1)
_HOLDING_TIMERS = distinct_values(runs.c.timer, _IS_HELD)
_FIRST_HELD = (
    select(runs.c.id)
    .where(_IS_HELD, runs.c.timer == bindparam("timer"))
    .order_by(runs.c.priority, runs.c.due_at)
    .limit(1)
)
_RELEASE = update(runs).where(among(runs.c.id)).values(hold=None)


def busy_timers(tx: Transaction, names: Collection[str]) -> set[str]:
    return {row.identifier for row in tx.rows_among(_BUSY_TIMERS, names, now=tx.now)}


def a_run_under_way(tx: Transaction, timer: str) -> int | None:
    run_id: int | None = tx.scalar(_A_BLOCKER, timer=timer, now=tx.now)
    return run_id


def has_a_firing_under_way(tx: Transaction, timer: str, *, only_if_begun: bool) -> bool:
    """What a person has started does not count."""
    return tx.first(_ONE_BEGUN if only_if_begun else _ONE_OF_ITS_OWN, timer=timer, now=tx.now) is not None


def runs_under_way(tx: Transaction, timer: str) -> list[int]:
    rows: list[Row] = list(tx.rows(_ACTIVE_STATES, timer=timer, now=tx.now))
    return [row.id for row in rows]


def release_firings(tx: Transaction, names: Collection[str] | None = None) -> None:
    """Lets the oldest waiting firing go, for each of these timers (or of all) that is free."""
    holding = {row.value for row in tx.rows(_HOLDING_TIMERS)}
    if names is not None:
        holding.intersection_update(names)
    free = holding - busy_timers(tx, holding)
    tx.change_among(_RELEASE, [tx.scalar(_FIRST_HELD, timer=timer) for timer in free])
