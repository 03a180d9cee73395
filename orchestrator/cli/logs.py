"""The daemon's log: one line for each event, on stderr."""

import atexit
import logging
import os
import queue
import sys
import threading
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor

from orchestrator.cli.output import harmless

_MOST_LINES_WAITING = 20_000


def configure_logs(*, as_json: bool = False) -> None:
    # pika logs each refused connection at length, which the daemon reports in one line.
    logging.getLogger("pika").setLevel(logging.CRITICAL + 1)
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL + 1)  # So does this, for a lost one.
    stderr = _Stderr()
    for_people: list[Processor] = [
        structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S%z", utc=False),
        _one_line,
        structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(),
            sort_keys=False,
            pad_event_to=20,
            exception_formatter=structlog.dev.plain_traceback,
        ),
    ]
    for_programs: list[Processor] = [
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
        lambda _logger, _method, event: {"run_id" if name == "run" else name: value for name, value in event.items()},
        structlog.processors.JSONRenderer(default=str),
    ]
    structlog.configure(
        processors=[structlog.processors.add_log_level, *(for_programs if as_json else for_people)],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: stderr,
        cache_logger_on_first_use=True,
    )


def _one_line(_logger: object, _method: str, event: EventDict) -> EventDict:
    return {
        name: harmless(str(value)).replace("\n", "\\n") if isinstance(value, str) and name != "exception" else value
        for name, value in event.items()
    }


class _Stderr:
    """Writes the log from a thread, and drops lines so that a blocked pipe or a full disk cannot stop the jobs."""

    def __init__(self) -> None:
        self._lines: queue.Queue[str | None] = queue.Queue(_MOST_LINES_WAITING)
        self._thread = threading.Thread(target=self._pass_on, name="log", daemon=True)
        self._thread.start()
        atexit.register(self._finish)

    def _take(self, line: str | None) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(line)

    def _pass_on(self) -> None:
        while (line := self._lines.get()) is not None:
            with suppress(OSError):
                os.write(2, f"{line}\n".encode(errors="backslashreplace"))

    def _finish(self) -> None:
        self._take(None)
        self._thread.join(2)

    debug = info = warning = error = critical = exception = _take
