"""Writes committed events to the log. Under load the routine ones are summed up; the store has each."""

import logging
from collections import Counter
from collections.abc import Iterable

import structlog

from orchestrator.model.events import Event

_ROUTINE_PER_BEAT = 40

log = structlog.get_logger()


class EventLog:
    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def write(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.level <= logging.INFO and event.name != "timer.replanned":
                self._seen[event.name] += 1
                if self._seen[event.name] > _ROUTINE_PER_BEAT:
                    continue
            log.log(
                event.level, event.name, **{name: value for name, value in event.values.items() if value is not None}
            )

    def sum_up(self) -> None:
        """Logs how many routine events were left out. The heartbeat calls this."""
        for name, count in self._seen.items():
            if count > _ROUTINE_PER_BEAT:
                log.info(name, more=count - _ROUTINE_PER_BEAT)
        self._seen.clear()
