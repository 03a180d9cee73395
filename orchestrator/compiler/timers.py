"""Compiles a `<scheduler>`, and checks that its firings can be used."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time
from functools import lru_cache
from zoneinfo import ZoneInfo

from orchestrator.actions.context_values import OF_SLICE
from orchestrator.actions.parameters import Binding
from orchestrator.actions.paths import show_path
from orchestrator.compiler.calendars import compile_calendars
from orchestrator.compiler.revision import Compiled, Revision, Timer
from orchestrator.compiler.schedule_settings import TIMER_QUEUE, Calendar, NamedSchedule, QueueOwner, Scheduler, When
from orchestrator.compiler.settings import Orchestration
from orchestrator.config.elements import by_name
from orchestrator.model.problems import Position, Problems
from orchestrator.model.runs import Step
from orchestrator.schedule.cron import Cron, read_cron
from orchestrator.schedule.local_time import DAY_SECONDS, instant_of, seconds_of
from orchestrator.schedule.schedules import Roll, Schedule
from orchestrator.schedule.timelines import Timeline

_KINDS = {"scheduled_time": {"duration_in_days", "business_day"}, "every": {"window"}, "cron": set()}


class Schedules:
    """A revision's calendars and named schedules."""

    def __init__(
        self, calendars: Sequence[Calendar], named: Sequence[NamedSchedule], zone: ZoneInfo, problems: Problems
    ) -> None:
        self._problems = problems
        self._calendars = compile_calendars(calendars, problems)
        self._named = by_name(named, "schedule", problems)
        for each in named:
            if each.written.keys() & _KINDS:
                self._schedule(each, each.timezone or zone)

    def completed(self, scheduler: Scheduler) -> Scheduler:
        """Returns the scheduler with the settings that its named schedule gives."""
        if scheduler.schedule is None:
            return scheduler
        named = self._named.get(scheduler.schedule)
        if named is None:
            fix = self._problems.hint(scheduler.schedule, self._named)
            fix = fix or f'; declare <Schedule name="{scheduler.schedule}">'
            self._problems.error(scheduler.at, f'schedule "{scheduler.schedule}" is not declared{fix}')
            return replace(scheduler, written=dict(scheduler.written) | {"broken": scheduler.at})
        taken = named.written.keys() - scheduler.written.keys() - {"name"}
        written = {name: named.written[name] for name in taken} | dict(scheduler.written)
        values = {name: getattr(named, name) for name in taken}
        return replace(scheduler, written=written, supplied=frozenset(taken), **values)

    def timer(self, settings: Orchestration, zone: ZoneInfo) -> Timer | None:
        scheduler = settings.scheduler
        if not scheduler or "broken" in scheduler.written or not (schedule := self._schedule(scheduler, zone)):
            return None
        if scheduler.jitter:
            # By the first name that it had, so that a rename does not move it.
            seed = hashlib.sha256((settings.former_names or [settings.identifier])[0].encode()).digest()
            schedule = replace(schedule, delay=int.from_bytes(seed[:8]) % (int(scheduler.jitter.total_seconds()) + 1))
        queue = scheduler.queue_name
        is_external = not settings.has_work or bool(queue and queue.consumer is QueueOwner.EXTERNAL)
        return Timer(schedule, queue.name if queue else TIMER_QUEUE, is_external, scheduler.missed, scheduler.overlap)

    def _schedule(self, when: When, zone: ZoneInfo) -> Schedule | None:
        errors = self._problems.errors
        self._check_kinds(when)
        if self._problems.errors > errors or not (when.cron or when.every or when.scheduled_time is not None):
            return None
        calendar = self._calendars.get(when.calendar.name) if when.calendar else None
        if when.calendar and not calendar:
            fix = self._problems.hint(when.calendar.name, self._calendars)
            fix = fix or f'; declare <Calendar name="{when.calendar.name}">'
            self._problems.error(when.calendar.at, f'calendar "{when.calendar.name}" is not declared{fix}')
        schedule = Schedule(
            zone.key,
            int(when.every.total_seconds()) if when.every else when.duration_in_days * DAY_SECONDS,
            _time_of_day(when, zone),
            (" ".join(when.cron.expression.split()), when.cron.dialect) if when.cron else None,
            when.business_day,
            (when.window.opens, when.window.closes) if when.window else None,
            calendar,
            when.calendar.roll if when.calendar else Roll.SKIP,
            _seconds(when.start, zone),
            _seconds(when.end, zone),
        )
        for setting, text in _objections(when, schedule):
            self._problems.error(when.position(setting), text)
        if self._problems.errors > errors:
            return None
        if (calendar or schedule.business_day) and not _has_an_open_day(schedule):
            self._problems.warn(when.at, "no business day fits this schedule, so it never fires")
        return schedule

    def _check_kinds(self, when: When) -> None:
        kinds = [kind for kind in _KINDS if kind in when.written]
        if len(kinds) > 1:
            shared = "".join(f", as the named <Schedule> gives <{kind}>" for kind in kinds if kind in when.supplied)
            self._problems.error(when.position(kinds[1]), f"<{kinds[1]}> excludes <{kinds[0]}>; keep one kind{shared}")
        elif not kinds:
            self._problems.error(when.at, "<scheduler> does not say when; add <scheduled_time>, <every> or <cron>")
        for kind, companions in _KINDS.items():
            for setting in companions & when.written.keys() if len(kinds) == 1 and kind not in kinds else ():
                self._problems.error(when.position(setting), f"<{setting}> goes with <{kind}>, not with <{kinds[0]}>")


