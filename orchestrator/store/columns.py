"""Column types that mean the same on SQLite and on PostgreSQL."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from sqlalchemy import BigInteger, Dialect, Integer, Text, TypeDecorator

from orchestrator.model.fields import from_json, to_json

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

Id = BigInteger().with_variant(Integer(), "sqlite")
Sortable = Text().with_variant(Text(collation="C"), "postgresql")
"""Text that is ordered by its bytes, whatever the language of the database."""


class Instant(TypeDecorator[datetime]):
    """Microseconds since 1970. SQLite's own datetime would drop the offset without converting."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else (value - _EPOCH) // _MICROSECOND

    def result_processor(self, dialect: Dialect, coltype: object) -> Callable[[int | None], datetime | None]:
        return _instant_of


@lru_cache(maxsize=256)
def _instant_of(value: int | None) -> datetime | None:
    """The rows that one commit has written share most of their instants."""
    return None if value is None else _EPOCH + _MICROSECOND * value


class Prose(TypeDecorator[str]):
    """Text from outside. PostgreSQL refuses NUL, and both refuse half a surrogate pair."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value is None:
            return None
        return (value if value.isascii() else value.encode(errors="backslashreplace").decode()).replace("\0", "\\x00")


class Document(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else to_json(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else from_json(value)
