"""Opens the store, and hands out transactions."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    PoolProxiedConnection,
    create_engine,
    event,
    inspect,
    make_url,
    select,
    text,
    update,
)
from sqlalchemy.exc import ArgumentError, DBAPIError

from orchestrator.model.clock import Clock
from orchestrator.model.problems import Refusal
from orchestrator.store.migrations import VERSIONS, migrate
from orchestrator.store.tables import control
from orchestrator.store.transaction import Transaction

_BUSY_SECONDS = 30
_CONTROL = select(control)
_CONTROL_LOCKED = _CONTROL.with_for_update()
_SAVE_CONTROL = update(control)


class NoStore(Refusal):
    pass


class Store:
    def __init__(self, location: str, clock: Clock, *, create: bool = False) -> None:
        """`location` is a URL, or the path of a SQLite file."""
        url = _url(location)
        self.clock = clock
        self.name = url.database or "" if url.drivername == "sqlite" else url.set(query={}).render_as_string()
        self.was_created = False
        self._watching: PoolProxiedConnection | None = None
        self._watch_lock = threading.Lock()
        self._is_sqlite = url.drivername == "sqlite"
        if self._is_sqlite:
            self._prepare_file(create)
            # With the driver's own transactions, a SELECT before a write would open none.
            options = {"isolation_level": None, "timeout": _BUSY_SECONDS}
            self._engine = create_engine(url, connect_args=options, hide_parameters=True)
            event.listen(self._engine.pool, "connect", _set_pragmas)
        else:
            self._engine = create_engine(url, hide_parameters=True)
        try:
            self._bring_up_to_date(create)
        except BaseException as error:
            self.close()
            if isinstance(error, DBAPIError):
                raise Refusal(f"cannot open the store {self.name}: {error.orig}") from None
            raise

    def close(self) -> None:
        self._stop_watching()
        self._engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._begin("BEGIN") as connection:
            yield Transaction(connection, self.clock.now(), connection.execute(_CONTROL).one())

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self._begin("BEGIN IMMEDIATE") as connection:
            locked = connection.execute(_CONTROL_LOCKED).one()
            tx = Transaction(connection, self.clock.now(), locked)
            yield tx
            if tx.has_changes:
                tx.generation += 1
                connection.execute(_SAVE_CONTROL, {name: getattr(tx, name) for name in locked._fields if name != "id"})
            connection.commit()

    def generation(self) -> int | None:
        """Goes up with every commit that changes something, by any process. None while the store is away."""
        with self._watch_lock:
            return self._read_generation()

    def _read_generation(self) -> int | None:
        # Asked many times a second, even when idle, so it goes straight to the driver.
        try:
            self._watching = self._watching or self._engine.raw_connection()
            cursor = self._watching.cursor()
            cursor.execute("SELECT generation FROM control")
            generation = int(cursor.fetchall()[0][0])
            self._watching.rollback()
        except (DBAPIError, self._engine.dialect.loaded_dbapi.Error):
            self._stop_watching()
            return None
        return generation

    def _stop_watching(self) -> None:
        if self._watching:
            self._watching.invalidate()
            self._watching = None

    @contextmanager
    def _begin(self, on_sqlite: str) -> Iterator[Connection]:
        with self._engine.connect() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql(on_sqlite)
            yield connection

    def _prepare_file(self, create: bool) -> None:
        try:
            if create:
                Path(self.name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            else:
                os.stat(self.name)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not create:
                raise self._missing() from None
            raise Refusal(f"cannot use the store {self.name}: {error.strerror}; name another with --db") from None

    def _missing(self) -> NoStore:
        return NoStore(f"there is no store at {self.name}; `orchestrator serve` creates one, and --db names another")

    def _bring_up_to_date(self, create: bool) -> None:
        with self._begin("BEGIN") as connection:
            version = _version(connection)
        if version == VERSIONS[-1]:
            return
        if version is None and not create:
            raise self._missing()
        if version is not None and version not in VERSIONS:
            raise Refusal(f"the store {self.name} was written by a newer release (format {version}); upgrade this one")
        with self._begin("BEGIN IMMEDIATE") as connection:
            self.was_created = _version(connection) is None
            migrate(connection)
            connection.commit()


def _url(location: str) -> URL:
    try:
        url = make_url(location) if "://" in location else URL.create("sqlite", database=location)
    except (ArgumentError, ValueError):
        raise Refusal("the store's URL must look like sqlite:///path/to/store.db") from None
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return URL.create("sqlite", database=os.path.abspath(url.database or ""))
    raise Refusal("the store must be a SQLite file, as in sqlite:///path/to/store.db")


def _set_pragmas(connection: Any, _record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA journal_size_limit = 67108864")


def _version(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()
