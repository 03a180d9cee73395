"""Integers, decimals and floating-point numbers."""

import math
import re
import struct
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from orchestrator.data.columns.base import ColumnType, Notation, Number, SheetNumber, all_match
from orchestrator.data.columns.numerals import decimal_sign, read_number, trusts_point
from orchestrator.data.columns.texts import TRUTHS, check_sheet_number
from orchestrator.model.problems import quoted

NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "infinity": "Infinity", "-inf": "-Infinity", "-infinity": "-Infinity"}
_SHOWN_SHORT = re.compile(r"E\+0?(1[1-9]|[2-9][0-9])\s*$")


class NumberType(ColumnType):
    scale: int | None = None
    """How many decimals the column keeps, if that is fixed."""
    not_finite: Collection[str] = ()

    def sure_digits(self) -> tuple[int, int]:
        """A number with no more digits than these, before and after its point, is not rounded."""
        raise NotImplementedError

    def keeps(self, number: Decimal) -> bool:
        return self.scale is None or _decimals_of(number) <= self.scale or not number

    def plain(self, notation: Notation) -> str | None:
        if decimal_sign(notation) == ",":
            return f"-?[0-9]{{1,{self.sure_digits()[0]}}}+"
        is_trusted = trusts_point(notation, keeps_thousandths=self._keeps_thousandths)
        return ("" if is_trusted else r"(?!-?[1-9][0-9]{0,2}+\.[0-9]{3}(?![0-9]))") + self._pattern(r"\.")

    def _pattern(self, sign: str) -> str:
        before, after = self.sure_digits()
        return f"-?[0-9]{{1,{before}}}+" + (f"(?:{sign}[0-9]{{1,{after}}}+)?+" if after else "")

    @property
    def _keeps_thousandths(self) -> bool:
        return self.scale is None or self.scale >= 3

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        if decimal_sign(notation) == "," and all_match(self._pattern(","), texts):
            return "\0".join(texts).replace(",", ".").split("\0")
        return super().convert_all(texts, notation)

    def convert(self, text: str, notation: Notation) -> str:
        if special := NOT_FINITE.get(text.strip().lower()):
            if special in self.not_finite:
                return special
            raise ValueError(f"this column cannot keep {quoted(text)}; if it stands for no value, name it in <null>")
        number = read_number(text, notation, keeps_thousandths=self._keeps_thousandths)
        if isinstance(text, SheetNumber) and self.scale is not None and not self.keeps(number):
            number = _without_noise(number, self.scale)
        if not self.keeps(number):
            raise ValueError(self.objection(text))
        return self.written(number, text)

    def objection(self, text: str) -> str:
        return f"{quoted(text)} has more digits than this column keeps; widen it, or load it as text"

    def written(self, number: Decimal, text: str) -> str:
        check_sheet_number(text)
        if not isinstance(text, Number) and _SHOWN_SHORT.search(text) and int(number.as_tuple().exponent) > 0:
            raise _cut_short(text)
        digits = f"{number:f}"
        if self.scale is None or "." not in digits:
            return digits
        return digits[: digits.index(".") + 1 + max(self.scale, 0)].removesuffix(".")


def _cut_short(text: str) -> ValueError:
    return ValueError(f"{quoted(text)} has lost its last digits, as a spreadsheet shows long numbers; save it as text")


def _without_noise(number: Decimal, scale: int) -> Decimal:
    """Removes floating-point noise, such as 0.1000000000000227 for 1000.1 - 1000, which no spreadsheet shows."""
    rounded = round(held := float(number), scale)
    is_noise = abs(held - rounded) <= max(10.0 ** -(scale + 7), 2 * math.ulp(held))
    return Decimal(repr(rounded)) if is_noise and len(number.as_tuple().digits) >= 12 else number


def _decimals_of(number: Decimal) -> int:
    """The number of significant decimals. It is negative for a number that ends in zeros, such as 1200."""
    _, digits, exponent = number.as_tuple()
    return -int(exponent) - (len(digits) - len(bytes(digits).rstrip(b"\0")))


