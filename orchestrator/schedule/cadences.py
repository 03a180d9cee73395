"""The rhythms of timers. Each counts from a firing that is already planned, which is what keeps a phase."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from orchestrator.schedule.local_time import instant_of

DAY = timedelta(days=1)


class Cadence(ABC):
    @abstractmethod
    def step(self, due: datetime, count: int = 1) -> datetime:
        """The firing that comes `count` after `due`, or before it if `count` is negative."""

    @abstractmethod
    def count_through(self, due: datetime, instant: datetime) -> int:
        """How many firings from `due` on fall at or before the instant; below 1 if `due` is later."""

    def first_after(self, due: datetime, instant: datetime) -> datetime:
        return due if due > instant else self.step(due, self.count_through(due, instant))


@dataclass(frozen=True)
class RealTime(Cadence):
    every: timedelta

    def step(self, due: datetime, count: int = 1) -> datetime:
        return due + self.every * count

    def count_through(self, due: datetime, instant: datetime) -> int:
        return (instant - due) // self.every + 1


@dataclass(frozen=True)
class CalendarDays(Cadence):
    at: time
    days: int
    zone: ZoneInfo

    def on(self, day: date) -> datetime:
        return instant_of(day, self.at, self.zone)

    def day_of(self, due: datetime) -> date:
        day = due.astimezone(self.zone).date()
        # A gap in the clocks that ends at midnight pushes a firing into the next day.
        return day - DAY if self.on(day) != due and self.on(day - DAY) == due else day

    def next_occurrence(self, after: datetime) -> datetime:
        day = after.astimezone(self.zone).date()
        while self.on(day) <= after:
            day += DAY
        return self.on(day)

    def step(self, due: datetime, count: int = 1) -> datetime:
        return self.on(self.day_of(due) + DAY * self.days * count)

    def count_through(self, due: datetime, instant: datetime) -> int:
        count = (instant.astimezone(self.zone).date() - self.day_of(due)).days // self.days - 1
        while self.step(due, count) <= instant:
            count += 1
        return count
