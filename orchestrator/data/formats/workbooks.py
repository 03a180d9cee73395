"""The rows of one sheet of an .xlsx, .xls or .ods file."""

import io
import math
import re
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain, islice, repeat
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from orchestrator.data.columns.base import Point, SheetNumber, SheetTime
from orchestrator.data.failures import BadLine
from orchestrator.data.formats import headers
from orchestrator.data.formats.batches import BATCH, RowBatch, TargetColumns, batch_of_rows, with_nulls
from orchestrator.data.formats.headers import Row
from orchestrator.data.formats.members import Member
from orchestrator.data.formats.writing import as_duration
from orchestrator.data.formats.xlsx_checks import DoubtfulCells, doubtful_cells
from orchestrator.data.layouts import FileFormat, Layout
from orchestrator.model.problems import Refusal, hint, quoted

_NOT_CALCULATED = "a formula has no result; recalculate the file in a spreadsheet, and save it"
_NEGATIVE = "a date or time is negative; give a duration the format [h]:mm"
_ODS_DURATION = re.compile(r"(-?)PT(\d+)H(\d\d)M(\d\d(?:\.\d+)?)S")


class _Error(str):
    """A cell's error value, such as #N/A."""


def _number(value: float) -> str:
    if not math.isfinite(value):
        return _Error("#NUM!")
    if abs(value) >= 1e15:
        return SheetNumber(f"{value:.16e}")
    return SheetNumber(f"{Decimal(text):f}" if "e" in (text := repr(value)) else text.removesuffix(".0"))


def _cell(value: Any) -> str:
    match value:
        case str():
            return value
        case bool():
            return "true" if value else "false"
        case float() | int():
            return _number(value)
        case date() | time():
            return SheetTime(text.rstrip("0") if "." in (text := str(value)) else text)
        case timedelta():
            return SheetTime(as_duration(value))
    assert isinstance(value, CellError)
    return _Error(value.value)


def _ods_cell(value: Any) -> str:
    """Converts an .ods cell. The library leaves a duration that is not a time of day as ISO 8601 text."""
    if isinstance(value, str) and (found := _ODS_DURATION.fullmatch(value)):
        return SheetTime(found.expand(r"\1\2:\3:\4"))
    return _cell(value)


