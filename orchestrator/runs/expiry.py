"""What the passing of time does to runs: they expire, wake up, or become overdue."""

from datetime import timedelta

from sqlalchemy import bindparam, exists, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import ACTIVE_STATES, Hold, State
from orchestrator.runs.attempts import MARK_MISSED, has_missed_deadline
from orchestrator.runs.endings import end_runs
from orchestrator.runs.firing_policies import EARLIER_FIRING, apply_overlap
from orchestrator.runs.handlers import all_handlers
from orchestrator.runs.overlap import release_firings
from orchestrator.runs.records import RUNS, read_runs
from orchestrator.runs.run import Run
from orchestrator.runs.tables import cleanups, runs
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction

_PORTION = 2000
_now = bindparam("now", type_=Instant)
_WAKING, _EXPIRED, _PAST_DEADLINE = (
    RUNS.where(column <= _now).order_by(column).limit(_PORTION)
    for column in (runs.c.wake_at, runs.c.expires_at, runs.c.overdue_at)
)
_CHANGE = update(runs).where(among(runs.c.id))
_HAS_WORK = select(
    exists().where(runs.c.state.in_([fixed(state) for state in ACTIVE_STATES]))
    | exists().where(runs.c.poll_at.is_not(None))
    | exists().where(runs.c.overdue_at <= bindparam("soon", type_=Instant))
    | exists().where(cleanups.c.due_at <= bindparam("soon", type_=Instant))
)


def expire_and_wake(tx: Transaction, revision: Revision) -> None:
    expired = [run for run in read_runs(tx, _EXPIRED, now=tx.now) if run.state is State.QUEUED]
    end_runs(tx, revision, [(run, _too_late(run, revision)) for run in expired])
    waking = read_runs(tx, _WAKING, now=tx.now)
    tx.change_among(_CHANGE, [run.id for run in waking if run.hold in (Hold.DELAY, Hold.KEY)], hold=None, wake_at=None)
    apply_overlap(tx, revision, [run for run in waking if run.hold is Hold.NEWER_FIRING])
    release_firings(tx)


def _too_late(run: Run, revision: Revision) -> Outcome:
    assert run.expires_at
    compiled = revision.orchestrations.get(run.identifier)
    rule = "start_within" if compiled and compiled.settings.start_within else "missed is none"
    cause = EARLIER_FIRING if run.hold is Hold.OVERLAP else run.reason
    reason = f"missed: it could not start by {wall_time(run.expires_at, revision.zone)} ({rule})"
    return Outcome(State.SKIPPED, f"{reason}; {cause}" if cause else reason)


def mark_overdue(tx: Transaction, revision: Revision) -> list[Run]:
    """Returns the runs that have just passed their deadlines without ending."""
    past = read_runs(tx, _PAST_DEADLINE, now=tx.now)
    late = [run for run in past if run.is_active and run.identifier in revision.deadlines]
    tx.change_among(
        MARK_MISSED, [run.id for run in past if run.identifier in revision.deadlines and has_missed_deadline(run)]
    )
    tx.change_among(_CHANGE, [run.id for run in past], overdue_at=None)
    tx.change_among(_CHANGE, [run.id for run in late], overdue_since=tx.now)
    return late


def has_work_in_hand(tx: Transaction) -> bool:
    """Whether the passing of time could change anything."""
    has_runs = tx.scalar(_HAS_WORK, soon=tx.now + timedelta(minutes=1))
    return bool(has_runs) or any(handlers.has_work(tx) for handlers in all_handlers())
