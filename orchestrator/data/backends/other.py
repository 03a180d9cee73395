"""Any other database, by what SQLAlchemy knows of it. The rules of Oracle and SQL Server follow their dialects."""

import codecs
from collections.abc import Sequence
from typing import Any

import sqlalchemy
from sqlalchemy import MetaData, types
from sqlalchemy.dialects import mssql, oracle

from orchestrator.data.backends.base import DataBackend, Table, TableColumn, Values, in_python
from orchestrator.data.columns.base import ColumnType, Unknown
from orchestrator.data.columns.numbers import Exact, Floating, Integer
from orchestrator.data.columns.texts import Binary, Labels, Text, Truth, Uuid
from orchestrator.data.columns.times import Date, TimeOfDay, Timestamp, Zoning

# What the dialects do not reflect: each column's decimals of a second, and its code page.
_DETAILS = {
    "oracle": "SELECT column_name, data_scale, NULL FROM all_tab_columns WHERE owner = :schema AND table_name = :name",
    "mssql": """SELECT COLUMN_NAME, DATETIME_PRECISION, CAST(COLLATIONPROPERTY(COLLATION_NAME, 'CodePage') AS int)
        FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_SCHEMA = :schema AND TABLE_NAME = :name""",
}
_ORACLE_DIGITS = 38


class OtherBackend(DataBackend):
    def next_result(self, cursor: Any) -> bool:
        try:
            return hasattr(cursor, "nextset") and super().next_result(cursor)
        except self.connection.dialect.loaded_dbapi.NotSupportedError:
            return False

    def columns_of(self, schema: str | None, name: str) -> list[TableColumn]:
        self._table = sqlalchemy.Table(
            name, MetaData(), schema=schema, autoload_with=self.connection, resolve_fks=False
        )
        details, dialect = self._details(schema, name), self.connection.dialect.name
        return [
            TableColumn(
                each.name,
                column_type(each.type, dialect, *details.get(each.name.lower(), ())),
                bool(each.nullable),
                each.server_default is not None or each.primary_key,
            )
            for each in self._table.columns
        ]

    def _details(self, schema: str | None, name: str) -> dict[str, Any]:
        dialect = self.connection.dialect
        if dialect.name not in _DETAILS:
            return {}
        names = {"schema": schema or dialect.default_schema_name or "", "name": name}
        if dialect.requires_name_normalize:
            names = {key: dialect.denormalize_name(each) for key, each in names.items()}
        return {column.lower(): rest for column, *rest in self.fetch(_DETAILS[dialect.name], **names)}

    def insert(self, table: Table, columns: Sequence[TableColumn], values: Values) -> None:
        rows = zip(*map(in_python, columns, values), strict=True)
        names = [column.name for column in columns]
        for column in columns:
            if isinstance(column.type, Uuid):
                self._table.c[column.name].type = types.Uuid(as_uuid=False)
        self.connection.execute(self._table.insert(), [dict(zip(names, row, strict=True)) for row in rows])


def column_type(kind: Any, dialect: str, digits: int | None = None, code_page: int | None = None) -> ColumnType:
    """The rules for a reflected type. Unknown decimals of a second count as 0, and Python carries at most six."""
    kept = min(digits or 0, 6)
    match kind:
        case types.Boolean():
            return Truth()
        case oracle.BINARY_FLOAT() | oracle.BINARY_DOUBLE():
            return Floating(is_single=isinstance(kind, oracle.BINARY_FLOAT))
        case types.Float() if dialect == "oracle":
            # Oracle's FLOAT types are decimals, though their precision is stated in bits.
            bits = getattr(kind, "binary_precision", None) or (63 if isinstance(kind, types.REAL) else 126)
            return Exact(significant=min(int(bits * 0.30103), 15))
        case types.Float():
            return Floating(is_single=not isinstance(kind, types.Double) and (kind.precision or 24) <= 24)
        case mssql.MONEY() | mssql.SMALLMONEY():
            return Exact(4)
        # Oracle's NUMBER is an Integer too.
        case types.Numeric(scale=None):
            return Exact(significant=_ORACLE_DIGITS) if dialect == "oracle" else Unknown(str(kind))
        case types.Numeric():
            return Exact(kind.scale)
        case types.Integer():
            return Exact(0) if dialect == "oracle" else Integer()
        case mssql.SMALLDATETIME():
            return Timestamp(0, steps=r"00\.000")
        case types.DATETIME() if dialect == "mssql":
            return Timestamp(3, steps=r".*[037]")
        case oracle.TIMESTAMP(timezone=True) | oracle.TIMESTAMP(local_timezone=True):
            # Oracle's driver binds a time without its offset.
            return Unknown("TIMESTAMP WITH TIME ZONE")
        case types.DateTime():
            has_zone = kind.timezone or isinstance(kind, mssql.DATETIMEOFFSET)
            return Timestamp(kept, Zoning.INSTANT if has_zone else Zoning.NONE)
        case types.Date():
            return Date()
        case types.Time():
            return TimeOfDay(kept, Zoning.INSTANT if kind.timezone else Zoning.NONE)
        case types.Enum():
            return Labels(kind.enums)
        case types.Uuid():
            return Uuid()
        case types.BINARY():
            return Binary(kind.length)
        case types.LargeBinary() | types.VARBINARY() | oracle.RAW():
            return Binary()
        case types.String():
            is_narrow = code_page and not isinstance(kind, types.Unicode | types.UnicodeText)
            return Text(kind.length, codecs.lookup(f"cp{code_page}").name if is_narrow else None)
    return Unknown(type(kind).__name__)
