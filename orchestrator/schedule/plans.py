"""When a timer first fires, and what an edit does to the firing that it has planned. Instants are in seconds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain

from orchestrator.schedule.local_time import DAY, DAY_SECONDS, wall_day
from orchestrator.schedule.schedules import Schedule
from orchestrator.schedule.timelines import Timeline


@dataclass(frozen=True)
class Plan:
    schedule: Schedule
    anchor: int
    next_due: int | None
    """None once it has no more firings."""
    last_due: int | None = None

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.schedule, self.anchor)

    def from_instant(self, instant: int) -> "Plan":
        """The same phase, with its first firing after the instant as the next."""
        return replace(self, next_due=self.timeline.after(instant))

    def moved_past(self, instant: int) -> "Plan":
        return self if self.next_due is None or self.next_due > instant else self.from_instant(instant)

    def firings_after(self, instant: int) -> Iterator[int]:
        first = self.moved_past(instant).next_due
        return iter(()) if first is None else chain([first], self.timeline.all_after(first))

    def overdue(self, now: int, most: int) -> tuple[int, list[int]]:
        """How many firings are due by now, and the last few of them."""
        if self.next_due is None or self.next_due > now:
            return 0, []
        count, last = self.timeline.tail(self.next_due, now, most)
        return count + 1, [self.next_due, *last][-most:]


def deploy(schedule: Schedule, now: int) -> Plan:
    if schedule.at is not None:
        first = _first_occurrence(schedule, now if schedule.start is None else schedule.start - 1)
        return _counting_from(schedule, first).from_instant(now)
    return Plan(schedule, now if schedule.start is None else schedule.start, None).from_instant(now)


def edit(plan: Plan, schedule: Schedule, now: int) -> Plan:
    """The plan under a new schedule. It is due in the future, or else just when the old one was."""
    if schedule == plan.schedule:
        return plan
    edited = _rephased(plan, schedule, now)
    # What has fired, or has been skipped or deferred ahead of its time, does not come again.
    floor = max(now, _spent_through(plan, schedule))
    edited = replace(edited, last_due=plan.last_due)
    if plan.next_due and plan.next_due <= now and edited.timeline.after(plan.next_due - 1) == plan.next_due:
        return replace(edited, next_due=plan.next_due)
    return edited.from_instant(max(floor, (edited.next_due or 0) - 1))


def replan(plan: Plan, now: int) -> Plan:
    """As on deployment, but that a firing which was skipped or deferred ahead of its time does not come back."""
    fresh = replace(deploy(plan.schedule, now), last_due=plan.last_due)
    return fresh.moved_past(_spent_through(plan, plan.schedule)) if (plan.last_due or 0) > now else fresh


def _spent_through(plan: Plan, schedule: Schedule) -> int:
    """For a timer that fires at most once a day, the whole day of its last firing is spent."""
    if plan.last_due and plan.schedule.is_once_a_day and schedule.is_once_a_day:
        day_after = plan.timeline.day_of(plan.last_due) + DAY
        return max(plan.last_due, wall_day(day_after, schedule.zone).start - 1)
    return plan.last_due or 0


def _rephased(plan: Plan, schedule: Schedule, now: int) -> Plan:
    """Its `next_due`, if any, is the earliest that the new schedule may fire."""
    old, fresh = plan.schedule, replace(deploy(schedule, now), next_due=None)
    if schedule.rhythm == old.rhythm:
        return Plan(schedule, plan.anchor, None)
    has_own_phase = schedule.cron or schedule.window or schedule.business_day or old.business_day
    if has_own_phase or plan.next_due is None or schedule.start != old.start:
        return fresh
    if schedule.at is None:
        # A shorter interval should not have to sit out the rest of a long one.
        is_sooner = schedule.start is not None or plan.next_due > now + schedule.period
        return fresh if is_sooner else Plan(schedule, plan.next_due, plan.next_due)
    if old.at is None:
        return fresh
    fires_on = plan.timeline.day_of(plan.next_due)
    planned_day = (
        fires_on if plan.timeline.is_meant(fires_on) else next(iter(plan.timeline.days_rolled_to(fires_on)), fires_on)
    )
    if (schedule.at, schedule.zone_name) == (old.at, old.zone_name):
        return replace(_counting_from(schedule, planned_day), next_due=plan.next_due)
    if plan.last_due is None:
        return fresh
    first_day = max(planned_day, _first_occurrence(schedule, now))
    earliest = wall_day(fires_on if first_day == planned_day else first_day, schedule.zone).start
    return replace(_counting_from(schedule, first_day), next_due=earliest)


def _first_occurrence(schedule: Schedule, after: int) -> date:
    """The first day on which its time of day comes after the instant."""
    daily = Timeline(Schedule(schedule.zone_name, DAY_SECONDS, schedule.at), after)
    return next(day for day, _ in daily.by_day(after))


def _counting_from(schedule: Schedule, day: date) -> Plan:
    noon = wall_day(day, schedule.zone).once((DAY_SECONDS // 2,))[0]
    return Plan(schedule, noon, None)
