"""Prepares many rows at once. SQLAlchemy's own way costs more per row than the database does."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from operator import is_, itemgetter
from typing import Any, cast

from sqlalchemy import BindParameter, Dialect, FromClause, Insert, Update
from sqlalchemy.sql.visitors import iterate, replacement_traverse
from sqlalchemy.types import TypeEngine

from orchestrator.store.backends.compiling import processor_of


def used_names(rows: Sequence[Mapping[str, Any]]) -> tuple[str, ...]:
    """An insert can leave out the columns that are null in every row."""
    return tuple(
        name for name, value in rows[0].items() if value is not None or _of(rows, name).count(None) < len(rows)
    )


def _of(rows: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    return list(map(itemgetter(name), rows))


def column_of(rows: Sequence[Mapping[str, Any]], name: str, kind: TypeEngine[Any], dialect: Dialect) -> list[Any]:
    values, process = _of(rows, name), processor_of(kind, dialect)
    if not process:
        return values
    is_constant = all(map(is_, values, repeat(values[0])))
    return [process(values[0])] * len(values) if is_constant else list(map(process, values))


def _parameters(statement: Insert | Update) -> dict[str, TypeEngine[Any]]:
    return {each.key: each.type for each in iterate(statement) if isinstance(each, BindParameter)}


def kinds_of(statement: Insert | Update, names: Sequence[str]) -> dict[str, TypeEngine[Any]]:
    bound = _parameters(statement)
    return {name: bound[name] if name in bound else statement.table.c[name].type for name in names}


def joined_to(statement: Update, batch: FromClause) -> Update:
    """The same update for all the rows at once: each of its values becomes a column of that table."""

    def from_batch(element: Any, **_: Any) -> Any:
        return batch.c.get(element.key) if isinstance(element, BindParameter) else None

    plain = {each.name: each for each in batch.c if each.name not in _parameters(statement)}
    joined: Any = replacement_traverse(statement.values(plain), {}, from_batch)
    return cast(Update, joined)
