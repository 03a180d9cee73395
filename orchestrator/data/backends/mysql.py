"""MariaDB and MySQL, through PyMySQL."""

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import timedelta, timezone
from typing import Any

import pymysql
from sqlalchemy import URL, Connection, Engine

from orchestrator.data.addresses import DatabaseAddress, Statement
from orchestrator.data.backends.base import DataBackend, Result, Table, TableColumn, Values
from orchestrator.data.backends.mysql_engines import Engines
from orchestrator.data.backends.mysql_results import Decoder
from orchestrator.data.backends.mysql_types import Bits, columns_of
from orchestrator.data.columns.texts import Binary
from orchestrator.data.columns.times import Timestamp
from orchestrator.data.layouts import Layout
from orchestrator.model.problems import Refusal

_NEVER_COMMIT = "SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE", "WITH"
_NOT_NULL, _PARTLY_ROLLED_BACK, _UNSAFE_FOR_BINLOG = 1048, 1196, 1592
_MOST_THREADS = 64
_STATEMENT_CHARACTERS = 1 << 20
# The action's own timeout ends a wait for another import's lock.
_WAIT_SECONDS = 86_400
# These warning codes mean that the server cut a result: GROUP_CONCAT, a long value, or a recursive query.
_CUT_SHORT = 1260, 1301, 1931
_COLUMNS_OF_KEY = """
SELECT column_name FROM information_schema.statistics
WHERE table_schema = :schema AND table_name = :name AND index_name = :key ORDER BY seq_in_index
"""


