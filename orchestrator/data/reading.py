"""The rows of a file, in batches. A row's line is worked out only when an error needs it."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, dropwhile, groupby, islice, pairwise
from operator import itemgetter
from typing import IO, Any, Protocol

import msgspec

from orchestrator.data.archives import LINE_LIMIT, Member
from orchestrator.data.failures import BadLine
from orchestrator.data.layouts import Align, FileFormat, Layout
from orchestrator.data.xml_records import Record, records_in
from orchestrator.model.fields import JSON_DEPTH_LIMIT, is_too_deep
from orchestrator.model.problems import quoted

BATCH = 1000
_BATCH_CHARACTERS = 2_000_000
_COLUMN_LIMIT = 2000
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Batch:
    names: tuple[str, ...]
    cells: list[Any]
    """Row after row. Each is text, or None."""
    line_of: Callable[[int], int]
    has_nulls: bool = False
    """Whether the format has a null of its own, so that empty text is not one."""
    blank_rows: int = 0


@dataclass(frozen=True)
class PlainCsv:
    """Lines that are all as their columns' types want them, so that the database can read them itself."""

    names: tuple[str, ...]
    delimiter: str
    text: str
    count: int


class Taker(Protocol):
    def is_known(self, name: str) -> bool: ...

    def holds_json(self, name: str) -> bool: ...

    def null_if_left_out(self, names: Collection[str]) -> dict[str, None]: ...

    def plain_line(self, names: tuple[str, ...], delimiter: str) -> str | None:
        """The pattern of a line that it takes unparsed, if it takes any."""


def batches_in(member: Member, layout: Layout, taker: Taker) -> Iterator[Batch | PlainCsv]:
    readers = {FileFormat.CSV: _csv, FileFormat.FIXED: _fixed, FileFormat.JSONL: _json_lines, FileFormat.XML: _xml}
    try:
        yield from readers[member.format](member, layout, taker)
    except UnicodeError:
        with _text(member, layout, errors="surrogateescape" if "utf-8" in layout.encoding else "replace") as file:
            line = next((number for number, text in enumerate(file, 1) if re.search("[\udc80-\udcff\ufffd]", text)), 1)
        raise BadLine(line, f"it is not {layout.encoding}; set <encoding>, such as windows-1252 or utf-16") from None


@contextmanager
def _text(member: Member, layout: Layout, errors: str = "strict") -> Iterator[IO[str]]:
    encoding = "utf-8-sig" if layout.encoding == "utf-8" else layout.encoding
    with io.TextIOWrapper(member.open(), encoding, errors, newline="") as file:
        yield file


