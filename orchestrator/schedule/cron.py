"""Cron and Quartz expressions, as the days and the times of day that they name. cronsim reads the fields."""

import calendar
import re
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from functools import lru_cache

from cronsim import CronSim, CronSimError

from orchestrator.model.problems import hint


class Dialect(StrEnum):
    CRON = "cron"
    QUARTZ = "quartz"


_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * SUN",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
# Only a whole term or end of a range is rewritten, so that a refusal can quote anything else as it was typed.
_MONTH_NAME = re.compile(
    "(?ai)(?<![^,-])(JAN(UARY)?|FEB(RUARY)?|MAR(CH)?|APR(IL)?|MAY|JUNE?|JULY?|AUG(UST)?|SEP(TEMBER)?|OCT(OBER)?"
    "|NOV(EMBER)?|DEC(EMBER)?)(?![^,/-])"
)
_WEEKDAY_NAME = re.compile(
    r"(?ai)(?<![^,-])((?:SUN|MON|FRI)(?:DAY)?|TUE(?:SDAY)?|WED(?:NESDAY)?|THU(?:RSDAY)?|SAT(?:URDAY)?)"
    "(L|#[1-5])?(?![^,/-])"
)


@dataclass(frozen=True)
class _Field:
    name: str
    low: int
    high: int
    words: tuple[str, ...] = ()

    def number(self, text: str) -> int:
        if text in self.words:
            return self.words.index(text) + self.low
        if not (text.isascii() and text.isdigit()):
            raise ValueError(f'has "{text}" as its {self.name}, which is not supported')
        if not self.low <= int(text) <= self.high:
            raise ValueError(f"has {text} as its {self.name}, which goes from {self.low} to {self.high}")
        return int(text)

    def values(self, term: str) -> list[int]:
        """The values that one term names. A range may wrap around, as FRI-MON does."""
        span, has_step, step = term.partition("/")
        first, has_last, last = span.partition("-")
        start = self.low if span in ("*", "") and (span or has_step) else self.number(first)
        end = self.number(last) if has_last else self.high if span == "*" or has_step else start
        if has_step and not (step.isdecimal() and 0 < int(step) <= self.high - self.low + 1):
            raise ValueError(
                f'has the step "{step}" in its {self.name}, which cannot hold it; for an interval use <every>'
            )
        if start <= end:
            return [*range(start, end + 1)][:: int(step or 1)]
        # Cron has two numbers for Sunday, which a range that wraps around must not count twice.
        again_from = self.low + (self.words == _WEEKDAYS and not self.low)
        return [*range(start, self.high + 1), *range(again_from, end + 1)][:: int(step or 1)]


_SECOND, _MINUTE, _HOUR = _Field("second", 0, 59), _Field("minute", 0, 59), _Field("hour", 0, 23)
_DAY, _MONTH, _YEAR = _Field("day of the month", 1, 31), _Field("month", 1, 12, _MONTHS), _Field("year", 1970, 2199)
_WEEKDAY = {Dialect.CRON: _Field("weekday", 0, 7, _WEEKDAYS), Dialect.QUARTZ: _Field("Quartz weekday", 1, 7, _WEEKDAYS)}


