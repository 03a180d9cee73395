"""The rows of one sheet of an .xlsx, .xls or .ods file."""

import io
import posixpath
import re
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from orchestrator.data.columns.base import Point, SheetNumber, SheetTime
from orchestrator.data.failures import BadLine
from orchestrator.data.formats import headers
from orchestrator.data.formats.batches import BATCH, Batch, Target, batch_of_rows, with_nulls
from orchestrator.data.formats.headers import Row
from orchestrator.data.formats.members import Member
from orchestrator.data.formats.writing import as_duration
from orchestrator.data.layouts import Layout
from orchestrator.model.markup import BadXml, parse_xml
from orchestrator.model.problems import Refusal, hint, quoted

_NEVER_CALCULATED = re.compile(
    rb'<c r="[A-Z]+([0-9]+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


class _Error(str):
    """Such as #N/A."""


def _number(value: float) -> str:
    if abs(value) >= 1e15:
        return SheetNumber(f"{value:.16e}")
    return SheetNumber(f"{value:.0f}" if value == int(value) else f"{Decimal(repr(value)):f}")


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


def _rows_in(sheet: CalamineSheet, layout: Layout) -> Iterator[Row]:
    """Those that are not blank. The library starts at the first row, but at the first column that is used."""
    if sheet.start is None:
        return
    indent = [""] * sheet.start[1]
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for number, values in islice(enumerate(rows, 1), layout.skip_lines, None):
        if values.count("") < len(values) and "".join(cells := list(map(_cell, values))).strip():
            yield Row(number, indent + cells)


class Sheet:
    """The library holds a whole sheet in memory."""

    def __init__(self, member: Member, layout: Layout, target: Target, size_limit: int) -> None:
        self._member, self._layout = member, layout
        with member.open() as file:
            stored = io.BytesIO(file.read())
        with self._unreadable():
            if (
                zipfile.is_zipfile(stored)
                and sum(each.file_size for each in zipfile.ZipFile(stored).infolist()) > size_limit
            ):
                raise Refusal(
                    f"{member.label} unpacks to more than {size_limit:,} bytes; if that is right, raise <max_size>"
                )
            stored.seek(0)
            self._sheet = self._chosen(CalamineWorkbook.from_filelike(stored), target)
            self._check_calculated(stored)

    @contextmanager
    def _unreadable(self) -> Iterator[None]:
        try:
            yield
        except PasswordError:
            raise Refusal(f"{self._member.label} has a password; save it without one") from None
        except BaseException as error:
            # The library's own failures come as a PanicException, which is no Exception.
            if not isinstance(error, CalamineError | zipfile.BadZipFile) and type(error).__name__ != "PanicException":
                raise
            way_out = "if it is text that only has this suffix, set <format>"
            raise Refusal(f"{self._member.label} cannot be read as a workbook: {error}; {way_out}") from None

    def _chosen(self, book: CalamineWorkbook, target: Target) -> CalamineSheet:
        label, wanted = self._member.label, self._layout.sheet
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if wanted:
            names = [each.name for each in sheets if each.name.strip().casefold() == wanted.casefold()]
            if not names:
                raise Refusal(f"{label} has no sheet {quoted(wanted)}{hint(wanted, book.sheet_names)}")
            return book.get_sheet_by_name(wanted if wanted in names else names[0], load_merged_cells=False)
        chosen, names, filled = None, [], []
        for name in (each.name for each in sheets if each.visible == SheetVisibleEnum.Visible):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            if head := list(islice(_rows_in(sheet, self._layout), headers.SEARCHED_ROWS)):
                filled.append(name)
                is_ours = not self._layout.has_header or any(
                    2 * headers.known_in(row, target) > len(row.filled) for row in head
                )
                names += [name] * is_ours
                chosen = sheet if is_ours or chosen is None else chosen
        if chosen is None:
            raise Refusal(f"{label} has no visible sheet that holds anything")
        if len(names or filled) > 1:
            listed = ", ".join(map(quoted, (names or filled)[:12]))
            cause = "may each hold the rows" if names else "name too few columns of the table"
            raise Refusal(f"the sheets {listed} of {label} {cause}; name one in <sheet>")
        for name in filled:
            if name != chosen.name:
                target.left_out(f"the sheet {quoted(name)}")
        return chosen

    def _check_calculated(self, stored: io.BytesIO) -> None:
        """A program may write a formula without its result, which the library gives as an empty cell."""
        if not zipfile.is_zipfile(stored) or not (
            part := _part_of(archive := zipfile.ZipFile(stored), self._sheet.name)
        ):
            return
        with archive.open(part) as file:
            text = b""
            while block := file.read(1 << 20):
                if b"<f" in (text := text[-10_000:] + block) and (found := _NEVER_CALCULATED.search(text)):
                    raise Refusal(
                        f"{self._member.label}, line {int(found[1])}: a formula has no result; "
                        "open the file in a spreadsheet, and save it"
                    )

    def blocks(self) -> Iterator[bytes]:
        """Its values as bytes, which stay the same when the workbook is saved again."""
        rows = _rows_in(self._sheet, self._layout)
        while some := list(islice(rows, BATCH)):
            yield "".join("\x1f".join(row.cells).rstrip("\x1f") + "\x1e" for row in some).encode()

    def batches(self, target: Target) -> Iterator[Batch]:
        layout = self._layout
        names, above = tuple(each.header for each in layout.columns), 0
        if layout.has_header:
            header = headers.find_header(list(islice(_rows_in(self._sheet, layout), headers.SEARCHED_ROWS)), target)
            names, above = headers.names_in(header), header.number
        yield Batch(names, [], lambda _: above or 1, Point.UNKNOWN)
        rows = self._without_footer((row for row in _rows_in(self._sheet, layout) if row.number > above), target)
        while some := list(islice(rows, BATCH)):
            numbers, cells = (
                [row.number for row in some],
                [row.cells + [""] * (len(names) - len(row.cells)) for row in some],
            )
            batch = with_nulls(batch_of_rows(names, cells, numbers.__getitem__, Point.UNKNOWN), layout.nulls)
            if _Error in set(map(type, batch.cells)):
                _check_for_errors(batch, target)
            yield batch

    def _without_footer(self, rows: Iterator[Row], target: Target) -> Iterator[Row]:
        held = deque(islice(rows, self._layout.skip_last_lines))
        for row in rows:
            held.append(row)
            yield held.popleft()
        for row in held:
            target.left_out(f"line {row.number}, {row}")


def _check_for_errors(batch: Batch, target: Target) -> None:
    for position, cell in enumerate(batch.cells):
        row, column = divmod(position, len(batch.names))
        if isinstance(cell, _Error) and not target.is_ignored(batch.names[column]):
            way_out = "mend its formula, or name the error in <null>"
            raise BadLine(batch.line_of(row), f"the cell holds the error {cell}; {way_out}", batch.names[column])


def _part_of(archive: zipfile.ZipFile, sheet: str) -> str | None:
    """Where an .xlsx file keeps that sheet."""
    try:
        book, links = (parse_xml(archive.read(name)) for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels"))
    except (KeyError, BadXml):
        return None
    ids = {
        value
        for each in book.iter("{*}sheet")
        if each.get("name") == sheet
        for key, value in each.items()
        if key.endswith("}id")
    }
    parts = (posixpath.join("/xl", each.get("Target", ""))[1:] for each in links if each.get("Id") in ids)
    return next((part for part in parts if part in archive.namelist()), None)
