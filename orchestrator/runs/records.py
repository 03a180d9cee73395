"""Reading runs. Other packages get the columns from here, and so cannot write to the table."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Executable, select

from orchestrator.model.runs import State
from orchestrator.runs import tables
from orchestrator.runs.run import Run, RunWithFields
from orchestrator.store.queries import among, fixed, in_one_fetch
from orchestrator.store.transaction import Row, Transaction


class _ReadOnly:
    c = tables.runs.c


runs = _ReadOnly()

RUNS = select(*(runs.c[name] for name in Run.__struct_fields__))
"""A query that is built on this can be given to `read_runs`."""
_WITH_FIELDS = RUNS.add_columns(runs.c.fields, runs.c.key)
_BY_ID = in_one_fetch(RUNS.where(among(runs.c.id)))
_IS_IN_A_WORKFLOW = runs.c.workflow_id.is_not(None)
_DISMISSED_STEPS = select(runs.c.workflow_id, runs.c.id).where(
    runs.c.state == fixed(State.FAILED), runs.c.dismissed_by.is_not(None), _IS_IN_A_WORKFLOW
)
_OUTER_WORKFLOWS = select(runs.c.id, runs.c.workflow_id).where(among(runs.c.id), _IS_IN_A_WORKFLOW)
_FIELDS = select(runs.c.id, runs.c.fields).where(among(runs.c.id))


def as_runs(rows: Sequence[Row]) -> list[Run]:
    """The rows start with the columns of `RUNS`."""
    return msgspec.convert(list(map(tuple, rows)), list[Run]) if rows else []


def read_runs(tx: Transaction, query: Executable, **values: Any) -> list[Run]:
    return as_runs(tx.rows(query, **values))


def runs_by_id(tx: Transaction, run_ids: Collection[int]) -> list[Run]:
    return as_runs(tx.rows_among(_BY_ID, run_ids))


def prefetch_runs(tx: Transaction, run_ids: Collection[int]) -> None:
    tx.prefetch_among(_BY_ID, run_ids)


def find_run(tx: Transaction, run_id: int | None) -> Run | None:
    return next(iter(runs_by_id(tx, [run_id] if run_id else [])), None)


def runs_with_fields(tx: Transaction, *conditions: ColumnElement[bool], most: int) -> list[RunWithFields]:
    """Returns the oldest that meet the conditions."""
    return with_fields(tx.rows(_WITH_FIELDS.where(*conditions).order_by(runs.c.id).limit(most)))


def with_fields(rows: Sequence[Row]) -> list[RunWithFields]:
    return msgspec.convert(list(map(tuple, rows)), list[RunWithFields]) if rows else []


def fields_of(tx: Transaction, run_ids: Collection[int]) -> dict[int, str]:
    """Returns the fields of each run, as JSON."""
    return {row.id: row.fields for row in tx.rows_among(_FIELDS, run_ids)}


def with_dismissed_steps(tx: Transaction, workflow_ids: Collection[int]) -> dict[int, int]:
    """Returns a step's run that a person has dismissed, for each of these workflows that has one at any depth."""
    found = level = {row[0]: row[1] for row in tx.rows(_DISMISSED_STEPS)} if workflow_ids else {}
    while level := {outer: level[inner] for inner, outer in tx.rows_among(_OUTER_WORKFLOWS, level)}:
        found = level | found
    return {run_id: found[run_id] for run_id in workflow_ids if run_id in found}


def last_successes(tx: Transaction, identifiers: Collection[str] | None = None) -> dict[str, datetime]:
    query = select(tables.successes)
    rows = (
        tx.rows(query)
        if identifiers is None
        else tx.rows_among(query.where(among(query.selected_columns.identifier)), identifiers)
    )
    return {row.identifier: row.at for row in rows}


class AttemptTime(NamedTuple):
    state: State
    started_at: datetime
    ended_at: datetime | None


def attempt_times(tx: Transaction, run_ids: Collection[int]) -> dict[int, list[AttemptTime]]:
    """Returns the attempts that each of these runs has begun, oldest first."""
    found: dict[int, dict[int, AttemptTime]] = {run_id: {} for run_id in run_ids}
    # An attempt that a person has resolved is in both tables, and the earlier record has its real end.
    for table, run_id, number in ((tables.runs, "id", "attempts"), (tables.attempts, "run_id", "number")):
        query = select(table.c[run_id], table.c[number], table.c.state, table.c.started_at, table.c.ended_at)
        for row in tx.rows_among(query.where(among(table.c[run_id]), table.c.started_at.is_not(None)), run_ids):
            if row.ended_at or row[1] not in found[row[0]]:
                found[row[0]][row[1]] = AttemptTime(State(row.state), row.started_at, row.ended_at)
    return {run_id: [each[number] for number in sorted(each)] for run_id, each in found.items()}
