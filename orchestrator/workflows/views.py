"""A workflow's run as a person sees it, and the approvals that wait for one."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, case, func, select

from orchestrator.model.fields import Fields, as_text
from orchestrator.model.runs import State
from orchestrator.runs.reasons import Reasons
from orchestrator.runs.records import RUNS, read_runs, runs
from orchestrator.runs.run import Run
from orchestrator.runs.trees import trees_of
from orchestrator.store.database import Store
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.configuration.definitions import Kind, StepDefinition, StepState
from orchestrator.workflows.reasons import progress_of
from orchestrator.workflows.running.records import (
    AN_APPROVAL,
    ITEMS,
    STEPS,
    Item,
    ItemState,
    Phase,
    StepRecord,
    Workflow,
    as_records,
    definition_of,
    items_of_runs,
    workflows_of,
)
from orchestrator.workflows.tables import IS_UNFINISHED_ITEM, items, signals, steps, workflows

_OF_UNDOING = ("undo failed", "undoing", "undone")
_MOST_FAILED_SHOWN = 20
_MOST_STEPS_SHOWN = 3000
_LONGEST_OUTPUTS = 16 * 1024
_SMALL_OUTPUTS = case((func.length(steps.c.outputs) <= _LONGEST_OUTPUTS, steps.c.outputs)).label("outputs")
_ALL_STEPS = STEPS.add_columns(_SMALL_OUTPUTS).where(steps.c.execution_id == bindparam("graph")).order_by(steps.c.id)
_FIRST_ITEMS = ITEMS.where(among(items.c.step_id), items.c.position == 1)
_UNDOS = (
    select(items.c.step_id, items.c.state, func.count(), func.max(items.c.run_id))
    .where(among(items.c.step_id), items.c.position < 0)
    .group_by(items.c.step_id, items.c.state)
)
_FAILED_ITEMS = (
    ITEMS.where(IS_UNFINISHED_ITEM, items.c.step_id == bindparam("step"), items.c.state == fixed(ItemState.FAILED))
    .where(items.c.position > 0)
    .order_by(items.c.position)
    .limit(_MOST_FAILED_SHOWN)
)
_IN_DOUBT = RUNS.where(runs.c.state == fixed(State.UNKNOWN), runs.c.workflow_id == bindparam("run"))
_KEPT_SIGNALS = select(signals.c.name, signals.c.fields).where(signals.c.run_id == bindparam("run"))
_IS_ASKED = steps.c.awaits == AN_APPROVAL
_APPROVALS = (
    select(steps.c.id, workflows.c.run_id, runs.c.identifier, steps.c.name, steps.c.question)
    .add_columns(steps.c.started_at, steps.c.wake_at)
    .join(workflows, workflows.c.execution_id == steps.c.execution_id)
    .where(_IS_ASKED, runs.c.id == workflows.c.run_id, steps.c.id > bindparam("after"))
    .order_by(steps.c.id)
    .limit(bindparam("most"))
)


@dataclass(frozen=True)
class FailedItem:
    position: int
    """From 1."""
    run_id: int | None
    reason: str | None


@dataclass(frozen=True)
class ItemCounts:
    total: int
    waiting: int
    running: int
    done: int
    failed: int
    undone: int
    first_failed: list[FailedItem]


@dataclass(frozen=True)
class StepView:
    name: str
    kind: Kind
    state: str
    """A state of a step, or `unknown`, `undoing`, `undone` or `undo failed`."""
    reason: str | None
    """What it waits for, or why it ended as it did."""
    after: list[str]
    starts: str | None
    run_id: int | None
    """A step with `for_each` has `items` instead."""
    undo_run_id: int | None
    question: str | None
    started_at: datetime | None
    ended_at: datetime | None
    waits_until: datetime | None
    items: ItemCounts | None
    outputs: Fields | list[Fields | None] | None
    """None also stands for large ones."""
    kept_signal: Fields | None
    """The fields of a Signal that has come before this wait."""
    may_be_skipped: bool
    steps: list["StepView"]
    """Those of the workflow that it has started."""


@dataclass(frozen=True)
class WaitingApproval:
    id: int
    run_id: int
    identifier: str
    step: str
    question: str | None
    asked_at: datetime
    waits_until: datetime | None


def steps_of(store: Store, run_id: int) -> list[StepView]:
    """Each comes after all that it follows. A run that is no workflow's, or has not begun, has none."""
    with store.read() as tx:
        return _Viewer(tx).steps_of(run_id)


def waiting_approvals(store: Store, limit: int, after: int = 0) -> list[WaitingApproval]:
    """Those of the oldest runs come first. `after` is the id with which the last page ended."""
    with store.read() as tx:
        return [WaitingApproval(*row) for row in tx.rows(_APPROVALS, most=limit, after=after)]


def count_waiting_approvals(tx: Transaction) -> int:
    return int(tx.scalar(select(func.count()).where(_IS_ASKED)))