class Cron:
    """A parsed expression. The text of a ValueError completes a sentence that starts with the expression."""

    def __init__(self, expression: str, dialect: Dialect) -> None:
        fields = _fields(expression, dialect)
        self.years = (
            {year for term in fields[6].split(",") for year in _YEAR.values(term)} if fields[6] != "*" else None
        )
        self.follows_real_time = fields[1].startswith("*") or fields[2].startswith("*")
        self._special_day = _special_day(fields[3], dialect)
        day = "*" if self._special_day else _plain(fields[3], _DAY, ("L", "LW"))
        times = [_plain(text, field) for text, field in zip(fields, (_SECOND, _MINUTE, _HOUR), strict=False)]
        months = _MONTH_NAME.sub(lambda name: name[0][:3].upper(), fields[4])
        plain = [*times, day, _plain(months, _MONTH), _weekdays(fields[5], dialect)]
        try:
            self._sim = CronSim(" ".join(plain[1:] if plain[0] == "0" else plain), datetime.min)  # noqa: DTZ901
        except CronSimError:
            raise ValueError("names a day that its months never have") from None
        sim = self._sim
        self.times = _times(frozenset(sim.hours), frozenset(sim.minutes), frozenset(sim.seconds))

    def next_day(self, day: date, last: date) -> date | None:
        while day <= last:
            if day.month not in self._sim.months or (self.years and day.year not in self.years):
                day = date(day.year + day.month // 12, day.month % 12 + 1, 1)
            elif self._special_day.falls_on(day) if self._special_day else self._sim.match_day(day):
                return day
            else:
                day = date.fromordinal(day.toordinal() + 1)
        return None

    def words(self) -> str:
        sim = self._sim
        # A date matches by its day or by its weekday, so if either field names all values, every day matches.
        is_daily = not sim.day_and and (sim.days >= set(range(1, 32)) or sim.weekdays >= set(range(1, 7)) | {0})
        *times, _, month, _ = sim.parts
        said = (CronSim(" ".join([*times, "*", month, "*"]), sim.dt) if is_daily else sim).explain()
        if self._special_day:
            said = f"{said.removesuffix(' every day').replace(' every day in ', ' in ')}, on {self._special_day}"
        years = sorted(self.years or ())
        listed = ", ".join(map(str, years)) if len(years) <= 4 else f"{years[0]}, {years[1]}, ... {years[-1]}"
        return said[0].lower() + said[1:] + (f", in {listed}" if years else "")


@lru_cache(maxsize=20_000)
def read_cron(expression: str, dialect: Dialect) -> Cron:
    return Cron(expression, dialect)


@lru_cache(maxsize=64)
def _times(hours: frozenset[int], minutes: frozenset[int], seconds: frozenset[int]) -> tuple[int, ...]:
    return tuple(
        sorted(hour * 3600 + minute * 60 + second for hour in hours for minute in minutes for second in seconds)
    )


def _fields(expression: str, dialect: Dialect) -> list[str]:
    """Splits an expression into seven fields: second, minute, hour, day, month, weekday and year."""
    if expression.startswith("@"):
        if expression.lower() not in _MACROS:
            raise ValueError(f"is not a supported macro{hint(expression, _MACROS)}")
        return ["0", *_MACROS[expression.lower()].split(), "*"]
    if "TZ=" in expression.upper():
        raise ValueError("names a zone, which is not supported here; use <timezone>")
    fields = expression.split()
    if dialect is Dialect.CRON:
        if len(fields) in (6, 7) and (len(fields) == 7 or "?" in fields):
            raise ValueError('looks like Quartz, whose weekdays count from Sunday = 1; if it is, add dialect="quartz"')
        if len(fields) not in (5, 6):
            raise ValueError(f"has {len(fields)} fields; it needs five, or six with the seconds first, and no command")
        return [*(["0"] if len(fields) == 5 else []), *fields, "*"]
    if len(fields) not in (6, 7):
        raise ValueError(f"has {len(fields)} fields; Quartz has six with the seconds first, or seven with the year")
    if fields[3] not in "*?" and fields[5] not in "*?":
        raise ValueError("gives both a day of the month and a weekday, which Quartz does not support; make one ?")
    fields[3], fields[5] = ("*" if text == "?" else text for text in (fields[3], fields[5]))
    return [*fields, "*"][:7]


def _plain(text: str, field: _Field, also: tuple[str, ...] = ()) -> str:
    """Checks a field, and rewrites the terms that cronsim would misread as lists of values."""
    terms = []
    for term in text.split(","):
        values = [] if term.upper() in also else field.values(term)
        ends = [field.number(each) for each in term.partition("/")[0].split("-")] if "-" in term else []
        is_plain = ends == sorted(ends) and not term.startswith("/")
        terms.append(term.upper() if is_plain else ",".join(map(str, values)))
    return ",".join(terms)


def _weekdays(text: str, dialect: Dialect) -> str:
    field, terms = _WEEKDAY[dialect], []
    for term in _WEEKDAY_NAME.sub(lambda name: (name[1][:3] + (name[2] or "")).upper(), text).split(","):
        if nth := re.fullmatch(rf"(?i)(\d+|{'|'.join(_WEEKDAYS)})(L|#[1-5])", term):
            terms.append(f"{field.number(nth[1]) - field.low}{nth[2].upper()}")
        elif dialect is Dialect.CRON or term == "*":
            terms.append(_plain(term, field))
        else:
            terms += [str(value - 1) for value in field.values("7" if term.upper() == "L" else term)]
    return ",".join(terms)


@dataclass(frozen=True)
class _SpecialDay:
    """Quartz's `15W`, `L-3` and `L-3W`, which cronsim does not have."""

    number: int
    is_from_end: bool
    is_nearest_weekday: bool

    def falls_on(self, day: date) -> bool:
        length = calendar.monthrange(day.year, day.month)[1]
        wanted = length - self.number if self.is_from_end else self.number
        if not 1 <= wanted <= length:
            return False
        if self.is_nearest_weekday:
            near = (each for each in (wanted, wanted - 1, wanted + 1, wanted - 2, wanted + 2) if 1 <= each <= length)
            wanted = next(each for each in near if day.replace(day=each).weekday() < 5)
        return day.day == wanted

    def __str__(self) -> str:
        which = (
            f"the day {self.number} before the month's last" if self.is_from_end else f"day {self.number} of the month"
        )
        return f"the weekday nearest to {which}" if self.is_nearest_weekday else which


def _special_day(text: str, dialect: Dialect) -> _SpecialDay | None:
    match = re.fullmatch(r"(L-)(\d+)(W?)|()(\d+)(W)", text.upper())
    if not match:
        return None
    if dialect is not Dialect.QUARTZ:
        raise ValueError(f'has {text}, which only Quartz has; add dialect="quartz", and write the seconds first')
    from_end, number, nearest = (part for part in match.groups() if part is not None)
    return _SpecialDay(_DAY.number(number), bool(from_end), bool(nearest))
