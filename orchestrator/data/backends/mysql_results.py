"""Gives an extract each value as MariaDB or MySQL has it, which the driver's own conversions do not."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta, timezone
from functools import cached_property, lru_cache
from typing import Any

import msgspec
from pymysql.constants import FIELD_TYPE, FLAG
from sqlalchemy import Connection, text

from orchestrator.data.backends.base import Rows
from orchestrator.data.backends.mysql_types import json_columns
from orchestrator.data.layouts import FileFormat, Layout
from orchestrator.model.problems import Refusal

_BINARY_CHARSET = 63
_TIMES = FIELD_TYPE.DATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP, FIELD_TYPE.TIME, FIELD_TYPE.YEAR
_IN_SESSION = text("SELECT FROM_UNIXTIME(:seconds)")
_DAY_SECONDS = 86_400


class Decoder:
    def __init__(self, connection: Connection, layout: Layout) -> None:
        self._connection, self._layout = connection, layout
        self._offset_at = lru_cache(maxsize=40_000)(self._ask_offset)

    @cached_property
    def _side(self) -> Connection:
        """A second connection, since the query's own can answer nothing until its last row is read."""
        return self._connection.engine.connect()

    def close(self) -> None:
        if "_side" in vars(self):
            self._side.close()

    @contextmanager
    def as_text(self) -> Iterator[None]:
        """A query that starts inside this block returns dates and times as the server's own text."""
        driver: Any = self._connection.connection.driver_connection
        usual, driver.decoders = (
            driver.decoders,
            {kind: each for kind, each in driver.decoders.items() if kind not in _TIMES},
        )
        try:
            yield
        finally:
            driver.decoders = usual

    def for_fields(self, fields: Sequence[Any]) -> Callable[[Rows], Rows]:
        converters = {at: convert for at, field in enumerate(fields) if (convert := self._converter(field))}

        def decoded(rows: Rows) -> Rows:
            columns: list[Any] = list(zip(*rows, strict=True))
            for at, convert in converters.items():
                columns[at] = [None if each is None else convert(each) for each in columns[at]]
            return list(zip(*columns, strict=True))

        return decoded if converters else lambda rows: rows

    def _converter(self, field: Any) -> Callable[[Any], Any] | None:
        match field.type_code:
            case FIELD_TYPE.BIT:
                return lambda value: int.from_bytes(value) if isinstance(value, bytes) else int(value)
            case FIELD_TYPE.DATE if self._layout.format is FileFormat.XLSX:
                return _or_text(date.fromisoformat)
            case FIELD_TYPE.DATETIME:
                return _or_text(datetime.fromisoformat)
            case FIELD_TYPE.TIMESTAMP:
                return _or_text(lambda value: self._with_offset(datetime.fromisoformat(value), field.name))
            case FIELD_TYPE.YEAR:
                return lambda value: int(value) or value
        is_wanted = self._layout.format in (FileFormat.JSON, FileFormat.JSONL)
        return _or_text(_json_on_one_line) if is_wanted and self._holds_json(field) else None

    def _holds_json(self, field: Any) -> bool:
        if field.type_code == FIELD_TYPE.JSON:
            return True
        if field.type_code != FIELD_TYPE.BLOB or not field.flags & FLAG.BINARY or field.charsetnr == _BINARY_CHARSET:
            return False
        # Behind a view or a subquery, only the column's name is known.
        schema = field.db.decode() or self._connection.dialect.default_schema_name or ""
        return field.org_name in {column for _, column in json_columns(self._side, schema)}

    def _with_offset(self, wall: datetime, column: str) -> datetime:
        """Adds the UTC offset to a TIMESTAMP, which is an instant that the server shows in its own zone."""
        seconds = int(wall.replace(tzinfo=UTC).timestamp())
        midnight = seconds - seconds % _DAY_SECONDS
        offsets = {self._offset_at(midnight - _DAY_SECONDS), self._offset_at(midnight + 2 * _DAY_SECONDS)}
        if len(offsets) > 1:
            offsets = {each for each in offsets if self._offset_at(seconds - each) == each}
        if len(offsets) != 1:
            raise Refusal(
                f'the server shows a time of "{column}" as {wall}, which comes twice in its zone; '
                "add ?init_command=SET time_zone='%2B00:00' to the database's <url>"
            )
        return wall.replace(tzinfo=timezone(timedelta(seconds=offsets.pop())))

    def _ask_offset(self, seconds: int) -> int:
        seconds = max(seconds, _DAY_SECONDS)
        wall = self._side.scalar(_IN_SESSION, {"seconds": seconds})
        return int(wall.replace(tzinfo=UTC).timestamp()) - seconds if wall else self._offset_at(2**31 - 1)


def _or_text(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    def converted(value: str) -> Any:
        try:
            return convert(value)
        except ValueError:
            return value  # Python has no such date as 0000-00-00.

    return converted


def _json_on_one_line(value: str) -> msgspec.Raw:
    msgspec.json.decode(value, type=msgspec.Raw)
    return msgspec.Raw(re.sub("[\r\n]", " ", value))
