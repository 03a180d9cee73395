"""Writes an .xlsx file row by row. A value that a cell cannot hold as a number or a date is written as text."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from xlsxwriter import Workbook

from orchestrator.data.formats.writing import BadValue, Rows, as_written
from orchestrator.model.problems import quoted

_MOST_ROWS, _MOST_CHARACTERS = 1_048_576, 32_767
# Spreadsheets disagree about the days before this one, since Excel treats 1900 as a leap year.
_FIRST_DAY = date(1900, 3, 1)
_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}


class _Double(float):
    def __format__(self, _: str) -> str:
        """Writes all digits. The library would write 16, and a double may need 17."""
        return repr(float(self))


class XlsxFile:
    def __init__(self, stored: IO[bytes], folder: Path, sheet: str | None, header: Sequence[str] | None) -> None:
        self._book = Workbook(stored, {"constant_memory": True, "tmpdir": str(folder), "use_zip64": True})
        self._sheet, self._row = self._book.add_worksheet(sheet), 0
        self._formats = {kind: self._book.add_format({"num_format": each}) for kind, each in _FORMATS.items()}
        if header:
            self._sheet.set_column(0, len(header) - 1, 19)
            self.write(header, [header])

    def write(self, names: Sequence[str], rows: Rows) -> None:
        for position, row in enumerate(rows):
            if self._row >= _MOST_ROWS:
                raise BadValue(position, names[0], f"a sheet holds {_MOST_ROWS:,} rows; write CSV, or use <threads>")
            for column, value in enumerate(row):
                try:
                    self._write_cell(column, value)
                except ValueError as error:
                    raise BadValue(position, names[column], str(error)) from None
            self._row += 1

    def _write_cell(self, column: int, value: Any) -> None:
        kind = type(value)
        if kind is bool:
            self._sheet.write_boolean(self._row, column, value)
        elif kind in (int, float, Decimal) and _fits_a_cell(value):
            self._sheet.write_number(self._row, column, _Double(value) if kind is float else value)
        elif kind in _FORMATS and _is_a_sheets_time(value):
            self._sheet.write_datetime(self._row, column, value, self._formats[kind])
        elif value is not None:
            self._write_text(column, str(as_written(value)))

    def _write_text(self, column: int, text: str) -> None:
        if len(text.encode("utf-16-le")) > 2 * _MOST_CHARACTERS:
            raise ValueError(f"a cell holds {_MOST_CHARACTERS:,} characters, and this text is longer; write CSV")
        if re.search("_x[0-9a-fA-F]{4}(_x[0-9a-fA-F]{4}_|[\x00-\x08\x0b-\x1f])", text):
            raise ValueError(f"a spreadsheet would read a part of {quoted(text)} as an escape; write CSV")
        if text.startswith("<r>") and text.endswith("</r>"):
            # The library would treat this text as its own markup, unless it comes in pieces.
            self._sheet.write_rich_string(self._row, column, text[0], text[1], text[2:])
        else:
            self._sheet.write_string(self._row, column, text)

    def close(self) -> None:
        self._book.close()


def _fits_a_cell(number: int | float | Decimal) -> bool:
    if isinstance(number, Decimal) and not (number.is_finite() and Decimal(f"{float(number):.15g}") == number):
        return False
    return not number or 1e-307 < abs(float(number)) < 1e15


def _is_a_sheets_time(value: date | time) -> bool:
    if isinstance(value, datetime | time) and (value.tzinfo or value.microsecond % 1000):
        return False
    return isinstance(value, time) or date(value.year, value.month, value.day) >= _FIRST_DAY
