"""The kinds of value that a setting can have, read as people type them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, time, timedelta
from enum import StrEnum
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import isodate

from orchestrator.model.problems import KnownNames, hint
from orchestrator.schedule.offsets import Offset


@dataclass(frozen=True)
class ValueKind:
    """`parse` raises a ValueError whose text completes a sentence that starts with the value."""

    label: str
    parse: Callable[[str], Any]
    choices: tuple[str, ...] = ()


_TRUTHS = dict.fromkeys(("true", "1", "yes", "y", "on"), True) | dict.fromkeys(("false", "0", "no", "n", "off"), False)
_TIME = re.compile(r"(\d{1,2}):(\d\d)(?::(\d\d)(?:\.0+)?)?\s*(?:([ap])\.?m\.?)?", re.IGNORECASE)
WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CENTURY = timedelta(days=36525)


def truth(text: str) -> bool:
    try:
        return _TRUTHS[text.strip().lower()]
    except KeyError:
        raise ValueError("is neither true nor false") from None


def _words(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty; give it a value")
    return text.strip()


def _name(text: str) -> str:
    name = _words(text)
    if not re.fullmatch(r"\w[\w.:-]*", name) or len(name.encode()) > 200:
        raise ValueError("is not a name; use up to 200 letters, digits and _ . : - with no spaces")
    return name


def listed(text: str) -> tuple[str, ...]:
    """Words with spaces, commas or semicolons between them, each once."""
    return tuple(dict.fromkeys(text.replace(",", " ").replace(";", " ").split()))


def _weekdays(text: str) -> tuple[int, ...]:
    days = set()
    for word in listed(text.lower()):
        named = [number for number, name in enumerate(WEEKDAY_NAMES) if len(word) >= 3 and name.startswith(word)]
        if not named:
            raise ValueError("is not a list of days such as SAT SUN")
        days.add(named[0])
    return tuple(sorted(days))


def _date(text: str) -> date:
    try:
        day = date.fromisoformat(text.strip())
        if not 1970 < day.year < 3000:
            raise ValueError
    except ValueError:
        raise ValueError("is not a date such as 2027-01-31") from None
    return day


def queue_name(text: str) -> str:
    name = _words(text)
    if len(name.encode()) > 255 or not name.isprintable() or name.startswith("amq."):
        raise ValueError('is not a queue name; use up to 255 bytes on one line, not starting with "amq."')
    return name


def _time_of_day(text: str) -> time:
    if match := _TIME.fullmatch(text.strip()):
        hour, minute, second = (int(part or 0) for part in match.groups()[:3])
        if match[4] and 1 <= hour <= 12:
            hour = hour % 12 + (12 if match[4].lower() == "p" else 0)
        elif match[4]:
            hour = 24
        if hour < 24 and minute < 60 and second < 60:
            return time(hour, minute, second)
    raise ValueError("is not a time of day; write hh:mm or hh:mm:ss, from 00:00 to 23:59:59, with no zone")


def _iso_duration(text: str) -> Any:
    try:
        if not any(character.isdigit() for character in text):
            raise ValueError
        return isodate.parse_duration(text)
    except (ValueError, ArithmeticError):
        raise ValueError("is not an ISO 8601 duration, such as PT30S, PT15M, PT2H or P1D") from None


def _duration(text: str) -> timedelta:
    length = _iso_duration(text.strip().upper())
    if not isinstance(length, timedelta):
        raise ValueError("counts months or years, which vary in length; write minutes as PT15M and days as P30D")
    if not timedelta() < length <= _CENTURY:
        raise ValueError("must be longer than zero, and at most a century")
    return length


def offset(text: str) -> Offset:
    written = text.strip().upper()
    _iso_duration(written)
    sign = -1 if written.startswith("-") else 1
    on_calendar, _, on_clock = written.lstrip("+-").partition("T")
    dates = isodate.Duration() + (_iso_duration(on_calendar) if on_calendar != "P" else timedelta())
    months = dates.years * 12 + dates.months
    if months % 1 or dates.tdelta.seconds or months > 1200 or dates.tdelta > _CENTURY:
        raise ValueError("must count whole days and months, up to a century")
    elapsed = _iso_duration(f"PT{on_clock}") if on_clock else timedelta()
    if elapsed > _CENTURY:
        raise ValueError("must be at most a century")
    return Offset(sign * int(months), sign * dates.tdelta.days, sign * elapsed)


@cache
def _zone_names() -> KnownNames:
    return KnownNames(available_timezones())


def time_zone(text: str) -> ZoneInfo:
    name = text.strip()
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        close = _zone_names().nearest(name)
    if close and close.lower() == name.lower():
        return ZoneInfo(close)
    fix = f'did you mean "{close}"?' if close else "write an IANA name such as Europe/London"
    raise ValueError(f"is not a time zone; {fix}")


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}) *(?:([KMGT])(I?))?B?", text.strip().upper())
    if not match or not int(match[1]):
        raise ValueError("is not a size such as 500MiB or 20GiB")
    return int(int(match[1]) * (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " "))


def whole_number(least: int, most: int) -> ValueKind:
    def parse(text: str) -> int:
        digits = re.fullmatch(r"\+?(\d{1,18})(\.0)?", text.strip())
        if not digits or not least <= int(digits[1]) <= most:
            raise ValueError(f"is not a whole number from {least} to {most}")
        return int(digits[1])

    return ValueKind(f"{least} to {most}", parse)


def one_of(options: type[StrEnum]) -> ValueKind:
    by_folded = {option.lower(): option for option in options}
    choices = tuple(option.value for option in options)

    def parse(text: str) -> StrEnum:
        try:
            return by_folded[text.strip().lower()]
        except KeyError:
            raise ValueError(f"is not allowed here{hint(text, choices)}") from None

    return ValueKind(", ".join(f"`{choice}`" for choice in choices), parse, choices)


TEXT = ValueKind("text", str)
WORDS = ValueKind("text", _words)
NAME = ValueKind("name", _name)
NAMES = ValueKind("names", listed)
WEEKDAYS = ValueKind("weekdays", _weekdays)
SIZE = ValueKind("size", _size)
DATE = ValueKind("date", _date)
QUEUE = ValueKind("queue name", queue_name)
TRUTH = ValueKind("`true`, `false`", truth, ("true", "false"))
TIME_OF_DAY = ValueKind("time of day", _time_of_day)
DURATION = ValueKind("duration", _duration)
OFFSET = ValueKind("signed duration", offset)
ZONE = ValueKind("time zone", time_zone)
