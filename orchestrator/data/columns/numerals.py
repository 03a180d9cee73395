"""Reads numbers as people and spreadsheets write them."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

from orchestrator.data.columns.base import NeedsSurvey, Notation, Number, Point
from orchestrator.model.problems import quoted

_LONGEST = 2000
_SPACES = " \u00a0\u2009\u202f'\u2019"
_CODES = "EUR|USD|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|Fr\\.|kr\\.?|zł|Kč|Ft"
# The cent sign is left out, since it changes the amount.
_SIGNS = "".join(each for each in map(chr, range(0x2100)) if unicodedata.category(each) == "Sc" and each != "¢")
_CURRENCY = rf"(?:[A-Z]{{1,2}}\$|[{_SIGNS}\uffe5]|{_CODES})"
_DRESSED = re.compile(
    rf"(?:([-+(])\s*+)?(?:({_CURRENCY})\s*+)?([-+(])?"
    rf"([0-9.,](?:[0-9.,]|[{_SPACES}](?=[0-9]))*+)([eE][-+]?[0-9]{{1,3}})?"
    rf"\s*+([-+)])?\s*+({_CURRENCY})?(\))?"
)
_NEGATIVE = {"": False, "+": False, "-": True, "()": True}
_AS_NINES = str.maketrans("012345678", "9" * 9)


def _digits_with(decimal: str, other: str) -> re.Pattern[str]:
    """The pattern of a number with this decimal sign. Thousands are grouped in threes, or as in India."""
    whole = (
        rf"[0-9]*+|[1-9][0-9]{{0,2}}(?P<by>[{other}{_SPACES}])(?:[0-9]{{2}}(?P=by))*[0-9]{{3}}(?:(?P=by)[0-9]{{3}})*"
    )
    return re.compile(rf"(?=.*[0-9])(?P<whole>{whole})(?:\{decimal}(?P<fraction>[0-9]*))?")


_DIGITS = {".": _digits_with(".", ","), ",": _digits_with(",", ".")}


def _read_with(decimal: str, digits: str) -> str | None:
    if not (found := _DIGITS[decimal].fullmatch(digits)):
        return None
    whole = found["whole"].replace(found["by"] or " ", "") or "0"
    return f"{whole}.{found['fraction']}" if found["fraction"] else whole


def _parts_of(text: str) -> re.Match[str] | None:
    """Splits a number into signs, currency and digits. The dash in `50,-` means no cents, and is not a minus."""
    return _DRESSED.fullmatch(
        re.sub(r"(?<=[0-9][.,])[-\u2013\u2014]{1,2}(?![-0-9\u2013\u2014])", "00", text.strip().replace("\u2212", "-"))
    )


def read_number(text: str, notation: Notation, *, keeps_thousandths: bool) -> Decimal:
    if len(text) > _LONGEST:
        raise ValueError(f"{quoted(text)} is too long for a number")
    if isinstance(text, Number) and not re.search("[eE][-+]?[0-9]{4}", text):
        return Decimal(text)
    found = _parts_of(text)
    signs = "".join(filter(None, found.group(1, 3, 6, 8))) if found else None
    if not found or signs not in _NEGATIVE or (found[2] and found[7]) or (found[6] == "-" and found[4][-1] in ".,"):
        raise ValueError(_no_number(text))
    if currency := found[2] or found[7]:
        notation.currency = notation.currency or currency
        if currency != notation.currency:
            raise ValueError(
                f"{quoted(text)} is not in {notation.currency}, as earlier values are; "
                "give the currency a column of its own"
            )
    digits = _plain_digits(text, found[4], notation, keeps_thousandths or bool(found[5]))
    return Decimal("-" * _NEGATIVE[signs] + digits + (found[5] or ""))


def _no_number(text: str) -> str:
    way_out = "correct it"
    if "%" in text:
        way_out = "save it as a plain number, such as 0.12 for 12%"
    elif not re.search(r"\d", text):
        way_out = "name a word for no value in <null>, and leave out a footer with <skip_last_lines>"
    return f"{quoted(text)} is not a number; {way_out}"


def trusts_point(notation: Notation, *, keeps_thousandths: bool) -> bool:
    """Whether `1.234` is known to be a fraction."""
    if notation.decimal:
        return notation.decimal == "."
    if notation.decimal_signs:
        return notation.decimal_signs == {"."} and (keeps_thousandths or _is_proved(notation))
    return notation.point is Point.DECIMAL or (notation.point is Point.LIKELY_DECIMAL and keeps_thousandths)


def _is_proved(notation: Notation) -> bool:
    return notation.has_own_proof or notation.point is Point.DECIMAL


def decimal_sign(notation: Notation) -> str | None:
    return notation.decimal or (min(notation.decimal_signs) if len(notation.decimal_signs) == 1 else None)


def _plain_digits(text: str, digits: str, notation: Notation, keeps_thousandths: bool) -> str:
    if notation.decimal and (read := _read_with(notation.decimal, digits)):
        return read
    point, comma = _read_with(".", digits), _read_with(",", digits)
    if not (point or comma):
        raise ValueError(_no_number(text))
    if sign := notation.decimal:
        other = "," if sign == "." else "."
        raise ValueError(
            f'{quoted(text)} is no number with "{sign}" before its fraction; '
            f'if "{other}" starts it, set <decimal>{other}</decimal>'
        )
    is_trusted = "," not in digits and trusts_point(notation, keeps_thousandths=keeps_thousandths)
    if point and (point == comma or not comma or is_trusted):
        return point
    if not notation.is_surveyed:
        raise NeedsSurvey
    if (sign := decimal_sign(notation)) and (read := _read_with(sign, digits)):
        # An ambiguous value is read only as the kind of number that its column or its file is known to have.
        is_fraction = sign in digits
        is_likely = (
            (keeps_thousandths or _is_proved(notation))
            if is_fraction
            else (notation.groups_thousands or not keeps_thousandths)
        )
        if is_likely or not point:
            return read
    cause = f"it may be {point} or {comma}" if point else "the file has numbers with each decimal sign"
    raise ValueError(f"{quoted(text)} is ambiguous: {cause}; set <decimal>,</decimal> or <decimal>.</decimal>")


def decimal_signs_in(texts: list[str]) -> set[tuple[str, bool]]:
    """The decimal signs that unambiguous values prove, each with whether such a value also groups thousands."""
    joined = "\0".join(text for text in texts if type(text) is str)
    shapes = set(re.sub(r"(?<![0-9.,])0[0-9]*+(?=[.,][0-9])", "", joined).translate(_AS_NINES).split("\0"))
    signs = ((_proved_by(shape), shape) for shape in shapes if len(shape) <= _LONGEST)
    return {(sign, bool(re.search(f"9[{'.' if sign == ',' else ','}]9", shape))) for sign, shape in signs if sign}


@lru_cache(maxsize=1024)
def _proved_by(shape: str) -> str | None:
    found = _parts_of(shape)
    possible = [sign for sign in _DIGITS if found and _read_with(sign, found[4])]
    return possible[0] if len(possible) == 1 else None
