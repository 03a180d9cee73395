"""When a timer first fires, and what an edit does to the firing that it has planned."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from orchestrator.schedule.cadences import DAY, Cadence, CalendarDays, RealTime


@dataclass(frozen=True)
class Schedule:
    """Fires every `period`: at the time of day `at` if there is one, or else counted from deployment."""

    period: timedelta
    at: time | None
    zone: ZoneInfo

    def stored(self) -> dict[str, Any]:
        at = None if self.at is None else self.at.isoformat()
        return {"seconds": int(self.period.total_seconds()), "at": at, "zone": self.zone.key}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Schedule":
        at = None if stored["at"] is None else time.fromisoformat(stored["at"])
        return cls(timedelta(seconds=stored["seconds"]), at, ZoneInfo(stored["zone"]))

    def cadence(self, anchor: datetime) -> Cadence:
        if self.period % DAY:
            return RealTime(self.period)
        at = anchor.astimezone(self.zone).time() if self.at is None else self.at
        return CalendarDays(at, self.period.days, self.zone)


@dataclass(frozen=True)
class Plan:
    schedule: Schedule
    anchor: datetime
    """Gives an interval of whole days its time of day."""
    next_due: datetime
    last_due: datetime | None = None

    @property
    def cadence(self) -> Cadence:
        return self.schedule.cadence(self.anchor)

    def moved_past(self, instant: datetime) -> "Plan":
        return replace(self, next_due=self.cadence.first_after(self.next_due, instant))

    def rewound_to(self, instant: datetime) -> "Plan":
        """The same phase, for a clock that was set back."""
        cadence = self.cadence
        next_due = cadence.step(self.next_due, cadence.count_through(self.next_due, instant))
        return replace(self, next_due=next_due, last_due=cadence.step(next_due, -1))

    def firings_after(self, instant: datetime) -> Iterator[datetime]:
        cadence = self.cadence
        due = cadence.first_after(self.next_due, instant)
        while True:
            yield due
            due = cadence.step(due)


def deploy(schedule: Schedule, now: datetime) -> Plan:
    anchor = now.replace(microsecond=0)
    if schedule.at is None:
        return Plan(schedule, anchor, schedule.cadence(anchor).step(anchor))
    return Plan(schedule, anchor, CalendarDays(schedule.at, 1, schedule.zone).next_occurrence(now))


def edit(plan: Plan, schedule: Schedule, now: datetime) -> Plan:
    """The plan under a new schedule. It is never due sooner than the old one unless that lies in the future."""
    old = plan.schedule
    if schedule == old:
        return plan
    fresh = replace(deploy(schedule, now), last_due=plan.last_due)
    if schedule.at is None:
        # A shorter interval should not have to sit out the rest of a long one.
        return min(fresh, replace(plan, schedule=schedule, anchor=plan.next_due), key=lambda each: each.next_due)
    if (schedule.at, schedule.zone) == (old.at, old.zone):
        return replace(plan, schedule=schedule)
    if plan.last_due is None or old.at is None:
        return fresh
    planned_day = CalendarDays(old.at, 1, old.zone).day_of(plan.next_due)
    on_planned_day = CalendarDays(schedule.at, 1, schedule.zone).on(planned_day)
    return replace(fresh, next_due=max(fresh.next_due, on_planned_day))
