"""Dates, times of day, timestamps and durations."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import Enum
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from orchestrator.data.columns.base import ColumnType, Notation, all_match
from orchestrator.data.columns.dates import Moment, read_moment, read_time
from orchestrator.data.time_formats import OF_DAY, OF_TIME, directives_in
from orchestrator.model.problems import quoted

_ISO_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
_ISO_OFFSET = "(?:Z|[-+](?:0[0-9]|1[0-4])(?::[0-5][0-9])?+)"
_DOTTED = re.compile(r"\0([0-9]{2})\.([0-9]{2})\.([0-9]{4})")


class Zoning(Enum):
    NONE = "It keeps the time on the wall, and no offset"
    INSTANT = "It keeps an instant, so a time without an offset is in the orchestration's zone"
    AS_WRITTEN = "It keeps text"


def _fraction_pattern(digits: int | None) -> str:
    return "" if digits == 0 else rf"(?:\.[0-9]{{1,{digits or ''}}}+)?+"


def _kept_fraction(text: str, fraction: str, digits: int | None) -> str:
    if digits is not None and fraction[digits:].strip("0"):
        kept = f"{digits} decimals of a second" if digits else "whole seconds"
        raise ValueError(f"this column keeps {kept}, and would round {quoted(text)}; widen it, or load it as text")
    return f".{fraction[:digits]}" if fraction[:digits] else ""


def _days_exist(texts: list[str]) -> bool:
    try:
        return all(map(date.fromisoformat, {text[:10] for text in set(texts) if text}))
    except ValueError:
        return False


class DateType(ColumnType):
    own_spellings: str | None = None
    """The pattern of values that only this database has, such as `infinity`."""

    def takes_format(self, layout: str) -> bool:
        return not OF_DAY.isdisjoint(directives_in(layout))

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        if not notation.format and _DOTTED.match("\0" + texts[0]) and "\0" not in "".join(texts):
            texts = _DOTTED.sub(lambda day: f"\0{day[3]}-{day[2]}-{day[1]}", "\0".join(["", *texts])).split("\0")[1:]
        return self._convert_iso(texts, notation)

    def _convert_iso(self, texts: list[str], notation: Notation) -> list[str] | None:
        return texts if super().convert_all(texts, notation) and _days_exist(texts) else None

    def convert(self, text: str, notation: Notation) -> str:
        if self.own_spellings and re.fullmatch(self.own_spellings, text):
            return str(text)
        return self.written(text, read_moment(text, notation), notation)

    def written(self, text: str, moment: Moment, notation: Notation) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class Date(DateType):
    own_spellings: str | None = None

    def plain(self, notation: Notation) -> str | None:
        return None if notation.format else _ISO_DAY

    def written(self, text: str, moment: Moment, notation: Notation) -> str:
        if moment.wall.time() != time() or moment.fraction.strip("0"):
            raise ValueError(f"{quoted(text)} has a time of day, which this column cannot keep; make it a timestamp")
        return moment.wall.date().isoformat()

    def in_python(self, text: str) -> Any:
        return date.fromisoformat(text)


@dataclass(frozen=True)
class Timestamp(DateType):
    digits: int | None = 6
    zoning: Zoning = Zoning.NONE
    own_spellings: str | None = None
    session_offset: tzinfo | None = None
    """The session's offset, for a database that takes an instant only as a time in the session's zone."""
    steps: str | None = None
    """The pattern of the seconds and their fraction, if the column keeps only some values of them."""

    def plain(self, notation: Notation) -> str | None:
        if notation.format or self.session_offset or self.steps:
            return None
        # SQLite compares times as text, so a T between date and time is rewritten as SQLite's own space.
        between = " " if self.zoning is Zoning.AS_WRITTEN else "[T ]"
        offset = {Zoning.NONE: "", Zoning.INSTANT: _ISO_OFFSET, Zoning.AS_WRITTEN: f"{_ISO_OFFSET}?+"}[self.zoning]
        return f"{_ISO_DAY}{between}{_ISO_CLOCK}{_fraction_pattern(self.digits)}{offset}"

    def _convert_iso(self, texts: list[str], notation: Notation) -> list[str] | None:
        if converted := super()._convert_iso(texts, notation):
            return converted
        walls = f"{_ISO_DAY}[T ]{_ISO_CLOCK}{_fraction_pattern(self.digits)}"
        if notation.format or self.steps or not all_match(walls, texts) or not _days_exist(texts):
            return None
        if self.zoning is not Zoning.INSTANT:
            return [text.replace("T", " ") for text in texts]
        offsets = {day: _offset_all_day(day, notation.zone) for day in {text[:10] for text in texts if text}}
        placed = [
            text and (text + offset if (offset := offsets[text[:10]]) else self._placed(text, notation))
            for text in texts
        ]
        return [each and self._in_session(each) for each in placed] if self.session_offset else placed

    def _placed(self, text: str, notation: Notation) -> str:
        return Timestamp(self.digits, self.zoning).convert(text, notation)

    def written(self, text: str, moment: Moment, notation: Notation) -> str:
        wall, offset = moment.wall, moment.offset
        fraction = _kept_fraction(text, moment.fraction, self.digits)
        if self.steps and not re.fullmatch(self.steps, f"{wall.second:02}.{fraction[1:]:0<3}"):
            raise ValueError(f"this column would round {quoted(text)}; give it a more precise type")
        if offset and self.zoning is Zoning.NONE:
            way_out = 'give the column a time zone, or its <column> a format, as in format="%Y-%m-%dT%H:%M:%SZ"'
            raise ValueError(f"{quoted(text)} has an offset, which this column would drop; {way_out}")
        if not offset and self.zoning is Zoning.INSTANT:
            if re.search(r"(%[SMTRf]|UTC|GMT) ?[-+][0-9]", notation.format or ""):
                raise ValueError(
                    f"the format {notation.format} would drop the offset of {quoted(text)}; read that with %z"
                )
            offset = UTC if says_utc(notation.format) else _zone_of(text, wall, notation.zone)
        spelt = wall.replace(tzinfo=offset).isoformat(" ")
        spelt = spelt[:19] + fraction + spelt[19:]
        return self._in_session(spelt) if self.session_offset else spelt

    def _in_session(self, instant: str) -> str:
        try:
            return str(datetime.fromisoformat(instant).astimezone(self.session_offset).replace(tzinfo=None))
        except OverflowError:
            raise ValueError(f"{quoted(instant)} is out of this column's range") from None

    def in_python(self, text: str) -> Any:
        return datetime.fromisoformat(text)


def says_utc(layout: str | None) -> bool:
    return bool(layout and re.search("(?<!%)Z$|UTC|GMT", layout))


def _zone_of(text: str, wall: datetime, zone: ZoneInfo) -> tzinfo:
    before, after = zone.utcoffset(wall), zone.utcoffset(wall.replace(fold=1))
    if before != after:
        cause = "comes twice" if (before or timedelta()) > (after or timedelta()) else "does not exist"
        raise ValueError(f"{quoted(text)} {cause} in {zone.key}, since the clocks change; write it with its offset")
    return zone


@lru_cache(maxsize=20_000)
def _offset_all_day(day: str, zone: ZoneInfo) -> str | None:
    """The zone's UTC offset on that day, or None if the clocks change on it."""
    ends = (datetime.combine(date.fromisoformat(day), each, zone) for each in (time.min, time(23, 59, 59, fold=1)))
    first, last = (each.isoformat()[19:] for each in ends)
    return first if first == last else None


