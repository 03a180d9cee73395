"""What a person does to one step: approving, refusing, and skipping."""

from dataclasses import dataclass

from orchestrator.compiler.catalog import Catalog
from orchestrator.model.fields import Fields, from_json, to_json
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.model.runs import State
from orchestrator.runs.advancing import advance
from orchestrator.runs.records import find_run
from orchestrator.runs.repairs import RETRY, check_given_outputs, why_not_retried
from orchestrator.runs.run import Run
from orchestrator.store.audit import Actor, Subject, record
from orchestrator.store.database import Store
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.configuration.definitions import Kind, StepState
from orchestrator.workflows.given_outputs import check_for_step
from orchestrator.workflows.retrying import check_is_still_a_workflow
from orchestrator.workflows.running.beginning import resume
from orchestrator.workflows.running.changes import Changes, OpenStep
from orchestrator.workflows.running.item_endings import failure_of
from orchestrator.workflows.running.progress import changing, end_if_due
from orchestrator.workflows.running.records import (
    Item,
    ItemState,
    Phase,
    StepRecord,
    Workflow,
    items_in,
    items_of_runs,
    steps_by_id,
    unpassed_steps,
    workflows_of,
)
from orchestrator.workflows.running.step_endings import has_too_large_outputs, move_steps_on

_APPROVED, _REFUSED = _ANSWERS = ("approved", "refused")
"""The first word of the reason of an approval that was answered."""


@dataclass(frozen=True)
class Skipped:
    items: int
    goes_on: bool
    """Whether nothing else that has failed holds the workflow up."""


def answer(store: Store, catalog: Catalog, actor: Actor, run_id: int, name: str, is_approved: bool) -> None:
    """Only the first answer counts. Whoever gives another is told of that one."""
    with catalog.writing(store) as (tx, revision):
        with changing(tx, revision) as changes:
            run, workflow, found = _find_step(changes, run_id, name)
            if changes.definition_of(workflow).steps[found.position].kind is not Kind.APPROVAL:
                raise Refusal(f'the step "{name}" of run {run_id} is not an <approval>')
            if found.state is StepState.WAITING:
                end_if_due(changes, step := changes.open([found])[0])
            if found.state is not StepState.WAITING:
                raise Refusal(f'the approval "{name}" of run {run_id} {_why_closed(run, workflow, found)}')
            state, verb = (StepState.SUCCEEDED, _APPROVED) if is_approved else (StepState.FAILED, _REFUSED)
            at = tx.now.astimezone(revision.zone).isoformat(timespec="seconds")
            outputs = {"By": actor.user, "At": at, "Comment": actor.comment or ""}
            changes.end_step(step, state, f"{verb} by {actor}", outputs)
            workflow.is_final |= not (is_approved or step.definition.may_fail)
        tx.note(f"approval.{verb}", run=run_id, identifier=run.identifier, step=name, by=actor.user)
        record(tx, actor, "approve" if is_approved else "refuse", Subject.of_run(run_id, f"step {name}"))
        advance(tx, revision)


def _why_closed(run: Run, workflow: Workflow, step: StepRecord) -> str:
    if step.state is StepState.PENDING:
        is_going = run.state is State.RUNNING and workflow.phase is Phase.RUNNING
        return "has not been reached yet" if is_going else "is not open, since its workflow has stopped"
    is_answered = (step.reason or "").startswith(_ANSWERS)
    return f"was already {step.reason}" if is_answered else f"is {step.state}: {step.reason}"


def skip_step(
    store: Store,
    catalog: Catalog,
    actor: Actor,
    run_id: int,
    name: str,
    outputs: Fields | None = None,
    item: int | None = None,
) -> Skipped:
    """Counts a failed step, its failed items or its failed undo as done. If no other has failed, it goes on."""
    check_given_outputs(outputs)
    with catalog.writing(store) as (tx, revision):
        with changing(tx, revision) as changes:
            run, workflow, found = _find_step(changes, run_id, name)
            failed = items_in(tx, [found.id], ItemState.FAILED)
            if undo := next((each for each in failed if each.is_undo), None):
                workflow = _skip_undo(changes, actor, undo, outputs, item)
                count, goes_on = 1, True
            else:
                _check_may_skip(run, workflow, found)
                count = _skip(changes, actor, changes.open([found])[0], failed, outputs or None, item)
                move_steps_on(changes)
                goes_on = not _has_failures(changes, workflow)
                if goes_on and run.state is State.RUNNING and workflow.phase is Phase.STOPPING:
                    resume(changes, [workflow])
        if goes_on and (ended := find_run(tx, workflow.run_id)) and not ended.is_active:
            check_is_still_a_workflow(revision, ended)
            if not (why := why_not_retried(tx, [ended]).get(ended.id)):
                RETRY.perform(tx, revision, [ended], str(actor))
            elif _is_still_awaited(tx, ended):
                goes_on = False  # It goes on when the workflow around it is retried.
            else:
                raise Refusal(f"run {ended.id} could not go on: {why}; nothing was changed")
        record(tx, actor, "skip step", Subject.of_run(run_id, f"step {name}{f', item {item}' if item else ''}"))
        advance(tx, revision)
        return Skipped(count, goes_on)


