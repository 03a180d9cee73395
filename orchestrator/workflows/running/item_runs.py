"""Gives items their runs."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import bindparam, insert, select, update

from orchestrator.model.fields import Fields, from_json, to_json
from orchestrator.model.portions import in_portions
from orchestrator.model.runs import UNSUCCESSFUL_STATES, Origin
from orchestrator.runs.completion_events import tell_workflows
from orchestrator.runs.enqueue import Check, enqueue_or_fail, retry_runs, schema_refusals
from orchestrator.runs.new_run import BULK, NORMAL, NewRun, Relation, inherit
from orchestrator.runs.run import Run
from orchestrator.runs.trees import members_in
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.configuration.definitions import StepDefinition
from orchestrator.workflows.running.changes import Changes, OpenStep
from orchestrator.workflows.running.records import ITEMS, Item, ItemState, Workflow, as_records
from orchestrator.workflows.tables import IS_UNFINISHED_ITEM, items, steps

_PORTION = 2000
_WAITING = fixed(ItemState.WAITING)
# Given an equal state, the primary key would seem to serve, and each look would pass all the items that are done.
_NEXT_WAITING = (
    ITEMS.where(IS_UNFINISHED_ITEM, items.c.step_id == bindparam("step"), items.c.state.between(_WAITING, _WAITING))
    .order_by(items.c.state, items.c.position)
    .limit(bindparam("most"))
)
_SHARED_FIELDS = select(steps.c.id, steps.c.fields).where(among(steps.c.id))
_KEEP_FIELDS = update(steps).where(steps.c.id == bindparam("step"))

Launch = tuple[Workflow, StepDefinition, Item, Fields]
"""An item to start, with all of its fields."""


def start_waiting_items(changes: Changes, opened: Sequence[OpenStep]) -> None:
    """Starts as many items of each step as its `parallel` leaves room for."""
    tx, launches, stored = changes.tx, list[Launch](), list[Item]()
    shared = shared_fields_of(tx, [step.record.id for step in opened if step.shared_fields is None])
    for step in opened:
        record, room = step.record, step.definition.parallel - step.record.running_items
        chosen = step.new_items[:room] or as_records(Item, tx.rows(_NEXT_WAITING, step=record.id, most=room))
        stored += [] if step.new_items else chosen
        fields = shared[record.id] if step.shared_fields is None else step.shared_fields
        launches += [(step.workflow, step.definition, item, fields | from_json(item.fields or "{}")) for item in chosen]
        record.running_items += len(chosen)
    launch_items(changes, launches)
    changes.save_items(stored)


def store_new_items(tx: Transaction, opened: Sequence[OpenStep]) -> None:
    """A step keeps its fields only if a further run will need them. A run that is retried has its own."""
    later = [step for step in opened if step.definition.undo or step.record.waiting_items]
    tx.change_each(
        _KEEP_FIELDS, [{"step": step.record.id, "fields": to_json(step.shared_fields).decode()} for step in later]
    )
    insert_items(tx, [item for step in opened for item in step.new_items])


def insert_items(tx: Transaction, new: Sequence[Item]) -> None:
    for some in in_portions(new, _PORTION):
        tx.change_each(insert(items), [msgspec.structs.asdict(item) for item in some])


def shared_fields_of(tx: Transaction, step_ids: Sequence[int]) -> dict[int, Fields]:
    return {row.id: from_json(row.fields or "{}") for row in tx.rows_among(_SHARED_FIELDS, step_ids)}


def launch_items(changes: Changes, launches: Sequence[Launch]) -> None:
    """An item that has a run already has that retried, with the values that it had. The caller saves the items."""
    runs = changes.runs_of(workflow for workflow, _, _, _ in launches)
    for _, _, item, _ in launches:
        item.state, item.reason = ItemState.RUNNING, None
    _retry(changes, {item.run_id: runs[workflow.run_id] for workflow, _, item, _ in launches if item.run_id})
    unstarted = [each for each in launches if not each[2].run_id]
    for some in in_portions(unstarted, _PORTION):
        new = [_new_run(changes, runs[each[0].run_id], *each) for each in some]
        enqueue_or_fail(changes.tx, changes.revision, new, skip=Check.ENABLED | Check.UNDECLARED_FIELDS)
        for (_, _, item, _), run in zip(some, new, strict=True):
            item.run_id = run.id


def _new_run(
    changes: Changes, parent: Run, workflow: Workflow, step: StepDefinition, item: Item, fields: Fields
) -> NewRun:
    revision, name = changes.revision, step.undo if step.undo and item.is_undo else step.starts
    name = revision.current_name(name)
    fields.pop("Identifier", None)
    run = NewRun(name, revision.step_of_request(name), Origin.GENERATED, parent.due_at, to_json(fields).decode())
    inherit(run, parent, Relation.WORKFLOW_STEP, changes.tx.now)
    run.cause = f"{workflow.cause} {step.name} {item.position}"
    if run.priority == BULK and (item.is_undo or (step.after and not step.for_each)):
        run.priority = NORMAL  # Workflows that are under way then finish before a backlog of new ones begins.
    return run


def _retry(changes: Changes, parents: dict[int, Run]) -> None:
    """`parents` has the workflow's run for the root of each tree."""
    tx, by_asker = changes.tx, dict[str, list[Run]]()
    members = members_in(tx, parents, UNSUCCESSFUL_STATES)
    refused = schema_refusals(tx, changes.revision, members)
    for run in (each for each in members if not (each.id in refused or each.dismissed_by)):
        parent = parents[run.root_id or 0]
        by_asker.setdefault(parent.retried_by or f"its workflow, run {parent.id}", []).append(run)
    for by, chosen in by_asker.items():
        retry_runs(tx, changes.revision, chosen, by)
    tell_workflows(tx, list(parents), None)  # A tree in which nothing could be retried has to end its item again.
