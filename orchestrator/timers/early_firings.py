"""Firings that a clock which was ahead has sent, and that have started nothing. They happen at their real time."""

from sqlalchemy import delete

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.tables import outbox
from orchestrator.model.messages import Firing
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Origin, State
from orchestrator.runs.amending import detach_from_timer
from orchestrator.runs.endings import end_runs
from orchestrator.runs.firing_keys import firings_between
from orchestrator.runs.idempotency import firing_key, forget_keys
from orchestrator.runs.records import RUNS, read_runs, runs
from orchestrator.schedule.local_time import instant_at, seconds_of
from orchestrator.store.transaction import Transaction
from orchestrator.timers.plans import SETBACK, rewind_timers

_LAST_SECOND = 10**10 - 1


def follow_clock_back(tx: Transaction, revision: Revision) -> None:
    for timer in rewind_timers(tx):
        _take_back_early_firings(tx, revision, timer)


def _take_back_early_firings(tx: Transaction, revision: Revision, timer: str) -> None:
    ahead = tx.now + SETBACK
    is_early = runs.c.identifier == timer, runs.c.due_at > ahead, runs.c.created_at > ahead
    untried = runs.c.origin == Origin.TIMED, runs.c.attempts == 0, runs.c.retried_by.is_(None), runs.c.tree.is_(None)
    idle = read_runs(tx, RUNS.where(*is_early, *untried, runs.c.state.in_([State.QUEUED, State.SKIPPED])))
    outcome = Outcome(State.CANCELLED, "it was sent while the clock was ahead, and will fire again at its real time")
    end_runs(tx, revision, [(run, outcome) for run in idle if run.state == State.QUEUED])
    idle_ids = {run.id for run in idle}
    # Or a backfill would take them for the real firings' runs.
    detach_from_timer(tx, idle_ids)
    sent = firings_between(tx, timer, seconds_of(ahead), _LAST_SECOND)
    unsent = delete(outbox).where(outbox.c.timer == timer, outbox.c.owner.is_(None), outbox.c.due_at > ahead)
    dues = [row.due_at for row in tx.rows(unsent.returning(outbox.c.due_at))]
    dues += [instant_at(due) for due, run_id in sent.items() if run_id in idle_ids]
    forget_keys(tx, [firing_key(Firing(timer, due)) for due in dues])
