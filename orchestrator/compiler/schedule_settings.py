"""`<scheduler>`, `<Schedule>` and `<Calendar>`."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from zoneinfo import ZoneInfo

from orchestrator.config.elements import Element, attribute, child, children, text
from orchestrator.config.values import (
    DURATION,
    NAME,
    QUEUE,
    TIME_OF_DAY,
    WEEKDAYS,
    WORDS,
    ZONE,
    ValueKind,
    listed,
    one_of,
    whole_number,
)
from orchestrator.schedule.cron import Dialect
from orchestrator.schedule.schedules import Roll

TIMER_QUEUE = "orchestrator.timers"


class QueueOwner(StrEnum):
    INTERNAL = "internal"
    EXTERNAL = "external"


class Missed(StrEnum):
    LATEST = "latest"
    ALL = "all"
    NONE = "none"


class Overlap(StrEnum):
    WAIT = "wait"
    SKIP = "skip"
    ALLOW = "allow"
    CANCEL = "cancel"


def _dates(written: str) -> frozenset[date]:
    days: set[date] = set()
    for word in listed(written):
        try:
            first, last = (
                date.fromisoformat(each) for each in (word.partition("/")[0], word.partition("/")[2] or word)
            )
            if not 0 <= (last - first).days <= 3660:
                raise ValueError
        except ValueError:
            raise ValueError(f"holds {word[:40]}; write dates as 2027-11-26, or 2027-12-24/2027-12-31") from None
        days.update(first + timedelta(days=distance) for distance in range((last - first).days + 1))
    return frozenset(days)


def _moment(written: str) -> datetime:
    try:
        moment = datetime.fromisoformat(written.strip().upper())
        if not 1970 < moment.year < 3000:
            raise ValueError
    except ValueError:
        raise ValueError("is not a moment such as 2027-01-01T00:00:00") from None
    return moment


def _end(written: str) -> datetime:
    moment = _moment(written)
    if len(written.strip()) <= 10:
        after = f"{moment + timedelta(days=1):%Y-%m-%d}T00:00"
        raise ValueError(f"could mean with that day or without it; write {after} or {moment:%Y-%m-%d}T00:00")
    return moment


MOMENT, END = ValueKind("date and time", _moment), ValueKind("date and time", _end)


def _nth(written: str) -> int:
    number = written.strip().lower().replace("last", "-1").replace("\u2212", "-")
    if not number.lstrip("+-").isdecimal() or number.startswith("--") or not 1 <= abs(int(number)) <= 31:
        raise ValueError("is not a number from 1 to 31, or from -1 (the last) to -31")
    return int(number)


@dataclass(frozen=True, kw_only=True)
class HolidaySource(Element):
    """Public holidays, from the `holidays` package. It needs `country` or `market`."""

    country: str | None = attribute(WORDS, "An ISO 3166 code, such as `US` or `GB`.", None)
    region: str | None = attribute(WORDS, "A subdivision of it, such as `NY` or `SCT`, or `none`.", None)
    market: str | None = attribute(WORDS, "An exchange or a payment system, such as `NYSE` or `ECB`.", None)
    categories: str = attribute(WORDS, "Holidays besides the public ones, such as `bank`.", "")


@dataclass(frozen=True, kw_only=True)
class Calendar(Element):
    """Says which days are business days."""

    name: str = attribute(NAME, "")
    complete_through: int | None = attribute(
        whole_number(1970, 2999), "The last year for which `<closed>` lists the holidays that the package lacks.", None
    )
    holidays: tuple[HolidaySource, ...] = children(HolidaySource, "")
    weekend: tuple[int, ...] | None = child(
        WEEKDAYS, "Such as `FRI SAT`. By default that of the first `<holidays>`, or `SAT SUN`.", None
    )
    closed: tuple[frozenset[date], ...] = children(
        ValueKind("dates", _dates), "Dates, or ranges as `2027-12-24/2027-12-31`."
    )
    open: tuple[frozenset[date], ...] = children(ValueKind("dates", _dates), "Business days, whatever else is said.")


@dataclass(frozen=True, kw_only=True)
class CalendarUse(Element):
    """Keeps a timer to business days."""

    name: str = text(NAME, "The name of a `<Calendar>`.")
    roll: Roll = attribute(one_of(Roll), "What becomes of a firing on a closed day.", Roll.SKIP)


@dataclass(frozen=True, kw_only=True)
class CronText(Element):
    """A cron expression: five fields, six with the seconds first, or a macro such as `@daily`."""

    expression: str = text(WORDS, "")
    dialect: Dialect = attribute(
        one_of(Dialect), "It is never guessed, as the two number weekdays apart.", Dialect.CRON
    )


@dataclass(frozen=True, kw_only=True)
class Window(Element):
    """The part of each day in which `every` fires. It may run over midnight."""

    opens: time = attribute(TIME_OF_DAY, "The day's first firing.", name="from")
    closes: time = attribute(TIME_OF_DAY, "There is no firing at this time or after it.", name="to")


@dataclass(frozen=True, kw_only=True)
class QueueName(Element):
    """The queue that a timer's TimeoutRequests go to."""

    name: str = text(QUEUE, "")
    consumer: QueueOwner = attribute(
        one_of(QueueOwner), "`external` leaves it to another program.", QueueOwner.INTERNAL
    )


@dataclass(frozen=True, kw_only=True)
class When(Element):
    scheduled_time: time | None = child(TIME_OF_DAY, "The local time at which it fires.", None)
    duration_in_days: int = child(whole_number(1, 36_500), "Calendar days between those firings.", 1)
    business_day: int | None = child(
        ValueKind("-31 to 31", _nth), "Instead: which of each month; -1 is the last.", None
    )
    every: timedelta | None = child(DURATION, "An interval in whole seconds, from `start` or from deployment.", None)
    window: Window | None = child(Window, "", None)
    cron: CronText | None = child(CronText, "", None)
    calendar: CalendarUse | None = child(CalendarUse, "", None)
    start: datetime | None = child(MOMENT, "No firing is before it. It sets the phase.", None)
    end: datetime | None = child(END, "No firing is at it or after it.", None)
    timezone: ZoneInfo | None = child(ZONE, "By default the root's.", None)
    jitter: timedelta | None = child(DURATION, "Sends its firings later, by a fixed part of this.", None)
    missed: Missed = child(one_of(Missed), "Which firings are kept when they pile up.", Missed.LATEST)
    overlap: Overlap = child(one_of(Overlap), "What a firing does while the last is running.", Overlap.WAIT)


@dataclass(frozen=True, kw_only=True)
class NamedSchedule(When):
    """Settings that several timers share."""

    name: str = attribute(NAME, "")


@dataclass(frozen=True, kw_only=True)
class Scheduler(When):
    """A timer. It needs `scheduled_time`, `every` or `cron`. See [Timers](timers.md)."""

    schedule: str | None = attribute(NAME, "A `<Schedule>` that gives whatever is not written here.", None)
    queue_name: QueueName | None = child(QueueName, f"By default `{TIMER_QUEUE}`.", None)