class _Viewer:
    def __init__(self, tx: Transaction) -> None:
        self._tx, self._reasons, self._shown = tx, Reasons(tx), 0

    def steps_of(self, run_id: int) -> list[StepView]:
        tx = self._tx
        if self._shown > _MOST_STEPS_SHOWN or not (workflow := workflows_of(tx, [run_id]).get(run_id)):
            return []
        rows, defined = tx.rows(_ALL_STEPS, graph=workflow.execution_id), definition_of(tx, workflow).steps
        records, self._shown = as_records(StepRecord, rows), self._shown + len(rows)
        single = [each.id for each in records if each.item_count and not defined[each.position].for_each]
        run_ids = {item.step_id: item.run_id for item in as_records(Item, tx.rows_among(_FIRST_ITEMS, single))}
        trees = trees_of(tx, [each for each in run_ids.values() if each])
        inner = workflows_of(tx, {each for tree in trees.values() for each in (tree.root_id, tree.run.id)})
        in_doubt = {run.root_id: run for run in read_runs(tx, _IN_DOUBT, run=run_id)}
        doubts = {
            item.step_id: in_doubt[item.run_id] for item in items_of_runs(tx, [each for each in in_doubt if each])
        }
        undos: dict[int, dict[str, tuple[int, int]]] = {}
        for step_id, state, count, latest in tx.rows_among(
            _UNDOS, [each.id for each in records if defined[each.position].undo]
        ):
            undos.setdefault(step_id, {})[state] = count, latest
        kept = dict(map(tuple, tx.rows(_KEPT_SIGNALS, run=run_id)))
        views = []
        for record, row in zip(records, rows, strict=True):
            step, tree, undo = (
                defined[record.position],
                trees.get(run_ids.get(record.id) or 0),
                undos.get(record.id, {}),
            )
            state, reason = self._standing(
                workflow, record, step, records, doubts.get(record.id), tree.run if tree else None
            )
            undone = sum(undo.get(each, (0,))[0] for each in (ItemState.SUCCEEDED, ItemState.SKIPPED))
            nested = next((each for each in (tree.root_id, tree.run.id) if each in inner), None) if tree else None
            has_failed = not record.passed_at and (record.state is StepState.FAILED or record.failed_items > 0)
            inner_steps = self.steps_of(nested) if nested else []
            if state == StepState.SUCCEEDED:
                state = next((each for each in _OF_UNDOING if any(one.state == each for one in inner_steps)), state)
            views.append(
                StepView(
                    record.name,
                    step.kind,
                    state if record.id in doubts or not undo else _state_of_undoing(undo, undone, record),
                    reason,
                    [defined[position].name for position in step.after],
                    step.starts or None,
                    run_ids.get(record.id),
                    max((latest for _, latest in undo.values()), default=None),
                    record.question,
                    record.started_at,
                    record.ended_at,
                    record.wake_at,
                    self._counts(record, undone) if step.for_each and record.started_at else None,
                    as_text(row.outputs),
                    as_text(kept.get(record.name)),
                    ItemState.FAILED in undo or (has_failed and not (workflow.has_undone or workflow.cancelled_by)),
                    inner_steps,
                )
            )
        return views

    def _standing(
        self,
        workflow: Workflow,
        record: StepRecord,
        step: StepDefinition,
        records: list[StepRecord],
        in_doubt: Run | None,
        deciding: Run | None,
    ) -> tuple[str, str | None]:
        if in_doubt:
            return State.UNKNOWN, f"run {in_doubt.id} is unknown: {self._reasons.reason_of(in_doubt)}"
        if record.state is StepState.PENDING:
            blockers = [records[position].name for position in step.after if not records[position].passed_at]
            is_going = workflow.phase is Phase.RUNNING
            return record.state, f"waits for {', '.join(blockers)}" if blockers and is_going else "not started"
        if record.state is StepState.RUNNING and deciding:
            return record.state, f"run {deciding.id} is {deciding.state}: {self._reasons.reason_of(deciding)}"
        return record.state, record.reason or (progress_of(record) if record.state is StepState.RUNNING else None)

    def _counts(self, record: StepRecord, undone: int) -> ItemCounts:
        failed = as_records(Item, self._tx.rows(_FAILED_ITEMS, step=record.id)) if record.failed_items else []
        counts = record.item_count, record.waiting_items, record.running_items, record.done_items, record.failed_items
        return ItemCounts(*counts, undone, [FailedItem(each.position, each.run_id, each.reason) for each in failed])


def _state_of_undoing(undo: dict[str, tuple[int, int]], undone: int, record: StepRecord) -> str:
    if ItemState.FAILED in undo:
        return "undo failed"
    if ItemState.RUNNING in undo or ItemState.WAITING in undo or undone < record.done_items:
        return "undoing"
    return StepState.FAILED if record.state is StepState.FAILED else "undone"