def _time_of_day(when: When, zone: ZoneInfo) -> time | None:
    """Whole days from a `start` that the clocks skip keep the written time, and not that of the first firing."""
    start = when.start
    if when.every and not when.every.seconds and start and not start.tzinfo:
        is_skipped = instant_of(start.date(), start.time(), zone).astimezone(zone).time() != start.time()
        return start.time() if is_skipped else None
    return when.scheduled_time


def _seconds(moment: datetime | None, zone: ZoneInfo) -> int | None:
    if moment is None:
        return None
    return seconds_of(moment if moment.tzinfo else instant_of(moment.date(), moment.time(), zone))


def _objections(when: When, schedule: Schedule) -> list[tuple[str, str]]:
    if when.every and when.every.microseconds:
        return [("every", "<every> counts whole seconds; the shortest is PT1S")]
    found = []
    if schedule.cron:
        try:
            if not _ever_fires(read_cron(*schedule.cron)):
                raise ValueError("names a day that never comes")
        except ValueError as error:
            found.append(("cron", f'<cron> "{schedule.cron[0][:120]}" {error}'))
    if schedule.window and (schedule.period >= DAY_SECONDS or schedule.window[0] == schedule.window[1]):
        found.append(("window", "a <window> needs two different times, and an <every> below a day"))
    if schedule.business_day and (schedule.period != DAY_SECONDS or schedule.roll is not Roll.SKIP):
        found.append(("business_day", "<business_day> picks the day by itself; remove <duration_in_days> and roll"))
    if when.every and not schedule.counts_days and schedule.roll is not Roll.SKIP:
        found.append(("calendar", "an interval that is not whole days can only skip closed days; remove roll"))
    if schedule.start and schedule.end and schedule.end <= schedule.start:
        found.append(("end", "<end> is not after <start>, so it would never fire"))
    return found


@lru_cache(maxsize=1024)
def _ever_fires(cron: Cron) -> bool:
    return cron.next_day(date(min(cron.years or [2000]), 1, 1), date(max(cron.years or [2040]), 12, 31)) is not None


@lru_cache(maxsize=1024)
def _has_an_open_day(schedule: Schedule) -> bool:
    """Checks only schedules that name their days. The days of the others depend on their phase."""
    cron = schedule.expression
    if not schedule.business_day and (not cron or cron.years):
        return True
    timeline = Timeline(replace(schedule, start=None, end=None), 0)
    return any(timeline.by_day(*(seconds_of(datetime(year, 1, 1, tzinfo=UTC)) for year in (2024, 2052))))


def check_supply(compiled: Compiled, problems: Problems) -> None:
    """A firing has no fields and no slice, so what it starts must need none."""
    has_flow = "flow" in compiled.settings.written
    started = compiled.steps.get(step := Step.FLOW if has_flow else Step.ACTION)
    if started and compiled.timer and not compiled.timer.is_external and not compiled.waiting_step:
        others = "" if has_flow else ', a <flow> that yields the Request, or consumer="external" on <queue_name>'
        check_fields(compiled.fields_read_in(step), "the timer", (), others, problems)
        for binding in (each for each in started.bindings if each.meaning in OF_SLICE):
            problems.error(binding.at, f"the timer has no {binding.meaning}; add <slices>")


def check_fields(read: Sequence[Binding], source: str, given: tuple[str, ...], others: str, problems: Problems) -> None:
    # The path "." means all the fields, so any one is enough for it.
    paths = (*given, ".") if given else ()
    for binding in read:
        if binding.field is not None and not binding.has_default and show_path(binding.field) not in paths:
            lack = f'{binding.label} needs the field "{show_path(binding.field)}", which {source} lacks'
            problems.error(binding.at, f"{lack}; add a <default>{others}" if binding.is_parameter else lack)


def lacking_fields(compiled: Compiled, given: Collection[str]) -> list[str]:
    """Returns the fields that its `<request_schema>` requires, and that are not among these."""
    return (
        [name for name in compiled.request_schema.required_fields() if name not in given]
        if compiled.request_schema
        else []
    )


def check_required(compiled: Compiled, source: str, given: Collection[str], at: Position, problems: Problems) -> None:
    for name in lacking_fields(compiled, given):
        lack = f'the request_schema of "{compiled.identifier}" requires the field "{name}", which {source} lacks'
        problems.error_unless_stored(at, f"{lack}; make the field optional")


def check_queues(revision: Revision, problems: Problems) -> None:
    for each in revision.orchestrations.values() if revision.external_queues & revision.consumed_queues else ():
        timer, scheduler = each.timer, each.settings.scheduler
        if timer and scheduler and timer.is_external and timer.queue in revision.consumed_queues:
            clash = f'the firings of "{each.identifier}" are for another program, but the daemon reads "{timer.queue}"'
            problems.error(scheduler.position("queue_name"), f"{clash}; give them a <queue_name> of their own")
