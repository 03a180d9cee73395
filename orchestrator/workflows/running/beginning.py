"""Begins an attempt of a workflow's run: with a new graph or, after a retry, where the last attempt stopped."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from sqlalchemy import delete, insert, select, update

from orchestrator.model.fields import Fields, from_json, to_json
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State, Step
from orchestrator.runs.endings import end_runs
from orchestrator.runs.idempotency import digest_of
from orchestrator.runs.records import fields_of, runs_by_id, with_dismissed_steps
from orchestrator.runs.run import Run
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.configuration.action import workflow_of
from orchestrator.workflows.configuration.definitions import Kind, StepDefinition, StepState
from orchestrator.workflows.engine import add_graphs, remove_graphs
from orchestrator.workflows.limits import DEEPEST
from orchestrator.workflows.running.changes import Changes
from orchestrator.workflows.running.inputs import signal_key
from orchestrator.workflows.running.records import ItemState, Phase, Workflow, store_definitions, unpassed_steps
from orchestrator.workflows.running.starting import WorkflowSteps
from orchestrator.workflows.running.undoing import resume_undoing
from orchestrator.workflows.tables import IS_UNFINISHED_ITEM, items, steps, workflows

_STEPS_OF = select(steps.c.id).where(among(steps.c.execution_id))
_REOPEN_ITEMS = (
    update(items)
    .where(IS_UNFINISHED_ITEM, among(items.c.step_id), items.c.state == fixed(ItemState.FAILED))
    .values(state=ItemState.WAITING)
)
_REMOVE_ITEMS = delete(items).where(items.c.step_id.in_(_STEPS_OF))
_REMOVE = delete(workflows).where(among(workflows.c.run_id))
_NO_ITEMS = dict.fromkeys(("item_count", "running_items", "done_items", "failed_items", "output_size"), 0)


def begin_attempts(changes: Changes, run_ids: Collection[int]) -> None:
    if not run_ids:
        return
    begun = [run for run in runs_by_id(changes.tx, run_ids) if run.state is State.RUNNING]
    changes.know_runs(begun)
    earlier = changes.workflows_of([run.id for run in begun if run.attempts > 1])
    for workflow in (each for each in earlier.values() if each.phase is Phase.UNDO_FAILED):
        resume_undoing(changes, workflow)
    ended = [each for each in earlier.values() if each.phase is Phase.ENDED]
    resume(changes, [each for each in ended if not each.has_undone])
    begin_afresh(changes, [each for each in ended if each.has_undone])
    _add_workflows(changes, [run for run in begun if run.id not in earlier])


def resume(changes: Changes, chosen: Sequence[Workflow]) -> None:
    """Has the steps and items that did not succeed start again, but for those whose failure `on_failure` allows.

    An edit that has left the graph as it was applies from here on, so that a wrong expression can be corrected.
    """
    tx, runs_of = changes.tx, changes.runs_of(chosen)
    for workflow in chosen:
        workflow.phase, workflow.failure, workflow.cancelled_by, workflow.is_final = Phase.RUNNING, None, None, False
        live = workflow_of(changes.revision.orchestrations.get(runs_of[workflow.run_id].identifier))
        if (
            live
            and live.definition.digest != workflow.digest
            and live.definition.has_graph_of(changes.definition_of(workflow))
        ):
            store_definitions(tx, [live.definition])
            workflow.digest = live.definition.digest
        changes.review(workflow)
    opened = changes.open(unpassed_steps(tx, [each.execution_id for each in chosen]))
    for step in (each for each in opened if not (each.record.passed_at or each.record.state is StepState.WAITING)):
        record = step.record
        record.state, record.ended_at = StepState.RUNNING if record.item_count else StepState.PENDING, None
        if record.failed_items and not step.definition.may_fail:
            tx.change_among(_REOPEN_ITEMS, [record.id])
            record.failed_items = 0
        record.reason, step.outputs = record.reason if record.failed_items else None, None
        changes.unblocked.add(record.id)


def begin_afresh(changes: Changes, undone: Sequence[Workflow]) -> None:
    """That would send a dismissed step again, which only a person who names this very run may ask for."""
    tx, runs_of = changes.tx, changes.runs_of(undone)
    dismissed = with_dismissed_steps(tx, [each.run_id for each in undone if not each.repeats_dismissed])
    refusals = []
    for run in runs_by_id(tx, dismissed):
        why = f"not begun afresh, since its step's run {dismissed[run.id]} was dismissed; to do so, retry {run.id}"
        refusals.append((run, Outcome(State.FAILED, why, is_final=True)))
    end_runs(tx, changes.revision, refusals)
    chosen = [each for each in undone if each.run_id not in dismissed]
    remove_workflows(tx, chosen)
    for workflow in chosen:
        changes.forget(workflow)
    _add_workflows(changes, [runs_of[each.run_id] for each in chosen])


def remove_workflows(tx: Transaction, chosen: Sequence[Workflow]) -> None:
    execution_ids = [each.execution_id for each in chosen]
    tx.change_among(_REMOVE_ITEMS, execution_ids)
    remove_graphs(tx, execution_ids)
    tx.change_among(_REMOVE, [each.run_id for each in chosen])


def _add_workflows(changes: Changes, begun: Sequence[Run]) -> None:
    tx, everyone = changes.tx, changes.revision.orchestrations
    outer = changes.workflows_of({run.workflow_id for run in begun if run.workflow_id})
    depths = {run.id: outer[run.workflow_id].depth + 1 if run.workflow_id in outer else 1 for run in begun}
    chosen, refused = [], []
    for run in begun:
        if not (action := workflow_of(everyone.get(run.identifier))):
            refused.append((run, "not started: an edit removed its <workflow> just as it began; retry it"))
        elif depths[run.id] > DEEPEST:
            refused.append((run, f"not started: workflows are nested {DEEPEST} deep; this looks like an endless loop"))
        else:
            chosen.append((run, action.definition))
    end_runs(tx, changes.revision, [(run, Outcome(State.FAILED, why, is_final=True)) for run, why in refused])

    with_signals = [run for run, definition in chosen if definition.has_signals]
    fields = {run_id: from_json(each) for run_id, each in fields_of(tx, [run.id for run in with_signals]).items()}
    graphs = [[_row_of(step, fields.get(run.id, {})) for step in definition.steps] for run, definition in chosen]
    store_definitions(tx, [definition for _, definition in chosen])
    added = []
    for (run, definition), first in zip(chosen, add_graphs(tx, WorkflowSteps, graphs), strict=True):
        compiled = everyone[run.identifier]
        cause = digest_of(to_json([run.identifier, run.cause or run.message_id or run.due_at])).hex()
        follows = compiled.followers_of(Step.ACTION), Step.AFTER in compiled.steps
        added.append(changes.take(Workflow(run.id, first, definition.digest, depths[run.id], cause, *follows)))
        changes.unblocked |= {first + position for position, step in enumerate(definition.steps) if not step.after}
    tx.change_each(insert(workflows), [msgspec.structs.asdict(each) for each in added])


def _row_of(step: StepDefinition, fields: Fields) -> dict[str, Any]:
    """A wait for a Signal can be found from the start, if the workflow's own fields say what will match."""
    awaits = (
        signal_key(step.name, step.match, fields.get(step.match)) if step.kind is Kind.SIGNAL and step.match else None
    )
    about = {
        "name": step.name,
        "starts": step.starts,
        "step": Step.ACTION,
        "signal": "",
        "skip_on_error": step.may_fail,
    }
    return about | _NO_ITEMS | {"after": step.after, "state": StepState.PENDING, "awaits": awaits}