def _is_still_awaited(tx: Transaction, inner: Run) -> bool:
    """Whether a retry of the workflow around it would retry it."""
    item = next(iter(items_of_runs(tx, [inner.root_id] if inner.workflow_id and inner.root_id else [])), None)
    if not item or item.state is not ItemState.FAILED or steps_by_id(tx, [item.step_id])[0].passed_at:
        return False
    return not any(each.has_undone for each in workflows_of(tx, [inner.workflow_id or 0]).values())


def _has_failures(changes: Changes, workflow: Workflow) -> bool:
    defined, unpassed = changes.definition_of(workflow).steps, unpassed_steps(changes.tx, [workflow.execution_id])
    binding = (each for each in unpassed if not defined[each.position].may_fail)
    return any(each.failed_items or each.state is StepState.FAILED for each in binding)


def _check_may_skip(run: Run, workflow: Workflow, step: StepRecord) -> None:
    which = f'the step "{step.name}" of run {run.id}'
    if workflow.phase is Phase.UNDO_FAILED:
        raise Refusal(f"run {run.id} is being undone, so only the step whose undo has failed can be skipped")
    if workflow.has_undone or workflow.phase is Phase.UNDOING:
        raise Refusal(f"run {run.id} has undone its steps, so it cannot go on; `orchestrator retry` begins it afresh")
    if workflow.cancelled_by or run.state is State.CANCELLED:
        raise Refusal(f"run {run.id} was cancelled; `orchestrator retry` lets it go on")
    if step.passed_at:
        raise Refusal(f"{which} is {step.state}, and counts as done already")
    if step.state is not StepState.FAILED and not step.failed_items:
        raise Refusal(f"{which} is {step.state}; only a step that has failed can be skipped")


def _skip(
    changes: Changes, actor: Actor, step: OpenStep, failed: list[Item], outputs: Fields | None, position: int | None
) -> int:
    found, reason = step.record, f"skipped by {actor}"
    chosen = [each for each in failed if position in (None, each.position)]
    if position and not (chosen and step.definition.for_each):
        raise Refusal(f'the step "{found.name}" has no item {position} that has failed')
    kept = from_json(chosen[0].outputs) if chosen and chosen[0].outputs else None
    if outputs or not step.definition.for_each:
        definition, subject = changes.definition_of(step.workflow), f'the step "{found.name}"'
        check_for_step(changes.revision, definition, found.position, outputs or kept or {}, subject, is_undoable=False)
    for item in chosen:
        item.state, item.reason = ItemState.SKIPPED, reason
        item.outputs = to_json(outputs).decode() if outputs else item.outputs
    changes.save_items(chosen)
    found.failed_items, found.done_items = found.failed_items - len(chosen), found.done_items + len(chosen)
    if not step.definition.for_each:
        changes.end_step(step, StepState.SKIPPED, reason, outputs or kept)
    elif not chosen or has_too_large_outputs(step):
        if found.running_items:
            raise Refusal(f'items of the step "{found.name}" are still running; skip it when they have ended')
        changes.end_step(step, StepState.SKIPPED, reason, [outputs] if outputs else [])
    elif found.failed_items:
        found.reason = failure_of(step, next(each for each in failed if each.state is ItemState.FAILED))
    else:
        found.state, found.reason, found.ended_at = StepState.RUNNING, None, None
    return len(chosen)


def _skip_undo(changes: Changes, actor: Actor, undo: Item, outputs: Fields | None, position: int | None) -> Workflow:
    """Returns the workflow that is undoing, which may be one around the step's own."""
    if position not in (None, -undo.position):
        raise Refusal(f"the undo that has failed is that of item {-undo.position}")
    if outputs:
        raise Refusal("an undo has no outputs")
    if not (found := changes.workflows_with({undo.execution_id})):
        raise Refusal("the workflow that was undoing this step is no longer kept")
    [workflow] = found
    undo.state, undo.reason, workflow.restarts = ItemState.SKIPPED, f"skipped by {actor}", False
    changes.save_items([undo])
    return workflow


def _find_step(changes: Changes, run_id: int, name: str) -> tuple[Run, Workflow, StepRecord]:
    if not (run := find_run(changes.tx, run_id)):
        raise NotFound(f"there is no run {run_id}; `orchestrator runs` lists them")
    if not (workflow := changes.workflows_of([run_id]).get(run_id)):
        if run.is_workflow:
            raise Refusal(f"run {run_id} is {run.state}, and its workflow has not begun")
        way_out = f"; it works for the workflow of run {run.workflow_id}" if run.workflow_id else ""
        raise Refusal(f"run {run_id} is not a workflow's{way_out}")
    positions = changes.definition_of(workflow).positions
    if name not in positions:
        raise NotFound(f"run {run_id} has no step {quoted(name)}{hint(name, positions)}")
    return run, workflow, steps_by_id(changes.tx, [workflow.execution_id + positions[name]])[0]
