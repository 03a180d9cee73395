"""Stops workflows that have failed or been cancelled, and ends the runs of those that are over."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import case, exists, func, select, update

from orchestrator.compiler.settings import History
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import counted
from orchestrator.model.runs import State
from orchestrator.runs.cancelling import cancel_trees
from orchestrator.runs.endings import end_runs
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.trees import trees_of
from orchestrator.store.queries import among
from orchestrator.workflows.configuration.action import workflow_of
from orchestrator.workflows.configuration.definitions import StepDefinition, StepState
from orchestrator.workflows.running.beginning import begin_afresh
from orchestrator.workflows.running.changes import Changes
from orchestrator.workflows.running.inputs import checked_json, named_values
from orchestrator.workflows.running.records import ItemState, Phase, Workflow, items_in, unpassed_steps
from orchestrator.workflows.running.starting import why_impossible
from orchestrator.workflows.running.undoing import hand_up, undo_next
from orchestrator.workflows.running.values import values_for
from orchestrator.workflows.tables import items, signals, steps

_OF_GRAPHS = among(steps.c.execution_id)
_AN_UNPASSED = select(steps.c.execution_id).where(_OF_GRAPHS, steps.c.passed_at.is_(None)).distinct()
_STILL_RUNNING = _AN_UNPASSED.where(steps.c.running_items > 0)
_STATES = (
    select(
        steps.c.execution_id, steps.c.state, func.count(), func.count(case((steps.c.item_count > 0, steps.c.reason)))
    )
    .where(_OF_GRAPHS)
    .group_by(steps.c.execution_id, steps.c.state)
)
_MOST_NAMED = 5
_PARTLY_SKIPPED = "of them with items that a person skipped"
_WITH_WORK_DONE = select(steps.c.id).where(_OF_GRAPHS, steps.c.done_items > 0).order_by(steps.c.id)
_UNUSED_SIGNALS = select(signals.c.run_id, signals.c.name).where(among(signals.c.run_id))
_IS_NOT_HANDED_UP = items.c.execution_id == steps.c.execution_id
_IS_LEFT_TO_UNDO = among(items.c.execution_id), items.c.undo_order.is_not(None)
_THIN_OUT = (
    update(steps).where(steps.c.id.in_(select(items.c.step_id).where(*_IS_LEFT_TO_UNDO))).values(fields=None),
    update(items).where(*_IS_LEFT_TO_UNDO).values(fields=None, outputs=None),
    update(items).where(_OF_GRAPHS, items.c.step_id == steps.c.id, _IS_NOT_HANDED_UP).values(fields=None, outputs=None),
    update(steps).where(_OF_GRAPHS).values(outputs=None, question=None),
    update(steps)
    .where(_OF_GRAPHS, ~exists().where(items.c.step_id == steps.c.id, ~_IS_NOT_HANDED_UP))
    .values(fields=None),
)


def withdraw_steps(changes: Changes, stopping: Sequence[Workflow]) -> None:
    """Closes their waits, and takes back the runs that have not begun. A cancellation stops the others too."""
    tx = changes.tx
    unfinished = unpassed_steps(tx, [each.execution_id for each in stopping])
    opened = changes.open([each for each in unfinished if each.state in (StepState.RUNNING, StepState.WAITING)])
    for record in (step.record for step in opened if step.record.state is StepState.WAITING):
        record.state, record.reason, record.wake_at = StepState.PENDING, None, None
        record.stop_asking()
    running = items_in(tx, [step.record.id for step in opened], ItemState.RUNNING)
    trees = trees_of(tx, [item.run_id for item in running if item.run_id])
    withdrawn, endings, to_cancel = [], [], dict[str, list[int]]()
    for item in running:
        step, tree = changes.steps[item.step_id], trees[item.run_id or 0]
        if by := step.workflow.cancelled_by:
            to_cancel.setdefault(by, []).append(tree.root_id)
        elif tree.is_unsent and not tree.run.attempts:
            item.state, step.record.running_items = ItemState.WAITING, step.record.running_items - 1
            withdrawn.append(item)
            why = f"not started, because another step of its workflow, run {step.workflow.run_id}, had failed"
            endings.append((tree.run, Outcome(State.CANCELLED, why)))
    changes.save_items(withdrawn)
    end_runs(tx, changes.revision, endings)
    for by, root_ids in to_cancel.items():
        cancel_trees(tx, changes.revision, root_ids, by)


def review(changes: Changes, chosen: Sequence[Workflow]) -> None:
    """Takes each to its next phase, if it can. No step may be open."""
    tx = changes.tx
    running, stopping = ([each for each in chosen if each.phase is phase] for phase in (Phase.RUNNING, Phase.STOPPING))
    busy = {row[0] for row in tx.rows_among(_AN_UNPASSED, [each.execution_id for each in running])}
    busy |= {row[0] for row in tx.rows_among(_STILL_RUNNING, [each.execution_id for each in stopping])}
    outcomes = _successes(changes, [each for each in running if each.execution_id not in busy])
    for workflow in (each for each in stopping if each.execution_id not in busy):
        workflow.phase = Phase.UNDOING
    afresh = []
    for workflow in [each for each in chosen if each.phase is Phase.UNDOING]:
        if failure := undo_next(changes, workflow):
            outcomes[workflow.run_id] = _failed_undo(workflow, failure)
        elif workflow.phase is Phase.ENDED and workflow.restarts and not workflow.cancelled_by:
            afresh.append(workflow)
        elif workflow.phase is Phase.ENDED:
            outcomes[workflow.run_id] = _stopped(changes, workflow)
    begin_afresh(changes, afresh)
    with_waits = [each.run_id for each in chosen if each.run_id in outcomes and changes.definition_of(each).has_signals]
    for run_id, name in tx.rows_among(_UNUSED_SIGNALS, with_waits):
        remark = f'; the Signal "{name}" had come, and was not used'
        outcomes[run_id] = outcomes[run_id].but(reason=outcomes[run_id].reason + remark)
    changes.save_workflows()
    end_runs(
        tx,
        changes.revision,
        [(run, outcomes[run.id]) for run in sorted(runs_by_id(tx, outcomes), key=lambda run: run.id)],
    )


def _successes(changes: Changes, done: Sequence[Workflow]) -> dict[int, Outcome]:
    counts = {each.execution_id: Counter[str]() for each in done}
    for execution_id, state, count, with_remarks in changes.tx.rows_among(_STATES, counts):
        counts[execution_id][state] = count
        counts[execution_id][_PARTLY_SKIPPED] += with_remarks if state == StepState.SUCCEEDED else 0
    definitions = {each.run_id: changes.definition_of(each) for each in done}
    giving = [each for each in done if definitions[each.run_id].outputs]
    wanted = [
        (each, (found := definitions[each.run_id]).positions_read_by(found.output_expressions)) for each in giving
    ]
    values = dict(zip((each.run_id for each in giving), values_for(changes, wanted), strict=True))
    outcomes = {}
    for workflow in done:
        try:
            outputs = named_values(definitions[workflow.run_id].outputs, values.get(workflow.run_id, {}))
            checked_json(outputs, "they")
        except Exception as error:  # One run's values must not stall all workflows.
            changes.stop(
                workflow, f"its outputs could not be worked out: {why_impossible(changes.tx, workflow, error)}"
            )
            continue
        workflow.phase = Phase.ENDED
        follows = {"followers": workflow.followers, "has_after": workflow.has_after}
        outcome = Outcome(State.SUCCEEDED, _summary(counts[workflow.execution_id]), outputs=outputs or None)
        outcomes[workflow.run_id] = outcome.but(**follows)
    succeeded = [each for each in done if each.run_id in outcomes]
    hand_up(changes, succeeded)
    _thin_out(changes, succeeded)
    return outcomes


def _summary(counts: Counter[str]) -> str:
    others = {
        _PARTLY_SKIPPED: _PARTLY_SKIPPED,
        StepState.SKIPPED: "skipped",
        StepState.FAILED: "failed, as on_failure allows",
    }
    said = [f"{counts[state]:,} {words}" for state, words in others.items() if counts[state]]
    return ", ".join([f"{counted(counts[StepState.SUCCEEDED], 'step')} succeeded", *said])


def _thin_out(changes: Changes, succeeded: Sequence[Workflow]) -> None:
    """It holds copies of its steps' values, so it drops them if it, or any of its steps, is to keep none."""
    revision, runs = changes.revision, changes.runs_of(succeeded)

    def keeps_none(workflow: Workflow) -> bool:
        names = (runs[workflow.run_id].identifier, *changes.definition_of(workflow).started)
        found = (revision.orchestrations.get(revision.current_name(name)) for name in names)
        return any(each and each.settings.history is History.MINIMAL for each in found)

    execution_ids = [each.execution_id for each in succeeded if keeps_none(each)]
    for statement in _THIN_OUT:
        changes.tx.change_among(statement, execution_ids)