class Sheet:
    """One sheet of a workbook. The library holds the whole sheet in memory."""

    def __init__(self, member: Member, layout: Layout, target: TargetColumns, size_limit: int) -> None:
        self._member, self._layout, self._doubtful = member, layout, DoubtfulCells()
        with member.open() as file:
            stored = io.BytesIO(file.read())
        with self._unreadable():
            archive = zipfile.ZipFile(stored) if stored.read(2) == b"PK" else None
            if archive and sum(each.file_size for each in archive.infolist()) > size_limit:
                raise Refusal(
                    f"{member.label} unpacks to more than {size_limit:,} bytes; if that is right, raise <max_size>"
                )
            stored.seek(0)
            self._sheet = self._chosen(CalamineWorkbook.from_filelike(stored), target)
            if archive:
                self._doubtful = doubtful_cells(archive, self._sheet.name)

    @contextmanager
    def _unreadable(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # The library's own failures come as a PanicException, which is no Exception.
            is_panic = type(error).__name__ == "PanicException"
            if not is_panic and not isinstance(error, CalamineError | zipfile.BadZipFile | OverflowError):
                raise
            way_out = "it may be incomplete or have a password; if it is text that only has this suffix, set <format>"
            if isinstance(error, OverflowError) or "limit exceeded" in str(error):
                way_out = "correct that cell, or clear stray cells far from the table"
            raise Refusal(f"{self._member.label} cannot be read as a workbook: {error}; {way_out}") from None

    def _rows_in(self, sheet: CalamineSheet, after: int) -> Iterator[Row]:
        """Yields the rows that are not blank. The library starts at row 1, but at the first column that is used."""
        if sheet.start is None:
            return
        indent, as_cell = [""] * sheet.start[1], _ods_cell if self._member.format is FileFormat.ODS else _cell
        rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
        # Formulas without results may stand below the last cell that the library knows.
        below = max(self._doubtful.without_result, default=0) - (sheet.end or sheet.start)[0] - 1
        rows = chain(rows, repeat([], below))
        with self._unreadable():
            for number, values in islice(enumerate(rows, 1), after, None):
                cells = list(map(as_cell, values)) if values.count("") < len(values) else []
                if "".join(cells).strip() or number in self._doubtful.without_result:
                    yield Row(number, indent + cells)

    def _head_of(self, sheet: CalamineSheet) -> list[Row]:
        return list(islice(self._rows_in(sheet, self._layout.skip_lines), headers.SEARCHED_ROWS))

    def _chosen(self, book: CalamineWorkbook, target: TargetColumns) -> CalamineSheet:
        label, wanted = self._member.label, self._layout.sheet
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if wanted:
            names = [each.name for each in sheets if each.name.strip().casefold() == wanted.casefold()]
            if not names:
                raise Refusal(f"{label} has no sheet {quoted(wanted)}{hint(wanted, book.sheet_names)}")
            return book.get_sheet_by_name(wanted if wanted in names else names[0], load_merged_cells=False)
        chosen, columns = None, dict[str, int]()
        for name in (each.name for each in sheets if each.visible == SheetVisibleEnum.Visible):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            if head := self._head_of(sheet):
                columns[name] = max(headers.known_in(row, target) for row in head) if self._layout.has_header else 1
                chosen = sheet if columns[name] or chosen is None else chosen
        if chosen is None:
            raise Refusal(f"{label} has no visible sheet that holds anything")
        fitting = [name for name, count in columns.items() if count]
        if len(columns) > 1 and (len(fitting) > 1 or columns[chosen.name] < 2):
            listed = ", ".join(map(quoted, (fitting if len(fitting) > 1 else list(columns))[:12]))
            raise Refusal(f"the sheets {listed} of {label} may each hold the rows; name one in <sheet>")
        for name in columns.keys() - {chosen.name}:
            target.left_out(f"the sheet {quoted(name)}")
        return chosen

    def blocks(self) -> Iterator[bytes]:
        """The sheet's values as bytes, which do not change when the workbook is saved again or settings change."""
        rows = self._rows_in(self._sheet, 0)
        while some := list(islice(rows, BATCH)):
            yield "".join("\x1f".join(row.cells).rstrip("\x1f") + "\x1e" for row in some).encode()

    def batches(self, target: TargetColumns) -> Iterator[RowBatch]:
        layout = self._layout
        names, above = tuple(each.header for each in layout.columns), layout.skip_lines
        if layout.has_header:
            header = headers.find_header(self._head_of(self._sheet), target)
            names, above = headers.names_in(header), header.number
            self._check_doubtful([header], (), target)
        yield RowBatch(names, [], lambda _: above or 1, Point.UNKNOWN)
        rows, last = self._without_footer(self._rows_in(self._sheet, above), target), above
        while some := list(islice(rows, BATCH)):
            numbers = [row.number for row in some]
            cells = [row.cells + [""] * (len(names) - len(row.cells)) for row in some]
            batch = with_nulls(batch_of_rows(names, cells, numbers.__getitem__, Point.UNKNOWN), layout.nulls)
            batch, last = replace(batch, blank_rows=numbers[-1] - last - batch.count), numbers[-1]
            self._check_doubtful(some, names, target)
            if _Error in set(map(type, batch.cells)):
                _check_for_errors(batch, target)
            yield batch

    def _check_doubtful(self, rows: list[Row], names: tuple[str, ...], target: TargetColumns) -> None:
        for number, cells in rows:
            causes = dict.fromkeys(self._doubtful.without_result.get(number, ()), _NOT_CALCULATED)
            negative = self._doubtful.negative.get(number, ())
            causes |= {at: _NEGATIVE for at in negative if isinstance(cells[at], SheetTime) and cells[at][0] != "-"}
            for at, cause in causes.items():
                if not target.is_ignored(name := "".join(names[at : at + 1])):
                    raise BadLine(number, cause, name)

    def _without_footer(self, rows: Iterator[Row], target: TargetColumns) -> Iterator[Row]:
        held = deque(islice(rows, self._layout.skip_last_lines))
        for row in rows:
            held.append(row)
            yield held.popleft()
        for row in held:
            target.left_out(f"line {row.number}, {row}")


def _check_for_errors(batch: RowBatch, target: TargetColumns) -> None:
    for position, cell in enumerate(batch.cells):
        row, column = divmod(position, len(batch.names))
        if isinstance(cell, _Error) and not target.is_ignored(batch.names[column]):
            way_out = "mend its formula, or name the error in <null>"
            raise BadLine(batch.line_of(row), f"the cell holds the error {cell}; {way_out}", batch.names[column])
