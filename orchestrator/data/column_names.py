"""Which of a table's columns each name in a file stands for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from orchestrator.data.backends.base import Table, TableColumn
from orchestrator.data.layouts import Layout
from orchestrator.model.problems import Refusal, hint, quoted


def _folded(name: str) -> str:
    return re.sub(r"[\s_\ufeff\u200b-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _find(name: str, spellings: dict[str, list[str]]) -> str | None:
    """Finds the column for a name. If several are spelt alike, one must match exactly or differ only in case."""
    alike = spellings.get(_folded(name), [])
    closer = [each for each in alike if each == name] or [
        each for each in alike if each.lower() == name.strip().lower()
    ]
    return found[0] if len(found := closer or alike) == 1 else None


def _spellings(names: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in names:
        found[_folded(name)].append(name)
    return found


class ColumnNames:
    def __init__(self, table: Table, layout: Layout) -> None:
        columns = {column.name: column for column in table.columns}
        own = _spellings(columns)
        self.formats: dict[TableColumn, str] = {}
        mapped: dict[str, TableColumn | None] = {}
        for each in layout.columns:
            column = None if each.is_ignored else columns.get(_find(each.name, own) or "")
            if column is None and not each.is_ignored:
                raise Refusal(f"the table {table.name} has no column {quoted(each.name)}{hint(each.name, columns)}")
            if column and each.format:
                if not column.type.takes_format(each.format):
                    raise Refusal(f'the column "{column.name}" holds no dates or times of the form {each.format}')
                self.formats[column] = each.format
            mapped[each.header] = column
        taken = {_find(header, own) for header in mapped}
        self._by_header = {name: column for name, column in columns.items() if name not in taken} | mapped
        self._spellings = _spellings(self._by_header)
        self._header = lru_cache(maxsize=4096)(lambda name: _find(name, self._spellings))

    def is_known(self, name: str) -> bool:
        return self._header(name) is not None

    def column(self, name: str) -> TableColumn | None:
        return self._by_header.get(self._header(name) or "")
