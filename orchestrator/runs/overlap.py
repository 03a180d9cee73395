"""A firing waits while another firing of its timer, or a child of one, is running."""

from collections.abc import Collection, Sequence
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
from orchestrator.runs.records import find_run, runs_by_id
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among, distinct_values, fixed
from orchestrator.store.transaction import Transaction


def is_in_doubt_and_recent(run: FromClause) -> ColumnElement[bool]:
    """An `unknown` run counts as running until its timeout has passed, and while it may still settle itself."""
    now = bindparam("now", type_=Instant)
    return or_(and_(run.c.timeout_at > now, run.c.started_at <= now), run.c.poll_at.is_not(None))


def _ways_of_being_active(run: FromClause) -> list[ColumnElement[bool]]:
    """The conditions are kept apart: each is one range of an index, and their OR would read the whole history."""
    is_active = run.c.state.in_([fixed(state) for state in ACTIVE_STATES])
    return [
        and_(is_active, run.c.hold.is_(None)),
        and_(run.c.state == fixed(State.QUEUED), run.c.hold.in_([fixed(Hold.DELAY), fixed(Hold.KEY)])),
        and_(run.c.state == fixed(State.UNKNOWN), is_in_doubt_and_recent(run)),
    ]


def _is_busy(timer: ColumnElement[str]) -> ColumnElement[bool]:
    other = runs.alias("other")
    return or_(*(exists().where(other.c.timer == timer, way) for way in _ways_of_being_active(other)))


def _active(*conditions: ColumnElement[bool]) -> CompoundSelect[Any]:
    of_timer = select(runs.c.id).where(runs.c.timer == bindparam("timer"), *conditions)
    return union_all(*(of_timer.where(way) for way in _ways_of_being_active(runs)))


_ACTIVE = _active()
_A_BLOCKER = _ACTIVE.limit(1)
_IS_THE_TIMERS_OWN = runs.c.origin != fixed(Origin.ONLINE)
_ONE_OF_ITS_OWN = _active(_IS_THE_TIMERS_OWN).limit(1)
_ONE_BEGUN = _active(_IS_THE_TIMERS_OWN, or_(runs.c.attempts > 0, runs.c.parent_id.is_not(None))).limit(1)
_BUSY_TIMERS = select(runs.c.timer).where(among(runs.c.id), _is_busy(runs.c.timer))
_IS_HELD = runs.c.hold == fixed(Hold.OVERLAP)
_HOLDING_TIMERS = distinct_values(runs.c.timer, _IS_HELD)
_FREE_TIMERS = _HOLDING_TIMERS.where(~_is_busy(_HOLDING_TIMERS.selected_columns.value))
_HELD = _IS_HELD, runs.c.timer == bindparam("of_timer")
_FIRST_HELD = (
    select(runs.c.id, runs.c.due_at, runs.c.parent_id).where(*_HELD).order_by(runs.c.priority, runs.c.due_at).limit(1)
)
_SET_HOLD = update(runs).where(among(runs.c.id))
_RELEASE_CHILDREN = (
    update(runs)
    .where(*_HELD, runs.c.parent_id + 0 > 0, runs.c.due_at == bindparam("of_firing", type_=Instant))
    .values(hold=None)
)


def busy_timers(tx: Transaction, firings: Sequence[Run]) -> set[str]:
    """Returns those of these runs' timers that have a run going."""
    return {row.timer for row in tx.rows_among(_BUSY_TIMERS, [run.id for run in firings], now=tx.now)}


def an_active_run(tx: Transaction, timer: str | None) -> int | None:
    run_id: int | None = tx.scalar(_A_BLOCKER, timer=timer, now=tx.now)
    return run_id


def has_an_active_firing(tx: Transaction, timer: str, *, only_if_begun: bool) -> bool:
    """Returns whether a firing of the timer is running. A run that a person has started does not count."""
    return tx.first(_ONE_BEGUN if only_if_begun else _ONE_OF_ITS_OWN, timer=timer, now=tx.now) is not None


def active_runs(tx: Transaction, timer: str) -> list[Run]:
    return runs_by_id(tx, [row.id for row in tx.rows(_ACTIVE, timer=timer, now=tx.now)])


def hold_for_overlap(tx: Transaction, queued: Sequence[Run]) -> None:
    """Holds these runs until `release_firings` finds their turn. A child of the firing that is running goes at once."""
    tx.change_among(_SET_HOLD, [run.id for run in queued], hold=Hold.OVERLAP)
    for timer in {run.timer for run in queued}:
        if going := find_run(tx, an_active_run(tx, timer)):
            tx.change(_RELEASE_CHILDREN, of_timer=timer, of_firing=going.due_at)


def release_firings(tx: Transaction, names: Collection[str] | None = None) -> None:
    """Lets the oldest waiting firing go, for each of these timers (or of all) that is free.

    Retried children of one firing go together, as they did the first time.
    """
    released = []
    for timer in (row.value for row in tx.rows(_FREE_TIMERS, now=tx.now) if names is None or row.value in names):
        first = tx.rows(_FIRST_HELD, of_timer=timer)[0]
        released.append(first.id)
        if first.parent_id:
            tx.change(_RELEASE_CHILDREN, of_timer=timer, of_firing=first.due_at)
    tx.change_among(_SET_HOLD, released, hold=None)
