"""Starts the next items of each step that has changed, or ends it and gathers its outputs."""

from sqlalchemy import bindparam, select

from orchestrator.model.fields import Fields, from_json
from orchestrator.model.problems import counted
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.configuration.definitions import StepState
from orchestrator.workflows.limits import MOST_OUTPUT_BYTES
from orchestrator.workflows.running.changes import Changes, OpenStep
from orchestrator.workflows.running.item_runs import start_waiting_items, store_new_items
from orchestrator.workflows.running.records import (
    ItemState,
    Phase,
    items_in,
)
from orchestrator.workflows.tables import items

_OUTPUTS = (
    select(items.c.state, items.c.outputs)
    .where(items.c.step_id == bindparam("step"), items.c.position > 0)
    .order_by(items.c.position)
)
TOO_LARGE = f"the outputs of its items pass the limit of {MOST_OUTPUT_BYTES >> 20} MiB"


def move_steps_on(changes: Changes) -> None:
    """Starts further items of the open steps, ends those that are over, and saves them all."""
    opened = list(changes.steps.values())
    running = [step for step in opened if step.record.state is StepState.RUNNING]
    for step in (each for each in running if not (each.record.running_items or _may_go_on(each))):
        _end(changes, step)
    going_on = [step for step in running if step.record.state is StepState.RUNNING and _may_go_on(step)]
    start_waiting_items(changes, [step for step in going_on if step.record.running_items < step.definition.parallel])
    store_new_items(changes.tx, [step for step in opened if step.new_items])
    changes.save_steps()


def has_too_large_outputs(step: OpenStep) -> bool:
    return bool(step.definition.for_each) and step.record.output_size > MOST_OUTPUT_BYTES


def _may_go_on(step: OpenStep) -> bool:
    return bool(step.record.waiting_items) and step.workflow.phase is Phase.RUNNING and not has_too_large_outputs(step)


def _end(changes: Changes, step: OpenStep) -> None:
    record, defined = step.record, step.definition
    if has_too_large_outputs(step):
        changes.end_step(step, StepState.FAILED, TOO_LARGE)
    elif record.failed_items and not (defined.may_fail and (record.waiting_items or step.workflow.cancelled_by)):
        more = f" ({counted(record.failed_items, 'item')} failed in all)" if record.failed_items > 1 else ""
        outputs = _gathered(changes.tx, step) if defined.may_fail and defined.for_each else None
        changes.end_step(step, StepState.FAILED, f"{record.reason}{more}", outputs)
    elif record.waiting_items or record.failed_items:
        changes.end_step(step, StepState.CANCELLED, "its workflow stopped before it was done")
    elif defined.for_each:
        skipped = items_in(changes.tx, [record.id], ItemState.SKIPPED)
        reason = (
            f"{counted(len(skipped), 'item')} skipped, such as item {skipped[0].position}: {skipped[0].reason}"
            if skipped
            else None
        )
        changes.end_step(step, StepState.SUCCEEDED, reason, _gathered(changes.tx, step))
    else:
        changes.end_step(step, StepState.SUCCEEDED, None, step.outputs)


def _gathered(tx: Transaction, step: OpenStep) -> list[Fields | None]:
    """An item that has failed, or was skipped without outputs, leaves a null in its place."""
    rows = tx.rows(_OUTPUTS, step=step.record.id) if step.record.item_count else ()
    return [
        None
        if state == ItemState.FAILED or (state == ItemState.SKIPPED and not outputs)
        else from_json(outputs or "{}")
        for state, outputs in rows
    ]
