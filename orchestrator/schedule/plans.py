"""When a timer first fires, and what an edit does to the firing that it has planned. Instants are in seconds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache
from itertools import chain

from orchestrator.schedule.local_time import DAY_SECONDS, day_at, wall_day
from orchestrator.schedule.schedules import Schedule
from orchestrator.schedule.timelines import Timeline, days_in, taken_firing, taken_mark

_FARTHEST_ROLL = 35 * DAY_SECONDS


@dataclass(frozen=True)
class Plan:
    schedule: Schedule
    anchor: int
    next_due: int | None
    """The next firing, or None once the timer has no more firings."""
    last_due: int | None = None
    spent: frozenset[str] = frozenset()
    """The days and occasions that have fired, or were skipped or deferred, and must not fire again after an edit."""

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.schedule, self.anchor)

    @property
    def unspent(self) -> Timeline:
        return Timeline(self.schedule, self.anchor, self.spent)

    def from_instant(self, instant: int) -> "Plan":
        """A plan with the same phase, whose next firing is the first one after the instant."""
        return replace(self, next_due=self.unspent.after(instant))

    @property
    def taken(self) -> dict[int, str]:
        """The firings that a person has skipped or moved, each with its mark in `spent`."""
        return {due: mark for mark in self.spent if (due := taken_firing(mark))}

    def with_taken(self, due: int) -> "Plan":
        """The plan after one of its coming firings has been skipped or moved."""
        mark = taken_mark(due, self._days_of(due))
        if due != self.next_due:
            return replace(self, spent=self.spent | {mark})
        return replace(replace(self, spent=_spent(self, due) | {mark}).from_instant(due), last_due=due)

    def with_restored(self, due: int, now: int, last_sent: int | None) -> tuple["Plan", int | None]:
        """Undoes `with_taken`. Also returns the firing that comes back, which an edit may have moved or removed."""
        last_due = last_sent if (self.last_due or 0) >= min(due, now + 1) else self.last_due
        # A firing that version 0.2.0 has taken has only its days to show for it.
        marks = {self.taken[due]} if due in self.taken else self._days_of(due)
        plan = replace(self, spent=self.spent - marks, last_due=last_due)
        plan = replace(plan, spent=_spent(plan, now))
        reach = _FARTHEST_ROLL if self.schedule.is_once_a_day else 0
        near = plan.unspent.by_day(max(due - reach - 1, now - self.schedule.delay), due + reach)
        planned = self.unspent.after
        back = next((each for _, (each, *_) in near if each == due or planned(each - 1) != each), None)
        return replace(plan, next_due=min(filter(None, [back, self.next_due]), default=None)), back

    def without_spent_days(self) -> "Plan":
        """It keeps what a person has skipped or moved."""
        return replace(self, spent=frozenset(self.taken.values()))

    def _days_of(self, due: int) -> set[str]:
        day = self.timeline.day_of(due)
        return self.timeline.spent_by(day) if self.schedule.is_once_a_day else set()

    def moved_past(self, instant: int) -> "Plan":
        return self if self.next_due is None or self.next_due > instant else self.from_instant(instant)

    def firings_after(self, instant: int) -> Iterator[int]:
        first = self.moved_past(instant).next_due
        return iter(()) if first is None else chain([first], self.unspent.all_after(first))

    def overdue(self, now: int, most: int) -> tuple[int, list[int]]:
        """How many firings are due by now, and the last few of them."""
        if self.next_due is None or self.next_due > now:
            return 0, []
        count, last = self.unspent.tail(self.next_due, now, most)
        return count + 1, [self.next_due, *last][-most:]


def deploy(schedule: Schedule, now: int) -> Plan:
    if schedule.at is not None:
        first = _first_occurrence(schedule, now if schedule.start is None else schedule.start - 1)
        return _counting_from(schedule, first).from_instant(now)
    return Plan(schedule, now if schedule.start is None else schedule.start, None).from_instant(now)


def edit(plan: Plan, schedule: Schedule, now: int) -> Plan:
    """The plan under a new schedule. Its next firing is in the future, unless it keeps one that was already due."""
    if schedule == plan.schedule:
        return plan
    edited = replace(_rephased(plan, schedule, now), last_due=plan.last_due, spent=_spent(plan, now))
    edited = _redated(edited, schedule.zone_name != plan.schedule.zone_name)
    if plan.next_due and plan.next_due <= now:
        is_kept = edited.timeline.after(plan.next_due - 1) == plan.next_due
        if owed := plan.next_due if is_kept else counterpart(plan, edited):
            return replace(edited, next_due=owed)
    goes_by_days = plan.schedule.is_once_a_day and schedule.is_once_a_day
    return edited.from_instant(max(now, 0 if goes_by_days else plan.last_due or 0, (edited.next_due or 0) - 1))


@lru_cache(maxsize=1024)
def counterpart(old: Plan, new: Plan) -> int | None:
    """The new plan's firing for the occasion of the old plan's next firing. Only for schedules that go by dates."""
    schedule = new.schedule
    is_dated = schedule.cron or schedule.calendar or schedule.business_day
    if not (old.next_due and is_dated and old.schedule.is_once_a_day and schedule.is_once_a_day):
        return None
    owed = old.timeline.occasions(old.timeline.day_of(old.next_due))
    near = new.unspent.by_day(old.next_due - _FARTHEST_ROLL, old.next_due + _FARTHEST_ROLL)
    return next((firings[0] for day, firings in near if owed & new.timeline.occasions(day)), None)


def replan(plan: Plan, now: int) -> Plan:
    """Plans afresh as on deployment, except that a firing that was skipped or deferred does not come back."""
    fresh = replace(deploy(plan.schedule, now), last_due=plan.last_due, spent=plan.spent)
    return fresh.from_instant(max(now, plan.last_due or 0))


def _spent(plan: Plan, now: int) -> frozenset[str]:
    """The plan's spent days and occasions, with its last firing added, and without those too old to matter."""
    horizon = now - 12 * _FARTHEST_ROLL
    oldest, taken = f"{day_at(horizon, plan.schedule.zone):%Y-%m}", plan.taken
    days = (each for each in plan.spent.difference(taken.values()) if each >= oldest)
    spent = frozenset([*days, *(mark for due, mark in taken.items() if due >= horizon)])
    if not plan.last_due or not plan.schedule.is_once_a_day or plan.last_due in taken:
        return spent
    day = plan.timeline.day_of(plan.last_due)
    # If the day is already spent, an earlier schedule sent that firing and recorded its occasions.
    return spent if str(day) in spent else spent | plan.timeline.spent_by(day)


