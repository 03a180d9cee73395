"""What the store holds of a workflow's run, of its steps and of their items."""

from collections.abc import Collection, Sequence
from datetime import datetime
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar, cast

import msgspec
from sqlalchemy import Select, Table, delete, insert, select, update

from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.configuration.definitions import Definition, StepState, read_definition
from orchestrator.workflows.tables import IS_UNFINISHED_ITEM, definitions, items, steps, workflows

R = TypeVar("R", bound=msgspec.Struct)

AN_APPROVAL = "approval"
"""What a step `awaits` while a person may answer it."""

_MOST_CACHED = 500
_DEFINITIONS: dict[str, Definition] = {}
"""By digest, which means the same in every store."""


class Phase(StrEnum):
    RUNNING = "running"
    STOPPING = "stopping"
    """It has failed or been cancelled, and waits for the steps that are still running."""
    UNDOING = "undoing"
    UNDO_FAILED = "undo_failed"
    ENDED = "ended"


class ItemState(StrEnum):
    WAITING = "waiting"
    """If it has a run already, that run is retried when its turn comes."""
    RUNNING = "running"
    """Its tree is active, or is in doubt."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"


class Workflow(msgspec.Struct, array_like=True):
    """One run of a workflow. It lasts over that run's attempts."""

    run_id: int
    execution_id: int
    """The id of its first step. The others count on from it."""
    digest: str
    """Of its definition."""
    depth: int
    cause: str
    """Names what asked for it, in a way that holds if the store loses its last commits."""
    followers: tuple[str, ...]
    has_after: bool
    """The `<then>` and the `<after>` of the revision that it began under."""
    phase: Phase = Phase.RUNNING
    failure: str | None = None
    cancelled_by: str | None = None
    is_final: bool = False
    """No retry policy may repeat what has failed."""
    has_undone: bool = False
    restarts: bool = False
    """It begins afresh once its undoing is complete, since a person has retried it."""
    repeats_dismissed: bool = False
    """A person has retried it by its number, although one of its steps was dismissed."""


class StepRecord(msgspec.Struct, array_like=True):
    id: int
    execution_id: int
    name: str
    followers: list[int]
    state: StepState
    reason: str | None
    question: str | None
    awaits: str | None
    started_at: datetime | None
    ended_at: datetime | None
    passed_at: datetime | None
    wake_at: datetime | None
    item_count: int
    running_items: int
    done_items: int
    failed_items: int
    output_size: int

    @property
    def position(self) -> int:
        return self.id - self.execution_id

    def stop_asking(self) -> None:
        """An approval can no longer be answered. A wait for a Signal keeps its key, by which a late one is known."""
        self.awaits = None if self.awaits == AN_APPROVAL else self.awaits

    @property
    def waiting_items(self) -> int:
        return self.item_count - self.running_items - self.done_items - self.failed_items


class Item(msgspec.Struct, array_like=True):
    step_id: int
    position: int
    execution_id: int
    state: ItemState = ItemState.WAITING
    reason: str | None = None
    run_id: int | None = None
    fields: str | None = None
    outputs: str | None = None
    undo_order: int | None = None
    needs: list[int] | None = None

    @property
    def is_undo(self) -> bool:
        return self.position < 0


def _columns_of(record: type[msgspec.Struct], table: Table) -> Select[Any]:
    return select(*(table.c[name] for name in record.__struct_fields__))


WORKFLOWS = _columns_of(Workflow, workflows)
STEPS = _columns_of(StepRecord, steps)
ITEMS = _columns_of(Item, items)
_OF_RUNS = WORKFLOWS.where(among(workflows.c.run_id))
_BY_ID = STEPS.where(among(steps.c.id))
_UNPASSED = STEPS.where(among(steps.c.execution_id), steps.c.passed_at.is_(None))
_ITEMS_OF_RUNS = ITEMS.where(among(items.c.run_id))
_UNFINISHED_ITEMS = {
    state: ITEMS.where(IS_UNFINISHED_ITEM, among(items.c.step_id), items.c.state == fixed(state)) for state in ItemState
}
_KNOWN = select(definitions.c.digest).where(among(definitions.c.digest))
_DOCUMENT = select(definitions.c.document).where(among(definitions.c.digest))


_list_of = cache(list.__class_getitem__)


def as_records(kind: type[R], rows: Sequence[Row]) -> list[R]:
    """The rows start with that record's columns."""
    return cast(list[R], msgspec.convert(list(map(tuple, rows)), _list_of(kind))) if rows else []


def workflows_of(tx: Transaction, run_ids: Collection[int]) -> dict[int, Workflow]:
    return {each.run_id: each for each in as_records(Workflow, tx.rows_among(_OF_RUNS, run_ids))}


def steps_by_id(tx: Transaction, step_ids: Collection[int]) -> list[StepRecord]:
    return as_records(StepRecord, tx.rows_among(_BY_ID, step_ids))


def unpassed_steps(tx: Transaction, execution_ids: Collection[int]) -> list[StepRecord]:
    return sorted(as_records(StepRecord, tx.rows_among(_UNPASSED, execution_ids)), key=lambda step: step.id)


def items_of_runs(tx: Transaction, run_ids: Collection[int]) -> list[Item]:
    """Returns the items of which these runs are the roots, in the order of the runs."""
    return sorted(as_records(Item, tx.rows_among(_ITEMS_OF_RUNS, run_ids)), key=lambda item: item.run_id or 0)


def items_in(tx: Transaction, step_ids: Collection[int], state: ItemState) -> list[Item]:
    """It takes any state but `succeeded`, which no index covers."""
    found = as_records(Item, tx.rows_among(_UNFINISHED_ITEMS[state], step_ids))
    return sorted(found, key=lambda item: (item.step_id, item.position))


def definition_of(tx: Transaction, workflow: Workflow) -> Definition:
    if not (definition := _DEFINITIONS.get(workflow.digest)):
        definition = read_definition(tx.rows_among(_DOCUMENT, [workflow.digest])[0].document)
        if len(_DEFINITIONS) >= _MOST_CACHED:
            _DEFINITIONS.clear()
        _DEFINITIONS[workflow.digest] = definition
    return definition


def store_definitions(tx: Transaction, chosen: Sequence[Definition]) -> None:
    documents = {each.digest: each.document for each in chosen}
    new = documents.keys() - {row.digest for row in tx.rows_among(_KNOWN, documents)}
    tx.change_each(insert(definitions), [{"digest": digest, "document": documents[digest]} for digest in new])


def rename_in_definitions(tx: Transaction, old: str, new: str) -> None:
    """Runs that are under way follow a rename at once, since `was` may be gone by the time that their step starts."""
    for row in tx.rows(select(definitions).where(definitions.c.document.contains(f'"{old}"', autoescape=True))):
        if old in (definition := read_definition(row.document)).started:
            store_definitions(tx, [renamed := definition.with_renamed(old, new)])
            tx.change(update(workflows).filter_by(digest=row.digest).values(digest=renamed.digest))
            tx.change(delete(definitions).filter_by(digest=row.digest))
