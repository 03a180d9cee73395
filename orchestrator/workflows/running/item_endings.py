"""Records how the runs of items have ended. No item's end reads its siblings."""

from collections.abc import Sequence

from sqlalchemy import bindparam, func, select, update

from orchestrator.model.fields import from_json, to_json
from orchestrator.model.runs import ActionKind, State
from orchestrator.runs.completion_events import News, outputs_by_root
from orchestrator.runs.records import runs
from orchestrator.runs.run import Ending, Run
from orchestrator.runs.trees import RunTree, lineage_of, trees_of, why_not_done
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.running.changes import Changes, OpenStep
from orchestrator.workflows.running.records import (
    Item,
    ItemState,
    Phase,
    items_of_runs,
)
from orchestrator.workflows.running.step_endings import TOO_LARGE, has_too_large_outputs
from orchestrator.workflows.tables import items, workflows

_LONGEST_ITEM, _LONGEST_REPLY = 120, 300
_REPLY = select(func.substr(func.coalesce(runs.c.last_reply, runs.c.reply), 1, 4 * _LONGEST_REPLY)).where(
    runs.c.id == bindparam("run")
)
_MAKE_FINAL = update(workflows).where(among(workflows.c.run_id)).values(is_final=True)


def note_unrepeatable(tx: Transaction, endings: Sequence[Ending]) -> None:
    """What no retry policy of its own may repeat, the policy of its workflow may not repeat either."""
    failed = (each for each in endings if each.run.workflow_id and each.outcome.state is State.FAILED)
    final = {
        each.run.workflow_id
        for each in failed
        if each.outcome.is_final or each.outcome.is_unsafe_to_repeat or each.run.in_doubt
    }
    tx.change_among(_MAKE_FINAL, final)


def note_duplicates(tx: Transaction, run: Run, earlier: Sequence[int]) -> None:
    """Their runs are in other trees, so they are looked at once, when the item's own tree has succeeded."""
    # A duplicate of the run's own ancestor is a link back, which asks for nothing.
    for item in items_of_runs(tx, [run.root_id] if earlier and run.root_id else []):
        needs = sorted({*(item.needs or ()), *earlier} - lineage_of(tx, run))
        tx.change(update(items).filter_by(step_id=item.step_id, position=item.position), needs=needs)


def note_item_endings(changes: Changes, events: Sequence[Row]) -> None:
    tx, outputs = changes.tx, outputs_by_root(events)
    found = items_of_runs(tx, outputs)
    if not found:
        return
    whole = {event.root_id for event in events if event.news == News.SUCCEEDED}
    running = [item for item in found if item.state is ItemState.RUNNING]
    trees = trees_of(tx, [item.run_id for item in running if item.run_id and item.run_id not in whole])
    inner = changes.workflows_of([tree.run.id for tree in trees.values() if tree.run.is_workflow])
    opened = changes.open_by_id({item.step_id for item in running if not item.is_undo})
    for workflow in changes.workflows_with({item.execution_id for item in running if item.is_undo}):
        changes.review(workflow)
    for item in running:
        step, tree = opened.get(item.step_id), trees.get(item.run_id or 0)
        if (given := outputs[item.run_id or 0]) is not None:
            item.outputs = to_json(given).decode() if given else item.outputs
            # Its own work has taken effect, whatever becomes of what follows that.
            if step and step.definition.undo and not item.undo_order:
                item.undo_order = tx.generation
        if tree is None or tree.state is State.SUCCEEDED:
            lack = why_not_done(tx, item.needs) if item.needs else None
            item.state = ItemState.FAILED if lack else ItemState.SUCCEEDED
            item.reason = lack and f"run {item.run_id} yielded a duplicate of earlier work, in which {lack}"
        elif tree.is_active or tree.state is State.UNKNOWN:
            continue
        elif tree.run.id in inner and inner[tree.run.id].phase is Phase.UNDO_FAILED:
            continue  # This workflow's own undoing must not overtake that one's.
        elif step and _was_stopped_with_its_workflow(step, tree):
            item.state = ItemState.WAITING
        else:
            item.state, item.reason = ItemState.FAILED, _why_failed(tx, tree)
            is_decided = tree.run.was_cancelled or tree.run.dismissed_by
            if step and (is_decided or (tree.run.id in inner and inner[tree.run.id].is_final)):
                step.workflow.is_final = True
        if step:
            _count(changes, step, item)
    changes.save_items(running)


def _was_stopped_with_its_workflow(step: OpenStep, tree: RunTree) -> bool:
    """A failure that a cancellation may have caused is not one that `on_failure` allows, so a retry makes up for it."""
    may_be_its_effect = step.definition.may_fail and tree.run.was_cancelled
    return bool(step.workflow.cancelled_by) and (tree.state is State.CANCELLED or may_be_its_effect)


def _count(changes: Changes, step: OpenStep, item: Item) -> None:
    record = step.record
    record.running_items -= 1
    if item.state is ItemState.SUCCEEDED:
        record.done_items += 1
        record.output_size += len(item.outputs or "")
        if not step.definition.for_each:
            step.outputs = from_json(item.outputs) if item.outputs else None
        elif has_too_large_outputs(step):
            _note_failure(changes, step, TOO_LARGE)
    elif item.state is ItemState.FAILED:
        record.failed_items += 1
        _note_failure(changes, step, failure_of(step, item))


def _note_failure(changes: Changes, step: OpenStep, reason: str) -> None:
    step.record.reason = step.record.reason or reason
    if not step.definition.may_fail:
        changes.stop(step.workflow, f'step "{step.record.name}" failed: {step.record.reason}')


def failure_of(step: OpenStep, item: Item) -> str:
    return f"{name_of_item(item)}: {item.reason}" if step.definition.for_each else item.reason or ""


def name_of_item(item: Item) -> str:
    shown = item.fields if len(item.fields or "") <= _LONGEST_ITEM else f"{(item.fields or '')[:_LONGEST_ITEM]}..."
    return f"item {item.position} {shown}"


def _why_failed(tx: Transaction, tree: RunTree) -> str:
    run = tree.run
    if tree.rejection:
        return f"a Request that run {run.id} of {run.identifier} led to is rejected, as message {tree.rejection}"
    if run.dismissed_by:
        way_out = "retry it by its number, or skip the step"
        return f"run {run.id} of {run.identifier} was dismissed by {run.dismissed_by}; {way_out}"
    how = "failed" if run.state is State.FAILED else f"was {run.state}"
    reply = (
        tx.scalar(_REPLY, run=run.id) if run.action_kind is ActionKind.REMOTE and run.state is State.FAILED else None
    )
    words = " ".join((reply or "").split())
    said = f"; the server said: {words[:_LONGEST_REPLY]}" if words and "SOAP Fault" not in (run.reason or "") else ""
    return f"run {run.id} of {run.identifier} {how}: {run.reason}{said}"
