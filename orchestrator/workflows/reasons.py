"""What a running workflow is waiting for. This is worked out when it is read."""

from collections import Counter
from collections.abc import Collection, Sequence

from sqlalchemy import func, select

from orchestrator.model.runs import UNSUCCESSFUL_STATES, State
from orchestrator.runs.reasons import Reasons
from orchestrator.runs.records import runs
from orchestrator.runs.run import Run
from orchestrator.runs.trees import trees_of
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.configuration.definitions import StepState, read_definition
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
from orchestrator.workflows.running.undoing import next_to_undo
from orchestrator.workflows.tables import IS_STUCK_UNDOING, definitions, steps, workflows

_MOST_NAMED = 3
_OPEN_STEPS = STEPS.where(
    among(steps.c.execution_id), steps.c.passed_at.is_(None), steps.c.state.in_([StepState.RUNNING, StepState.WAITING])
).order_by(steps.c.id)
_RUNNING_BY_DEFINITION = (
    select(definitions.c.document, func.count())
    .where(
        runs.c.state == fixed(State.RUNNING),
        workflows.c.run_id == runs.c.id,
        definitions.c.digest == workflows.c.digest,
    )
    .group_by(definitions.c.digest)
)
_MEMBERS = select(runs.c.workflow_id, runs.c.id, runs.c.identifier).where(among(runs.c.workflow_id))
_IN_DOUBT = _MEMBERS.where(runs.c.state == fixed(State.UNKNOWN))
_NOT_UNDONE = _MEMBERS.where(
    runs.c.id.in_(select(workflows.c.run_id).where(IS_STUCK_UNDOING)), (runs.c.state + "").in_(UNSUCCESSFUL_STATES)
)


def explain(tx: Transaction, running: Sequence[Run]) -> dict[int, str]:
    found = workflows_of(tx, [run.id for run in running])
    open_steps: dict[int, list[StepRecord]] = {each.execution_id: [] for each in found.values()}
    for step in as_records(StepRecord, tx.rows_among(_OPEN_STEPS, open_steps)):
        open_steps[step.execution_id].append(step)
    single = [step.id for each in open_steps.values() for step in each[:_MOST_NAMED] if step.item_count == 1]
    of_steps = {item.step_id: item.run_id for item in items_in(tx, single, ItemState.RUNNING)}
    undoing = (each for each in found.values() if each.phase is Phase.UNDOING)
    of_undos = {each.run_id: undo.run_id for each in undoing if (undo := next_to_undo(tx, each)[1])}
    trees = trees_of(tx, [each for each in (*of_steps.values(), *of_undos.values()) if each])
    reasons, obstacles = Reasons(tx), obstacles_in(tx, found)

    def waiting_for(root_id: int | None) -> str | None:
        if not (tree := trees.get(root_id or 0)):
            return None
        why = f" ({reasons.reason_of(tree.run)})" if tree.run.state is State.QUEUED else ""
        return f"waits for run {tree.run.id}, which is {tree.run.state}{why}"

    def reason_of(workflow: Workflow) -> str:
        steps_now = open_steps[workflow.execution_id]
        said = [
            f'step "{each.name}" {waiting_for(of_steps.get(each.id)) or progress_of(each)}'
            for each in steps_now[:_MOST_NAMED]
        ]
        said += [f"and {len(steps_now) - _MOST_NAMED:,} more"] if steps_now[_MOST_NAMED:] else []
        if workflow.phase is Phase.UNDOING:
            said = [
                ", and ".join(filter(None, ["it is undoing its steps", waiting_for(of_undos.get(workflow.run_id))]))
            ]
        stopped = why_stopped(workflow) if workflow.phase in (Phase.STOPPING, Phase.UNDOING) else None
        return "; ".join(filter(None, [obstacles.get(workflow.run_id), *said, stopped]))

    return {
        run.id: (run.id in found and reason_of(found[run.id])) or "its first steps are about to start"
        for run in running
    }


def count_runs_needing(tx: Transaction, identifiers: Collection[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for document, count in tx.rows(_RUNNING_BY_DEFINITION):
        counts.update(dict.fromkeys(read_definition(document).started.intersection(identifiers), count))
    return counts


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


def progress_of(step: StepRecord) -> str:
    if step.state is StepState.WAITING:
        return step.reason or "waits"
    return f"has {step.done_items:,} of {step.item_count:,} items done" if step.item_count > 1 else "is running"
