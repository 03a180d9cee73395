"""What every type of column can do, and what it needs to know about the file."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from orchestrator.model.problems import quoted


class Number(str):
    """A number that its format marks as one, as JSON does. Its point is a decimal point, whatever the settings say."""


class SheetNumber(Number):
    """A spreadsheet's number, of which only 15 digits are significant."""


class SheetTime(str):
    """A spreadsheet's date or time, in ISO 8601 whatever `format` its column has."""


class Point(Enum):
    """What the point in `1.234` means in a file that has no `<decimal>`."""

    DECIMAL = "XML and JSON know no other decimal sign"
    LIKELY_DECIMAL = "it is the decimal sign, unless the column keeps fewer than three decimals"
    UNKNOWN = "the file may come from a country that groups thousands with it"


class NeedsSurvey(Exception):
    """A value can be read in two ways, so the whole file has to be searched for values that settle it."""


@dataclass
class Notation:
    """How one column of one file writes its values."""

    zone: ZoneInfo
    point: Point = Point.DECIMAL
    decimal: str | None = None
    format: str | None = None
    is_surveyed: bool = False
    decimal_signs: set[str] = field(default_factory=set)
    """The decimal signs that the survey has found in this column, or else in the other columns."""
    has_own_proof: bool = False
    groups_thousands: bool = False
    """Whether some value of the file shows the other sign between thousands."""
    is_day_first: bool | None = None
    currency: str | None = None
    """The first currency that was found in the column."""


class ColumnType:
    is_text = False
    """Whether empty text is a value of this type."""
    holds_json = False

    def takes_format(self, layout: str) -> bool:
        return False

    def plain(self, notation: Notation) -> str | None:
        """The pattern of values that the database reads as `convert` would, or else refuses."""
        return None

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        """Converts a batch of usual values quickly. Some of them may be empty.

        If any value is unusual, this returns None or raises a ValueError.
        """
        pattern = self.plain(notation)
        return texts if pattern and all_match(pattern, texts) else None

    def convert(self, text: str, notation: Notation) -> str:
        """The value as databases write it. Raises a ValueError that says what to do."""
        raise NotImplementedError

    def in_python(self, text: str) -> Any:
        """A converted value, for a driver that does not take text."""
        return text


@dataclass(frozen=True)
class Unknown(ColumnType):
    name: str

    def convert(self, text: str, notation: Notation) -> str:
        raise ValueError(
            f"there is no telling whether the type {self.name} keeps {quoted(text)} unchanged; "
            "load it into a text column, and convert it in SQL"
        )


@lru_cache(maxsize=256)
def _joined_matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(rf"(?:{pattern})?+(?:\0(?:{pattern})?+)*+").fullmatch


def all_match(pattern: str, texts: list[str]) -> bool:
    """Matches a whole batch at once, which is many times faster than matching each value."""
    joined = "\0".join(texts)
    return _joined_matcher(pattern)(joined) is not None and joined.count("\0") == len(texts) - 1
