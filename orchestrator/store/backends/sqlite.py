"""SQLite: one file, for one host."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError

from orchestrator.model.problems import Refusal
from orchestrator.store.backends.sqlite_files import StoreFiles, check_not_deleted
from orchestrator.store.backends.sqlite_session import SqliteSession

_BUSY_SECONDS = 30
_OLDEST_VERSION = (3, 35)  # The first with RETURNING.


class Sqlite:
    is_remote = False
    poll_seconds = 0.07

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

    def session(self, connection: Connection) -> SqliteSession:
        return SqliteSession(connection, self._files)

    def begin_migration(self, connection: Connection) -> None:
        self.session(connection).begin_write()

    def after_failed_write(self, error: DBAPIError) -> None:
        """Nothing can take the file's lock from a process that is frozen while it holds it."""

    def notifications(self, until: Event) -> Iterator[str]:
        """SQLite has none, so it is polled often."""
        yield from ()


def _set_pragmas(connection: Any, _record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA journal_size_limit = 67108864")
