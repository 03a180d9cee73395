"""The daemon's log: one line to an event, on stderr."""

import logging
import sys

import structlog
from structlog.typing import EventDict

from orchestrator.cli.output import harmless


def configure_logs() -> None:
    # pika logs each refused connection at length, which the daemon reports in one line.
    logging.getLogger("pika").setLevel(logging.CRITICAL + 1)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S%z", utc=False),
            _one_line,
            structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(),
                sort_keys=False,
                pad_event_to=20,
                exception_formatter=structlog.dev.plain_traceback,
            ),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )


def _one_line(_logger: object, _method: str, event: EventDict) -> EventDict:
    return {
        name: harmless(str(value)).replace("\n", "\\n") if isinstance(value, str) else value
        for name, value in event.items()
    }


class _Stderr:
    def _write(self, line: str) -> None:
        try:
            sys.stderr.write(line + "\n")
        except OSError:
            return  # A full disk or a closed pipe must not stop the jobs; the store has their history.

    debug = info = warning = error = critical = exception = _write
