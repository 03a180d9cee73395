"""Reads dates and times as people and spreadsheets write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

from orchestrator.data.columns.base import NeedsSurvey, Notation, SheetTime
from orchestrator.data.time_formats import for_strptime
from orchestrator.model.problems import quoted

# Month names in English, German, French, Spanish, Italian, Dutch and Portuguese. No name means two months.
_NAMES = (
    "jan january januar janv janvier ene enero gen gennaio januari janeiro jän jänner",
    "feb february februar févr février febrero febbraio februari fev fevereiro",
    "mar march mär märz mrz mars marzo mrt maart março",
    "apr april avr avril abr abril aprile",
    "may mai mayo mag maggio mei maio",
    "jun june juni juin junio giu giugno junho",
    "jul july juli juil juillet julio lug luglio julho",
    "aug august août ago agosto augustus",
    "sep sept september septembre septiembre set settembre setembro",
    "oct october okt oktober octobre octubre ott ottobre out outubro",
    "nov november novembre noviembre novembro",
    "dec december dez dezember déc décembre dic diciembre dicembre dezembro",
)
_MONTHS = {name: number for number, names in enumerate(_NAMES, 1) for name in names.split()}
_WEEKDAY = r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\.?,?\s+)?"
_DAY, _MONTH, _YEAR = (
    r"(?P<day>\d{1,2})(?:st|nd|rd|th|er|º)?",
    rf"(?P<month>{'|'.join(_MONTHS)})\.?",
    r"(?P<year>\d{4})",
)
_CLOCK = (
    r"(?P<hour>\d{1,2})(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d++))?)?)?"
    r"\s*+(?:(?P<half>[ap])\.?m\.?)?\s*+(?P<offset>z|(?:utc|gmt)?[-+]\d\d(?::?[0-5]\d){0,2}|utc|gmt)?"
)
_EITHER_WAY = rf"(?P<first>\d{{1,2}})(?P<by>[-/])(?P<other>\d{{1,2}})(?P=by){_YEAR}"
_FORMS = [
    re.compile(rf"{_WEEKDAY}{day}(?:(?:t|,?\s++(?:at\s++)?){_CLOCK})?", re.IGNORECASE)
    for day in (
        rf"{_YEAR}(?P<by>[-/.]|\. )(?P<month>\d{{1,2}}|{'|'.join(_MONTHS)})(?P=by){_DAY}\.?",
        rf"{_YEAR}[年년] ?(?P<month>\d{{1,2}})[月월] ?{_DAY}[日일]",
        rf"{_DAY}\. ?(?P<month>\d{{1,2}})\. ?{_YEAR}",
        _EITHER_WAY,
        rf"{_DAY}(?:\.? (?:de )?|[-/.])?{_MONTH}(?:,? (?:de )?|[-/])?{_YEAR}",
        rf"{_MONTH}[- /]{_DAY}(?:,? |[-/,]){_YEAR}",
        r"(?P<year>(?:19|2\d|99)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    )
]
_TIME = re.compile(rf"(?=\d{{1,2}}(?::|\s*[ap])){_CLOCK}", re.ASCII | re.IGNORECASE)
_STARTS_EITHER_WAY = re.compile(rf"\s*{_WEEKDAY}{_EITHER_WAY}", re.ASCII | re.IGNORECASE)


class Moment(NamedTuple):
    wall: datetime
    """The wall-clock time in whole seconds, without a zone."""
    fraction: str
    """The digits after the seconds, however many there are."""
    offset: tzinfo | None


def read_moment(text: str, notation: Notation) -> Moment:
    if notation.format and not isinstance(text, SheetTime):
        return _by_format(text, notation.format)
    written = text.strip().replace("\u202f", " ").replace("\u00a0", " ")
    # XML Schema gives a day an offset, and no time.
    written = re.sub(r"^(\d{4}-\d\d-\d\d)(?=Z$|[-+]\d\d:\d\d$)", r"\1T00:00", written)
    if re.fullmatch(r"\d{4}-?W\d\d-?\d", written):
        with suppress(ValueError):
            written = str(date.fromisoformat(written))
    found = next(filter(None, (form.fullmatch(written) for form in _FORMS)), None)
    if not found:
        raise ValueError(_no_date(text))
    parts = found.groupdict()
    day, month = _in_order(text, parts, notation) if "first" in parts else (parts["day"], parts["month"])
    try:
        wall = datetime(int(parts["year"]), _MONTHS.get(month.lower()) or int(month), int(day))  # noqa: DTZ001
        return _at_its_time(wall, parts)
    except ValueError:
        raise ValueError(
            f"{quoted(text)} is no date and time that exists; if it is, give its <column> a format"
        ) from None


def read_time(text: str, notation: Notation) -> Moment:
    if notation.format and not isinstance(text, SheetTime):
        return _by_format(text, notation.format)
    try:
        if found := _TIME.fullmatch(text.strip().replace("\u202f", " ")):
            return _at_its_time(datetime.min, found.groupdict())  # noqa: DTZ901
    except ValueError:
        pass
    raise ValueError(f"{quoted(text)} is no time of day such as 13:05:00; if it is one, give its <column> a format")


def _no_date(text: str) -> str:
    if re.fullmatch(r"\s*\d{5}([.,]\d+)?\s*", text):
        return (
            f"{quoted(text)} looks like a spreadsheet's count of days; give its cells a date format, and save it again"
        )
    if short := re.fullmatch(r"\s*\d\d?([-/. ])(\d\d?|[A-Za-z]{3})\1\d\d\b.*", text):
        example = short[1].join(("%d", "%m" if short[2].isdigit() else "%b", "%y"))
        return f'{quoted(text)} has no year of four digits; give its <column> a format, as in format="{example}"'
    return f"{quoted(text)} is no date of a known form; give its <column> a format, or name it in <null>"


def _in_order(text: str, parts: dict[str, str], notation: Notation) -> tuple[str, str]:
    """Decides which of two numbers is the day, and returns the day and the month."""
    first, other = parts["first"], parts["other"]
    if int(first) == int(other) or min(int(first), int(other)) > 12:
        return first, other
    if not notation.is_surveyed:
        raise NeedsSurvey
    if notation.is_day_first is None:
        day_first, month_first = (parts["by"].join(each) for each in (("%d", "%m", "%Y"), ("%m", "%d", "%Y")))
        raise ValueError(
            f"{quoted(text)} is ambiguous, since this column does not show whether the day or the month comes first; "
            f'give its <column> a format, as in format="{day_first}" or format="{month_first}"'
        )
    return (first, other) if notation.is_day_first else (other, first)


def day_orders_in(texts: Iterable[str]) -> set[bool]:
    """Whether the day comes first, as far as a day after the 12th proves it."""
    pairs = {(int(found["first"]), int(found["other"])) for found in map(_STARTS_EITHER_WAY.match, texts) if found}
    return {first > 12 for first, other in pairs if (first > 12) != (other > 12)}


def _at_its_time(day: datetime, parts: dict[str, str]) -> Moment:
    hour, minute, second = (int(parts[each] or 0) for each in ("hour", "minute", "second"))
    if half := parts["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (half.lower() == "p")
    elif parts["hour"] and not parts["minute"]:
        raise ValueError
    wall = day.replace(hour=hour, minute=minute, second=second)
    return Moment(wall, parts["fraction"] or "", _offset(parts["offset"].lower()) if parts["offset"] else None)


@lru_cache(maxsize=256)
def _offset(written: str) -> tzinfo:
    clock = time.fromisoformat(re.sub(r"\D", "", written) or "00")
    length = timedelta(hours=clock.hour, minutes=clock.minute, seconds=clock.second)
    return timezone(-length if "-" in written else length)


def _by_format(text: str, layout: str) -> Moment:
    written, plain = text.strip(), for_strptime(layout)
    try:
        moment = datetime.strptime(written, plain)  # noqa: DTZ007
        # Without separators, 2026111 could be either of two days.
        is_packed = re.search("%[YymdHM]%[YymdHMS]", plain) and not re.search("%[-_fzZ]", layout)
        if "%j" in plain and f"{moment:%y}" not in written:
            raise ValueError  # Day 366 of a common year has rolled over.
        if is_packed and sum(map(str.isdigit, moment.strftime(plain))) > sum(map(str.isdigit, written)):
            raise ValueError
    except (ValueError, re.error):
        raise ValueError(f"{quoted(text)} is not a date or time of the form {layout}") from None
    offset = moment.tzinfo
    if not offset and "%Z" in plain:
        if not re.search("(?i)UTC|GMT", written):
            raise ValueError(f"the name of the zone in {quoted(text)} does not tell its offset; write that, with %z")
        offset = UTC
    return Moment(moment.replace(microsecond=0, tzinfo=None), f"{moment.microsecond:06}".rstrip("0"), offset)
