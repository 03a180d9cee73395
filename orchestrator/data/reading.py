"""The rows of a file, in batches. A row's line is worked out only when an error needs it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, groupby, islice, pairwise
from typing import IO, Any, Protocol

import msgspec
from lxml import etree

from orchestrator.data.archives import LINE_LIMIT, Member
from orchestrator.data.layouts import Align, FileFormat, Layout
from orchestrator.model.markup import is_nil, local_name, own_attributes
from orchestrator.model.problems import quoted

BATCH = 1000
_DELIMITERS = ",;\t|"
_DECLARATION = re.compile(r"\s*<\?xml\s[^>]*>")
Record = tuple[int, dict[str, Any]]
"""A line, and the values by name."""


@dataclass(frozen=True)
class Batch:
    names: tuple[str, ...]
    cells: list[Any]
    """Row after row. Each is text, or None."""
    line_of: Callable[[int], int]
    has_nulls: bool = False
    """Whether the format has a null of its own, so that empty text is not one."""


@dataclass(frozen=True)
class PlainCsv:
    """Lines that are all as their columns' types want them, so that the database can read them itself."""

    names: tuple[str, ...]
    delimiter: str
    text: str
    count: int


class Taker(Protocol):
    def is_known(self, name: str) -> bool: ...

    def plain_line(self, names: tuple[str, ...], delimiter: str) -> str | None:
        """The pattern of a line that it takes unparsed, if it takes any."""


class BadLine(Exception):
    def __init__(self, line: int, text: str, column: str | None = None) -> None:
        super().__init__(f"line {line}{f', column {quoted(column)}' if column else ''}: {text}")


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
            yield Batch(names, [], lambda _: number)
            line = None if is_spaced else taker.plain_line(names, delimiter)
            is_plain = re.compile(rf"(?:{line}\r?\n)*+").fullmatch if line else None
            while True:
                start = above + reader.line_num + 1
                if is_plain and (lines := list(islice(source, BATCH))):
                    text, above = "".join(lines), start - 1
                    if is_plain(text):
                        yield PlainCsv(names, delimiter, text, len(lines))
                        reader, above = parse(source), above + len(lines)
                        continue
                    # That many rows take at least these lines.
                    reader = parse(chain(lines, source))
                if not (rows := list(islice(reader, BATCH))):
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
    return Batch(names, cells, lambda row: line_at(kept[row]))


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
    # Editors drop spaces at the end of a line, but a last column that is filled from the right has none there.
    is_cut = (
        (lambda length: False)
        if layout.columns[-1].align is Align.LEFT
        else range(edges[-2] + 1, edges[-1]).__contains__
    )
    for numbers, lines in _numbered_lines(member, layout):
        if set(map(len, lines)) != {edges[-1]}:
            for number, line in zip(numbers, lines, strict=True):
                if line[edges[-1] :].strip() or is_cut(len(line.rstrip())):
                    raise BadLine(number, f"it has {len(line)} characters, and the widths add up to {edges[-1]}")
        cells: list[Any] = [None] * (len(lines) * len(names))
        for position, (start, end) in enumerate(pairwise(edges)):
            trim = str.rstrip if layout.columns[position].align is Align.LEFT else str.strip
            cells[position :: len(names)] = [trim(line[start:end]) for line in lines]
        yield Batch(names, cells, numbers.__getitem__)


def _json_lines(member: Member, layout: Layout, _: object) -> Iterator[Batch]:
    decode = msgspec.json.Decoder(dict[str, Any], float_hook=_Number).decode
    for numbers, lines in _numbered_lines(member, layout):
        objects: list[dict[str, Any]] = []
        try:
            objects.extend(map(decode, lines))
        except (ValueError, RecursionError) as error:
            raise BadLine(numbers[len(objects)], f"each line must be one JSON object: {error}") from None
        for batch in _alike(zip(numbers, objects, strict=True)):
            width = len(batch.names)
            for position in range(width):
                kinds = set(map(type, values := batch.cells[position::width]))
                if not kinds <= {str, _Number, type(None)}:
                    batch.cells[position::width] = map(str if kinds == {int} else _from_json, values)
            yield batch


class _Number(str):
    """As it was written, with every digit."""


def _from_json(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return msgspec.json.encode(value, enc_hook=lambda number: msgspec.Raw(str(number))).decode()


def _alike(records: Iterable[Record]) -> Iterator[Batch]:
    """Records with other names go in another batch, so that a column that one leaves out gets its default."""
    for names, alike in groupby(records, lambda record: tuple(record[1])):
        while some := list(islice(alike, BATCH)):
            lines, values = zip(*some, strict=True)
            if not names:
                raise BadLine(lines[0], "the record has no values")
            yield Batch(names, list(chain.from_iterable(map(dict.values, values))), lines.__getitem__, has_nulls=True)


def _xml(member: Member, layout: Layout, taker: Taker) -> Iterator[Batch]:
    try:
        if tag := _record_tag(member, layout, taker.is_known):
            yield from _alike(_records(member, layout, tag))
    except etree.XMLSyntaxError as error:
        cause = error.msg.rsplit(", line ", 1)[0].replace("whole-file", "the end of the file")
        raise BadLine(error.lineno or 1, f"not well-formed XML, or it has a DOCTYPE: {cause}") from None


def _elements(member: Member, layout: Layout, tag: str | None) -> Iterator[etree._Element]:
    """Inside a root of our own, so that a file without one reads the same."""
    parser = etree.XMLPullParser(
        ("end",), tag=tag, resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    with _text(member, layout) as file:
        block = "<whole-file>" + _DECLARATION.sub(
            lambda found: "\n" * found[0].count("\n"), file.read(1 << 16), count=1
        )
        while block:
            parser.feed(block)
            yield from (element for _, element in parser.read_events())
            block = file.read(1 << 16)
    parser.feed("</whole-file>")
    parser.close()
    yield from (element for _, element in parser.read_events())


def _record_tag(member: Member, layout: Layout, is_known: Callable[[str], bool]) -> str | None:
    """The first element to end is a value, or a record with only attributes, or an empty root."""
    for element in _elements(member, layout, None):
        parent = element.getparent()
        is_value = is_known(local_name(element.tag)) or bool((element.text or "").strip())
        if parent is not None and parent.getparent() is not None and is_value:
            return str(parent.tag)
        if any(map(is_known, own_attributes(element))):
            return str(element.tag)
        if is_value:
            raise BadLine(element.sourceline or 1, f"<{local_name(element.tag)}> stands in no record")
    return None


def _records(member: Member, layout: Layout, tag: str) -> Iterator[Record]:
    last = None
    for element in _elements(member, layout, tag):
        line = element.sourceline or 1
        values: dict[Any, Any] = {each.tag: each.text for each in element if not len(each)}
        if len(values) < len(element):
            raise BadLine(line, "a value of this record is there twice, or has elements of its own")
        if None in values.values():
            values = {str(each.tag): each.text or (None if is_nil(each) else "") for each in element}
        yield line, own_attributes(element) | values if element.attrib else values
        if (previous := element.getprevious()) is not None:
            _check_is_record(previous, tag)
            parent = element.getparent()
            assert parent is not None
            del parent[0]
        last = element
    if last is not None and (following := last.getnext()) is not None:
        _check_is_record(following, tag)


def _check_is_record(element: etree._Element, tag: str) -> None:
    if element.tag != tag:
        raise BadLine(
            element.sourceline or 1, f"<{local_name(element.tag)}> stands among the records <{local_name(tag)}>"
        )
