"""PostgreSQL, through psycopg. Rows go in and out by COPY wherever it can be used."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import date, datetime
from itertools import islice
from select import select as wait_until_readable
from typing import Any

import psycopg
from sqlalchemy import URL, Connection, Engine, TextClause

from orchestrator.data.addresses import DatabaseAddress, Statement
from orchestrator.data.backends.base import (
    BATCH,
    CsvLines,
    DataBackend,
    Result,
    Table,
    TableColumn,
    TableSchema,
    Values,
    batches_of,
)
from orchestrator.data.backends.postgresql_loaders import read_exactly
from orchestrator.data.backends.postgresql_types import TypeCatalog
from orchestrator.data.layouts import FileFormat, Layout, LineEnd

_COPY_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
_CAN_BE_EXPLAINED = "SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "WITH", "VALUES", "CREATE"
# COPY refuses a view and row-level security, and ignores rules.
_TAKES_COPY = """
SELECT relkind <> 'v' AND NOT relhasrules AND NOT row_security_active(oid)
FROM pg_class WHERE oid = CAST(:name AS regclass)
"""
_PLACE = """
SELECT nspname, pg_table_is_visible(c.oid) FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
WHERE c.oid = to_regclass(:name)
"""


class PostgresqlBackend(DataBackend):
    def __init__(self, connection: Connection, address: DatabaseAddress) -> None:
        super().__init__(connection, address)
        self._catalog = TypeCatalog(self, self.end_copy)
        self._stream: ExitStack | None = None
        self._copying: tuple[str, Any] | None = None
        self._takes_copy = True
        self._zone_to_restore: str | None = None
        # Without this setting, which older servers lack, a killed worker's statement runs on and keeps its locks.
        with suppress(*self.errors), connection.begin():
            connection.exec_driver_sql("SET client_connection_check_interval = 1000")

    @classmethod
    def engine_for(cls, url: URL, address: DatabaseAddress, **options: Any) -> Engine:
        return super().engine_for(url, address, connect_timeout=10, client_encoding="utf8")

    def rolls_back(self, statements: Sequence[Statement]) -> bool:
        return True

    def value_for(self, value: Any) -> Any:
        return value if isinstance(value, datetime) else super().value_for(value)

    def bound(self, statement: Statement) -> TextClause:
        """Binds a date or a time as text, whose type the server infers from the context. With its offset, a time is
        then right for columns both with a zone and without.

        A value gets a type only where the server cannot infer one, in as few places as possible. A statement with such
        a time runs in that time's zone.
        """
        untyped = _with_text_for(date, statement)
        if untyped == statement or statement.verb not in _CAN_BE_EXPLAINED or statement.has_several:
            return super().bound(untyped)
        choices = (
            _apart(statement, in_sums=False),
            untyped,
            _apart(statement, in_sums=True),
            _with_text_for(datetime, statement),
            statement,
        )
        chosen = next(filter(self._is_valid, choices), untyped)
        if any(isinstance(each, datetime) for each in chosen.values.values()):
            self._zone_to_restore = self._zone_to_restore or self.fetch("SHOW TimeZone")[0][0]
            self._set_zone(self.address.zone)
        return super().bound(chosen)

    def _is_valid(self, statement: Statement) -> bool:
        query, values = self.compiled(super().bound(statement))
        # Outside a transaction psycopg would begin one of its own, and end it.
        self.connection.exec_driver_sql("SELECT")
        try:
            with self.driver.transaction():
                self.driver.execute(f"EXPLAIN {query}", values)
        except (psycopg.ProgrammingError, psycopg.DataError):
            return False
        return True

    def _set_zone(self, zone: str) -> None:
        self.fetch("SELECT set_config('TimeZone', :zone, false)", zone=zone)

    def execute(self, statement: Statement) -> int:
        changed = super().execute(statement)
        if self._zone_to_restore:
            self._set_zone(self._zone_to_restore)
            self._zone_to_restore = None
        return changed

    def only_read(self) -> None:
        # A server's own styles may write a date as 04.01.2027, or drop a double's last digits.
        with self.connection.begin():
            self.connection.exec_driver_sql(
                "SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3; SET bytea_output = hex"
            )
        self.connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)

    def share_snapshot(self) -> str | None:
        return str(self.fetch("SELECT pg_export_snapshot()")[0][0])

    def join_snapshot(self, name: str) -> None:
        self.connection.exec_driver_sql(f"SET TRANSACTION SNAPSHOT '{name}'")

    def query(self, clause: Any, layout: Layout, *, may_give_lines: bool) -> Result:
        query, values = self.compiled(clause)
        cursor = self._cleanups.enter_context(self.driver.cursor("extracted"))
        read_exactly(cursor, layout, self._catalog)
        cursor.execute(query, values)
        names = [each.name for each in cursor.description or ()]
        # COPY writes a null that is alone in its row as a blank line, which readers skip.
        if may_give_lines and _is_as_copy_writes(layout) and len(names) > 1:
            cursor.close()
            return Result(names, self._copied(query, values, layout))
        return Result(names, batches_of(cursor))

    def _copied(self, query: str, values: dict[str, Any], layout: Layout) -> Generator[CsvLines, None, None]:
        command = f"COPY ({query}\n) TO STDOUT (FORMAT csv, DELIMITER E'\\x{ord(layout.delimiter or ','):02x}')"
        with self.driver.cursor() as cursor, cursor.copy(command if values else command % (), values or None):
            lines = _copy_lines(self.driver.pgconn)
            while batch := list(islice(lines, BATCH)):
                is_crlf = layout.line_end is LineEnd.CRLF
                text = b"\r\n".join([*(line[:-1] for line in batch), b""]) if is_crlf else b"".join(batch)
                yield CsvLines(text.decode(self.driver.info.encoding), len(batch))

    def regclass(self, schema: str | None, name: str) -> str:
        return self.quoted_name(schema, name) % ()

    def columns_of(self, schema: str | None, name: str) -> list[TableColumn]:
        return self._catalog.columns_of(self.regclass(schema, name))

    def place_of(self, schema: str | None, name: str) -> TableSchema:
        found = self.fetch(_PLACE, name=self.regclass(schema, name))
        return TableSchema(*found[0]) if found else super().place_of(schema, name)

    def prepare_to_load(self, table: Table) -> None:
        self._takes_copy = self.fetch(_TAKES_COPY, name=self.regclass(table.schema, table.name))[0][0]
        # In the SQL standard's style, a leading minus applies to every part of an interval.
        self.connection.exec_driver_sql(
            "SET IntervalStyle = postgres; SET extra_float_digits = 3; SET array_nulls = on"
        )

    @contextmanager
    def as_a_whole(self) -> Iterator[None]:
        """One COPY takes all batches, so that the server works on one while the next is read."""
        with ExitStack() as self._stream:
            self.takes_csv = self._takes_copy
            try:
                yield
            finally:
                self.takes_csv, self._stream, self._copying = False, None, None

    def end_copy(self) -> None:
        """Ends the open COPY, since the connection can do nothing else until then."""
        if self._stream:
            self._copying = None
            self._stream.close()

    def insert(self, table: Table, columns: Sequence[TableColumn], values: Values) -> None:
        if self._takes_copy:
            lines = map("\t".join, zip(*map(_for_copy, values), strict=True))
            self._copy(table, columns, "", "\n".join(lines) + "\n")
            return
        names = [f"c{number}" for number in range(len(columns))]
        casts = (
            f"CAST({name} AS {self._catalog.cast_of(column)})" for name, column in zip(names, columns, strict=True)
        )
        source = f"unnest({', '.join(['CAST(%b AS text[])'] * len(columns))}) AS given({', '.join(names)})"
        cursor = self.driver.execute(
            f"INSERT INTO {self.target(table, columns)} OVERRIDING SYSTEM VALUE "
            f"SELECT {', '.join(casts)} FROM {source}",
            [[each if each is None else str(each) for each in some] for some in values],
        )
        self.rows_not_stored += len(values[0]) - cursor.rowcount

    def copy_csv(self, table: Table, columns: Sequence[TableColumn], delimiter: str, lines: str) -> None:
        self._copy(table, columns, f"(FORMAT csv, DELIMITER E'\\x{ord(delimiter):02x}')", lines)

    def _copy(self, table: Table, columns: Sequence[TableColumn], options: str, text: str) -> None:
        command = f"COPY {self.target(table, columns) % ()} FROM STDIN {options}"
        if not self._stream:
            with self._copying_by(command) as copy:
                copy.write(text)
        else:
            if not self._copying or self._copying[0] != command:
                self.end_copy()
                self._copying = command, self._stream.enter_context(self._copying_by(command))
            self._copying[1].write(text)
        self.rows_not_stored += text.count("\n")

    @contextmanager
    def _copying_by(self, command: str) -> Iterator[Any]:
        with self.driver.cursor() as cursor:
            with cursor.copy(command) as copy:
                yield copy
            self.rows_not_stored -= cursor.rowcount


def _with_text_for(kind: type[date], statement: Statement) -> Statement:
    values = {name: each.isoformat() if isinstance(each, kind) else each for name, each in statement.values.items()}
    return replace(statement, values=values)


def _apart(statement: Statement, *, in_sums: bool) -> Statement:
    """Each use of a date or a time gets a parameter of its own, or the first would decide the type of all.

    They are text, except before IS NULL, which tells no type, and with `in_sums` beside a plus or a minus.
    """
    values = {name: each for name, each in statement.values.items() if not isinstance(each, date)}

    def renamed(use: re.Match[str]) -> str:
        if not isinstance(value := statement.values.get(use["name"]), date):
            return use[0]
        is_typed = use["alone"] or (in_sums and (use["before"] or use["after"]))
        as_typed = value.date() if use["alone"] and isinstance(value, datetime) else value
        values[name := f"{use['name']}__{len(values)}"] = as_typed if is_typed else value.isoformat()
        return f"{use['before'] or ''}:{name}"

    following = r"(?P<after>\s*[-+](?!-))|(?P<alone>(?i:\s+IS\s+(NOT\s+)?NULL))|"
    uses = rf"(?P<before>[-+]\s*)?(?<![\w\\]):(?P<name>\w+)(?={following})"
    return replace(statement, text=re.sub(uses, renamed, statement.text), values=values)


def _is_as_copy_writes(layout: Layout) -> bool:
    has_own_values = layout.for_spreadsheet or layout.decimal == "," or layout.nulls or layout.is_quoted is False
    return layout.format is FileFormat.CSV and not has_own_values and not any(each.format for each in layout.columns)


def _copy_lines(libpq: Any) -> Iterator[memoryview]:
    """Reads COPY's lines straight from libpq, since psycopg's iteration costs more per row than the server does."""
    while (taken := libpq.get_copy_data(1))[0] >= 0:
        if taken[0]:
            yield taken[1]
        else:
            wait_until_readable([libpq.socket], [], [])
            libpq.consume_input()
    for result in list(iter(libpq.get_result, None)):
        if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)


def _for_copy(values: list[Any]) -> list[str]:
    texts = ["" if each is None else each for each in values] if None in values else values
    if re.search(r"[\\\t\n\r]", "".join(texts)):
        return ["\\N" if each is None else each.translate(_COPY_ESCAPES) for each in values]
    return values if texts is values else ["\\N" if each is None else each for each in values]
