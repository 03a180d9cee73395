"""Pieces of SQL that several queries share."""

from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, Select, TextClause, bindparam, literal_column, select


def fixed(value: StrEnum) -> ColumnElement[str]:
    """Writes a value into the SQL, since a partial index cannot serve a bound value."""
    return literal_column(f"'{value}'")


def among(column: ColumnElement[Any]) -> ColumnElement[bool]:
    """Makes an IN condition whose values `Transaction.rows_among` or `change_among` supplies."""
    return column.in_(bindparam("among", expanding=True))


def distinct_values(column: ColumnElement[Any], *conditions: ColumnElement[bool] | TextClause) -> Select[Any]:
    """Hops through an index from each value to the next, so that it costs nothing per row."""
    lowest = select(column).where(*conditions).order_by(column).limit(1)
    hops = select(lowest.where(column.is_not(None)).scalar_subquery().label("value")).cte("hops", recursive=True)
    following = lowest.where(column > hops.c.value).scalar_subquery()
    hops = hops.union_all(select(following).where(hops.c.value.is_not(None)))
    return select(hops.c.value).where(hops.c.value.is_not(None))
