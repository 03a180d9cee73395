"""Executes a transaction's statements on SQLite, each at once."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, cast

from sqlalchemy import Connection, Executable, Insert, Update, column, table
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

from orchestrator.store.backends.batches import column_of, joined_to, kinds_of, used_names
from orchestrator.store.backends.compiling import Compiler, Row
from orchestrator.store.backends.session import Read, Result
from orchestrator.store.backends.sqlite_files import StoreFiles

_COMPILER = Compiler(sqlite.dialect())
_MOST_ROWS = 64


class SqliteSession:
    round_trips = 0

    def __init__(self, connection: Connection, files: StoreFiles) -> None:
        self.connection = connection
        self._driver = cast(sqlite3.Connection, connection.connection.driver_connection)
        self._files = files

    def begin_read(self) -> None:
        self._files.check()
        self._execute("BEGIN")

    def begin_write(self) -> None:
        self._execute("BEGIN IMMEDIATE")
        # Only with the lock is it certain that no other node still commits something that the copy would lack.
        if not self._files.are_in_place():
            self.rollback()
            self._files.save_copy(self._driver)
            raise self._files.gone()

    def send(self, statement: Executable, values: Mapping[str, Any]) -> Result:
        compiled, sql, bound = _COMPILER.bind(statement, values)
        cursor, rows = self._execute(sql, bound)
        return Result(compiled.rows(rows, lambda: (each[:2] for each in cursor.description)), cursor.rowcount)

    def send_each(self, statement: Insert | Update, rows: Sequence[Mapping[str, Any]]) -> None:
        """One statement takes many rows. With `executemany`, the writer would wait for the GIL after each."""
        names = used_names(rows) if isinstance(statement, Insert) else tuple(rows[0])
        before, after, kinds = _around_the_rows(statement, names)
        columns = [column_of(rows, name, kind, _COMPILER.dialect) for name, kind in kinds.items()]
        values, marks = tuple(chain.from_iterable(zip(*columns, strict=True))), f"({','.join('?' * len(names))})"
        start = 0
        while left := len(rows) - start:
            # Few sizes, so that each has been prepared before.
            size = min(1 << left.bit_length() - 1, _MOST_ROWS)
            some = values[start * len(names) : (start + size) * len(names)]
            self._execute(f"{before}{','.join([marks] * size)}{after}", some)
            start += size

    def wait(self) -> None:
        """Nothing is held back."""

    def read(self, statement: Executable, values: Mapping[str, Any], likely: Iterable[Read] = ()) -> Sequence[Row]:
        return self.send(statement, values).rows

    def prefetch(self, statement: Executable, values: Mapping[str, Any]) -> None:
        """There are no round trips to save."""

    def stream(self, statement: Executable, size: int) -> Iterator[Sequence[Row]]:
        return cast(Iterator[Sequence[Row]], self.connection.execute(statement).partitions(size))

    def commit(self, notification: str | None) -> None:
        self._execute("COMMIT")

    def rollback(self) -> None:
        self._driver.rollback()

    def _execute(self, sql: str, values: Sequence[Any] = ()) -> tuple[sqlite3.Cursor, list[Any]]:
        try:
            cursor = self._driver.execute(sql, values)
            return cursor, cursor.fetchall()
        except sqlite3.Error as error:
            raise DBAPIError.instance(sql, None, error, sqlite3.Error) from None


@lru_cache(maxsize=256)
def _around_the_rows(statement: Insert | Update, names: tuple[str, ...]) -> tuple[str, str, dict[str, Any]]:
    """Returns the SQL before and after the rows, and the type of each name."""
    quote, kinds = _COMPILER.dialect.identifier_preparer.quote, kinds_of(statement, names)
    listed = ", ".join(map(quote, names))
    if isinstance(statement, Insert):
        return f"INSERT INTO {quote(statement.table.name)} ({listed}) VALUES ", "", kinds
    joined = joined_to(statement, table("batch", *(column(name, kind) for name, kind in kinds.items())))
    sql = joined.compile(dialect=_COMPILER.dialect, compile_kwargs={"literal_binds": True})
    return f"WITH batch ({listed}) AS (VALUES ", f") {sql}", kinds
