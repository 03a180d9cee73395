"""A shift in time as people mean it: days and months on the calendar, hours on the clock."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from isodate import Duration

from orchestrator.schedule.local_time import instant_of


@dataclass(frozen=True)
class Offset:
    months: int = 0
    days: int = 0
    elapsed: timedelta = timedelta()

    def shift(self, instant: datetime, zone: ZoneInfo) -> datetime:
        if self.months or self.days:
            local = instant.astimezone(zone)
            instant = instant_of(local.date() + Duration(months=self.months, days=self.days), local.time(), zone)
        return (instant.astimezone(UTC) + self.elapsed).astimezone(zone)