class MysqlBackend(DataBackend):
    _is_probed = False

    def __init__(self, connection: Connection, address: DatabaseAddress) -> None:
        super().__init__(connection, address)
        # Keep all warnings, so that an important one is not lost. MySQL allows only some users to set this.
        with suppress(*self.errors):
            self.driver.query("SET SESSION max_error_count = 65535")

    @classmethod
    def engine_for(cls, url: URL, address: DatabaseAddress, **options: Any) -> Engine:
        return super().engine_for(url, address, connect_timeout=10, charset="utf8mb4")

    def is_lost(self, error: Exception) -> bool:
        return super().is_lost(error) or not self.driver.open

    def roll_back(self) -> None:
        with suppress(*self.errors), closing(self.driver.cursor()) as cursor:
            cursor.execute("ROLLBACK")
            self._note_kept_changes(cursor)
        super().roll_back()

    def _note_kept_changes(self, cursor: Any) -> None:
        self.has_kept_changes |= any(code == _PARTLY_ROLLED_BACK for _, code, _ in self._warnings(cursor))

    def next_result(self, cursor: Any) -> bool:
        if super().next_result(cursor):
            return True
        for _, code, said in self._warnings(cursor):
            if code in _CUT_SHORT:
                raise pymysql.DataError(code, said)
        return False

    def _warnings(self, cursor: Any) -> Sequence[Any]:
        return self.driver.show_warnings() if cursor.warning_count else ()

    def rolls_back(self, statements: Sequence[Statement]) -> bool:
        """A trigger or a view may reach any table, so every table in the schemas involved must be transactional."""
        if any(each.verb not in _NEVER_COMMIT for each in statements):
            return False
        return not Engines(self).without_rollback(self._schema(None), " ".join(each.text for each in statements))

    def _schema(self, written: str | None) -> str:
        return written or self.connection.dialect.default_schema_name or ""

    def check_rolls_back(self, schema: str | None, name: str) -> None:
        Engines(self).check(self._schema(schema), name)

    def sign(self, mark: str, thread: int) -> None:
        self.fetch("SELECT GET_LOCK(:name, 0)", name=f"orchestrator_{mark}_{thread % _MOST_THREADS}")

    def end_sessions(self, mark: str) -> None:
        """Kills the marked sessions. The server does not notice that a client is gone until its statement ends."""
        names = {f"n{thread}": f"orchestrator_{mark}_{thread}" for thread in range(_MOST_THREADS)}
        [sessions] = self.fetch(f"SELECT {', '.join(f'IS_USED_LOCK(:{name})' for name in names)}", **names)
        for session in filter(None, sessions):
            with suppress(*self.errors):
                self.connection.exec_driver_sql(f"KILL {session:d}")

    def only_read(self) -> None:
        with self.connection.begin():
            self.connection.exec_driver_sql("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            self.connection.exec_driver_sql("SET SESSION sql_select_limit = 18446744073709551615")

    def query(self, clause: Any, layout: Layout, *, may_give_lines: bool) -> Result:
        decoder = self._cleanups.enter_context(closing(Decoder(self.connection, layout)))
        cursor = self.driver.cursor(pymysql.cursors.SSCursor)
        self._cleanups.callback(self._abandon, cursor)
        with decoder.as_text():
            cursor.execute(*self.compiled(clause))
            names = self.names_in(cursor)
        decoded = decoder.for_fields(cursor._result.fields)
        return Result(names, (decoded(rows) for rows in self.only_result(cursor)))

    def _abandon(self, cursor: Any) -> None:
        """Drops the connection of an unfinished query, since the driver would read all the remaining rows first."""
        if cursor.connection:
            cursor.connection = None
            if cursor._result:
                cursor._result.unbuffered_active = False
            self.connection.invalidate()

    def columns_at_fault(self, table: Table, error: Exception) -> list[str]:
        if not (key := re.search(r"for key '(?:.*\.)?(.*)'", str(error.args[-1]))):
            return []
        schema = self._schema(table.schema)
        return [name for (name,) in self.fetch(_COLUMNS_OF_KEY, schema=schema, name=table.name, key=key[1])]

    def columns_of(self, schema: str | None, name: str) -> list[TableColumn]:
        # A fixed offset has no repeated hour. Today's offset is used, so that NOW() in a default does not change.
        seconds = self.fetch("SELECT TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), NOW())")[0][0]
        self._offset = timezone(timedelta(seconds=seconds))
        return columns_of(self, self._schema(schema), name, self._offset)

    def prepare_to_load(self, table: Table) -> None:
        self.check_rolls_back(table.schema, table.name)
        modes = set(self.fetch("SELECT @@sql_mode")[0][0].split(",")) - {"", "EMPTY_STRING_IS_NULL"}
        has_instants = any(getattr(column.type, "session_offset", None) for column in table.columns)
        own_zone = self._offset.tzname(None).removeprefix("UTC") or "+00:00"
        self.connection.exec_driver_sql(
            "SET SESSION sql_mode = %s, sql_notes = 1, time_zone = %s, innodb_lock_wait_timeout = %s",
            (
                ",".join(modes | {"STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO"}),
                own_zone if has_instants else self.fetch("SELECT @@time_zone")[0][0],
                _WAIT_SECONDS,
            ),
        )

    def insert(self, table: Table, columns: Sequence[TableColumn], values: Values) -> None:
        literals = (self._literals(column, some) for column, some in zip(columns, values, strict=True))
        rows, start = list(map(",".join, zip(*literals, strict=True))), self.target(table, columns) % ()
        step = max(_STATEMENT_CHARACTERS // max(map(len, rows)), 1)
        with closing(self.driver.cursor()) as cursor:
            if not self._is_probed:
                self._insert_rows(cursor, start, [rows.pop(0)])
                self._probe(cursor)
            for first in range(0, len(rows), step):
                self._insert_rows(cursor, start, rows[first : first + step])
                self._probe(cursor)

    def _insert_rows(self, cursor: Any, target: str, rows: list[str]) -> None:
        cursor.execute(f"INSERT INTO {target} VALUES ({'),('.join(rows)})")
        # Even in strict mode, the server reports some changes to a value only as warnings.
        for _, code, said in self._warnings(cursor):
            if code != _UNSAFE_FOR_BINLOG:
                raise pymysql.DataError(code, said)

    def _probe(self, cursor: Any) -> None:
        """Tests a rollback, because a view or a trigger may write to a table that this user cannot see."""
        cursor.execute("SAVEPOINT probe")
        cursor.execute("ROLLBACK TO probe")
        self._note_kept_changes(cursor)
        if self.has_kept_changes:
            raise Refusal("a view or a trigger leads to a table that cannot roll back; convert it to InnoDB")
        self._is_probed = True

    def _literals(self, column: TableColumn, values: list[Any]) -> list[str]:
        if isinstance(column.type, Timestamp) and not column.is_nullable and None in values:
            # The server would store the current time instead of refusing the null.
            raise pymysql.IntegrityError(_NOT_NULL, f"Column '{column.name}' cannot be null")
        if isinstance(column.type, Binary | Bits):
            return ["NULL" if each is None else f"x'{each[2:]}'" if each[0] == "\\" else each for each in values]
        if re.search(r"['\\]", "".join(filter(None, values))):
            return [self.driver.escape(each if each is None else str(each)) for each in values]
        return ["NULL" if each is None else f"'{each}'" for each in values]
