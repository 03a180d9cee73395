"""Rows as the text of a file. Each format takes a batch at a time, and keeps Python's loops out of its usual path."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import chain, repeat
from math import isfinite
from typing import Any

import msgspec

from orchestrator.data.layouts import Align, ColumnLayout, FileFormat, Layout, LineEnd, is_xml_name
from orchestrator.model.fields import to_json
from orchestrator.model.problems import Refusal, hint, quoted
from orchestrator.model.xml_text import NEEDS_ESCAPING, NIL, escape_text

Rows = Sequence[Sequence[Any]]
_PLAIN = {str, int, float, type(None)}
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
        case bytes() | memoryview() | bytearray():
            return f"\\x{value.hex()}"
        case dict() | list():
            return to_json(value).decode()
    return value if type(value) in _PLAIN else str(value)


def _plain(rows: Rows) -> Rows:
    if set(map(type, chain.from_iterable(rows))) <= _PLAIN:
        return rows
    columns = (each if set(map(type, each)) <= _PLAIN else map(as_written, each) for each in zip(*rows, strict=True))
    return list(zip(*columns, strict=True))


class Writer:
    head = tail = ""

    def __init__(self, layout: Layout, names: Sequence[str]) -> None:
        for column in layout.columns:
            if column.name not in names:
                raise Refusal(f'the query has no column "{column.name}"{hint(column.name, names)}')
        headers = {column.name: column.header for column in layout.columns}
        self.names = [headers.get(name, name) for name in names]
        if twice := [name for name in self.names if self.names.count(name) > 1]:
            raise Refusal(f'the query has two columns named "{twice[0]}"; rename one with AS')
        self._layout = layout
        self._end = "\r\n" if layout.line_end is LineEnd.CRLF else "\n"

    def text_of(self, rows: Rows) -> str:
        raise NotImplementedError


class CsvWriter(Writer):
    def __init__(self, layout: Layout, names: Sequence[str]) -> None:
        super().__init__(layout, names)
        has_bom = layout.for_spreadsheet and layout.encoding == "utf-8"
        self.head = "\ufeff" * has_bom + (self.text_of([self.names]) if layout.has_header else "")

    def text_of(self, rows: Rows) -> str:
        rows = _plain(rows)
        if self._layout.for_spreadsheet:
            rows = [
                [f"'{each}" if type(each) is str and _FORMULA.match(each) else each for each in row] for row in rows
            ]
        text = self._written(rows, self._end)
        if self._end == "\n" and "\r" in text:
            # The library quotes only the signs that end its own lines.
            return "".join(self._written([row], "\r\n")[:-2] + "\n" for row in rows)
        return text

    def _written(self, rows: Rows, end: str) -> str:
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=self._layout.delimiter or ",", lineterminator=end).writerows(rows)
        return buffer.getvalue()


class _JsonLinesWriter(Writer):
    _encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)

    def text_of(self, rows: Rows) -> str:
        kinds = set(map(type, chain.from_iterable(rows)))
        floats = (each for each in chain.from_iterable(rows) if type(each) is float)
        if kinds & {bytes, memoryview, Decimal} or (float in kinds and not isfinite(sum(floats))):
            rows = [[_for_json(each) for each in row] for row in rows]
        text = self._encoder.encode_lines(map(dict, map(zip, repeat(self.names), rows))).decode()
        return text.replace("\n", self._end)


def _for_json(value: Any) -> Any:
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        return str(Decimal(value))
    return as_written(value) if isinstance(value, bytes | memoryview) else value


class _XmlWriter(Writer):
    def __init__(self, layout: Layout, names: Sequence[str]) -> None:
        super().__init__(layout, names)
        if wrong := [name for name in self.names if not is_xml_name(name)]:
            raise Refusal(f"the column {quoted(wrong[0])} cannot be a name in XML; rename it with AS")
        if layout.root_name:
            declaration = f'<?xml version="1.0" encoding="{layout.encoding.removesuffix("-sig").upper()}"?>'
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


class _FixedWriter(Writer):
    def __init__(self, layout: Layout, names: Sequence[str]) -> None:
        super().__init__(layout, names)
        if lacking := set(names) - {column.name for column in layout.columns}:
            raise Refusal(f'the query has the column "{min(lacking)}", which has no width; add a <column>')
        self._positions = [names.index(column.name) for column in layout.columns]

    def text_of(self, rows: Rows) -> str:
        values = list(zip(*_plain(rows), strict=True))
        columns = (
            self._padded(column, values[at]) for column, at in zip(self._layout.columns, self._positions, strict=True)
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


def _each(convert: Callable[[str], str], texts: Sequence[str], column: str) -> list[str]:
    converted: list[str] = []
    try:
        for text in texts:
            converted.append(convert(text))
    except ValueError as error:
        raise BadValue(len(converted), column, str(error)) from None
    return converted


def writer_for(layout: Layout, names: Sequence[str]) -> Writer:
    writers = {FileFormat.XML: _XmlWriter, FileFormat.JSONL: _JsonLinesWriter, FileFormat.FIXED: _FixedWriter}
    return writers.get(layout.format or FileFormat.CSV, CsvWriter)(layout, names)