def _redated(plan: Plan, has_new_zone: bool) -> Plan:
    """In another zone a skipped or moved firing may have another date. It takes that day, unless it is spent."""
    if not plan.schedule.is_once_a_day:
        return plan
    # Without a new zone, only a firing at its very instant can be the same one.
    reach = DAY_SECONDS if has_new_zone else 0
    days: dict[int, date] = {}
    for due, mark in plan.taken.items():
        if str(day := day_at(due, plan.schedule.zone)) not in days_in([mark]):
            near = [(abs(first - due), on) for on, (first, *_) in plan.timeline.by_day(due - reach - 1, due + reach)]
            if near and min(near)[1] == day:
                days[due] = day
    # A firing that cannot take its new day keeps its old one, which another may have wanted.
    while True:
        kept = frozenset(mark for mark in plan.spent if taken_firing(mark) not in days)
        spent_days = days_in(kept)
        free = {due: day for due, day in days.items() if str(day) not in spent_days}
        if free == days:
            marks = {taken_mark(due, plan.timeline.spent_by(day)) for due, day in days.items()}
            return replace(plan, spent=kept | marks)
        days = free


def _rephased(plan: Plan, schedule: Schedule, now: int) -> Plan:
    """The plan with the new schedule's phase. Its `next_due`, if any, is the earliest that the schedule may fire."""
    old, fresh = plan.schedule, replace(deploy(schedule, now), next_due=None)
    if schedule.rhythm == old.rhythm:
        return Plan(schedule, plan.anchor, None)
    has_own_phase = schedule.cron or schedule.window or schedule.business_day or old.business_day
    if plan.next_due is None and plan.last_due:
        plan = replace(plan, schedule=replace(old, end=None)).from_instant(now)
    has_new_start = schedule.start != old.start and (schedule.start is not None or (old.start or 0) > now)
    if has_own_phase or plan.next_due is None or has_new_start:
        return fresh
    if schedule.at is None:
        # A shorter interval should not have to wait for the rest of a long one.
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
    """The first day on which the schedule's time of day comes after the instant."""
    daily = Timeline(Schedule(schedule.zone_name, DAY_SECONDS, schedule.at), after)
    return next(day for day, _ in daily.by_day(after))


def _counting_from(schedule: Schedule, day: date) -> Plan:
    noon = wall_day(day, schedule.zone).once((DAY_SECONDS // 2,))[0]
    return Plan(schedule, noon, None)
