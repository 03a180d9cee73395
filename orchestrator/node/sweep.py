"""What the mere passing of time does to waiting runs."""

from datetime import timedelta

from sqlalchemy import bindparam, exists, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.outbox import withdraw_expired
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import ACTIVE_STATES, Hold, State
from orchestrator.runs.endings import end_runs
from orchestrator.runs.overlap import release_firings
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among, fixed
from orchestrator.store.records import RUNS
from orchestrator.store.tables import alerts, cleanups, outbox, runs, watches
from orchestrator.store.transaction import Row, Transaction
from orchestrator.timers.deadlines import check_deadlines
from orchestrator.timers.firings import apply_overlap

_PORTION = 2000
_now = bindparam("now", type_=Instant)
_WAKING = RUNS.where(runs.c.wake_at <= _now).order_by(runs.c.wake_at).limit(_PORTION)
_EXPIRED = RUNS.where(runs.c.expires_at <= _now).order_by(runs.c.expires_at).limit(_PORTION)
_WAKE = update(runs).where(among(runs.c.id)).values(hold=None, wake_at=None)
_HAS_WORK = select(
    exists().where(runs.c.state.in_([fixed(state) for state in ACTIVE_STATES]))
    | exists().where(runs.c.poll_at.is_not(None))
    | exists().where(cleanups.c.due_at <= bindparam("soon", type_=Instant))
    | exists().where(watches.c.wake_at <= bindparam("soon_second"))
    | exists().where(alerts.c.gathered.is_not(None))
    | exists().where(outbox.c.expires_at.is_not(None))
)
_TO_STOP = select(runs.c.id, runs.c.cancelled_by).where(
    runs.c.state == fixed(State.SENDING), runs.c.owner == bindparam("node"), runs.c.cancelled_by.is_not(None)
)


def sweep(tx: Transaction, revision: Revision) -> None:
    withdraw_expired(tx, revision)
    expired = [run for run in tx.rows(_EXPIRED, now=tx.now) if run.state == State.QUEUED]
    end_runs(tx, revision, [(run, _too_late(run, revision)) for run in expired])
    waking = tx.rows(_WAKING, now=tx.now)
    tx.change_among(_WAKE, [run.id for run in waking if run.hold == Hold.DELAY])
    apply_overlap(tx, revision, [run for run in waking if run.hold == Hold.NEWER_FIRING])
    release_firings(tx)
    check_deadlines(tx, revision)


def _too_late(run: Row, revision: Revision) -> Outcome:
    compiled = revision.orchestrations.get(run.identifier)
    rule = "start_within" if compiled and compiled.settings.start_within else "missed is none"
    cause = "the previous firing was still under way" if run.hold == Hold.OVERLAP else run.reason
    reason = f"missed: it could not start by {wall_time(run.expires_at, revision.zone)} ({rule})"
    return Outcome(State.SKIPPED, f"{reason}; {cause}" if cause else reason)


def has_work_in_hand(tx: Transaction) -> bool:
    """Whether the passing of time could change anything."""
    return bool(tx.scalar(_HAS_WORK, soon=tx.now + timedelta(minutes=1), soon_second=tx.second + 60))


def runs_to_stop(tx: Transaction, node: str) -> dict[int, str]:
    """The node's runs that someone has cancelled, and who."""
    return {row.id: row.cancelled_by for row in tx.rows(_TO_STOP, node=node)}
