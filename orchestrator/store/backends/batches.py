"""Prepares many rows at once. SQLAlchemy's own way costs more per row than the database does."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

from sqlalchemy import Dialect
from sqlalchemy.types import TypeEngine


def used_names(rows: Sequence[Mapping[str, Any]]) -> tuple[str, ...]:
    """An insert can leave out the columns that are null in every row."""
    return tuple(
        name for name, value in rows[0].items() if value is not None or any(row[name] is not None for row in rows)
    )


def column_of(rows: Sequence[Mapping[str, Any]], name: str, kind: TypeEngine[Any], dialect: Dialect) -> Iterator[Any]:
    values = (row[name] for row in rows)
    process = kind.dialect_impl(dialect).bind_processor(dialect)
    return map(process, values) if process else values


def constant(value: Any, kind: TypeEngine[Any], dialect: Dialect, count: int) -> Iterator[Any]:
    return repeat(next(column_of([{"": value}], "", kind, dialect)), count)
