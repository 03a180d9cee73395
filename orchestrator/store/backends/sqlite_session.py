"""Executes a transaction's statements on SQLite, each at once."""

import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, cast

from sqlalchemy import Column, Connection, Executable, Insert, Select, Update, table
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DataError, DBAPIError

from orchestrator.model.fields import from_json
from orchestrator.store.backends.batches import Shape, batch_of
from orchestrator.store.backends.compiling import Compiler, Row
from orchestrator.store.backends.session import AS_ONE_VALUE, Columns, Read, Result
from orchestrator.store.backends.sqlite_files import StoreFiles

_COMPILER = Compiler(sqlite.dialect())
_MOST_ROWS = 128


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

    def send_each(
        self, statement: Insert | Update, given: Columns, count: int, spares: Collection[Executable] = ()
    ) -> None:
        """One statement takes many rows. With `executemany`, the writer would wait for the GIL after each."""
        shape, columns, constants = batch_of(statement, given, count, _COMPILER.dialect)
        head, joined = _for_batch(shape)
        _, sql, shared = _COMPILER.bind(joined, constants)
        values, width = list(chain.from_iterable(zip(*columns, strict=True))), len(columns)
        start, marks = 0, f"({','.join('?' * width)})"
        while left := count - start:
            # Few sizes, so that each has been prepared before.
            size = min(1 << left.bit_length() - 1, _MOST_ROWS)
            some = values[start * width : (start + size) * width]
            self._execute(f"{head}{','.join([marks] * size)}) {sql}", some + shared)
            start += size

    def wait(self) -> None:
        """Nothing is held back."""

    def read(self, statement: Executable, values: Mapping[str, Any], likely: Iterable[Read] = ()) -> Sequence[Row]:
        if not statement.get_execution_options().get(AS_ONE_VALUE):
            return self.send(statement, values).rows
        # The driver lets go of the GIL for each value that it fetches, and a busy event loop is slow to give it back.
        compiled, sql, bound = _COMPILER.bind(statement, values)
        names = cast(Select[Any], statement).selected_columns.keys()
        try:
            rows = from_json(self._execute(_as_one_value(sql, len(names)), bound)[1][0][0])
        except DataError:  # One value may have a gigabyte.
            return self.send(statement, values).rows
        return compiled.rows(rows, lambda: ((name, None) for name in names))

    def prefetch(self, statement: Executable, values: Mapping[str, Any]) -> None:
        """There are no round trips to save."""

    def analyze(self, columns: Sequence[Column[Any]]) -> None:
        """SQLite picks the right index without statistics."""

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
def _for_batch(shape: Shape) -> tuple[str, Executable]:
    """Returns the SQL before the rows, and the statement that follows them."""
    names = ", ".join(map(_COMPILER.dialect.identifier_preparer.quote, shape.varying))
    # An error rolls the whole transaction back, so SQLite need keep no journal to undo this statement alone.
    return f"WITH batch ({names}) AS (VALUES ", shape.joined_to(table("batch", *shape.columns)).prefix_with("OR FAIL")


@lru_cache(maxsize=1024)
def _as_one_value(sql: str, width: int) -> str:
    names = ", ".join(f"c{number}" for number in range(width))
    return f"WITH found ({names}) AS ({sql}) SELECT json_group_array(json_array({names})) FROM found"
