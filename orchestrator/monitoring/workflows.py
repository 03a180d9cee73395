"""The runs within workflows that need a person."""

from collections.abc import Collection

from sqlalchemy import select

from orchestrator.model.problems import Concern
from orchestrator.model.runs import State
from orchestrator.runs.records import runs, runs_by_id
from orchestrator.store.queries import fixed
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.reasons import obstacles_in
from orchestrator.workflows.running.records import Phase
from orchestrator.workflows.tables import IS_STUCK_UNDOING, workflows

_ITS_PHASE = select(workflows.c.phase).where(workflows.c.run_id == runs.c.workflow_id).scalar_subquery()
IS_IN_NO_WORKFLOW = runs.c.workflow_id.is_(None)
IS_IN_A_RUNNING_WORKFLOW = _ITS_PHASE.in_([fixed(each) for each in (Phase.RUNNING, Phase.STOPPING, Phase.UNDOING)])
_NOT_UNDONE = select(runs.c.id, runs.c.workflow_id).where(
    runs.c.id.in_(select(workflows.c.run_id).where(IS_STUCK_UNDOING)),
    runs.c.state + "" == fixed(State.FAILED),
    IS_IN_A_RUNNING_WORKFLOW,
)


def blocked_workflows(tx: Transaction, listed: Collection[int], most: int) -> list[Concern]:
    """A workflow waits for an inner one whose undo has failed, even when that one is dismissed and so not `listed`."""
    blocked = sorted({row.workflow_id for row in tx.rows(_NOT_UNDONE) if row.id not in listed})[:most]
    obstacles = obstacles_in(tx, blocked)
    return [Concern(f"run {run.id} of {run.identifier}", obstacles[run.id]) for run in runs_by_id(tx, blocked)]
