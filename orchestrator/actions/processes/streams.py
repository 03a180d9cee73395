"""A worker's standard output and error, which a flow may close or replace as any script may."""

import os
import sys
from contextlib import suppress
from typing import Any, TextIO

from orchestrator.model import tasks


class StreamsChanged:
    """A worker's report that a task changed its standard streams, so that it must not be reused.

    Restoring the streams is not enough: a module sets up its output only once, and may keep the changed streams.
    """


class Streams:
    """Descriptors 1 and 2 lead to the run's log. The worker itself writes to a third, which no task knows of."""

    def __init__(self, mark: str) -> None:
        self._end = tasks.end_of_log(mark)
        os.dup2(2, 1)
        self.log = _open(os.dup(2))
        self.for_logging = _open(self.log.fileno())
        sys.stdout, sys.stderr = _open(1), _open(2)
        self._standard = sys.stdout, sys.stderr, self.for_logging
        self._original = self._state()

    @property
    def are_changed(self) -> bool:
        try:
            return self._state() != self._original
        except (AttributeError, OSError, ValueError):
            return True

    def write_line(self, line: str) -> None:
        _flush(*self._standard)
        self.log.write(f"{line}\n")

    def flush(self) -> None:
        # Programs such as ssh and node make the pipe non-blocking, for every process that shares it.
        os.set_blocking(self.log.fileno(), True)
        in_use = (getattr(sys, name, None) for name in ("stdout", "stderr", "__stdout__", "__stderr__"))
        _flush(*in_use, *self._standard, self.log)

    def end_log(self) -> None:
        os.set_blocking(self.log.fileno(), True)
        os.write(self.log.fileno(), self._end)

    def _state(self) -> list[object]:
        settings = [(each.closed, each.encoding, each.errors, each.line_buffering) for each in self._standard]
        return [id(sys.stdout), id(sys.stderr), settings, os.fstat(1).st_ino, os.fstat(2).st_ino]


def _open(descriptor: int) -> TextIO:
    return open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)


def _flush(*streams: Any) -> None:
    for each in streams:
        with suppress(Exception):  # A stream may be closed, None, or any object of the flow's.
            each.flush()
