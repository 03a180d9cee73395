"""Business days."""

import calendar
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any

from orchestrator.schedule.local_time import DAY

LONGEST_CLOSURE = 366


@dataclass(frozen=True)
class Holidays:
    """A country or a part of one, or a market, as the `holidays` package knows it."""

    code: str
    is_market: bool = False
    region: str | None = None
    categories: tuple[str, ...] = ()

    def load(self, year: int | None = None) -> Any:
        import holidays

        make = holidays.financial_holidays if self.is_market else holidays.country_holidays
        with warnings.catch_warnings(action="ignore"):
            return make(self.code, subdiv=self.region, years=year, categories=self.categories or None, language="en_US")


@lru_cache(maxsize=2048)
def _holidays_in(source: Holidays, year: int) -> Mapping[date, str]:
    return dict(source.load(year))


@dataclass(frozen=True)
class BusinessDays:
    name: str = ""
    weekend: tuple[int, ...] = (5, 6)
    holidays: tuple[Holidays, ...] = ()
    closed: frozenset[date] = frozenset()
    open: frozenset[date] = frozenset()

    def why_closed(self, day: date) -> str | None:
        if day in self.open:
            return None
        for source in self.holidays:
            if holiday := _holidays_in(source, day.year).get(day):
                return holiday
        return "closed" if day in self.closed else "weekend" if day.weekday() in self.weekend else None

    def nearest_open(self, day: date, direction: int) -> date | None:
        """The day itself, or the first open one in that direction."""
        days = (day + DAY * direction * distance for distance in range(LONGEST_CLOSURE))
        return next((each for each in days if not self.why_closed(each)), None)

    def nth_of_month(self, year: int, month: int, nth: int) -> date | None:
        """From the end if `nth` is negative. None if the month has too few."""
        days = [date(year, month, number + 1) for number in range(calendar.monthrange(year, month)[1])]
        open_days = [day for day in days if not self.why_closed(day)]
        return open_days[nth - 1 if nth > 0 else nth] if abs(nth) <= len(open_days) else None
