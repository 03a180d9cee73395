"""JSON Lines, and JSON that is one array of objects. Both are read as streams."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import msgspec

from orchestrator.data.columns.base import Number
from orchestrator.data.columns.json_values import DECODER, TOO_DEEP, as_cell, as_json, check_json, read_json
from orchestrator.data.failures import BadLine
from orchestrator.data.formats.batches import Record, RowBatch, TargetColumns, batches_of_records
from orchestrator.data.formats.lines import filled_lines, text_of, without_bom
from orchestrator.data.formats.members import LINE_LIMIT, Member
from orchestrator.data.layouts import Layout
from orchestrator.model.fields import JSON_DEPTH_LIMIT

_KEY_END = re.compile(r'"\s*:')
_SPACE = re.compile(r"[ \t\r\n\x1a]*+")
_BLOCK = 1 << 16
_decode_object = msgspec.json.Decoder(dict[str, Any], float_hook=Number).decode


def read_json_lines(member: Member, layout: Layout, target: TargetColumns) -> Iterator[RowBatch]:
    for numbers, lines in filled_lines(member, layout, target):
        objects = _flat_objects(lines) or map(_object_in, numbers, lines)
        yield from _batches(zip(numbers, objects, strict=True), target)


def _flat_objects(lines: list[str]) -> list[dict[str, Any]] | None:
    """Decodes the lines quickly. Returns None if any has nested or repeated keys, or may be nested too deeply."""
    try:
        objects = list(map(_decode_object, lines))
    except (ValueError, RecursionError):
        return None
    is_flat = len(_KEY_END.findall("".join(lines))) == sum(map(len, objects))
    may_be_deep = any(line.count("[") >= JSON_DEPTH_LIMIT for line in lines if len(line) > 2 * JSON_DEPTH_LIMIT)
    return objects if is_flat and not may_be_deep else None


def _object_in(number: int, line: str) -> dict[str, Any]:
    if not line.lstrip().startswith("{"):
        raise BadLine(number, "each line must be one JSON object; for an array of them, set <format>json</format>")
    try:
        return dict(read_json(line))
    except json.JSONDecodeError as error:
        raise BadLine(number, f"each line must be one JSON object: {error.msg}") from None
    except ValueError as error:
        raise BadLine(number, str(error)) from None


def read_json_array(member: Member, layout: Layout, target: TargetColumns) -> Iterator[RowBatch]:
    with text_of(member, layout.encoding) as file:
        yield from _batches(_Scanner(file).records(), target)


def _batches(records: Iterable[Record], target: TargetColumns) -> Iterator[RowBatch]:
    for batch in batches_of_records(records, target):
        width = len(batch.names)
        for position, name in enumerate(batch.names):
            kinds = set(map(type, values := batch.column(position)))
            if target.holds_json(name):
                batch.cells[position::width] = (None if each is None else as_json(each) for each in values)
            elif not kinds <= {str, Number, type(None)}:
                batch.cells[position::width] = map(Number if kinds == {int} else as_cell, values)
        yield batch


class _Scanner:
    def __init__(self, file: IO[str]) -> None:
        self._file, self._text, self._at = file, without_bom(file.read(_BLOCK)), 0
        self._line, self._counted = 1, 0

    def records(self) -> Iterator[Record]:
        """Yields the objects. They may also come without an array, since JSON Lines is often named .json."""
        if not self._next_sign():
            raise BadLine(1, "the file is empty, without even []")
        if not self._take("["):
            while self._next_sign():
                yield self._record()
            return
        while not self._take("]"):
            yield self._record()
            if not self._take(",") and self._next_sign() != "]":
                raise BadLine(self._line_here(), "a comma or the array's closing ] is missing; is the file complete?")
        if self._next_sign():
            raise BadLine(self._line_here(), "something follows the array's closing ]; the file may hold one array")

    def _line_here(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _read_more(self) -> bool:
        self._line_here()
        more = self._file.read(max(_BLOCK, len(self._text) - self._at))
        self._text, self._at, self._counted = self._text[self._at :] + more, 0, 0
        return bool(more)

    def _next_sign(self) -> str:
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _take(self, sign: str) -> bool:
        is_there = self._next_sign() == sign
        self._at += is_there
        return is_there

    def _record(self) -> Record:
        if self._next_sign() != "{":
            raise BadLine(self._line_here(), "a JSON object is missing here; the file must be one array of objects")
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
                check_json(self._text[self._at : end], value)
            except json.JSONDecodeError as error:
                line = self._line_here() + self._text.count("\n", self._at, error.pos)
                if len(self._text) - self._at > LINE_LIMIT:
                    raise BadLine(line, f"it is not JSON, or an object has more than {LINE_LIMIT >> 20} MiB") from None
                if not self._read_more():
                    raise BadLine(line, f"it is not JSON: {error.msg}") from None
            except (ValueError, RecursionError) as error:
                raise BadLine(
                    self._line_here(), TOO_DEEP if isinstance(error, RecursionError) else str(error)
                ) from None
            else:
                line, self._at = self._line_here(), end
                return line, value
