"""What every reader gives, and what it may ask about the table. A row's line is worked out only for an error."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, Protocol

from orchestrator.data.columns.base import Point
from orchestrator.data.failures import BadLine

BATCH = 1000
Record = tuple[int, dict[str, Any]]
"""A record's line number, and its values by name."""


@dataclass(frozen=True)
class RowBatch:
    names: tuple[str, ...]
    cells: list[Any]
    """All cells, row after row. Each is text or None."""
    line_of: Callable[[int], int]
    point: Point = Point.DECIMAL
    has_nulls: bool = False
    """Whether the file has its own way to write null, so that empty text is not null."""
    blank_rows: int = 0

    @property
    def count(self) -> int:
        return len(self.cells) // (len(self.names) or 1)

    def column(self, position: int) -> list[Any]:
        return self.cells[position :: len(self.names)]

    def row(self, number: int) -> "RowBatch":
        width = len(self.names)
        return replace(self, cells=self.cells[number * width :][:width], line_of=lambda _: self.line_of(number))


@dataclass(frozen=True)
class PlainCsv:
    """CSV lines whose values all suit their columns' types, so that the database can read them itself."""

    names: tuple[str, ...]
    delimiter: str
    text: str
    count: int


class TargetColumns(Protocol):
    def is_known(self, name: str) -> bool:
        """Whether the name is a column, or is to be ignored."""

    def is_ignored(self, name: str) -> bool: ...

    def is_text(self, name: str) -> bool: ...

    def holds_json(self, name: str) -> bool: ...

    def fits(self, name: str, text: str) -> bool | None:
        """Whether the named column of numbers or dates could take the text. None for any other column."""

    def null_if_left_out(self, names: Collection[str]) -> dict[str, None]: ...

    def plain_line(self, names: tuple[str, ...], delimiter: str, point: Point) -> str | None:
        """The pattern of a CSV line that the database takes unparsed, or None if it takes none."""

    def left_out(self, what: str) -> None:
        """Notes in the run's log that a part of the file was left out."""


def batches_of_records(records: Iterable[Record], target: TargetColumns) -> Iterator[RowBatch]:
    """Batches records that have the same names, so that a column that a record leaves out gets its default."""
    remaining = iter(records)
    while some := list(islice(remaining, BATCH)):
        if len(shapes := set(map(tuple, map(itemgetter(1), some)))) > 1:
            nulls = target.null_if_left_out(sorted(set(chain.from_iterable(shapes))))
            some = [(line, values and nulls | values) for line, values in some]
        for names, alike in groupby(some, lambda record: tuple(record[1])):
            lines, values = zip(*alike, strict=True)
            if not names:
                raise BadLine(lines[0], "the record has no values")
            yield RowBatch(
                names, list(chain.from_iterable(map(dict.values, values))), lines.__getitem__, has_nulls=True
            )


def batch_of_rows(
    names: tuple[str, ...], rows: Sequence[list[Any]], line_at: Callable[[int], int], point: Point
) -> RowBatch:
    width = len(names)
    if set(map(len, rows)) == {width}:
        cells = list(chain.from_iterable(rows))
        if all(map(str.strip, cells[::width])):
            return RowBatch(names, cells, line_at, point)
    # A spreadsheet saves a blank row as its delimiters alone. With one column, "" is how a null is written.
    kept = [position for position, row in enumerate(rows) if "".join(row).strip(" \t\x1a") or (width, row) == (1, [""])]
    for position in kept:
        row = rows[position]
        if len(row) < width and any(name.strip() for name in names[len(row) :]):
            cause = f"the row ends here, after {len(row)} of {width} values; for a footer set <skip_last_lines>"
            raise BadLine(line_at(position), cause, names[len(row)])
        if "".join(row[width:]).strip():
            raise BadLine(
                line_at(position), f"{len(row)} values for {width} columns; quote those that hold the delimiter"
            )
    cells = [cell for position in kept for cell in (rows[position] + [""] * width)[:width]]
    return RowBatch(names, cells, lambda row: line_at(kept[row]), point, blank_rows=sum(map(bool, rows)) - len(kept))


def with_nulls(batch: RowBatch, words: Collection[str]) -> RowBatch:
    if not words:
        return batch
    return replace(batch, cells=[None if cell in words else cell for cell in batch.cells], has_nulls=True)
