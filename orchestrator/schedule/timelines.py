"""The instants at which a schedule fires, found a day at a time, so that years of them can be counted quickly."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property

from orchestrator.schedule.calendars import BusinessDays
from orchestrator.schedule.local_time import DAY, DAY_SECONDS, day_at, second_of_day, wall_day
from orchestrator.schedule.schedules import Roll, Schedule

# The horizon is longer than the 40 years that a 29 February can take to fall on a given weekday.
_HORIZON = timedelta(days=366 * 101)
_LAST_DAY = date(9000, 1, 1)
_TAKEN = "@"


def taken_mark(due: int, days: Iterable[str]) -> str:
    """How `spent` holds a firing that a person has skipped or moved: with the days and occasions that it stood for."""
    return ",".join([f"{_TAKEN}{due}", *sorted(days)])


def taken_firing(mark: str) -> int | None:
    return int(mark.partition(",")[0].removeprefix(_TAKEN)) if mark.startswith(_TAKEN) else None


def days_in(marks: Iterable[str]) -> frozenset[str]:
    """The days and occasions that these marks hold, to look one up in."""
    return frozenset(part for mark in marks for part in mark.split(","))


@dataclass(frozen=True)
class Timeline:
    schedule: Schedule
    anchor: int
    """The phase: an instant at which an interval fires, or one on a day from which days are counted."""
    spent: frozenset[str] = frozenset()
    """What must not fire again. Days and occasions apply only to a schedule that fires at most once a day."""

    @cached_property
    def _taken(self) -> list[int]:
        return sorted(filter(None, map(taken_firing, self.spent)))

    @cached_property
    def _spent_days(self) -> frozenset[str]:
        return days_in(self.spent)

    def after(self, instant: int) -> int | None:
        return next((firings[0] for _, firings in self.by_day(instant)), None)

    def all_after(self, instant: int) -> Iterator[int]:
        return (firing for _, firings in self.by_day(instant) for firing in firings)

    def count(self, after: int, through: int) -> int:
        return sum(len(firings) for _, firings in self.by_day(after, through))

    def tail(self, after: int, through: int, most: int) -> tuple[int, list[int]]:
        """How many firings there are in the span, and the last few of them."""
        days: list[Sequence[int]] = []
        count = kept = 0
        for _, firings in self.by_day(after, through):
            days.append(firings)
            count, kept = count + len(firings), kept + len(firings)
            while kept - len(days[0]) >= most:
                kept -= len(days.pop(0))
        return count, [firing for firings in days for firing in firings[-most:]][-most:]

    def by_day(self, after: int, through: int | None = None) -> Iterator[tuple[date, Sequence[int]]]:
        """The firings after one instant and up to another, with the day that each belongs to."""
        schedule = self.schedule
        after = after if schedule.start is None else max(after, schedule.start - 1)
        limits = [each for each in (through, None if schedule.end is None else schedule.end - 1) if each is not None]
        # A window over midnight, or a gap that ends there, puts a firing on the day after its own.
        day: date | None = day_at(after, schedule.zone) - DAY
        last = min((day_at(limit, schedule.zone) + DAY for limit in limits), default=_LAST_DAY)
        while day and (day := self._next_day(day, min(last, day + _HORIZON))):
            firings = self._on(day)
            firings = firings[bisect_right(firings, after) : bisect_right(firings, min(limits)) if limits else None]
            if firings and (taken := {each for each in self._taken if firings[0] <= each <= firings[-1]}):
                firings = [each for each in firings if each not in taken]
            if firings and not self._is_spent(day):
                yield day, firings
                after = firings[-1]
            day += DAY

    def day_of(self, firing: int) -> date:
        return next((day for day, _ in self.by_day(firing - 1, firing)), day_at(firing, self.schedule.zone))

    def why_withheld(self, firing: int) -> str | None:
        """Why a planned firing must be skipped. An upgrade may have closed its day since it was planned."""
        if not (calendar := self.schedule.calendar):
            return None
        day = self.day_of(firing)
        if closure := calendar.why_closed(day):
            return f'calendar "{calendar.name}" has closed that day since it was planned ({closure})'
        return calendar.why_unknown(day.year)

    def occasions(self, day: date) -> frozenset[str]:
        """What a day's firing stands for: the days that were scheduled before a calendar moved them, or a month."""
        if self.schedule.business_day:
            return frozenset([f"{day:%Y-%m}"])
        meant = [*self.days_rolled_to(day), *([day] if self.is_meant(day) else [])]
        return frozenset(map(str, meant or [day]))

    def spent_by(self, day: date) -> set[str]:
        """What must not fire again once the day has fired: the day itself and its occasions."""
        return {str(day), *self.occasions(day)}

    def days_rolled_to(self, day: date) -> list[date]:
        """The closed days whose firings are moved to this day."""
        calendar, roll = self.schedule.calendar, self.schedule.roll
        if not calendar or roll is Roll.SKIP:
            return []
        way = -1 if roll is Roll.NEXT else 1
        beyond = calendar.nearest_open(day + DAY * way, way) or day
        between = (day + DAY * way * distance for distance in range(1, abs((beyond - day).days)))
        return sorted(each for each in between if self.is_meant(each))

    def is_meant(self, day: date) -> bool:
        """Whether the schedule would fire on the day if no day were closed."""
        return self._next_meant(day, day) == day

    def times_of_day(self) -> Sequence[int]:
        """The seconds of the day at which the schedule fires. Empty for an interval in real time."""
        schedule = self.schedule
        if schedule.expression:
            return schedule.expression.times
        if not schedule.counts_days:
            return ()
        at = datetime.fromtimestamp(self.anchor, schedule.zone).time() if schedule.at is None else schedule.at
        return (second_of_day(at),)

    def _is_spent(self, day: date) -> bool:
        if not self.spent or not self.schedule.is_once_a_day:
            return False
        return str(day) in self._spent_days or self.occasions(day) <= self._spent_days

    def _next_day(self, day: date, last: date) -> date | None:
        calendar, roll = self.schedule.calendar, self.schedule.roll
        if calendar is None or self.schedule.business_day:
            return self._next_meant(day, last)
        way = -1 if roll is Roll.PREVIOUS else 1
        start = (calendar.nearest_open(day - DAY, -1) or day - DAY) + DAY if roll is Roll.NEXT else day
        reach = last + timedelta(days=366) if roll is Roll.PREVIOUS else last
        while meant := self._next_meant(start, reach):
            actual = (
                calendar.nearest_open(meant, way) if roll is not Roll.SKIP or not calendar.why_closed(meant) else None
            )
            if actual and actual >= day:
                return actual if actual <= last else None
            start = meant + DAY
        return None

    def _next_meant(self, day: date, last: date) -> date | None:
        schedule = self.schedule
        if schedule.expression:
            return schedule.expression.next_day(day, last)
        if schedule.business_day:
            return _next_business_day(schedule.calendar or BusinessDays(), schedule.business_day, day, last)
        if schedule.counts_days:
            day += DAY * ((day_at(self.anchor, schedule.zone) - day).days % (schedule.period // DAY_SECONDS))
        elif not schedule.window and schedule.period > DAY_SECONDS:
            day = day_at(self._tick_from(wall_day(day, schedule.zone).start), schedule.zone)
        return day if day <= last else None

    def _on(self, day: date) -> Sequence[int]:
        schedule = self.schedule
        wall = wall_day(day, schedule.zone)
        if times := self.times_of_day():
            is_real_time = schedule.expression and schedule.expression.follows_real_time
            return wall.as_they_come(times) if is_real_time else wall.once(times)
        tomorrow = wall_day(day + DAY, schedule.zone)
        if not schedule.window:
            return range(self._tick_from(wall.start), tomorrow.start, schedule.period)
        opens, closes = map(second_of_day, schedule.window)
        return range(wall.once((opens,))[0], (wall if opens < closes else tomorrow).once((closes,))[0], schedule.period)

    def _tick_from(self, instant: int) -> int:
        return instant + (self.anchor - instant) % self.schedule.period


def _next_business_day(calendar: BusinessDays, nth: int, day: date, last: date) -> date | None:
    year, month = day.year, day.month
    while date(year, month, 1) <= last:
        if (found := calendar.nth_of_month(year, month, nth)) and found >= day:
            return found if found <= last else None
        year, month = year + month // 12, month % 12 + 1
    return None
