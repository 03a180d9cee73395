"""What a configuration says about when a timer fires. It is stored, so that an edit can be compared with it."""

from dataclasses import dataclass
from datetime import time
from enum import StrEnum
from functools import cached_property
from zoneinfo import ZoneInfo

import msgspec

from orchestrator.schedule.calendars import BusinessDays
from orchestrator.schedule.cron import Cron, Dialect, read_cron
from orchestrator.schedule.local_time import DAY_SECONDS


class Roll(StrEnum):
    SKIP = "skip"
    NEXT = "next"
    PREVIOUS = "previous"


@dataclass(frozen=True)
class Schedule:
    """Either `cron`, or `period` with or without the time of day `at`. Lengths and instants are in seconds."""

    zone_name: str
    period: int = DAY_SECONDS
    at: time | None = None
    cron: tuple[str, Dialect] | None = None
    business_day: int | None = None
    window: tuple[time, time] | None = None
    calendar: BusinessDays | None = None
    roll: Roll = Roll.SKIP
    start: int | None = None
    end: int | None = None
    delay: int = 0
    """The timer's jitter: each firing is sent this long after it is due."""

    @cached_property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.zone_name)

    @cached_property
    def expression(self) -> Cron | None:
        return read_cron(*self.cron) if self.cron else None

    @property
    def counts_days(self) -> bool:
        return not self.cron and not self.period % DAY_SECONDS

    @property
    def is_once_a_day(self) -> bool:
        """Whether the schedule fires at most once a day."""
        return len(self.expression.times) == 1 if self.expression else self.counts_days

    @property
    def rhythm(self) -> tuple[object, ...]:
        """The settings that decide the schedule's phase."""
        return self.zone_name, self.period, self.at, self.cron, self.business_day, self.window, self.start

    def stored(self) -> str:
        return msgspec.json.encode(self, order="deterministic").decode()

    @classmethod
    def from_stored(cls, stored: str) -> "Schedule":
        return msgspec.json.decode(stored, type=cls)
