"""What it means to retry one of the runs in a workflow: its workflow goes on from there, or the retry is refused."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import update

from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import UNSUCCESSFUL_STATES, State
from orchestrator.runs import repairs
from orchestrator.runs.amending import undismiss
from orchestrator.runs.records import runs_by_id, with_dismissed_steps
from orchestrator.runs.run import Run
from orchestrator.runs.trees import members_in
from orchestrator.store.queries import among
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.configuration.action import workflow_of
from orchestrator.workflows.configuration.definitions import StepState
from orchestrator.workflows.running.beginning import resume
from orchestrator.workflows.running.progress import changing
from orchestrator.workflows.running.records import (
    Item,
    ItemState,
    Phase,
    StepRecord,
    Workflow,
    definition_of,
    items_in,
    items_of_runs,
    steps_by_id,
    unpassed_steps,
    workflows_of,
)
from orchestrator.workflows.tables import workflows

_GOING = (Phase.RUNNING, Phase.STOPPING)
_INSIST = update(workflows).where(among(workflows.c.run_id), workflows.c.has_undone).values(repeats_dismissed=True)
_ONLY_UNDO = update(workflows).where(among(workflows.c.run_id)).values(restarts=False)


@dataclass(frozen=True)
class _Target:
    """The run to retry instead. If it is running, it is a workflow that goes on where it is."""

    run: Run
    items: tuple[Item, ...] = ()
    """Those that lead from it down to the run that was chosen."""


def check_is_still_a_workflow(revision: Revision, run: Run) -> None:
    """Its next attempt would otherwise do something else altogether."""
    if (compiled := revision.orchestrations.get(run.identifier)) and not workflow_of(compiled):
        raise Refusal(f'run {run.id} cannot go on, since an edit has removed the <workflow> of "{run.identifier}"')


def why_not_retried(tx: Transaction, chosen: Sequence[Run]) -> dict[int, str]:
    targets = _targets(tx, chosen)
    outermost = {
        each.run.id: each.run for each in targets.values() if isinstance(each, _Target) and not each.run.workflow_id
    }
    barred = repairs.why_not_retried(tx, [run for run in outermost.values() if not run.is_active]) if outermost else {}
    reasons = {run_id: each if isinstance(each, str) else barred.get(each.run.id) for run_id, each in targets.items()}
    return {run_id: why for run_id, why in reasons.items() if why}


def redirect_retries(tx: Transaction, revision: Revision, chosen: Sequence[Run]) -> list[Run]:
    found = {run_id: each for run_id, each in _targets(tx, chosen).items() if isinstance(each, _Target)}
    targets, by_number = found.values(), {run.id: run for run in chosen if not run.workflow_id}
    going = {each.run.id for each in targets if each.run.state is State.RUNNING}
    for run in {each.run.id: each.run for each in targets if each.items and each.run.id not in going}.values():
        check_is_still_a_workflow(revision, run)
    # No filter takes a workflow with a dismissed step, so these were named.
    tx.change_among(_INSIST, with_dismissed_steps(tx, [run.id for run in chosen if run.is_workflow]))
    undismiss(tx, found)
    tx.change_among(
        _ONLY_UNDO, {each.run.id for each in targets if each.items and each.items[0].is_undo} - by_number.keys()
    )
    if items := {item.run_id: item for each in targets for item in each.items if not item.is_undo}:
        with changing(tx, revision) as changes:
            failed = [
                each for each in items_of_runs(tx, [each for each in items if each]) if each.state is ItemState.FAILED
            ]
            opened = changes.open_by_id({item.step_id for item in failed})
            # `resume` takes back the other failures, but leaves those that `on_failure` allows.
            allowed = [item for item in failed if opened[item.step_id].definition.may_fail]
            for item in allowed:
                item.state = ItemState.WAITING
                opened[item.step_id].record.failed_items -= 1
            changes.save_items(allowed)
            resume(changes, [each for each in changes.workflows_of(going).values() if each.phase in _GOING])
    return list((by_number | {each.run.id: each.run for each in targets if each.run.id not in going}).values())


def _targets(tx: Transaction, chosen: Sequence[Run]) -> dict[int, _Target | str]:
    """Returns what to retry instead of each run that is in a workflow, or else why nothing can be."""
    members = [run for run in chosen if run.workflow_id]
    if not members:
        return {}
    items = {item.run_id: item for item in items_of_runs(tx, {run.root_id for run in members if run.root_id})}
    steps = {step.id: step for step in steps_by_id(tx, {item.step_id for item in items.values()})}
    found = workflows_of(tx, {run.workflow_id for run in members if run.workflow_id})
    parents = {run.id: run for run in runs_by_id(tx, found)}
    targets: dict[int, _Target | str] = {}
    through: dict[int, list[tuple[Run, Item]]] = {}
    for run in members:
        item, parent = items.get(run.root_id), parents.get(run.workflow_id or 0)
        if not (item and parent):
            targets[run.id] = f"its workflow, run {run.workflow_id}, has begun afresh since, or is no longer kept"
        elif item.state is ItemState.RUNNING:
            targets[run.id] = _Target(run)
        elif why := _why_not(item, steps[item.step_id], found[parent.id], parent):
            targets[run.id] = why
        else:
            through.setdefault(parent.id, []).append((run, item))
    outer = _targets(tx, [parents[run_id] for run_id in through if not parents[run_id].is_active])
    for run_id, pairs in through.items():
        target = _others_failed(tx, found[run_id], pairs) or outer.get(run_id, _Target(parents[run_id]))
        for run, item in pairs:
            targets[run.id] = target if isinstance(target, str) else _Target(target.run, (*target.items, item))
    return targets


def _others_failed(tx: Transaction, workflow: Workflow, chosen: Sequence[tuple[Run, Item]]) -> str | None:
    """The workflow could go on only by repeating those too, and nobody has asked for that."""
    if any(item.is_undo for _, item in chosen):
        return None
    defined, unpassed = definition_of(tx, workflow).steps, unpassed_steps(tx, [workflow.execution_id])
    binding = [each for each in unpassed if not defined[each.position].may_fail]
    failed = items_in(tx, [each.id for each in binding if each.failed_items], ItemState.FAILED)
    roots = {item.run_id for item in (*failed, *(item for _, item in chosen)) if item.run_id}
    others = {run.id for run in members_in(tx, roots, UNSUCCESSFUL_STATES) if not run.dismissed_by}
    has_no_run = any(each.state is StepState.FAILED and not each.failed_items for each in binding)
    if has_no_run or others - {run.id for run, _ in chosen}:
        way_out = "retry those with it, or retry that run once it has ended"
        return f"other steps or runs of its workflow, run {workflow.run_id}, have failed too; {way_out}"
    return None


def _why_not(item: Item, step: StepRecord, workflow: Workflow, parent: Run) -> str | None:
    its = f"its workflow, run {parent.id},"
    if item.state in (ItemState.SUCCEEDED, ItemState.SKIPPED) or (step.passed_at and not item.is_undo):
        return f"{its} has gone on without it"
    if parent.state is State.QUEUED:
        return f"{its} is already queued to go on"
    if item.is_undo:
        return None
    if workflow.has_undone or workflow.phase is Phase.UNDOING:
        return f"{its} undoes its steps after a failure; retry that run to begin it afresh"
    if workflow.cancelled_by or parent.was_cancelled or parent.dismissed_by or parent.state is State.SKIPPED:
        return f"{its} was {'dismissed' if parent.dismissed_by else 'cancelled'}; retry that run if it should go on"
    return None
