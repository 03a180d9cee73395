"""The part of a task's output that is kept as the run's log."""

import asyncio

from orchestrator.model import tasks

_LOG_HALF = 64 * 1024


class Transcript:
    """The first and the last lines of a log, since those explain a run. It is cut only between lines."""

    def __init__(self, mark: str) -> None:
        self._end = tasks.end_of_log(mark)
        self._first = self._last = b""
        self._left_out = 0

    async def read(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(_LOG_HALF):
            self._last, is_over, _ = (self._last + chunk).partition(self._end)
            if len(self._last) > (_LOG_HALF if self._first else 2 * _LOG_HALF):
                self._shorten()
            if is_over:
                return

    def _shorten(self) -> None:
        self._first = self._first or self._last[:_LOG_HALF].rpartition(b"\n")[0] + b"\n"
        kept = self._last[-_LOG_HALF:].partition(b"\n")[2] or self._last[-len(self._end) :]
        self._left_out += len(self._last) - len(kept)
        self._last = kept

    def text(self) -> str | None:
        gap = f"[{self._left_out - len(self._first):,} bytes left out]\n".encode() if self._first else b""
        return (self._first + gap + self._last).decode(errors="replace").rstrip() or None
