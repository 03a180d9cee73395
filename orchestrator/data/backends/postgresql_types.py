"""The rules of PostgreSQL's column types, found in its catalog behind any domains."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from orchestrator.data.backends.base import DataBackend, TableColumn
from orchestrator.data.columns.base import ColumnType, Notation
from orchestrator.data.columns.nested import Array, RangeType
from orchestrator.data.columns.numbers import NOT_FINITE, Exact, Floating, Integer
from orchestrator.data.columns.texts import Binary, IpAddress, Json, Labels, Matching, Text, Truth, Uuid
from orchestrator.data.columns.times import Date, TimeOfDay, Timestamp, Zoning
from orchestrator.model.problems import quoted

_COLUMNS = """
SELECT attname, atttypid, atttypmod, format_type(atttypid, -1) AS cast, NOT (attnotnull OR typnotnull) AS is_nullable,
       atthasdef OR attidentity <> '' OR typdefault IS NOT NULL OR relkind = 'v' AS has_default
FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid JOIN pg_type ON pg_type.oid = atttypid
WHERE attrelid = CAST(:name AS regclass) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_TYPE = """
SELECT typname, typtype, typbasetype, typtypmod, typdelim, format_type(t.oid, :modifier) AS declared,
       typnamespace = CAST('pg_catalog' AS regnamespace) AS is_built_in,
       CASE WHEN typlen = -1 THEN NULLIF(typelem, 0) END AS element,
       (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid) AS bound,
       ARRAY(SELECT CAST(enumlabel AS text) FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) AS labels
FROM pg_type AS t WHERE t.oid = :type
"""
_NOT_FINITE = frozenset(NOT_FINITE.values())
_MAC = "[0-9a-fA-F]{2}(?:[-:.]?[0-9a-fA-F]{2})"
_SECONDS = r"[-+]?\d+(?:\.\d{1,6}+0*+)?"
_UNITS = "years?|yrs?|y|months?|mons?|weeks?|w|days?|d|hours?|hrs?|h|minutes?|mins?|m"
# An interval may not be a bare number (read as seconds), nor have a fraction of a month (rounded to days).
_INTERVAL = re.compile(
    rf"P(?=.)(?:-?\d+[YMWD])*(?:T(?:-?\d+[HM])*(?:{_SECONDS}S)?)?|-?infinity|(?:@ )?(?:(?:[-+]?\d+ ?(?:{_UNITS})"
    rf"|{_SECONDS} ?(?:seconds?|secs?|s)|[-+]?\d+:[0-5]\d(?::[0-5]\d(?:\.\d{{1,6}}+0*+)?)?)(?:,? |$))+(?:ago)?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class _ReadBack(ColumnType):
    """A type whose rules are not known here. The server is asked what it would make of each value."""

    changed: Callable[[list[str]], dict[str, str]]

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        return None if "\0" in "".join(texts) or self.changed(list(filter(None, texts))) else texts

    def convert(self, text: str, notation: Notation) -> str:
        for stored in self.changed([Text().convert(text, notation)]).values():
            raise ValueError(
                f"the database would keep {quoted(text)} as {quoted(stored)}; "
                "write it so, or load it into a text column"
            )
        return str(text)


@dataclass(frozen=True)
class _Interval(ColumnType):
    narrowed: _ReadBack | None

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        if not all(map(_INTERVAL.fullmatch, filter(None, texts))):
            return None
        return self.narrowed.convert_all(texts, notation) if self.narrowed else texts

    def convert(self, text: str, notation: Notation) -> str:
        if not _INTERVAL.fullmatch(written := text.strip()):
            raise ValueError(f"{quoted(text)} is no interval in whole units, such as P1DT2H or 1 day 02:00:00.5")
        return self.narrowed.convert(written, notation) if self.narrowed else written


@dataclass(frozen=True)
class _Money(Exact):
    """The money type. The server reads it by its own `lc_monetary`, and ignores the other decimal sign."""

    sign: str = "."

    def plain(self, notation: Notation) -> str | None:
        return super().plain(notation) if self.sign == "." else None

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        return super().convert_all(texts, notation) if self.sign == "." else None

    def convert(self, text: str, notation: Notation) -> str:
        return super().convert(text, notation).replace(".", self.sign)


class TypeCatalog:
    def __init__(self, backend: DataBackend, end_copy: Callable[[], None]) -> None:
        self._backend = backend
        self._end_copy = end_copy
        self._casts: dict[TableColumn, str] = {}
        self._types: dict[tuple[int, int], ColumnType] = {}

    def columns_of(self, table: str) -> list[TableColumn]:
        casts = {
            TableColumn(
                row.attname, self._type(row.atttypid, row.atttypmod), row.is_nullable, row.has_default
            ): row.cast
            for row in self._backend.fetch(_COLUMNS, name=table)
        }
        self._casts |= casts
        return list(casts)

    def cast_of(self, column: TableColumn) -> str:
        """The column's type without its length, since a cast would cut a value that an assignment refuses."""
        return self._casts[column].replace("%", "%%")

    @cached_property
    def money(self) -> _Money:
        [(scale, zero)] = self._backend.fetch("SELECT scale(CAST(CAST(0 AS money) AS numeric)), CAST(0 AS money)")
        found = re.search(r"0(\D+)0", zero)
        return _Money(scale, sign=found[1] if found else ".")

    def _type(self, oid: int, modifier: int) -> ColumnType:
        if (oid, modifier) not in self._types:
            self._types[oid, modifier] = self._rules_of(
                self._backend.fetch(_TYPE, type=oid, modifier=modifier)[0], modifier
            )
        return self._types[oid, modifier]

    def _rules_of(self, row: Any, modifier: int) -> ColumnType:
        if row.typtype == "d":
            return self._type(row.typbasetype, row.typtypmod)
        if row.typtype == "e":
            return Labels(dict.fromkeys(row.labels))
        if row.bound:
            return RangeType(self._type(row.bound, -1))
        if row.element and row.typdelim == "," and row.declared.endswith("[]"):
            return Array(self._type(row.element, modifier))
        known = self._built_in(row.typname, row.declared) if row.is_built_in or row.typname == "citext" else None
        return known or self._read_back(row.declared, "given")

    def _built_in(self, name: str, declared: str) -> ColumnType | None:
        sizes = [int(each) for each in re.findall(r"-?[0-9]+", declared)]
        size = sizes[0] if sizes else None
        digits = 6 if size is None else size
        zoning = Zoning.INSTANT if name.endswith("tz") else Zoning.NONE
        far_day = r"(?=.* BC$|[0-9]{5})[0-9]{4,7}-[0-9]{2}-[0-9]{2}"
        match name:
            case "int2" | "int4" | "int8":
                return Integer()
            case "numeric":
                return Exact(sizes[1] if sizes else None, _NOT_FINITE)
            case "float4" | "float8":
                return Floating(name == "float4", not_finite=_NOT_FINITE)
            case "money":
                return self.money
            case "text" | "citext" | "varchar" | "bpchar":
                return Text(size)
            case "date":
                return Date(f"-?infinity|{far_day}( BC)?")
            case "timestamp" | "timestamptz":
                clock = r" ([01][0-9]|2[0-3])(:[0-5][0-9]){2}" + rf"(\.[0-9]{{1,{digits}}})?" * bool(digits)
                offset = "[-+][0-9:]+" * (zoning is Zoning.INSTANT)
                return Timestamp(digits, zoning, f"-?infinity|{far_day}{clock}{offset}( BC)?")
            case "time" | "timetz":
                return TimeOfDay(digits, zoning, "24:00:00" + "[-+][0-9:]+" * (zoning is Zoning.INSTANT))
            case "interval":
                is_narrowed = declared != "interval"
                return _Interval(
                    self._read_back(declared, "format('%%s', CAST(given AS interval))") if is_narrowed else None
                )
            case "xml":
                return Text()
        return _WITHOUT_SIZE.get(name)

    def _read_back(self, declared: str, expected: str) -> _ReadBack:
        stored = f"format('%%s', CAST(given AS {declared.replace('%', '%%')}))"
        query = f"SELECT given, {stored} FROM unnest(CAST(%b AS text[])) AS given WHERE {stored} <> {expected}"

        def changed(texts: list[str]) -> dict[str, str]:
            self._end_copy()
            return dict(self._backend.driver.execute(query, [list(set(map(str, texts)))]).fetchall()) if texts else {}

        return _ReadBack(changed)


_WITHOUT_SIZE = {
    "bool": Truth(),
    "bytea": Binary(),
    "uuid": Uuid(),
    "json": Json(),
    "jsonb": Json(is_parsed=True),
    "inet": IpAddress(),
    "cidr": IpAddress(),
    "macaddr": Matching(f"{_MAC}{{5}}", "a MAC address"),
}
