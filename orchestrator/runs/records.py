"""Reading runs. Other packages get the columns from here, and so cannot write to the table."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Executable, select

from orchestrator.model.runs import State
from orchestrator.runs import tables
from orchestrator.runs.run import Run, RunWithFields
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Row, Transaction


class _ReadOnly:
    c = tables.runs.c


runs = _ReadOnly()

RUNS = select(*(runs.c[name] for name in Run.__struct_fields__))
"""A query that is built on this can be given to `read_runs`."""
_WITH_FIELDS = RUNS.add_columns(runs.c.fields, runs.c.key)
_BY_ID = RUNS.where(among(runs.c.id))
_DISMISSED_STEPS = select(runs.c.workflow_id, runs.c.id).where(
    runs.c.state == fixed(State.FAILED), runs.c.dismissed_by.is_not(None), among(runs.c.workflow_id)
)
_FIELDS = select(runs.c.id, runs.c.fields).where(among(runs.c.id))


def as_runs(rows: Sequence[Row]) -> list[Run]:
    """The rows start with the columns of `RUNS`."""
    return msgspec.convert(list(map(tuple, rows)), list[Run]) if rows else []


def read_runs(tx: Transaction, query: Executable, **values: Any) -> list[Run]:
    return as_runs(tx.rows(query, **values))


def runs_by_id(tx: Transaction, run_ids: Collection[int]) -> list[Run]:
    return as_runs(tx.rows_among(_BY_ID, run_ids))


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
    """Returns a step's run that a person has dismissed, for each of these workflows that has one."""
    return {row.workflow_id: row.id for row in tx.rows_among(_DISMISSED_STEPS, workflow_ids)}


def last_successes(tx: Transaction, identifiers: Collection[str] | None = None) -> dict[str, datetime]:
    query = select(tables.successes)
    rows = (
        tx.rows(query)
        if identifiers is None
        else tx.rows_among(query.where(among(query.selected_columns.identifier)), identifiers)
    )
    return {row.identifier: row.at for row in rows}
