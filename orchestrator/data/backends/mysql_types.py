"""The rules of the column types of MariaDB and MySQL."""

import re
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

from sqlalchemy import Connection, text

from orchestrator.data.backends.base import DataBackend, TableColumn
from orchestrator.data.columns.base import ColumnType, Notation, Unknown
from orchestrator.data.columns.numbers import Exact, Floating, Integer
from orchestrator.data.columns.texts import Binary, IpAddress, Json, Labels, Matching, Text, Uuid
from orchestrator.data.columns.times import Date, TimeOfDay, Timestamp, Zoning

_COLUMNS = """
SELECT column_name AS name, lower(data_type) AS kind, column_type AS declared, is_nullable = 'YES' AS is_nullable,
       coalesce(column_default, 'NULL') <> 'NULL' OR extra <> '' AS has_default,
       character_maximum_length AS length, numeric_scale AS scale, datetime_precision AS digits
FROM information_schema.columns WHERE table_schema = :schema AND table_name = :name ORDER BY ordinal_position
"""
_CHECKS = "SELECT table_name, check_clause FROM information_schema.check_constraints WHERE constraint_schema = :schema"
_VIEWS = "SELECT table_name FROM information_schema.views WHERE table_schema = :schema"
_GEOMETRIES = "geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon"
_LABEL_ESCAPES = {"n": "\n", "r": "\r", "0": "\0"}
_ZERO_DAY = "0000-00-00"


@dataclass(frozen=True)
class Bits(Integer):
    """A BIT column. Its value is sent as a number, since the server would store the bytes of a text's digits."""

    def plain(self, notation: Notation) -> str | None:
        return "[0-9]{1,18}+"

    def convert(self, text: str, notation: Notation) -> str:
        is_binary = re.fullmatch(r"\\x[0-9a-fA-F]{2,16}", text)
        return str(int(text[2:], 16)) if is_binary else super().convert(text, notation)


def json_columns(connection: Connection, schema: str) -> set[tuple[str, str]]:
    """The (table, column) pairs that hold JSON. In MariaDB, JSON is a text column with a check constraint."""
    if not getattr(connection.dialect, "is_mariadb", False):
        return set()
    checks = connection.execute(text(_CHECKS), {"schema": schema})
    found = ((table, re.fullmatch(r'json_valid\([`"]?(.+?)[`"]?\)', clause)) for table, clause in checks)
    return {(table, match[1]) for table, match in found if match}


def columns_of(backend: DataBackend, schema: str, name: str, offset: tzinfo) -> list[TableColumn]:
    is_view = (name,) in map(tuple, backend.fetch(_VIEWS, schema=schema))
    in_json = {column for table, column in json_columns(backend.connection, schema) if table == name or is_view}
    return [
        TableColumn(
            row.name,
            Json() if row.name in in_json and row.kind.endswith("text") else _column_type(row, offset),
            bool(row.is_nullable),
            is_view or bool(row.has_default),
        )
        for row in backend.fetch(_COLUMNS, schema=schema, name=name)
    ]


def _column_type(row: Any, offset: tzinfo) -> ColumnType:
    zero = rf"{_ZERO_DAY}( 00:00:00(\.0+)?)?"
    match row.kind:
        case "tinyint" | "smallint" | "mediumint" | "int" | "bigint":
            return Integer("unsigned" in row.declared, takes_truths=row.declared.startswith("tinyint(1)"))
        case "bit":
            return Bits(is_unsigned=True, takes_truths=row.declared == "bit(1)")
        case "decimal":
            return Exact(row.scale)
        case "float":
            return Floating(is_single=True, scale=row.scale, shown_digits=6)
        case "double":
            return Floating(scale=row.scale)
        case "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext":
            return Text(row.length if row.kind.endswith("char") else None)
        case "enum" | "set":
            return Labels(_labels_in(row.declared), is_set=row.kind == "set")
        case "binary":
            return Binary(row.length)
        case kind if kind.endswith(("blob", "binary", "collection")) or kind in _GEOMETRIES:
            return Binary()
        case "date":
            return Date(_ZERO_DAY)
        case "datetime":
            return Timestamp(row.digits, own_spellings=zero)
        case "timestamp":
            return Timestamp(row.digits, Zoning.INSTANT, zero, offset)
        case "time":
            return TimeOfDay(row.digits, own_spellings=r"-?[0-9]{1,3}:[0-5][0-9]:[0-5][0-9](\.[0-9]+)?")
        case "year" if row.declared != "year(2)":
            return Matching("0000|(?:19|2[01])[0-9]{2}", "a year from 1901 to 2155")
        case "json":
            return Json(is_parsed=True, has_doubles=True)
        case "uuid":
            return Uuid()
        case "inet4" | "inet6":
            return IpAddress()
    return Unknown(row.declared)


def _labels_in(declared: str) -> dict[str, None]:
    def unescaped(found: re.Match[str]) -> str:
        return _LABEL_ESCAPES.get(found[1], found[1]) if found[1] else "'"

    labels = re.findall(r"(?s)'((?:[^'\\]|''|\\.)*)'", declared)
    return dict.fromkeys(re.sub(r"(?s)\\(.)|''", unescaped, label) for label in labels)
