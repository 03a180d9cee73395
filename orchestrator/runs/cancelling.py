"""Stops runs that have not ended."""

from collections.abc import Sequence

from sqlalchemy import update

from orchestrator.batches.executions import stop_executions
from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import ACTIVE_STATES, WAITING_STEPS, State
from orchestrator.runs.endings import end_runs
from orchestrator.runs.trees import members_in
from orchestrator.store.queries import among
from orchestrator.store.tables import runs
from orchestrator.store.transaction import Row, Transaction

_ASK_TO_STOP = update(runs).where(among(runs.c.id))


def cancel_runs(tx: Transaction, revision: Revision, chosen: Sequence[Row], by: str) -> None:
    """A queued run ends at once. One that is at work is marked, for a node to stop. A cycle takes its jobs with it."""
    tx.change_among(_ASK_TO_STOP, [run.id for run in chosen], cancelled_by=by)
    running = [run for run in chosen if run.state == State.RUNNING]
    tx.change_among(_ASK_TO_STOP, [run.id for run in running if run.step not in WAITING_STEPS], poll_at=tx.now)
    outcome = Outcome(State.CANCELLED, f"cancelled by {by} while it was queued")
    waiting = [run for run in running if run.step in WAITING_STEPS]
    # A cycle first takes back its queued jobs, or those that were chosen with it would count as failed.
    trees = stop_executions(tx, [run.id for run in waiting]) if waiting else []
    end_runs(tx, revision, [(run, outcome) for run in chosen if run.state == State.QUEUED])
    if waiting:
        end_runs(tx, revision, [(run, Outcome(State.CANCELLED, f"cancelled by {by}")) for run in waiting])
        cancel_runs(tx, revision, members_in(tx, trees, ACTIVE_STATES), by)
