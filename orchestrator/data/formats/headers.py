"""Finds a table's header by the names of its columns, below any title."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple

from orchestrator.data.failures import BadLine
from orchestrator.data.formats.batches import TargetColumns
from orchestrator.model.problems import quoted

SEARCHED_ROWS = 30
"""How many rows that are not blank may be searched for the header."""
_COLUMN_LIMIT = 2000
_WAYS_OUT = "for a title set <skip_lines>, for no header <header>false</header>, or else <delimiter>"


class Row(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    def __str__(self) -> str:
        return quoted(", ".join(self.filled))


def known_in(row: Row, target: TargetColumns) -> int:
    return sum(map(target.is_known, set(row.filled[: _COLUMN_LIMIT + 1])))


def is_surely_header(row: Row, target: TargetColumns) -> bool:
    return known_in(row, target) == len(row.filled) > 1


def find_header(rows: Sequence[Row], target: TargetColumns) -> Row:
    """The header is the first row that names the most columns. The rows above it must not look like data."""
    rows = [row for row in rows if row.filled]
    if not rows:
        raise BadLine(1, "the file is empty, without even a header")
    header = max(rows, key=lambda row: known_in(row, target))
    if not known_in(header, target) and "\0" in "".join(header.cells):
        raise BadLine(header.number, "it holds NUL characters; if the file is UTF-16, set <encoding>")
    if not known_in(header, target):
        raise BadLine(header.number, f"{header} names no column of the table; {_WAYS_OUT}")
    title, width = rows[: rows.index(header)], len(header.filled)
    is_set_apart = bool(title) and title[-1].number < header.number - 1
    is_table = width > 2 and sum(len(row.filled) >= width for row in title) > 2
    for row in title:
        fits = {target.fits(name, cell) for name, cell in zip(header.cells, row.cells, strict=False) if cell.strip()}
        is_full = len(row.filled) >= width
        if row.filled[0].rstrip().endswith(":") and len(row.filled) <= 2:
            may_be_data = False
        elif is_set_apart and False not in fits:
            may_be_data = (True in fits and len(row.filled) > 1) or (is_full and width > 2)
        elif False in fits:
            may_be_data = is_full and True in fits and width > 2
        else:
            may_be_data = is_full or True in fits or len(row.filled) > 1
        if may_be_data or (is_table and is_full):
            cause = f"{row} stands above the header in line {header.number}, and may be data"
            raise BadLine(row.number, f"{cause}; if it is a title, set <skip_lines>{header.number - 1}</skip_lines>")
        target.left_out(f"line {row.number} above the header, {row}")
    return header


def names_in(header: Row) -> tuple[str, ...]:
    # A spreadsheet may save every one of its empty columns.
    names = tuple(header.cells)
    if len(names) > _COLUMN_LIMIT:
        names = tuple(dropwhile(lambda name: not name.strip(), reversed(names)))[::-1]
    if len(names) > _COLUMN_LIMIT:
        raise BadLine(header.number, f"it has {len(names):,} columns; the limit is {_COLUMN_LIMIT:,}")
    return names