@dataclass(frozen=True)
class TimeOfDay(ColumnType):
    digits: int | None = 6
    zoning: Zoning = Zoning.NONE
    own_spellings: str | None = None

    def takes_format(self, layout: str) -> bool:
        return OF_DAY.isdisjoint(directives_in(layout))

    def plain(self, notation: Notation) -> str | None:
        is_usual = not notation.format and self.zoning is not Zoning.INSTANT
        return _ISO_CLOCK + _fraction_pattern(self.digits) if is_usual else None

    def convert(self, text: str, notation: Notation) -> str:
        if self.own_spellings and not notation.format and re.fullmatch(self.own_spellings, text.strip()):
            clock, _, fraction = text.strip().partition(".")
            return clock + _kept_fraction(text, fraction, self.digits)
        wall, fraction, offset = read_time(text, notation)
        if offset and self.zoning is Zoning.NONE:
            raise ValueError(f"{quoted(text)} has an offset, which this column would drop; give it a time zone")
        if not offset and self.zoning is Zoning.INSTANT:
            raise ValueError(f"{quoted(text)} has no offset, and this column needs one, as in 13:05:00+01:00")
        spelt = wall.time().replace(tzinfo=offset).isoformat()
        return spelt[:8] + _kept_fraction(text, fraction, self.digits) + spelt[8:]

    def in_python(self, text: str) -> Any:
        return time.fromisoformat(text)


@dataclass(frozen=True)
class TimeAsText(ColumnType):
    """A text column that has a `format`. Its values are stored in ISO 8601."""

    column: ColumnType

    def convert(self, text: str, notation: Notation) -> str:
        directives = set(directives_in(notation.format or ""))
        kind: ColumnType = Timestamp(None, Zoning.AS_WRITTEN)
        if not directives & OF_TIME:
            kind = Date()
        elif not directives & OF_DAY:
            kind = TimeOfDay(None, Zoning.AS_WRITTEN)
        return self.column.convert(kind.convert(text, notation), notation)
