"""SQLite, where a column's declared type only suggests how its values are stored."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import URL, Connection, Engine, event

from orchestrator.data.addresses import DatabaseAddress, Statement
from orchestrator.data.backends.base import DataBackend, Table, TableColumn, Values, in_python
from orchestrator.data.columns.base import ColumnType, Notation, Number
from orchestrator.data.columns.numbers import Floating, Integer
from orchestrator.data.columns.texts import Binary, Text, Truth
from orchestrator.data.columns.times import Date, TimeOfDay, Timestamp, Zoning
from orchestrator.model.problems import quoted

# The action's own timeout ends a wait for the file's lock.
_WAIT_SECONDS = 86_400
_VALUES_AT_ONCE = 500
_INFINITIES = "Infinity", "-Infinity"
_NUMERAL = r"\s*+[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?\s*+"


class SqliteBackend(DataBackend):
    def __init__(self, connection: Connection, address: DatabaseAddress) -> None:
        super().__init__(connection, address)
        self._only_reads = False
        self.driver.execute(f"PRAGMA foreign_keys = {connection.engine.get_execution_options()['foreign_keys']:d}")
        event.listen(connection, "begin", self._begin)

    @classmethod
    def engine_for(cls, url: URL, address: DatabaseAddress, **options: Any) -> Engine:
        has_keys = str(url.query.get("foreign_keys")).lower() not in ("off", "false", "no", "0")
        url = url.set(database=os.path.join(address.folder, url.database or "")).difference_update_query(
            ["foreign_keys"]
        )
        engine = super().engine_for(url._replace(password=None), address, isolation_level=None, timeout=_WAIT_SECONDS)
        return engine.execution_options(foreign_keys=has_keys)

    def _begin(self, connection: Connection) -> None:
        """Begins explicitly, as the driver would only before a write. A writer that locks late may never get in."""
        if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
            connection.exec_driver_sql("BEGIN" if self._only_reads else "BEGIN IMMEDIATE")

    def rolls_back(self, statements: Sequence[Statement]) -> bool:
        return True

    def value_for(self, value: Any) -> Any:
        """SQLite compares times as text, so midnight is bound as the bare date, which sorts before other forms."""
        if isinstance(value, datetime):
            return f"{value:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
        if isinstance(value, date):
            return value.isoformat()
        return float(value) if isinstance(value, Decimal) else super().value_for(value)

    def execute(self, statement: Statement) -> int:
        before = self.driver.total_changes
        changed = super().execute(statement)
        # The driver counts changed rows only if the statement starts with INSERT, UPDATE, DELETE or REPLACE.
        if statement.verb == "WITH" and self.driver.total_changes > before:
            return int(self.driver.execute("SELECT changes()").fetchone()[0])
        return changed

    def next_result(self, cursor: Any) -> bool:
        return False

    def only_read(self) -> None:
        self._only_reads = True
        self.driver.execute("PRAGMA query_only = ON")

    def columns_of(self, schema: str | None, name: str) -> list[TableColumn]:
        which = {"name": name, "schema": schema or "main"}
        catalog = self.quoted_name(which["schema"], "sqlite_master")
        [(kind, definition)] = self.fetch(
            f"SELECT type, sql FROM {catalog} WHERE name = :name AND type <> 'trigger'", name=name
        )
        is_strict, is_view = "STRICT" in definition.rpartition(")")[2].upper(), kind == "view"
        return [
            TableColumn(
                row.name,
                _column_type("" if is_strict and row.type.upper() == "ANY" else row.type.upper()),
                not row.notnull,
                is_view or row.dflt_value is not None or bool(row.pk),
            )
            for row in self.fetch("SELECT * FROM pragma_table_info(:name, :schema)", **which)
        ]

    def columns_at_fault(self, table: Table, error: Exception) -> list[str]:
        query = 'SELECT DISTINCT "from" FROM pragma_foreign_key_list(?, ?)'
        is_orphan = "FOREIGN KEY" in str(error)
        return [name for (name,) in self.driver.execute(query, (table.name, table.schema or "main")) if is_orphan]

    @contextmanager
    def as_a_whole(self) -> Iterator[None]:
        """Defers foreign keys until the transaction ends, so that a row may refer to a later one."""
        self.driver.execute("PRAGMA defer_foreign_keys = ON")
        yield

    def insert(self, table: Table, columns: Sequence[TableColumn], values: Values) -> None:
        """Inserts many rows with each statement, which is twice as fast in SQLite."""
        width = len(values)
        cells: list[Any] = [None] * (width * len(values[0]))
        for position, (column, some) in enumerate(zip(columns, values, strict=True)):
            # SQLite's own reading of a fraction may be off in its last bit.
            cells[position::width] = in_python(column, some) if isinstance(column.type, Floating | Binary) else some
        done, start = 0, f"INSERT INTO {self.target(table, columns)} VALUES "
        for rows in (max(_VALUES_AT_ONCE // width, 1), 1):
            step = rows * width
            end = len(cells) - (len(cells) - done) % step
            statement = start + ",".join([f"({','.join('?' * width)})"] * rows)
            cursor = self.driver.executemany(statement, (cells[at : at + step] for at in range(done, end, step)))
            self.rows_not_stored += (end - done) // width - max(cursor.rowcount, 0)
            done = end


class _Numeric(Floating):
    """A NUMERIC column, which holds a 64-bit integer or else a double."""

    def keeps(self, number: Decimal) -> bool:
        return Integer().keeps(number) or super().keeps(number)

    def written(self, number: Decimal, text: str) -> str:
        if Integer().keeps(number):
            return Integer().written(number, text)
        return super().written(number, text)

    def in_python(self, text: str) -> Any:
        return float(text) if "." in text or not text.lstrip("-").isdigit() else int(text)


class _TextUnlessNumeral(Text):
    """A type that SQLite does not know, such as STRING or UUID. Text that looks like a number is stored as one."""

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        return (
            None if re.search(rf"\0{_NUMERAL}\0", "\0".join(["", *texts, ""])) else super().convert_all(texts, notation)
        )

    def convert(self, text: str, notation: Notation) -> str:
        if re.fullmatch(_NUMERAL, text) and not _reads_back(text):
            raise ValueError(f"SQLite would store {quoted(text)} as a number; declare the column as TEXT")
        return super().convert(text, notation)


def _reads_back(numeral: str) -> bool:
    is_integer = re.fullmatch("0|-?[1-9][0-9]{0,17}", numeral)
    return bool(is_integer) or (repr(float(numeral)) == numeral and not float(numeral).is_integer())


@dataclass(frozen=True)
class _Untyped(Text):
    """A column without a type. It keeps each value as given, so a number from JSON or a workbook stays a number."""

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        return super().convert_all(texts, notation) if set(map(type, texts)) == {str} else None

    def convert(self, text: str, notation: Notation) -> Any:
        if isinstance(text, Number):
            numeric = _Numeric()
            return numeric.in_python(numeric.convert(text, notation))
        return super().convert(text, notation)


def _column_type(declared: str) -> ColumnType:
    """The rules for a declared type, tested in the order of SQLite's own affinity rules."""
    if "INT" in declared:
        return (
            Integer()
            if re.search(r"INT(EGER|[0-9]*)\b", declared) and "POINT" not in declared
            else _TextUnlessNumeral()
        )
    for pattern, kind in (
        ("CHAR|CLOB|TEXT", Text()),
        ("BLOB|BINARY|BYTEA", Binary()),
        ("^$", _Untyped()),
        ("REAL|FLOA|DOUB", Floating(not_finite=_INFINITIES)),
        ("BOOL", Truth()),
        ("DATETIME|TIMESTAMP", Timestamp(None, Zoning.AS_WRITTEN)),
        (r"^DATE\b", Date()),
        (r"^TIME(TZ)?\b", TimeOfDay(None, Zoning.AS_WRITTEN)),
        ("^(NUM|DEC)|MONEY", _Numeric(not_finite=_INFINITIES)),
    ):
        if re.search(pattern, declared):
            return kind
    return _TextUnlessNumeral()
