"""Checks a file's text against a column's type, and writes it as the database reads it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import Column, types

from orchestrator.model.problems import quoted

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), "1") | dict.fromkeys(("false", "f", "no", "n", "0"), "0")
_WHOLE = "-?[0-9]{1,18}+"
_SPACES = " \u00a0\u202f'"
_PLAIN_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")


def _all(pattern: str) -> Callable[[list[str]], bool]:
    """One match for a whole batch of a column, which is many times faster than one for each value."""
    whole = re.compile(rf"(?:{pattern})?+(?:\0(?:{pattern})?+)*+").fullmatch

    def holds(texts: list[str]) -> bool:
        joined = "\0".join(texts)
        return whole(joined) is not None and joined.count("\0") == len(texts) - 1

    return holds


@dataclass(frozen=True)
class CellType:
    is_ready: Callable[[list[str]], bool]
    """Whether all of these can go as they are."""
    convert: Callable[[str], Any]
    """Raises a ValueError that says what to do."""
    in_python: Callable[[Any], Any] = lambda value: value
    """For a driver that does not read text."""
    is_text: bool = False
    plain: str | None = None
    """The pattern of a value that PostgreSQL reads as `convert` would, or else refuses."""


def cell_type(column: Column[Any], decimal: str, layout: str | None, *, is_sqlite: bool) -> CellType:
    """No value passes that the database would round or shift without a word."""
    match column.type:
        case types.Boolean():
            return CellType(_all("[01]"), _truth, lambda text: text == "1", plain="true|false|[01tf]")
        case types.Integer():
            return CellType(_all(_WHOLE), lambda text: _whole(text, decimal), int, plain=_WHOLE)
        case types.Float():
            return _fraction(decimal, None, lambda _: True)
        case types.Numeric() if is_sqlite:
            return _fraction(decimal, 6, lambda number: Decimal(str(float(number))) == number, digits=9)
        case types.Numeric(scale=int(scale)) if scale >= 0:
            return _fraction(decimal, scale, lambda number: not f"{number:f}".partition(".")[2][scale:].strip("0"))
        case types.Numeric():
            return _fraction(decimal, None, lambda _: True)
        case types.DateTime():
            keeps_zone = is_sqlite or column.type.timezone
            # SQLite compares times as text, so those with a T are spelt again as its own are.
            between, rest = " " if is_sqlite else "[T ]", "[0-9.:+Z-]*+" if keeps_zone else "[0-9.]*+"
            pattern = f"[0-9]{{4}}-[0-9-]{{5}}{between}[0-9:]{{8}}{rest}"
            return _temporal(pattern, datetime.fromisoformat, layout, is_day=False, keeps_zone=keeps_zone)
        case types.Date():
            return _temporal(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", date.fromisoformat, layout, is_day=True)
        case types.LargeBinary():
            return CellType(lambda _: False, _bytes)
    if layout:
        return _temporal("", str, layout, is_day=not re.search("%[HIMST]", layout))
    return CellType(
        lambda texts: "\0" not in "".join(texts), _text, is_text=isinstance(column.type, types.String | types.NullType)
    )


def _text(text: str) -> str:
    if "\0" in text:
        raise ValueError("the value holds a NUL character; if the file is UTF-16, set <encoding>")
    return text


def _truth(text: str) -> str:
    if (found := _TRUTHS.get(text.strip().lower())) is None:
        raise ValueError(f"{quoted(text)} is neither true nor false")
    return found


def _bytes(text: str) -> bytes:
    try:
        return bytes.fromhex(text.strip().removeprefix("\\x"))
    except ValueError:
        raise ValueError(f"{quoted(text)} is not binary data in hexadecimal") from None


def _number(text: str, decimal: str) -> str:
    """Thousands are read only where they cannot be a fraction in another country's spelling."""
    written, other = text.strip().replace("\u2212", "-"), "," if decimal == "." else "."
    grouped = re.fullmatch(
        rf"[-+]?[1-9][0-9]{{0,2}}(([{other}{_SPACES}])[0-9]{{3}})(\2[0-9]{{3}})*(\{decimal}[0-9]*)?", written
    )
    if grouped and (grouped[2] != other or grouped[3] or grouped[4] or decimal == ","):
        written = written.replace(grouped[2], "")
    if other in written and re.fullmatch(rf"[-+]?[0-9.,{_SPACES}]+", written):
        raise ValueError(
            f'{quoted(text)} is no plain number; if "{other}" starts the fraction, set <decimal>{other}</decimal>'
        )
    if not _PLAIN_NUMBER.fullmatch(written := written.replace(decimal, ".")):
        raise ValueError(f"{quoted(text)} is not a number")
    return written


def _fraction(decimal: str, places: int | None, fits: Callable[[Decimal], bool], digits: int | None = None) -> CellType:
    """Up to these places and digits before them, a number is sure to fit."""
    plain = f"-?[0-9]{{1,{digits or ''}}}+" + (
        rf"(?:\.[0-9]{{1,{places or ''}}}+)?+" * (decimal == "." and places != 0)
    )

    def convert(text: str) -> str:
        if not fits(Decimal(written := _number(text, decimal))):
            raise ValueError(f"{quoted(text)} has more digits than this column keeps; widen it, or load it as text")
        return written

    return CellType(_all(plain), convert, Decimal, plain=plain)


def _whole(text: str, decimal: str) -> str:
    number = Decimal(written := _number(text, decimal))
    if "e" in written.lower():
        raise ValueError(
            f"{quoted(text)} has lost its last digits, as a spreadsheet shows long numbers; save it as text"
        )
    if number != number.to_integral_value() or number.copy_abs() >= 2**63:
        raise ValueError(f"{quoted(text)} is not a whole number of up to 19 digits")
    return str(int(number))


def _temporal(
    pattern: str, parse: Callable[[str], Any], layout: str | None, *, is_day: bool, keeps_zone: bool = True
) -> CellType:
    has_the_form = _all(pattern)

    def is_ready(texts: list[str]) -> bool:
        try:
            return not layout and has_the_form(texts) and all(map(parse, filter(None, set(texts))))
        except ValueError:
            return False

    def convert(text: str) -> str:
        written = text.strip()
        if is_ready([written]):
            return written
        try:
            moment = datetime.strptime(written, layout) if layout else datetime.fromisoformat(written.replace("/", "-"))  # noqa: DTZ007
        except ValueError:
            if layout:
                raise ValueError(f"{quoted(text)} is not a date of the form {layout}") from None
            raise ValueError(
                f'{quoted(text)} is no ISO 8601 date; give its <column> a format, as in format="%d/%m/%Y"'
            ) from None
        if is_day and moment.time() != datetime.min.time():
            raise ValueError(f"{quoted(text)} has a time of day, which this column cannot keep")
        if moment.tzinfo and not keeps_zone:
            way_out = 'give the column a time zone, or its <column> a format, as in format="%Y-%m-%dT%H:%M:%SZ"'
            raise ValueError(f"{quoted(text)} has an offset, which this column would drop; {way_out}")
        return moment.date().isoformat() if is_day else moment.isoformat(" ")

    return CellType(is_ready, convert, parse, plain=None if layout else pattern)
