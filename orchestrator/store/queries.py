"""Pieces of SQL that several queries share."""

from enum import StrEnum
from typing import Any

from sqlalchemy import ARRAY, ColumnElement, Select, TextClause, any_, bindparam, literal_column, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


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