@dataclass(frozen=True)
class Integer(NumberType):
    """An integer of up to 64 bits. The database itself refuses a value that is outside a narrower range."""

    is_unsigned: bool = False
    takes_truths: bool = False
    scale = 0

    def sure_digits(self) -> tuple[int, int]:
        return 18, 0

    def keeps(self, number: Decimal) -> bool:
        low, high = (0, 2**64) if self.is_unsigned else (-(2**63), 2**63)
        return low <= number < high and super().keeps(number)

    def convert(self, text: str, notation: Notation) -> str:
        return (self.takes_truths and TRUTHS.get(text.strip().lower())) or super().convert(text, notation)

    def objection(self, text: str) -> str:
        return f"{quoted(text)} is not a whole number in this column's range; give the column another type"

    def written(self, number: Decimal, text: str) -> str:
        _, digits, exponent = number.as_tuple()
        if not isinstance(text, Number) and len(digits) > 1 and int(exponent) > 0:
            raise _cut_short(text)
        return str(int(super().written(number, text)))

    def in_python(self, text: str) -> Any:
        return int(text)


@dataclass(frozen=True)
class Exact(NumberType):
    """A decimal. The database itself refuses one with too many digits before its point."""

    scale: int | None = None
    not_finite: Collection[str] = ()
    significant: int | None = None
    """How many significant digits the column keeps, if it has no fixed scale and rounds further digits."""

    def sure_digits(self) -> tuple[int, int]:
        return 18, 15 if self.scale is None else max(self.scale, 0)

    def plain(self, notation: Notation) -> str | None:
        return super().plain(notation) if self._has_sure_digits else None

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        return super().convert_all(texts, notation) if self._has_sure_digits else None

    @property
    def _has_sure_digits(self) -> bool:
        return (self.scale or 0) >= 0 and not self.significant

    def keeps(self, number: Decimal) -> bool:
        digits = number.adjusted() + 1 + _decimals_of(number)
        return super().keeps(number) and (not self.significant or digits <= self.significant)

    def in_python(self, text: str) -> Any:
        return Decimal(text)


@dataclass(frozen=True)
class Floating(NumberType):
    """A floating-point column. It keeps a value if the shortest form that reads back equals the number written."""

    is_single: bool = False
    scale: int | None = None
    not_finite: Collection[str] = ()
    shown_digits: int = 17
    """How many digits the database gives back."""

    def sure_digits(self) -> tuple[int, int]:
        before, after = (4, 2) if self.is_single else (9, 6)
        return before, after if self.scale is None else min(after, self.scale)

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        if (converted := super().convert_all(texts, notation)) or self.is_single or self.scale is not None:
            return converted
        # Programs write their doubles with all the digits that they have. Up to 15 are sure to be kept.
        if decimal_sign(notation) == "," and all_match("-?[0-9]++(?:,[0-9]++)?+", texts):
            texts = "\0".join(texts).replace(",", ".").split("\0")
        elif not trusts_point(notation, keeps_thousandths=True) or not all_match(r"-?[0-9]++(?:\.[0-9]++)?+", texts):
            return None
        long = [text for text in texts if len(text) > 15]
        return texts if list(map(repr, map(float, long))) == long else None

    def keeps(self, number: Decimal) -> bool:
        return super().keeps(number) and self._read_back(float(number)) == number

    def _read_back(self, value: float) -> Decimal | None:
        if not self.is_single:
            return Decimal(repr(value))
        stored = _single(value)
        spellings = (f"{stored:.{digits}e}" for digits in range(min(self.shown_digits, 9)))
        return next((Decimal(each) for each in spellings if _single(float(each)) == stored), None)

    def written(self, number: Decimal, text: str) -> str:
        return repr(float(number))

    def in_python(self, text: str) -> Any:
        return float(text)


def _single(value: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        return math.inf
