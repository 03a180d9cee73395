"""The types of values that several routes share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Path, Query
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from orchestrator.accounts.roles import LONGEST_COMMENT
from orchestrator.config.values import DATE, DURATION
from orchestrator.model.problems import Refusal

T = TypeVar("T")
LARGEST_ID = 2**53 - 1
_DAY = r"(197[1-9]|19[89][0-9]|2[0-9]{3})-[0-9]{2}-[0-9]{2}"
_INSTANT = {"type": "string", "format": "date-time", "pattern": "^(19|2[0-9])"}
_LENGTH = {"type": "string", "description": "ISO 8601", "pattern": "^P([1-9][0-9]{0,3}D|T[1-9][0-9]{0,4}[HMS])$"}


def _from_text(parse: Callable[[str], Any]) -> BeforeValidator:
    def read(value: object) -> Any:
        if not isinstance(value, str):
            raise ValueError("must be text")
        return parse(value)

    return BeforeValidator(read)


def _instant(text: str) -> datetime:
    try:
        # In a query, a + that was not escaped arrives as a space.
        moment = datetime.fromisoformat(text.upper().replace(" ", "+"))
        if moment.tzinfo and 1900 <= moment.year < 3000:
            return moment
    except ValueError:
        pass
    raise ValueError("is not an instant with its offset, such as 2027-01-31T02:30:00Z")


# To JSON Schema, 7.0 is an integer.
WHOLE = BeforeValidator(
    lambda value: int(value) if isinstance(value, Decimal) and value.adjusted() < 20 and value == int(value) else value
)
Instant = Annotated[datetime, _from_text(_instant), WithJsonSchema(_INSTANT)]
Day = Annotated[
    date, _from_text(DATE.parse), WithJsonSchema({"type": "string", "format": "date", "pattern": f"^{_DAY}$"})
]
Length = Annotated[timedelta, _from_text(DURATION.parse), WithJsonSchema(_LENGTH)]
When = Annotated[
    datetime | timedelta,
    _from_text(lambda text: DURATION.parse(text) if text.upper().startswith("P") else _instant(text)),
    WithJsonSchema({"anyOf": [_INSTANT, _LENGTH], "description": "An instant, or a duration for that long ago."}),
]
Name = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]
Id = Annotated[int, Field(ge=1, le=LARGEST_ID), WHOLE]
IdInPath = Annotated[int, Path(ge=1, le=LARGEST_ID)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[
    str, Query(pattern=r"^([0-9]{1,15}(_(-[0-9]{1,16}|[0-9]{1,17}))?)?$", description="The last page's `next`.")
]


class Commented(BaseModel):
    # A misspelt name must not pass for an absent one, which could widen a filter.
    model_config = ConfigDict(extra="forbid", strict=True)

    comment: (
        Annotated[str, Field(max_length=LONGEST_COMMENT, description="Why; it is kept in the audit log.")] | None
    ) = None


class Forcible(Commented):
    force: bool = False


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None
    """The `cursor` of the following page, if there is one."""


def page_of(found: Iterable[T], limit: int, cursor_of: Callable[[T], object]) -> Page[T]:
    """Builds one page. `found` must have more items than the limit if there is another page."""
    items = list(islice(found, limit + 1))
    return Page(items[:limit], str(cursor_of(items[limit - 1])) if len(items) > limit else None)


def number_in(cursor: str) -> int:
    return int(cursor.partition("_")[0] or 0)


def exactly_one(**values: object) -> None:
    if sum(value is not None for value in values.values()) != 1:
        raise Refusal(f"give exactly one of {' and '.join(values)}")
