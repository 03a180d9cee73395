"""What a running workflow is waiting for. This is worked out when it is read."""

from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import select

from orchestrator.model.runs import State
from orchestrator.runs.records import runs
from orchestrator.runs.run import Run
from orchestrator.runs.trees import trees_of
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.configuration.definitions import StepState
from orchestrator.workflows.running.ending import why_stopped
from orchestrator.workflows.running.records import (
    STEPS,
    ItemState,
    Phase,
    StepRecord,
    Workflow,
    as_records,
    items_in,
    workflows_of,
)
from orchestrator.workflows.tables import IS_STUCK_UNDOING, steps, workflows

_MOST_NAMED = 3
_OPEN_STEPS = STEPS.where(
    among(steps.c.execution_id), steps.c.passed_at.is_(None), steps.c.state.in_([StepState.RUNNING, StepState.WAITING])
).order_by(steps.c.id)
_MEMBERS = select(runs.c.workflow_id, runs.c.id, runs.c.identifier).where(among(runs.c.workflow_id))
_IN_DOUBT = _MEMBERS.where(runs.c.state == fixed(State.UNKNOWN))
_NOT_UNDONE = _MEMBERS.where(
    runs.c.id.in_(select(workflows.c.run_id).where(IS_STUCK_UNDOING)), runs.c.state + "" == fixed(State.FAILED)
)


def explain(tx: Transaction, running: Sequence[Run]) -> dict[int, str]:
    found = workflows_of(tx, [run.id for run in running])
    open_steps: dict[int, list[StepRecord]] = {each.execution_id: [] for each in found.values()}
    for step in as_records(StepRecord, tx.rows_among(_OPEN_STEPS, open_steps)):
        open_steps[step.execution_id].append(step)
    obstacles = obstacles_in(tx, found)
    single = [step.id for each in open_steps.values() for step in each[:_MOST_NAMED] if step.item_count == 1]
    roots = {item.step_id: item.run_id for item in items_in(tx, single, ItemState.RUNNING) if item.run_id}
    trees = trees_of(tx, roots.values())
    deciding = {step_id: trees[root_id].run for step_id, root_id in roots.items()}
    reasons = {
        run_id: _reason(workflow, open_steps[workflow.execution_id], deciding, obstacles.get(run_id))
        for run_id, workflow in found.items()
    }
    return {run.id: reasons.get(run.id) or "its first steps are about to start" for run in running}


def obstacles_in(tx: Transaction, run_ids: Collection[int]) -> dict[int, str]:
    """Returns, for each of these workflows that cannot go on by itself, a run that a person has to settle."""
    found = {
        parent: f"it waits for run {run_id} of {name}, whose undo has failed; repair that run"
        for parent, run_id, name in tx.rows_among(_NOT_UNDONE, run_ids)
    }
    return found | {
        parent: f"it waits for run {run_id} of {name}, which is unknown, and undoes or repeats nothing meanwhile"
        for parent, run_id, name in tx.rows_among(_IN_DOUBT, run_ids)
    }


def _reason(
    workflow: Workflow, open_steps: Sequence[StepRecord], deciding: Mapping[int, Run], obstacle: str | None
) -> str:
    def standing(step: StepRecord) -> str:
        return f"waits for run {run.id}, which is {run.state}" if (run := deciding.get(step.id)) else progress_of(step)

    said = [f'step "{step.name}" {standing(step)}' for step in open_steps[:_MOST_NAMED]]
    said += [f"and {len(open_steps) - _MOST_NAMED:,} more"] if open_steps[_MOST_NAMED:] else []
    now = "it is undoing its steps" if workflow.phase is Phase.UNDOING else "; ".join(said)
    stopped = why_stopped(workflow) if workflow.phase in (Phase.STOPPING, Phase.UNDOING) else None
    return "; ".join(filter(None, [obstacle, now, stopped]))


def progress_of(step: StepRecord) -> str:
    if step.state is StepState.WAITING:
        return step.reason or "waits"
    return f"has {step.done_items:,} of {step.item_count:,} items done" if step.item_count > 1 else "is running"