def why_stopped(workflow: Workflow) -> str:
    cancelled = workflow.cancelled_by and f"cancelled by {workflow.cancelled_by}"
    return ", after ".join(filter(None, [cancelled, workflow.failure]))


def _stopped(changes: Changes, workflow: Workflow) -> Outcome:
    reason = why_stopped(workflow)
    if workflow.has_undone:
        defined = changes.definition_of(workflow).steps
        done = (
            defined[row.id - workflow.execution_id]
            for row in changes.tx.rows_among(_WITH_WORK_DONE, [workflow.execution_id])
        )
        lasting = [f'"{step.name}"' for step in done if not (step.undo or _is_undone_within(changes, step))]
        repeats = f", which repeats {', '.join(lasting[:_MOST_NAMED])}{' and more' * bool(lasting[_MOST_NAMED:])}"
        reason += f"; its undoing is complete, and a retry begins it afresh{repeats if lasting else ''}"
    return Outcome(State.CANCELLED if workflow.cancelled_by else State.FAILED, reason, is_final=workflow.is_final)


def _is_undone_within(changes: Changes, step: StepDefinition) -> bool:
    inner = workflow_of(changes.revision.orchestrations.get(step.starts))
    return bool(inner and not inner.repeated)


def _failed_undo(workflow: Workflow, failure: str) -> Outcome:
    # Whoever retries a cancelled workflow, or one within another, wants only the undoing to go on.
    workflow.is_final, workflow.restarts = True, not workflow.cancelled_by and workflow.depth == 1
    way_out = "retry that run, or skip the step, to go on undoing"
    return Outcome(
        State.FAILED, f"{failure}; {way_out}. It was undoing because: {why_stopped(workflow)}", is_final=True
    )
