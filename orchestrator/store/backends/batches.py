"""Turns an insert or an update of one row into one statement for many."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, cast

from sqlalchemy import (
    BindParameter,
    ClauseElement,
    ColumnClause,
    Dialect,
    FromClause,
    Insert,
    Update,
    bindparam,
    column,
    select,
)
from sqlalchemy.sql.visitors import iterate, replacement_traverse
from sqlalchemy.types import TypeEngine

from orchestrator.store.backends.compiling import Processor, processor_of
from orchestrator.store.backends.session import Columns

# In fewer rows, values are equal by chance too often, and each pattern of them is another statement to compile.
_ROWS_FOR_CONSTANTS = 8


class Shape(NamedTuple):
    statement: Insert | Update
    varying: tuple[str, ...]
    constant: tuple[str, ...]

    @property
    def columns(self) -> list[ColumnClause[Any]]:
        """The columns of the table that holds the varying values."""
        return [column(name, _type_of(self.statement, name)) for name in self.varying]

    def joined_to(self, batch: FromClause) -> Insert | Update:
        """Returns the statement for all the rows of that table. The constants are its parameters."""
        statement = self.statement
        if isinstance(statement, Insert):
            constants = (bindparam(name, type_=_type_of(statement, name)) for name in self.constant)
            return statement.from_select([*self.varying, *self.constant], select(*batch.c, *constants))

        def from_batch(element: Any, **_: Any) -> Any:
            return batch.c.get(element.key) if isinstance(element, BindParameter) else None

        plain = {each.name: each for each in batch.c if each.name not in _parameters(statement)}
        return cast(Update, replacement_traverse(statement.values(plain) if plain else statement, {}, from_batch))


class Batch(NamedTuple):
    shape: Shape
    columns: list[Sequence[Any]]
    """The varying values, as the driver takes them."""
    constants: dict[str, Any]


def batch_of(statement: Insert | Update, given: Columns, count: int, dialect: Dialect) -> Batch:
    """A value that all the rows share is sent once, and an insert leaves it out if it is null."""
    varying: dict[str, Sequence[Any]] = {}
    constants = {}
    is_insert, keys = isinstance(statement, Insert), _keys_of(statement)
    for name, values in given.items():
        first = values[0]
        if is_insert and first is None and values.count(None) == count:
            continue
        # Equal documents may still differ, as 1 and true do.
        is_simple = first is None or isinstance(first, str | int | bytes | datetime)
        if count >= _ROWS_FOR_CONSTANTS and varying and name not in keys and is_simple and values.count(first) == count:
            constants[name] = first
        else:
            process = _processor(statement, name, dialect)
            varying[name] = list(map(process, values)) if process else values
    return Batch(Shape(statement, tuple(varying), tuple(constants)), list(varying.values()), constants)


@lru_cache(maxsize=256)
def _keys_of(statement: Insert | Update) -> frozenset[str]:
    """A constant in the WHERE clause could make the planner start from another index than the key's."""
    where = None if isinstance(statement, Insert) else statement.whereclause
    return frozenset(() if where is None else _parameters(where))


@lru_cache(maxsize=4096)
def _processor(statement: Insert | Update, name: str, dialect: Dialect) -> Processor | None:
    return processor_of(_type_of(statement, name), dialect)


def _parameters(clause: ClauseElement) -> dict[str, TypeEngine[Any]]:
    return {each.key: each.type for each in iterate(clause) if isinstance(each, BindParameter)}


def _type_of(statement: Insert | Update, name: str) -> TypeEngine[Any]:
    bound = _parameters(statement)
    return bound[name] if name in bound else statement.table.c[name].type
