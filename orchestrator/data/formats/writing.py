"""Rows as the text of a file. Each format takes a batch at a time, and keeps Python's loops out of its usual path."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain, repeat
from math import isfinite
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from orchestrator.data.columns.times import says_utc
from orchestrator.data.layouts import Align, ColumnLayout, FileFormat, Layout, LineEnd, is_xml_name
from orchestrator.model.fields import to_json
from orchestrator.model.problems import Refusal, hint, quoted
from orchestrator.model.xml_text import NEEDS_ESCAPING, NIL, escape_text

Rows = Sequence[Sequence[Any]]
_FORMULA = re.compile(r"\s*[=+@\t\r-](?![\d.]*$)")


class BadValue(Exception):
    def __init__(self, row: int, column: str, text: str) -> None:
        super().__init__(f'column "{column}": {text}')
        self.row = row


def as_written(value: Any) -> Any:
    match value:
        case bool():
            return "true" if value else "false"
        case Decimal():
            return f"{value:f}"
        case date() | time():
            return value.isoformat()
        case timedelta():
            return as_duration(value)
        case bytes() | memoryview() | bytearray():
            return f"\\x{value.hex()}"
        case dict() | list():
            return to_json(value).decode()
    return value if type(value) in _PLAIN else str(value)


def as_duration(length: timedelta) -> str:
    minutes, seconds = divmod(abs(length) // timedelta(seconds=1), 60)
    fraction = f".{abs(length).microseconds:06}".rstrip("0").rstrip(".")
    return f"{'-' * (length < timedelta())}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}{fraction}"


def _in_format(layout: str, zone: ZoneInfo, value: Any) -> str:
    if isinstance(value, str):
        with suppress(ValueError):
            value = (time if value[2:3] == ":" else datetime).fromisoformat(value)
    if not isinstance(value, date | time):
        raise ValueError(f"{quoted(str(value))} is no date or time, so it cannot be written as {layout}")
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC if says_utc(layout) else zone)
    if isinstance(value, date) and value.year < 1000:
        # The C library would not pad the year to four digits.
        year = f"{value.year:04}"
        layout = re.sub("%.", lambda found: year if found[0] == "%Y" else found[0], layout)
    return format(value, layout)


def _with_comma(value: Any) -> Any:
    if (kind := type(value)) is not float and kind is not Decimal:
        return value
    return _Numeral(format(value, "" if kind is float else "f").replace(".", ","))


class _Numeral(str):
    """A number written as text, which must not be escaped as if it were a formula."""


_PLAIN = {str, _Numeral, int, float, type(None)}


def _plain(rows: Rows) -> Rows:
    if set(map(type, chain.from_iterable(rows))) <= _PLAIN:
        return rows
    columns = (each if set(map(type, each)) <= _PLAIN else map(as_written, each) for each in zip(*rows, strict=True))
    return list(zip(*columns, strict=True))


class RowWriter:
    head = tail = ""
    separator = ""
    """The text before every row except the first."""

    def __init__(self, layout: Layout, names: Sequence[str], zone: str) -> None:
        for column in layout.columns:
            if column.name not in names:
                raise Refusal(f'the query has no column "{column.name}"{hint(column.name, names)}')
        headers = {column.name: column.header for column in layout.columns}
        self.names = [headers.get(name, name) for name in names]
        if twice := [name for name in self.names if self.names.count(name) > 1]:
            raise Refusal(f'the query has two columns named "{twice[0]}"; rename one with AS')
        self.layout = layout
        self._end = "\r\n" if layout.line_end is LineEnd.CRLF else "\n"
        self._formats = {
            names.index(each.name): partial(_in_format, each.format, ZoneInfo(zone))
            for each in layout.columns
            if each.format
        }

    def formatted(self, rows: Any) -> Rows:
        """Applies the date formats, the decimal comma and the word for null to the rows."""
        layout = self.layout
        if not (self._formats or layout.decimal == "," or layout.nulls):
            return rows  # type: ignore[no-any-return]
        columns: list[Any] = list(zip(*rows, strict=True))
        for position, name in enumerate(self.names):
            if position in self._formats:
                columns[position] = _each(self._formats[position], columns[position], name)
            if layout.decimal == "," and not {float, Decimal}.isdisjoint(map(type, columns[position])):
                columns[position] = list(map(_with_comma, columns[position]))
            if layout.nulls:
                texts = _each(self._unless_null_word, columns[position], name)
                columns[position] = [layout.nulls[0] if each is None else each for each in texts]
        return list(zip(*columns, strict=True))

    def _unless_null_word(self, value: Any) -> Any:
        if self.layout.nulls[0] and str(as_written(value)) == self.layout.nulls[0]:
            raise ValueError(f"the value {quoted(str(value))} would be read as null; choose another word for <null>")
        return value

    def text_of(self, rows: Rows) -> str:
        raise NotImplementedError


class CsvWriter(RowWriter):
    def __init__(self, layout: Layout, names: Sequence[str], zone: str) -> None:
        super().__init__(layout, names, zone)
        has_bom = layout.for_spreadsheet and layout.encoding == "utf-8"
        self.head = "\ufeff" * has_bom + (self.text_of([self.names]) if layout.has_header else "")

    def text_of(self, rows: Rows) -> str:
        if self.layout.for_spreadsheet:
            rows = [
                [f"'{each}" if type(each) is str and _FORMULA.match(each) else each for each in row] for row in rows
            ]
        rows = _plain(rows)
        if self.layout.is_quoted is False:
            return self._without_quotes(rows)
        text = self._written(rows, self._end)
        if self._end == "\n" and "\r" in text:
            # The csv module quotes only the characters of its own line terminator.
            return "".join(self._written([row], "\r\n")[:-2] + "\n" for row in rows)
        return text

    def _without_quotes(self, rows: Rows) -> str:
        delimiter = self.layout.delimiter or ","

        def check(text: str) -> str:
            if delimiter in text or "\n" in text or "\r" in text:
                raise ValueError(
                    f"{quoted(text)} holds the delimiter or a line break, so it needs quotes; remove <quote>"
                )
            return text

        columns = [["" if each is None else str(each) for each in values] for values in zip(*rows, strict=True)]
        for name, texts in zip(self.names, columns, strict=True):
            if re.search(f"[\r\n{re.escape(delimiter)}]", "".join(texts)):
                _each(check, texts, name)
        return self._end.join(map(delimiter.join, zip(*columns, strict=True))) + self._end

    def _written(self, rows: Rows, end: str) -> str:
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=self.layout.delimiter or ",", lineterminator=end).writerows(rows)
        return buffer.getvalue()


class _JsonLinesWriter(RowWriter):
    _encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)

    def text_of(self, rows: Rows) -> str:
        kinds = set(map(type, chain.from_iterable(rows)))
        floats = (each for each in chain.from_iterable(rows) if type(each) is float)
        if kinds & {bytes, memoryview, Decimal, list, timedelta} or (float in kinds and not isfinite(sum(floats))):
            rows = [[_for_json(each) for each in row] for row in rows]
        text = self._encoder.encode_lines(map(dict, map(zip, repeat(self.names), rows))).decode()
        return text.replace("\n", self._end)


class _JsonArrayWriter(_JsonLinesWriter):
    head, separator = "[", ","

    def __init__(self, layout: Layout, names: Sequence[str], zone: str) -> None:
        super().__init__(layout, names, zone)
        self.tail = f"{self._end}]{self._end}"

    def text_of(self, rows: Rows) -> str:
        return "".join(f",{self._end}{line}" for line in super().text_of(rows).split(self._end)[:-1])


def _for_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_for_json, value))
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        return str(Decimal(value))
    return as_written(value) if isinstance(value, bytes | memoryview | timedelta) else value


class _XmlWriter(RowWriter):
    def __init__(self, layout: Layout, names: Sequence[str], zone: str) -> None:
        super().__init__(layout, names, zone)
        if wrong := [name for name in self.names if not is_xml_name(name)]:
            raise Refusal(f"the column {quoted(wrong[0])} cannot be a name in XML; rename it with AS")
        if layout.root_name:
            declaration = f'<?xml version="1.0" encoding="{_registered_name(layout.encoding)}"?>'
            self.head, self.tail = (
                f"{declaration}{self._end}<{layout.root_name}>{self._end}",
                f"</{layout.root_name}>{self._end}",
            )
        self._row = f"<{layout.row_name}>{'%s' * len(names)}</{layout.row_name}>{self._end}"

    def text_of(self, rows: Rows) -> str:
        columns = map(self._elements, self.names, zip(*_plain(rows), strict=True))
        return "".join(map(self._row.__mod__, zip(*columns, strict=True)))

    def _elements(self, name: str, values: Sequence[Any]) -> list[str]:
        texts = list(map(str, values))
        if NEEDS_ESCAPING("".join(texts)):
            texts = _each(escape_text, texts, name)
        nil = f"<{name}{NIL}/>"
        return [nil if value is None else f"<{name}>{text}</{name}>" for value, text in zip(values, texts, strict=True)]


def _registered_name(encoding: str) -> str:
    """The encoding's registered name, since many XML parsers do not know Python's names."""
    for pattern, name in (
        ("-sig$", ""),
        ("^cp(?=125)", "windows-"),
        ("^iso(?=8859)", "iso-"),
        ("-(?=[bl]e$)", ""),
        ("^ascii", "us-ascii"),
        ("^euc_", "euc-"),
        ("^mac-roman", "macintosh"),
    ):
        encoding = re.sub(pattern, name, encoding)
    return encoding.upper()


class _FixedWriter(RowWriter):
    def __init__(self, layout: Layout, names: Sequence[str], zone: str) -> None:
        super().__init__(layout, names, zone)
        if lacking := set(names) - {column.name for column in layout.columns}:
            raise Refusal(f'the query has the column "{min(lacking)}", which has no width; add a <column>')
        self._positions = [names.index(column.name) for column in layout.columns]

    def text_of(self, rows: Rows) -> str:
        values = list(zip(*_plain(rows), strict=True))
        columns = (
            self._padded(column, values[at]) for column, at in zip(self.layout.columns, self._positions, strict=True)
        )
        return self._end.join(map("".join, zip(*columns, strict=True))) + self._end

    def _padded(self, column: ColumnLayout, values: Sequence[Any]) -> list[str]:
        width = column.width or 0

        def check(text: str) -> str:
            if len(text) > width or "\n" in text or "\r" in text:
                raise ValueError(f"{quoted(text)} does not fit on one line in {width} characters")
            return text

        texts = ["" if value is None else str(value) for value in values]
        if max(map(len, texts)) > width or not "".join(texts).isprintable():
            _each(check, texts, column.name)
        if column.align is Align.ZEROS:
            return [text.zfill(width) if text else " " * width for text in texts]
        return list(map(str.ljust if column.align is Align.LEFT else str.rjust, texts, repeat(width)))


def _each(convert: Callable[[Any], Any], values: Sequence[Any], column: str) -> list[Any]:
    converted: list[Any] = []
    try:
        for value in values:
            converted.append(None if value is None else convert(value))
    except ValueError as error:
        raise BadValue(len(converted), column, str(error)) from None
    return converted


_WRITERS: dict[FileFormat, type[RowWriter]] = {
    FileFormat.CSV: CsvWriter,
    FileFormat.XML: _XmlWriter,
    FileFormat.JSONL: _JsonLinesWriter,
    FileFormat.JSON: _JsonArrayWriter,
    FileFormat.FIXED: _FixedWriter,
    FileFormat.XLSX: RowWriter,
}


def writer_for(layout: Layout, names: Sequence[str], zone: str) -> RowWriter:
    return _WRITERS[layout.format or FileFormat.CSV](layout, names, zone)
