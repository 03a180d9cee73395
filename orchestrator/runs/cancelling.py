"""Stops runs that have not ended. What one of them starts by succeeding anyway is cancelled as it is enqueued."""

from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import ACTIVE_STATES, WAITING_STEPS, State
from orchestrator.runs.completion_events import News, tell_workflows
from orchestrator.runs.endings import end_runs
from orchestrator.runs.handlers import all_handlers
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs
from orchestrator.runs.trees import members_in, with_rejections
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction

_ASK_TO_STOP = update(runs).where(among(runs.c.id))
_TO_STOP = select(runs.c.id, runs.c.cancelled_by).where(
    runs.c.state == fixed(State.SENDING), runs.c.owner == bindparam("node"), runs.c.cancelled_by.is_not(None)
)


def cancel_runs(
    tx: Transaction, revision: Revision, chosen: Sequence[Run], by: str, *, is_replaced: bool = False
) -> None:
    """A queued run ends at once, and a running one is marked for a node to stop.

    A run that only waits for others, such as a cycle, ends at once and takes the trees that it waits for with it.
    A workflow ends only when it has cancelled and undone its steps.
    `is_replaced` says that it is a newer firing which cancels them.
    """
    tx.change_among(_ASK_TO_STOP, [run.id for run in chosen], cancelled_by=by)
    tell_workflows(tx, [run.id for run in chosen if run.state is State.RUNNING and run.is_workflow], News.CANCELLED)
    running = [run for run in chosen if run.state is State.RUNNING and not run.is_workflow]
    tx.change_among(_ASK_TO_STOP, [run.id for run in running if run.step not in WAITING_STEPS], poll_at=tx.now)
    waiting = [run for run in running if run.step in WAITING_STEPS]
    # A cycle first takes back its queued jobs, or those that were chosen with it would count as failed.
    root_ids = (
        [each for handlers in all_handlers() for each in handlers.stop_waiting(tx, waiting, is_replaced)]
        if waiting
        else []
    )
    outcome = Outcome(State.CANCELLED, f"cancelled by {by} while it was queued")
    end_runs(tx, revision, [(run, outcome) for run in chosen if run.state is State.QUEUED])
    end_runs(tx, revision, [(run, Outcome(State.CANCELLED, f"cancelled by {by}")) for run in waiting])
    if is_replaced and (leaders := runs_by_id(tx, {each for run in chosen for each in run.root_ids})):
        # Nobody will repair a firing that a newer one has replaced, so nothing should go on waiting for it.
        for handlers in all_handlers():
            handlers.cancel_followers(tx, revision, [run for run in leaders if run.state is State.SUCCEEDED], by)
    if root_ids:
        cancel_trees(tx, revision, root_ids, by, is_replaced=is_replaced)


def cancel_trees(
    tx: Transaction, revision: Revision, root_ids: Collection[int], by: str, *, is_replaced: bool = False
) -> None:
    """Members that are `unknown`, or have a rejected Request, are marked too, so that settling them starts nothing."""
    tx.change_among(_ASK_TO_STOP, with_rejections(tx, root_ids), cancelled_by=by)
    cancel_runs(tx, revision, members_in(tx, root_ids, (*ACTIVE_STATES, State.UNKNOWN)), by, is_replaced=is_replaced)


def runs_to_stop(tx: Transaction, node: str) -> dict[int, str]:
    """Returns who has cancelled each of the runs that this node is performing."""
    return {row.id: row.cancelled_by for row in tx.rows(_TO_STOP, node=node)}