def _csv(member: Member, layout: Layout, taker: Taker) -> Iterator[Batch | PlainCsv]:
    is_known = taker.is_known
    csv.field_size_limit(LINE_LIMIT)
    with _text(member, layout) as file:
        numbered = islice(enumerate(file, 1), layout.skip_lines, None)
        filled = ((number, line) for number, line in numbered if line.strip(f'{_DELIMITERS} "\r\n'))
        (number, first), delimiter = next(filled, (0, "")), layout.delimiter
        if not first and layout.has_header:
            raise BadLine(1, "the file is empty, without even a header")
        if said := re.fullmatch(r'"?sep=(.)"?\s*', first):
            (number, first), delimiter = next(filled, (0, "")), said[1]
        delimiter = delimiter or max(_DELIMITERS, key=lambda each: _fitness(first, each, layout, is_known))
        is_spaced = first.count(f"{delimiter} ") == first.count(delimiter) > 0
        parse = partial(csv.reader, delimiter=delimiter, strict=True, skipinitialspace=is_spaced)
        source = chain([first], file)
        reader = parse(source)
        above = number - 1
        try:
            names = tuple(next(reader, ()) if layout.has_header else (each.header for each in layout.columns))
            if names and not any(map(is_known, names)):
                ways_out = "for a title set <skip_lines>, for none <header>false</header>, or else <delimiter>"
                raise BadLine(number, f"{quoted(first.strip())} names no column of the table; {ways_out}")
            if len(names) > _COLUMN_LIMIT:
                # A spreadsheet may save every one of its empty columns.
                names = tuple(dropwhile(lambda name: not name.strip(), reversed(names)))[::-1]
            if len(names) > _COLUMN_LIMIT:
                raise BadLine(number, f"it has {len(names):,} columns; the limit is {_COLUMN_LIMIT:,}")
            most = max(min(_BATCH_CHARACTERS // max(len(first), 1), BATCH), 1)
            yield Batch(names, [], lambda _: number)
            line = None if is_spaced else taker.plain_line(names, delimiter)
            is_plain = re.compile(rf"(?:{line}\r?\n)*+").fullmatch if line else None
            while True:
                start = above + reader.line_num + 1
                if is_plain and (lines := list(islice(source, most))):
                    text, above = "".join(lines), start - 1
                    if is_plain(text):
                        yield PlainCsv(names, delimiter, text, len(lines))
                        reader, above = parse(source), above + len(lines)
                        continue
                    # That many rows take at least these lines.
                    reader = parse(chain(lines, source))
                if not (rows := list(islice(reader, most))):
                    return
                yield _csv_batch(names, rows, start)
        except csv.Error as error:
            raise BadLine(above + reader.line_num, f'{error}; a quote inside a value is written twice, as ""') from None


def _fitness(line: str, delimiter: str, layout: Layout, is_known: Callable[[str], bool]) -> int:
    cells = next(csv.reader([line.strip("\r\n")], delimiter=delimiter), [])
    return sum(map(is_known, cells)) if layout.has_header else -abs(len(cells) - len(layout.columns))


def _csv_batch(names: tuple[str, ...], rows: list[list[str]], start: int) -> Batch:
    width = len(names)

    def line_at(position: int) -> int:
        return start + position + sum(len(re.findall(r"\r\n?|\n", "\0".join(row))) for row in rows[:position])

    if set(map(len, rows)) == {width}:
        cells = list(chain.from_iterable(rows))
        if all(map(str.strip, cells[::width])):
            return Batch(names, cells, line_at)
    # A spreadsheet saves a blank row as its delimiters alone. With one column, "" is how a null is written.
    kept = [position for position, row in enumerate(rows) if "".join(row).strip(" \t\x1a") or (width, row) == (1, [""])]
    for position in kept:
        row = rows[position]
        if len(row) < width and any(name.strip() for name in names[len(row) :]):
            raise BadLine(line_at(position), f"the row ends here, after {len(row)} of {width} values", names[len(row)])
        if "".join(row[width:]).strip():
            raise BadLine(
                line_at(position), f"{len(row)} values for {width} columns; quote those that hold the delimiter"
            )
    cells = [cell for position in kept for cell in (rows[position] + [""] * width)[:width]]
    return Batch(names, cells, lambda row: line_at(kept[row]), blank_rows=sum(map(bool, rows)) - len(kept))


def _numbered_lines(member: Member, layout: Layout) -> Iterator[tuple[list[int], list[str]]]:
    """Those that are not blank, without their ends."""
    with _text(member, layout) as file:
        lines, start = islice(file, layout.skip_lines, None), layout.skip_lines + 1
        while some := [line.rstrip("\r\n") for line in islice(lines, BATCH)]:
            numbers = [number for number, line in enumerate(some, start) if line.strip(" \t\x1a")]
            yield numbers, some if len(numbers) == len(some) else [some[number - start] for number in numbers]
            start += len(some)


def _fixed(member: Member, layout: Layout, _: object) -> Iterator[Batch]:
    edges = [0, *accumulate(column.width or 0 for column in layout.columns)]
    names = tuple(column.header for column in layout.columns)
    # Editors drop spaces at the end of a line, but a column that is filled from the right has none there.
    spans = zip(layout.columns, pairwise(edges), strict=True)
    cuts = {at for column, (start, end) in spans if column.align is not Align.LEFT for at in range(start + 1, end)}
    for numbers, lines in _numbered_lines(member, layout):
        if set(map(len, lines)) != {edges[-1]}:
            for number, line in zip(numbers, lines, strict=True):
                if line[edges[-1] :].strip() or (len(line) < edges[-1] and len(line.rstrip()) in cuts):
                    raise BadLine(number, f"it has {len(line)} characters, and the widths add up to {edges[-1]}")
        cells: list[Any] = [None] * (len(lines) * len(names))
        for position, (start, end) in enumerate(pairwise(edges)):
            trim = str.rstrip if layout.columns[position].align is Align.LEFT else str.strip
            cells[position :: len(names)] = [trim(line[start:end]) for line in lines]
        yield Batch(names, cells, numbers.__getitem__)


def _json_lines(member: Member, layout: Layout, taker: Taker) -> Iterator[Batch]:
    decode = msgspec.json.Decoder(dict[str, Any], float_hook=_Number).decode
    for numbers, lines in _numbered_lines(member, layout):
        objects: list[dict[str, Any]] = []
        try:
            objects.extend(map(decode, lines))
        except (ValueError, RecursionError) as error:
            raise BadLine(numbers[len(objects)], f"each line must be one JSON object: {error}") from None
        for number, line, each in zip(numbers, lines, objects, strict=True):
            if len(line) > 2 * JSON_DEPTH_LIMIT and is_too_deep(line, each):
                raise BadLine(number, f"it is nested more than {JSON_DEPTH_LIMIT} deep")
        for batch in _alike(zip(numbers, objects, strict=True), taker):
            width = len(batch.names)
            for position in range(width):
                kinds = set(map(type, values := batch.cells[position::width]))
                if taker.holds_json(batch.names[position]):
                    batch.cells[position::width] = (None if each is None else _as_json(each) for each in values)
                elif not kinds <= {str, _Number, type(None)}:
                    batch.cells[position::width] = map(str if kinds == {int} else _from_json, values)
            yield batch


class _Number(str):
    """As it was written, with every digit."""


def _from_json(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else _as_json(value)


def _as_json(value: Any) -> str:
    return msgspec.json.encode(value, enc_hook=lambda number: msgspec.Raw(str(number))).decode()


def _alike(records: Iterable[Record], taker: Taker) -> Iterator[Batch]:
    """Records with other names go in another batch, so that a column that one leaves out gets its default."""
    remaining = iter(records)
    while some := list(islice(remaining, BATCH)):
        if len(shapes := set(map(tuple, map(itemgetter(1), some)))) > 1:
            nulls = taker.null_if_left_out(sorted(set(chain.from_iterable(shapes))))
            some = [(line, values and nulls | values) for line, values in some]
        for names, alike in groupby(some, lambda record: tuple(record[1])):
            lines, values = zip(*alike, strict=True)
            if not names:
                raise BadLine(lines[0], "the record has no values")
            yield Batch(names, list(chain.from_iterable(map(dict.values, values))), lines.__getitem__, has_nulls=True)


def _xml(member: Member, layout: Layout, taker: Taker) -> Iterator[Batch]:
    return _alike(records_in(partial(_text, member, layout), taker.is_known), taker)
