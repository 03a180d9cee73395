"""What it means to retry one of the runs in a workflow: its workflow goes on from there, or the retry is refused."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import update

from orchestrator.compiler.revision import Revision
from orchestrator.model.runs import State
from orchestrator.runs import repairs
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.run import Run
from orchestrator.store.queries import among
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.running.beginning import resume
from orchestrator.workflows.running.progress import changing
from orchestrator.workflows.running.records import (
    Item,
    ItemState,
    Phase,
    StepRecord,
    Workflow,
    items_of_runs,
    steps_by_id,
    workflows_of,
)
from orchestrator.workflows.tables import workflows

_ONLY_UNDO = update(workflows).where(among(workflows.c.run_id)).values(restarts=False)


@dataclass(frozen=True)
class _Target:
    """The run to retry instead. If it is running, it is a workflow that goes on where it is."""

    run: Run
    is_for_an_undo: bool = False


def why_not_retried(tx: Transaction, chosen: Sequence[Run]) -> dict[int, str]:
    targets = _targets(tx, chosen)
    outermost = {
        each.run.id: each.run for each in targets.values() if isinstance(each, _Target) and not each.run.workflow_id
    }
    barred = repairs.why_not_retried(tx, [run for run in outermost.values() if not run.is_active]) if outermost else {}
    reasons = {run_id: each if isinstance(each, str) else barred.get(each.run.id) for run_id, each in targets.items()}
    return {run_id: why for run_id, why in reasons.items() if why}


def redirect_retries(tx: Transaction, revision: Revision, chosen: Sequence[Run]) -> list[Run]:
    targets = [each for each in _targets(tx, chosen).values() if isinstance(each, _Target)]
    by_number = {run.id: run for run in chosen if not run.workflow_id}
    tx.change_among(_ONLY_UNDO, {each.run.id for each in targets if each.is_for_an_undo} - by_number.keys())
    if going := {each.run.id for each in targets if each.run.state is State.RUNNING}:
        with changing(tx, revision) as changes:
            found = changes.workflows_of(going).values()
            resume(changes, [each for each in found if each.phase in (Phase.RUNNING, Phase.STOPPING)])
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
    outer = _targets(tx, [run for run in parents.values() if not run.is_active])
    targets: dict[int, _Target | str] = {}
    for run in members:
        item, parent = items.get(run.root_id), parents.get(run.workflow_id or 0)
        if not (item and parent):
            targets[run.id] = f"its workflow, run {run.workflow_id}, has begun afresh since, or is no longer kept"
        elif item.state is ItemState.RUNNING:
            targets[run.id] = _Target(run)
        elif why := _why_not(item, steps[item.step_id], found[parent.id], parent):
            targets[run.id] = why
        else:
            target = outer.get(parent.id, _Target(parent))
            targets[run.id] = _Target(parent, item.is_undo) if target == _Target(parent) else target
    return targets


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
