"""SQLite: one file, for one host."""

import os
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, cast

from sqlalchemy import URL, Connection, Insert, Update, column, create_engine, event, table
from sqlalchemy.exc import DBAPIError

from orchestrator.model.problems import Refusal
from orchestrator.store.backends.batches import column_of, joined_to, kinds_of, used_names
from orchestrator.store.backends.sqlite_files import StoreFiles, check_not_deleted

_BUSY_SECONDS = 30
_MOST_ROWS = 64
_OLDEST_VERSION = (3, 35)  # The first with RETURNING.


class Sqlite:
    def __init__(self, path: str) -> None:
        self.name = path
        # With the driver's own transactions, a SELECT before a write would open none.
        options = {"isolation_level": None, "timeout": _BUSY_SECONDS, "cached_statements": 512}
        path = os.path.realpath(path)
        self.engine = create_engine(URL.create("sqlite", database=path), connect_args=options, hide_parameters=True)
        self._files = files = StoreFiles(path)
        event.listen(self.engine, "do_connect", lambda *_: files.check(afresh=True))
        event.listen(self.engine.pool, "connect", _set_pragmas)
        event.listen(self.engine.pool, "connect", lambda connection, _: files.opened(connection))
        event.listen(self.engine.pool, "close", lambda connection, _: files.closed(connection))
        self._compiled = lru_cache(maxsize=256)(self._compile)

    def prepare(self, *, create: bool) -> bool:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise Refusal(
                f"this Python has SQLite {sqlite3.sqlite_version}, and the store needs 3.35 or later; "
                "install a newer one, or name a PostgreSQL database with --db"
            )
        try:
            if create:
                check_not_deleted(os.path.realpath(self.name))
                Path(self.name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # For its owner alone, even in a folder that others can enter. SQLite's own files get the same mode.
                with suppress(FileExistsError):
                    Path(self.name).touch(0o600, exist_ok=False)
            else:
                os.stat(self.name)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not create:
                return False
            raise Refusal(f"cannot use the store {self.name}: {error.strerror}; name another with --db") from None
        self._files.adopt_backup()
        return True

    def begin_read(self, connection: Connection) -> None:
        self._files.check()
        connection.exec_driver_sql("BEGIN")

    def begin_write(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        # Only with the lock is it certain that no other node still commits something that the copy would lack.
        if not self._files.are_in_place():
            connection.rollback()
            self._files.save_copy(cast(sqlite3.Connection, connection.connection.driver_connection))
            raise self._files.gone()

    begin_migration = begin_write

    def after_failed_write(self, error: DBAPIError) -> None:
        """Nothing can take the file's lock from a process that is frozen while it holds it."""

    def change_each(
        self, connection: Connection, statement: Insert | Update, rows: Sequence[Mapping[str, Any]]
    ) -> None:
        """One statement takes many rows. With `executemany`, the writer would wait for the GIL after each."""
        names = used_names(rows) if isinstance(statement, Insert) else tuple(rows[0])
        before, after, kinds = self._compiled(statement, names)
        columns = [column_of(rows, name, kind, self.engine.dialect) for name, kind in kinds.items()]
        values, marks = tuple(chain.from_iterable(zip(*columns, strict=True))), f"({','.join('?' * len(names))})"
        start = 0
        while left := len(rows) - start:
            # Few sizes, so that each has been prepared before.
            size = min(1 << left.bit_length() - 1, _MOST_ROWS)
            some = values[start * len(names) : (start + size) * len(names)]
            connection.exec_driver_sql(f"{before}{','.join([marks] * size)}{after}", some)
            start += size

    def _compile(self, statement: Insert | Update, names: tuple[str, ...]) -> tuple[str, str, dict[str, Any]]:
        """The SQL before and after the rows, and the type of each name."""
        quote = self.engine.dialect.identifier_preparer.quote
        listed = ", ".join(map(quote, names))
        if isinstance(statement, Insert):
            kinds = {name: statement.table.c[name].type for name in names}
            return f"INSERT INTO {quote(statement.table.name)} ({listed}) VALUES ", "", kinds
        kinds = kinds_of(statement, names)
        joined = joined_to(statement, table("batch", *(column(name, kind) for name, kind in kinds.items())))
        sql = joined.compile(dialect=self.engine.dialect, compile_kwargs={"literal_binds": True})
        return f"WITH batch ({listed}) AS (VALUES ", f") {sql}", kinds


def _set_pragmas(connection: Any, _record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA journal_size_limit = 67108864")
