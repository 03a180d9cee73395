"""A schedule in plain words, and what has moved a firing."""

from bisect import bisect_left
from datetime import datetime

from orchestrator.model.problems import counted
from orchestrator.schedule.local_time import DAY_SECONDS, second_of_day, wall_day
from orchestrator.schedule.schedules import Roll, Schedule
from orchestrator.schedule.timelines import Timeline

_ROLLS = {
    Roll.SKIP: "on business days of {} only",
    Roll.NEXT: "or the next business day of {}",
    Roll.PREVIOUS: "or the previous business day of {}",
}


def length_in_words(seconds: int) -> str:
    parts = []
    for unit, size in (("day", DAY_SECONDS), ("hour", 3600), ("minute", 60), ("second", 1)):
        count, seconds = divmod(seconds, size)
        parts += [counted(count, unit)] if count else []
    return " ".join(parts)


def every(seconds: int) -> str:
    words = length_in_words(seconds)
    return f"every {words.removeprefix('1 ') if words.count(' ') == 1 else words}"


def describe(schedule: Schedule) -> str:
    parts = [_rhythm(schedule)]
    if schedule.calendar and not schedule.business_day:
        parts.append(_ROLLS[schedule.roll].format(schedule.calendar.name))
    for word, instant in (("from", schedule.start), ("until", schedule.end)):
        if instant is not None:
            parts.append(
                f"{word} {datetime.fromtimestamp(instant, schedule.zone):%Y-%m-%d %H:%M:%S}".removesuffix(":00")
            )
    if schedule.delay:
        parts.append(f"sent {length_in_words(schedule.delay)} later for jitter")
    return f"{', '.join(parts)} ({schedule.zone_name})"


def _rhythm(schedule: Schedule) -> str:
    if schedule.expression:
        return schedule.expression.words()
    if schedule.window:
        opens, closes = (_clock(second_of_day(each)) for each in schedule.window)
        return f"{every(schedule.period)} from {opens} until before {closes}"
    if schedule.at is None:
        return every(schedule.period)
    at = _clock(second_of_day(schedule.at))
    if not (nth := schedule.business_day):
        return f"at {at} {every(schedule.period)}"
    which = (
        f"business day {nth}"
        if nth > 0
        else "the last business day"
        if nth == -1
        else f"business day {-nth} from the end"
    )
    return f"at {at} on {which} of each month{f', by {schedule.calendar.name}' if schedule.calendar else ''}"


def _clock(second: int) -> str:
    return f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}".removesuffix(":00")


def what_moved(timeline: Timeline, firing: int) -> list[str]:
    schedule, day = timeline.schedule, timeline.day_of(firing)
    notes = [f"will be skipped: {why}"] if (why := timeline.why_withheld(firing)) else []
    if schedule.calendar and (rolled := timeline.days_rolled_to(day)):
        days = ", ".join(f"{each:%a %Y-%m-%d} ({schedule.calendar.why_closed(each)})" for each in rolled)
        notes.append(f"{'also stands for' if timeline.is_meant(day) else 'moved from'} {days}")
    wall, times = wall_day(day, schedule.zone), timeline.times_of_day()
    is_fixed = times and not (schedule.expression and schedule.expression.follows_real_time)
    if wall.after < wall.before and is_fixed and firing == wall.change:
        jumped = times[bisect_left(times, wall.change - wall.before) : bisect_left(times, wall.change - wall.after)]
        notes += [f"moved from {_clock(jumped[0])}, which the clock change jumps over"] if jumped else []
    repeat = wall.after - wall.before
    if repeat > 0 and wall.change - repeat <= firing < wall.change + repeat:
        which = "first" if firing < wall.change else "second"
        notes.append(f"the {which} time that the clock change brings this hour")
    return notes
