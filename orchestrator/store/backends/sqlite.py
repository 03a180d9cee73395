"""SQLite: one file, for one host."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Insert, Update, create_engine, event
from sqlalchemy.exc import DBAPIError

from orchestrator.model.problems import Refusal
from orchestrator.store.backends.batches import column_of, constant, used_names

_BUSY_SECONDS = 30


class Sqlite:
    def __init__(self, path: str) -> None:
        self.name = path
        # With the driver's own transactions, a SELECT before a write would open none.
        options = {"isolation_level": None, "timeout": _BUSY_SECONDS}
        self.engine = create_engine(URL.create("sqlite", database=path), connect_args=options, hide_parameters=True)
        event.listen(self.engine.pool, "connect", _set_pragmas)
        self._compiled = lru_cache(maxsize=256)(self._compile)

    def prepare(self, *, create: bool) -> bool:
        try:
            if create:
                Path(self.name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            else:
                os.stat(self.name)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not create:
                return False
            raise Refusal(f"cannot use the store {self.name}: {error.strerror}; name another with --db") from None
        return True

    def begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def begin_write(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    begin_migration = begin_write

    def after_failed_write(self, error: DBAPIError) -> None:
        """Nothing can take the file's lock from a process that is frozen while it holds it."""

    def change_each(
        self, connection: Connection, statement: Insert | Update, rows: Sequence[Mapping[str, Any]]
    ) -> None:
        names = used_names(rows) if isinstance(statement, Insert) else tuple(rows[0])
        compiled, dialect = self._compiled(statement, names), self.engine.dialect
        columns = [
            column_of(rows, name, bind.type, dialect)
            if name in names
            else constant(bind.value, bind.type, dialect, len(rows))
            for name, bind in ((name, compiled.binds[name]) for name in compiled.positiontup)
        ]
        connection.exec_driver_sql(compiled.string, list(zip(*columns, strict=True)))

    def _compile(self, statement: Insert | Update, names: tuple[str, ...]) -> Any:
        return statement.compile(dialect=self.engine.dialect, column_keys=list(names))


def _set_pragmas(connection: Any, _record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA journal_size_limit = 67108864")
