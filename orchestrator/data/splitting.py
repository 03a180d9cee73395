"""Divides a query's rows among an extract's threads, so that each row goes to exactly one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from sqlalchemy import Select, TextClause, bindparam, column, false, func, literal_column, select
from sqlalchemy.types import NullType

from orchestrator.data.backends.base import DataBackend, Rows
from orchestrator.model.problems import Refusal, hint

# Steps of a plan that number or choose rows by an order, which ties or a parallel scan may change.
_DEPENDS_ON_ORDER = re.compile(r"(^|->)\s*(WindowAgg|Limit|Unique|Sample Scan)\b")
_EVERYTHING: Select[Any] = select(literal_column("*"))


@dataclass(frozen=True)
class Split:
    in_order: Select[Any]
    key: Any
    position: int
    """The key's position among the columns."""
    count: int

    def ranges(self, backend: DataBackend) -> tuple[list[Select[Any]], int] | None:
        """A PostgreSQL query for each thread, and the total of rows. None if a row's key may vary between queries.

        The bounds go as text without a type, so that they are read as the key's own. Each range leaves out all that an
        earlier one takes, whether or not comparing agrees with sorting.
        """
        query, values = backend.compiled(self.in_order)
        if any(_DEPENDS_ON_ORDER.search(line) for (line,) in backend.driver.execute(f"EXPLAIN {query}", values)):
            return None
        key, as_text = self.key, func.format("%s", self.key)
        summary = select(func.count(), func.count(key), func.sum(func.hashtext(as_text)))
        first, second = (backend.connection.execute(summary).one() for _ in range(2))
        if first != second:
            return None
        total, filled, _ = first
        keys = select(as_text).where(key.is_not(None)).order_by(key).limit(1)
        found = (
            backend.connection.scalar(keys.offset(filled * number // self.count)) for number in range(1, self.count)
        )
        bounds = [bindparam(None, each, type_=NullType()) for each in found if each is not None]
        ranges, rest = [], self.in_order
        for number, bound in enumerate(bounds):
            ranges.append(rest.where((key < bound) if number else (key.is_(None) | (key < bound))))
            rest = rest.where(key >= bound)
        return [*ranges, rest, *[rest.where(false())] * (self.count - len(ranges) - 1)], total

    def total(self, backend: DataBackend) -> int:
        return backend.connection.scalar(select(func.count()).select_from(self.key.table)) or 0

    def in_turns(self, batches: Iterator[Rows], total: int) -> Iterator[Iterator[Rows]]:
        """Cuts the ordered rows where the key changes. Each part has to be used up before the next is taken."""
        done, left = 0, list[Rows]()

        def until(end: int | None) -> Iterator[Rows]:
            nonlocal done
            last: Any = object()
            for rows in chain([left.pop()] if left else [], batches):
                cut = len(rows) if end is None else min(max(end - done, 0), len(rows))
                last = rows[cut - 1][self.position] if cut else last
                while cut < len(rows) and rows[cut][self.position] == last:
                    cut += 1
                done += cut
                if cut:
                    yield rows[:cut]
                if cut < len(rows):
                    left.append(rows[cut:])
                    return

        for number in range(1, self.count + 1):
            yield until(total * number // self.count if number < self.count else None)


def split_of(backend: DataBackend, query: TextClause, count: int, by: str) -> Split:
    with backend.connection.execute(
        _EVERYTHING.select_from(query.columns().subquery("extracted")).where(false())
    ) as result:
        names = list(result.keys())
    if (name := by if by in names else next((each for each in names if each.lower() == by.lower()), None)) is None:
        raise Refusal(f'the query has no column "{by}" to split it by{hint(by, names)}')
    inner = query.columns(column(name, NullType())).subquery("extracted")
    return Split(_EVERYTHING.select_from(inner).order_by(inner.c[name]), inner.c[name], names.index(name), count)
