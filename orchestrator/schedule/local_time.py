"""From a time on the wall to an instant, across changes of the clocks."""

from bisect import bisect_left
from datetime import UTC, date, datetime, time, timedelta, tzinfo


def instant_of(day: date, at: time, zone: tzinfo) -> datetime:
    """A time that occurs twice is its first occurrence; one that is jumped over is the end of the gap."""
    wall = datetime.combine(day, at.replace(fold=0))
    instant = wall.replace(tzinfo=zone).astimezone(UTC)
    if _on_the_wall(instant, zone) == wall:
        return instant
    before_gap = wall.replace(tzinfo=zone, fold=1).astimezone(UTC).replace(microsecond=0)
    seconds = range(int((instant - before_gap).total_seconds()) + 1)
    passed = bisect_left(seconds, wall, key=lambda second: _on_the_wall(before_gap + timedelta(seconds=second), zone))
    return before_gap + timedelta(seconds=passed)


def _on_the_wall(instant: datetime, zone: tzinfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None)
