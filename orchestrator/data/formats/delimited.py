"""CSV, with any delimiter."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from orchestrator.data.columns.base import Point
from orchestrator.data.failures import BadLine
from orchestrator.data.formats import headers, quoting
from orchestrator.data.formats.batches import PlainCsv, RowBatch, TargetColumns, batch_of_rows, with_nulls
from orchestrator.data.formats.headers import Row
from orchestrator.data.formats.lines import BLANK, Lines, lines_of
from orchestrator.data.formats.members import LINE_LIMIT, Member
from orchestrator.data.layouts import Layout, is_tsv

_DELIMITERS = ",;\t|"
_MOST_HEAD_LINES = 10_000
_ESCAPE = re.compile(r"\\(\r\n|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "Z": "\x1a"}
# No decoded text contains this character. It marks a word for null that is in quotes, and so is text.
_IN_QUOTES = "\ud800"


@dataclass(frozen=True)
class _Dialect:
    layout: Layout
    delimiter: str
    is_spaced: bool = False
    is_quoted: bool = True

    @property
    def for_header(self) -> "_Dialect":
        return replace(self, layout=replace(self.layout, nulls=()))

    def reader(self, lines: Iterable[str], *, strict: bool = True) -> Any:
        if any(self.layout.nulls) and self.is_quoted:
            sign, words = re.escape(self.delimiter), "|".join(map(re.escape, filter(None, self.layout.nulls)))
            in_quotes = re.compile(rf'(?<![^{sign}])({" *" * self.is_spaced}"(?:{words}))"(?![^{sign}\r\n])')
            lines = (in_quotes.sub(rf'\1{_IN_QUOTES}"', line) if '"' in line else line for line in lines)
        if self.layout.has_escapes:
            # The csv module drops a backslash, so each escape is escaped again, and comes out unchanged.
            lines = (_ESCAPE.sub(lambda found: "".join(f"\\{each}" for each in found[0]), line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            strict=strict,
            skipinitialspace=self.is_spaced,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
            escapechar="\\" if self.layout.has_escapes else None,
        )

    def decoded(self, batch: RowBatch, target: TargetColumns) -> RowBatch:
        if not self.layout.nulls and not self.layout.has_escapes:
            return batch
        batch = with_nulls(batch, [*self.layout.nulls, *["\\N"] * self.layout.has_escapes])
        cells, width = batch.cells, len(batch.names)
        for position in (position for position, cell in enumerate(cells) if cell and cell[-1] == _IN_QUOTES):
            cells[position] = cells[position][:-1] if target.is_text(batch.names[position % width]) else None
        if self.layout.has_escapes:
            cells = [_ESCAPE.sub(_unescaped, cell) if cell and "\\" in cell else cell for cell in cells]
        return replace(batch, cells=cells, has_nulls=bool(self.layout.nulls) or self.layout.has_escapes)


def _unescaped(found: re.Match[str]) -> str:
    if found[1].isalnum() and found[1] not in _ESCAPED:
        return found[0]
    return _ESCAPED.get(found[1], found[1])


def read_csv(member: Member, layout: Layout, target: TargetColumns) -> Iterator[RowBatch | PlainCsv]:
    csv.field_size_limit(LINE_LIMIT)
    with lines_of(member, layout, target) as lines:
        dialect, names, number = _read_head(lines, member, layout, target)
        point = Point.UNKNOWN if dialect.delimiter == ";" else Point.LIKELY_DECIMAL
        yield RowBatch(names, [], lambda _: number, point)
        if layout.is_quoted is None and dialect.delimiter in "\t|":
            with lines_of(member, layout, target) as again:
                again.skip_to(number)
                width = sum(bool(name.strip()) for name in names)
                is_quoted = quoting.is_quoted(again, dialect.delimiter, width, has_escapes=layout.has_escapes)
            dialect = replace(dialect, is_quoted=is_quoted)
        is_usual = not (dialect.is_spaced or layout.nulls or layout.has_escapes)
        line = target.plain_line(names, dialect.delimiter, point) if is_usual else None
        is_plain = re.compile(rf"(?:{line}\n)*+|(?:{line}\r\n)*+").fullmatch if line else None
        while block := lines.block():
            text = "".join(block) if is_plain else ""
            if is_plain and (dialect.is_quoted or '"' not in text) and is_plain(text):
                # COPY wants every line to end alike.
                yield PlainCsv(names, dialect.delimiter, text.replace("\r\n", "\n"), len(block))
            else:
                yield dialect.decoded(_parsed(block, lines, dialect, names, point), target)


def _read_head(
    lines: Lines, member: Member, layout: Layout, target: TargetColumns
) -> tuple[_Dialect, tuple[str, ...], int]:
    """Finds the dialect, the column names, and the line number of the header or else of the first row."""
    delimiters = layout.delimiter or ("\t" if is_tsv(member.label) else ";" * (layout.decimal == ",")) + _DELIMITERS
    rows: list[Row] = []
    dialects: dict[int, _Dialect] = {}
    taken: list[str] = []
    for line in lines:
        if not rows and (said := re.fullmatch(r'(?i)"?sep=([^\r\n])"?[,;\s]*', line)):
            delimiters, taken = said[1], []
            continue
        if line.strip(BLANK):
            number, following = lines.next_number - 1, lines.block()
            lines.put_back(following)
            candidates = [_dialect_of(line, each, layout) for each in delimiters]
            read = {
                each: Row(number, next(each.for_header.reader(chain([line], following[:20]), strict=False)))
                for each in candidates
            }
            dialects[number] = max(candidates, key=lambda each: _fitness(read[each], layout, target))
            rows.append(read[dialects[number]])
        taken += [line] * (bool(rows) or not layout.has_header)
        if not rows and len(taken) > _MOST_HEAD_LINES:
            break
        if rows and (not layout.has_header or len(rows) == headers.SEARCHED_ROWS or _is_enough(rows, taken, target)):
            break
    lines.put_back(taken)
    if not layout.has_header:
        dialect = dialects[rows[0].number] if rows else _Dialect(layout, delimiters[0])
        return dialect, tuple(each.header for each in layout.columns), lines.next_number
    if rows:
        dialect = dialects[max(rows, key=lambda row: headers.known_in(row, target)).number]
        rows = [
            Row(row.number, next(dialect.for_header.reader(taken[row.number - rows[0].number :][:20], strict=False)))
            for row in rows
        ]
    number = headers.find_header(rows, target).number
    lines.skip_to(number)
    [cells] = _rows_from([next(lines)], lines, dialect.for_header)
    return dialect, headers.names_in(Row(number, cells)), number


def _is_enough(rows: list[Row], taken: list[str], target: TargetColumns) -> bool:
    return headers.is_surely_header(rows[-1], target) or len(taken) > _MOST_HEAD_LINES or len(taken[-1]) > 1 << 20


def _dialect_of(line: str, delimiter: str, layout: Layout) -> _Dialect:
    is_spaced = layout.has_header and line.count(f"{delimiter} ") == line.count(delimiter) > 0
    return _Dialect(
        layout, delimiter, is_spaced or _is_spaced_row(line, delimiter, layout), layout.is_quoted is not False
    )


def _is_spaced_row(line: str, delimiter: str, layout: Layout) -> bool:
    """Whether a space follows each delimiter. After a tab, or with just one delimiter, the space may be data."""
    return delimiter != "\t" and line.count(f"{delimiter} ") == line.count(delimiter) > 1


def _fitness(row: Row, layout: Layout, target: TargetColumns) -> int:
    return headers.known_in(row, target) if layout.has_header else -abs(len(row.cells) - len(layout.columns))


def _rows_from(block: list[str], lines: Lines, dialect: _Dialect) -> list[list[str]]:
    """Parses the rows that start in the block. The last row may continue in the following lines."""
    try:
        return list(dialect.reader(block))
    except csv.Error:
        start, reader, rows = lines.next_number - len(block), dialect.reader(chain(block, lines)), list[list[str]]()
    while (done := reader.line_num) < len(block):
        try:
            rows.append(next(reader))
        except csv.Error as error:
            cause = f'{error}; a quote inside a value is written twice, as ""'
            raise BadLine(
                start + done, f"{cause}; else set <quote>none</quote> or <escape>backslash</escape>"
            ) from None
    return rows


def _parsed(block: list[str], lines: Lines, dialect: _Dialect, names: tuple[str, ...], point: Point) -> RowBatch:
    start = lines.next_number - len(block)
    rows = _rows_from(block, lines, dialect)

    def line_at(position: int) -> int:
        return start + position + sum(len(re.findall(r"\r\n?|\n", "\0".join(row))) for row in rows[:position])

    return batch_of_rows(names, rows, line_at, point)
