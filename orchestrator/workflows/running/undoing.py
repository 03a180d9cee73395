"""Undoes what a workflow has done: the newest first, and one at a time."""

from collections.abc import Sequence

from sqlalchemy import bindparam, update

from orchestrator.model.fields import from_json
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.running.changes import Changes
from orchestrator.workflows.running.item_endings import name_of_item
from orchestrator.workflows.running.item_runs import insert_items, launch_items, shared_fields_of
from orchestrator.workflows.running.records import (
    ITEMS,
    Item,
    ItemState,
    Phase,
    Workflow,
    as_records,
    items_of_runs,
    steps_by_id,
)
from orchestrator.workflows.tables import items

_IS_TO_UNDO = items.c.execution_id == bindparam("graph"), items.c.undo_order.is_not(None)
_NEWEST = ITEMS.where(*_IS_TO_UNDO).order_by(items.c.undo_order.desc(), items.c.run_id.desc()).limit(1)
_newest = _NEWEST.with_only_columns(items.c.step_id, items.c.position).subquery("newest")
_ITS_UNDO = ITEMS.where(items.c.step_id == _newest.c.step_id, items.c.position == -_newest.c.position)
_HAND_UP = update(items).where(*_IS_TO_UNDO)


def hand_up(changes: Changes, succeeded: Sequence[Workflow]) -> None:
    """What an inner workflow could undo becomes the outer one's to undo, unless its step there has its own `undo`."""
    runs = changes.runs_of(succeeded)
    inner = {run.root_id: each for each in succeeded if (run := runs[each.run_id]).workflow_id and not run.depth}
    found = [item for item in items_of_runs(changes.tx, [each for each in inner if each]) if not item.is_undo]
    rows = []
    for item in found:
        [outer] = changes.workflows_with({item.execution_id})
        if not changes.definition_of(outer).steps[item.step_id - outer.execution_id].undo:
            rows.append({"graph": inner[item.run_id].execution_id, "execution_id": outer.execution_id})
    changes.tx.change_each(_HAND_UP, rows)


def next_to_undo(tx: Transaction, workflow: Workflow) -> tuple[Item | None, Item | None]:
    """Returns the newest item that is not undone, with its undo if that has begun."""
    tx.prefetch(_ITS_UNDO, graph=workflow.execution_id)
    item, undo = (as_records(Item, tx.rows(query, graph=workflow.execution_id)) for query in (_NEWEST, _ITS_UNDO))
    return next(iter(item), None), next(iter(undo), None)


def resume_undoing(changes: Changes, workflow: Workflow) -> None:
    _, undo = next_to_undo(changes.tx, workflow)
    if undo and undo.state is ItemState.FAILED:
        undo.state = ItemState.WAITING
        changes.save_items([undo])
    workflow.phase = Phase.UNDOING
    changes.review(workflow)


def undo_next(changes: Changes, workflow: Workflow) -> str | None:
    """The phase stays `undoing` while an undo is running. Returns the reason if one has failed."""
    tx, (item, undo) = changes.tx, next_to_undo(changes.tx, workflow)
    while item and undo and undo.state in (ItemState.SUCCEEDED, ItemState.SKIPPED):
        item.undo_order = None
        changes.save_items([item])
        item, undo = next_to_undo(tx, workflow)
    if not item:
        workflow.phase = Phase.ENDED
        return None
    if undo and undo.state is ItemState.RUNNING:
        return None
    [record] = steps_by_id(tx, [item.step_id])
    [owner] = changes.workflows_with({record.execution_id})
    step = changes.definition_of(owner).steps[record.position]
    if undo and undo.state is ItemState.FAILED:
        workflow.phase = Phase.UNDO_FAILED
        where = "" if owner is workflow else f" of run {owner.run_id}"
        which = f", {name_of_item(item)}" if step.for_each else ""
        return f'the undo of step "{step.name}"{where}{which} failed: {undo.reason}'
    started = undo or Item(item.step_id, -item.position, item.execution_id)
    fields = shared_fields_of(tx, [item.step_id])[item.step_id] | from_json(item.fields or "{}")
    launch_items(changes, [(workflow, step, started, fields | from_json(item.outputs or "{}"))])
    if undo:
        changes.save_items([started])
    else:
        insert_items(tx, [started])
    workflow.has_undone = True
    return None
