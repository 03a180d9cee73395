"""Business days."""

import calendar
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any

from orchestrator.schedule.local_time import DAY

LONGEST_CLOSURE = 366
# For these regions, the `holidays` package claims more years than its tables of movable feasts cover. Each entry has
# the table's last year, and a feast that shows whether a later version has extended the table.
_TABLES = {
    **dict.fromkeys(("FJ", "GY", "IN", "MU", "XBOM", "XNSE"), (2035, r"Diwali|Holi\b")),
    **dict.fromkeys(("NZ", "XNZE"), (2052, "Matariki")),
    "BT": (2035, "Dassain"),
    "IN-SK": (2032, "Tamu Lochhar"),
    "NP": (2032, "Republic Day"),
    "SR": (2035, r"Holi\b"),
}


@dataclass(frozen=True)
class Holidays:
    """A country or a part of one, or a market, as the `holidays` package knows it."""

    code: str
    is_market: bool = False
    region: str | None = None
    categories: tuple[str, ...] = ()

    def load(self, years: range | None = None) -> Any:
        import holidays

        make = holidays.financial_holidays if self.is_market else holidays.country_holidays
        with warnings.catch_warnings(action="ignore"):
            return make(
                self.code, subdiv=self.region, years=years, categories=self.categories or None, language="en_US"
            )


@dataclass(frozen=True)
class _Year:
    holidays: Mapping[date, str]
    weekend_days: frozenset[date]
    """The weekend days, except those that are worked to make up for a longer holiday."""
    is_known: bool


@lru_cache(maxsize=2048)
def _year_of(source: Holidays, year: int) -> _Year:
    # A day may be worked to make up for a holiday in the year before or after.
    found = source.load(range(year - 1, year + 2))
    holidays = {day: name for day, name in found.items() if day.year == year}
    days = map(date.fromordinal, range(date(year, 1, 1).toordinal(), date(year, 12, 31).toordinal() + 1))
    weekend_days = frozenset(day for day in days if found.is_weekend(day)) - found.weekend_workdays
    code = found.market if source.is_market else found.country
    region = found.subdivisions_aliases.get(source.region, source.region)
    last, feast = _TABLES.get(f"{code}-{region}") or _TABLES.get(code) or (year, "")
    is_in_tables = year <= last or any(re.search(feast, name) for name in holidays.values())
    return _Year(holidays, weekend_days, year <= found.end_year and is_in_tables)


@dataclass(frozen=True)
class BusinessDays:
    name: str = ""
    weekend: tuple[int, ...] | None = (5, 6)
    """The weekdays that are closed. None takes them from the first of `holidays`, where they can vary by week."""
    holidays: tuple[Holidays, ...] = ()
    closed: frozenset[date] = frozenset()
    open: frozenset[date] = frozenset()
    complete_through: int = 0
    """The last year for which `closed` has the holidays that the package lacks."""

    def why_closed(self, day: date) -> str | None:
        if day in self.open:
            return None
        for source in self.holidays:
            if holiday := _year_of(source, day.year).holidays.get(day):
                return holiday
        return "closed" if day in self.closed else "weekend" if self._is_weekend(day) else None

    def why_unknown(self, year: int) -> str | None:
        """Why the year's business days are not known, and how to fix that. None if they are known."""
        for source in self.holidays if year > self.complete_through else ():
            if not _year_of(source, year).is_known:
                return (
                    f'calendar "{self.name}" does not know the holidays of {source.code} in {year}; upgrade the '
                    f'holidays package, or list them in <closed> and add complete_through="{year}" to the <Calendar>'
                )
        return None

    def _is_weekend(self, day: date) -> bool:
        if self.weekend is None:
            return day in _year_of(self.holidays[0], day.year).weekend_days
        return day.weekday() in self.weekend

    def nearest_open(self, day: date, direction: int) -> date | None:
        """The day itself if it is open, or else the first open day in the given direction."""
        days = (day + DAY * direction * distance for distance in range(LONGEST_CLOSURE))
        return next((each for each in days if not self.why_closed(each)), None)

    def nth_of_month(self, year: int, month: int, nth: int) -> date | None:
        """The month's nth business day, counted from the end if `nth` is negative. None if the month has too few."""
        days = [date(year, month, number + 1) for number in range(calendar.monthrange(year, month)[1])]
        open_days = [day for day in days if not self.why_closed(day)]
        return open_days[nth - 1 if nth > 0 else nth] if abs(nth) <= len(open_days) else None
