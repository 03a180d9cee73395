"""The lines of a text file, without a BOM, a final Ctrl-Z, or the lines that the settings skip."""

import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from orchestrator.data.failures import BadLine
from orchestrator.data.formats.batches import TargetColumns
from orchestrator.data.formats.members import Member
from orchestrator.data.layouts import Layout
from orchestrator.model.problems import quoted

BLANK = ' \t,;|"\r\n\x1a'
_BLOCK_CHARACTERS = 1 << 16


@contextmanager
def text_of(member: Member, encoding: str) -> Iterator[IO[str]]:
    try:
        with io.TextIOWrapper(member.open(), encoding, newline="") as file:
            yield file
    except UnicodeError:
        with io.TextIOWrapper(
            member.open(), encoding.replace("utf-16", "utf-16-le", encoding == "utf-16"), "replace"
        ) as file:
            line = next((number for number, text in enumerate(file, 1) if "\ufffd" in text), 1)
        raise BadLine(line, f"it is not {encoding}; set <encoding>, such as windows-1252 or utf-16") from None


def without_bom(start: str) -> str:
    if re.match("\xef\xbb\xbf|\xff\xfe|\xfe\xff|\ufffe", start):
        raise BadLine(1, "it starts with the byte order mark of another encoding; set <encoding> to utf-8 or utf-16")
    return start.lstrip("\ufeff")


class Lines:
    """A file's lines, each with its line end. They can be taken in blocks or one by one, and put back."""

    def __init__(self, file: IO[str], last: int | None) -> None:
        self._file, self._last, self._read = file, last, 0
        self._pending: deque[str] = deque()
        self._ahead = file.readlines(_BLOCK_CHARACTERS)

    @property
    def next_number(self) -> int:
        return self._read - len(self._pending) + 1

    def block(self) -> list[str]:
        if self._pending:
            lines, self._pending = list(self._pending), deque()
            return lines
        lines, self._ahead = self._ahead, self._file.readlines(_BLOCK_CHARACTERS)
        is_at_end = not self._ahead and self._last is None
        if self._last is not None:
            del lines[self._last - self._read :]
        if lines and not self._read:
            lines[0] = without_bom(lines[0])
        # DOS programs end a file with Ctrl-Z, and an editor may add a line end to that.
        end = max((at for at, line in enumerate(lines) if line.strip()), default=None) if is_at_end else None
        if end is not None:
            lines[end] = re.sub(r"(?<!\x1a)\x1a++(?=[\r\n]*+\Z)", "", lines[end])
        self._read += len(lines)
        return lines

    def put_back(self, lines: Iterable[str]) -> None:
        self._pending.extendleft(reversed(list(lines)))

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        if not self._pending:
            self._pending = deque(self.block())
        if not self._pending:
            raise StopIteration
        return self._pending.popleft()

    def skip_to(self, number: int) -> None:
        while self.next_number < number and next(self, None) is not None:
            pass


@contextmanager
def lines_of(member: Member, layout: Layout, target: TargetColumns) -> Iterator[Lines]:
    last = None
    if layout.skip_last_lines:
        with text_of(member, layout.encoding) as file:
            footer = deque(
                ((number, line) for number, line in enumerate(file, 1) if line.strip(BLANK)), layout.skip_last_lines
            )
        for number, line in footer:
            target.left_out(f"line {number}, {quoted(line.strip())}")
        last = footer[0][0] - 1 if footer else None
    with text_of(member, layout.encoding) as file:
        (lines := Lines(file, last)).skip_to(layout.skip_lines + 1)
        yield lines


def filled_lines(member: Member, layout: Layout, target: TargetColumns) -> Iterator[tuple[list[int], list[str]]]:
    """Yields blocks of the lines that are not blank, with their numbers and without their line ends."""
    with lines_of(member, layout, target) as lines:
        while some := [line.rstrip("\r\n") for line in lines.block()]:
            start = lines.next_number - len(some)
            numbers = [number for number, line in enumerate(some, start) if line.strip(" \t\x1a")]
            yield numbers, some if len(numbers) == len(some) else [some[number - start] for number in numbers]
