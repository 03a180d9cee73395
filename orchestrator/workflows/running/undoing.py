"""Undoes what a workflow has done: the newest first, and one at a time."""

from sqlalchemy import bindparam

from orchestrator.model.fields import from_json
from orchestrator.workflows.running.changes import Changes
from orchestrator.workflows.running.item_endings import name_of_item
from orchestrator.workflows.running.item_runs import insert_items, launch_items, shared_fields_of
from orchestrator.workflows.running.records import ITEMS, Item, ItemState, Phase, Workflow, as_records
from orchestrator.workflows.tables import items

_NEWEST = (
    ITEMS.where(items.c.execution_id == bindparam("graph"), items.c.undo_order.is_not(None))
    .order_by(items.c.undo_order.desc(), items.c.run_id.desc())
    .limit(1)
)
ONE_ITEM = ITEMS.where(items.c.step_id == bindparam("step"), items.c.position == bindparam("item"))


def next_to_undo(changes: Changes, workflow: Workflow) -> tuple[Item, Item | None] | None:
    """Returns the newest item that is not undone, with its undo if that has begun."""
    for item in as_records(Item, changes.tx.rows(_NEWEST, graph=workflow.execution_id)):
        found = as_records(Item, changes.tx.rows(ONE_ITEM, step=item.step_id, item=-item.position))
        return item, next(iter(found), None)
    return None


def undo_next(changes: Changes, workflow: Workflow) -> str | None:
    """Leaves the phase `undoing` while an undo is running. Returns the reason if one has failed."""
    while pair := next_to_undo(changes, workflow):
        item, undo = pair
        step = changes.definition_of(workflow).steps[item.step_id - item.execution_id]
        if undo is None or undo.state is ItemState.WAITING:
            [shared] = shared_fields_of(changes.tx, [item.step_id]).values()
            started = undo or Item(item.step_id, -item.position, item.execution_id)
            fields = shared | from_json(item.fields or "{}") | from_json(item.outputs or "{}")
            launch_items(changes, [(workflow, step, started, fields)])
            if undo:
                changes.save_items([started])
            else:
                insert_items(changes.tx, [started])
            workflow.has_undone = True
            return None
        if undo.state is ItemState.RUNNING:
            return None
        if undo.state is ItemState.FAILED:
            workflow.phase = Phase.UNDO_FAILED
            which = f", {name_of_item(item)}" if step.for_each else ""
            return f'the undo of step "{step.name}"{which} failed: {undo.reason}'
        item.undo_order = None
        changes.save_items([item])
    workflow.phase = Phase.ENDED
    return None
