"""Pieces of SQL that several queries share."""

from enum import StrEnum
from typing import Any

from sqlalchemy import ARRAY, ColumnElement, Select, Text, TextClause, any_, bindparam, literal_column, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from orchestrator.store.backends.session import AS_ONE_VALUE


def fixed(value: StrEnum) -> ColumnElement[str]:
    """Writes a value into the SQL, since a partial index cannot serve a bound value."""
    return literal_column(f"'{value}'")


class _Among(FunctionElement[bool]):
    inherit_cache = True


@compiles(_Among)
def _as_a_list(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    [column] = element.clauses
    return compiler.process(column.in_(bindparam("among", expanding=True)), **options)


@compiles(_Among, "postgresql")
def _as_an_array(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    """With a list, each length would be another statement, for the driver to parse and the server to plan."""
    [column] = element.clauses
    return compiler.process(column == any_(bindparam("among", type_=ARRAY(column.type))), **options)


def among(column: ColumnElement[Any]) -> ColumnElement[bool]:
    """Makes an IN condition whose values `Transaction.rows_among` or `change_among` supplies."""
    return _Among(column)


def distinct_values(column: ColumnElement[Any], *conditions: ColumnElement[bool] | TextClause) -> Select[Any]:
    """Hops through an index from each value to the next, so that it costs nothing per row."""
    lowest = select(column).where(*conditions).order_by(column).limit(1)
    hops = select(lowest.where(column.is_not(None)).scalar_subquery().label("value")).cte("hops", recursive=True)
    following = lowest.where(column > hops.c.value).scalar_subquery()
    hops = hops.union_all(select(following).where(hops.c.value.is_not(None)))
    return select(hops.c.value).where(hops.c.value.is_not(None))


def in_one_fetch(query: Select[Any]) -> Select[Any]:
    """Marks a query that the writer asks for many rows. It may have no column of bytes."""
    options: dict[str, Any] = {AS_ONE_VALUE: True}
    return query.execution_options(**options)


class _Listed(FunctionElement[str]):
    inherit_cache = True
    type = Text()


@compiles(_Listed)
def _by_group_concat(element: _Listed, compiler: SQLCompiler, **options: Any) -> str:
    return f"group_concat({compiler.process(element.clauses, **options)}, ' ')"


@compiles(_Listed, "postgresql")
def _by_string_agg(element: _Listed, compiler: SQLCompiler, **options: Any) -> str:
    return f"string_agg({compiler.process(element.clauses, **options)}::text, ' ')"


def listed(column: ColumnElement[int]) -> ColumnElement[str]:
    """Aggregates the numbers of a group into one text, with spaces between them."""
    return _Listed(column)
