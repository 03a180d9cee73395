"""Converts wall-clock times to instants, across clock changes. Instants here are whole seconds since 1970."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any

DAY = timedelta(days=1)
DAY_SECONDS = 86_400
_WITH_ABBREVIATION = re.compile(r"([-0-9T :]*:\d\d) +([A-Z]{2,5})")
_EPOCH_DAY = date(1970, 1, 1).toordinal()


def seconds_of(instant: datetime) -> int:
    return int(instant.replace(microsecond=0).timestamp())


def instant_at(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def day_at(seconds: int, zone: tzinfo) -> date:
    return datetime.fromtimestamp(seconds, zone).date()


def wall_time(instant: datetime, zone: tzinfo | None) -> str:
    return f"{instant.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def second_of_day(at: time) -> int:
    return at.hour * 3600 + at.minute * 60 + at.second


def instant_of(day: date, at: time, zone: tzinfo) -> datetime:
    """The instant of a local time. A repeated time gives its first occurrence; a skipped time, the end of the gap."""
    return instant_at(wall_day(day, zone).once((second_of_day(at),))[0]).replace(microsecond=at.microsecond)


def never_going_back(local: datetime) -> datetime:
    """The same instant, with a wall-clock time that stands still during the first pass of a repeated hour.

    Ranges between such instants do not overlap, even for a reader that drops the offset.
    """
    passes = range(seconds_of(local), seconds_of(local.replace(fold=1)) + 1)
    if len(passes) < 2:
        return local
    change = passes[bisect_left(passes, 1, key=lambda each: datetime.fromtimestamp(each, local.tzinfo).fold)]
    wall = datetime.fromtimestamp(change, local.tzinfo).replace(tzinfo=UTC)
    return local.astimezone(timezone(wall - instant_at(passes[0])))


class UnclearTime(ValueError):
    """Its text completes a sentence that starts with what was typed."""


def read_instant(text: str, zone: tzinfo, *, is_strict: bool = False) -> datetime:
    """Parses an ISO 8601 instant or one that `wall_time` has written, or raises ValueError.

    One without an offset is local to the zone. `is_strict` refuses it if the clocks show that time twice.
    """
    named = _WITH_ABBREVIATION.fullmatch(text := re.sub(r" +(?=[+-]\d)", "", text.strip().upper()))
    moment = datetime.fromisoformat(named[1] if named else text)
    if not 1900 <= moment.year < 3000:
        raise ValueError
    if moment.tzinfo:
        return moment
    passes = [moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1)]
    names = list(dict.fromkeys(str(each.tzname()) for each in passes))
    if named:
        for each in (*passes, moment.replace(tzinfo=UTC)):
            if str(each.tzname()).upper() == named[2]:
                return each.astimezone(UTC)
        raise UnclearTime(f"is not a time in {zone}, which has {' or '.join(names)} then; give that, UTC or an offset")
    if is_strict and passes[0].timestamp() < passes[1].timestamp():
        offsets = names if names[1:] else [f"{each:%z}" for each in passes]
        raise UnclearTime(f"comes twice in {zone}, since the clocks go back; add {' or '.join(offsets)}")
    return instant_of(moment.date(), moment.time(), zone)


@dataclass(frozen=True, slots=True)
class _Shifted(Sequence[int]):
    """A view that adds `by` to each time. For a timer of one second, a list would have 86,400 entries a day."""

    times: Sequence[int]
    by: int

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, index: Any) -> Any:
        return _Shifted(self.times[index], self.by) if isinstance(index, slice) else self.times[index] + self.by


@dataclass(frozen=True, slots=True)
class WallDay:
    """Turns sorted seconds of the day into instants."""

    before: int
    """The instant of 00:00 under the UTC offset with which the day begins."""
    after: int
    """The instant of 00:00 under the UTC offset with which the day ends."""
    change: int

    def once(self, times: Sequence[int]) -> Sequence[int]:
        """Each time occurs once: a skipped time when the gap ends, and a repeated time at its first occurrence."""
        if self.before == self.after:
            return _Shifted(times, self.before)
        early = [self.before + each for each in times if self.before + each < self.change]
        late = [max(self.after + each, self.change) for each in times[len(early) :]]
        return list(dict.fromkeys(early + late))

    def as_they_come(self, times: Sequence[int]) -> Sequence[int]:
        """The instants in real time: a skipped time never occurs, and a repeated time occurs twice."""
        if self.before == self.after:
            return _Shifted(times, self.before)
        early = [self.before + each for each in times if self.before + each < self.change]
        return early + [self.after + each for each in times if self.after + each >= self.change]

    @property
    def start(self) -> int:
        return self.once((0,))[0]


@lru_cache(maxsize=4096)
def wall_day(day: date, zone: tzinfo) -> WallDay:
    midnight = (day.toordinal() - _EPOCH_DAY) * DAY_SECONDS
    before = midnight - _offset(datetime.combine(day, time(), zone))
    after = midnight - _offset(datetime.combine(day, time(23, 59, 59, fold=1), zone))
    if before == after:
        return WallDay(before, after, 0)
    span = range(min(before, after) - 1, max(before, after) + DAY_SECONDS + 1)
    changed = bisect_left(span, True, key=lambda each: _offset(datetime.fromtimestamp(each, zone)) == midnight - after)
    return WallDay(before, after, span[0] + changed)


def _offset(moment: datetime) -> int:
    return int((moment.utcoffset() or timedelta()).total_seconds())
