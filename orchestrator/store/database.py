"""Opens the store, and hands out transactions."""

import threading
import time
from collections import namedtuple
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from datetime import timedelta
from typing import cast

from sqlalchemy import Connection, Engine, Executable, PoolProxiedConnection, bindparam, inspect, select, text, update
from sqlalchemy.exc import DBAPIError, NoResultFound

from orchestrator.model.clock import Clock
from orchestrator.model.problems import Refusal
from orchestrator.store.backends import backend_for
from orchestrator.store.migrations import VERSIONS, migrate
from orchestrator.store.outages import Unavailable
from orchestrator.store.rollbacks import LastSeen, RollbackWatch
from orchestrator.store.tables import control, nodes
from orchestrator.store.transaction import Row, Transaction

UNFINISHED_MOVE = "nowhere yet"

_LOCK_SECONDS = 30
_LOCK_NOT_AVAILABLE = "55P03"
_READ_ONLY = "25006"
_UNDEFINED_TABLE = "42P01"
_RECENTLY, _BETWEEN_BEATS_SECONDS = timedelta(seconds=10), 3
_BEATS = select(nodes.c.id, nodes.c.beats).where(nodes.c.state == "alive", nodes.c.heartbeat_at > bindparam("since"))
_CONTROL = select(control)
_CONTROL_LOCKED = _CONTROL.with_for_update()
# Every transaction reads all its values, which a named tuple gives ten times as fast as a row.
_Control = namedtuple("_Control", control.c.keys())  # type: ignore[misc]
_SAVE_CONTROL = update(control)
_CONTROL_VALUES = [column.name for column in control.c if not column.primary_key]


class NoStore(Refusal):
    pass


class InUse(Refusal):
    pass


class _GenerationReader:
    """Reads the generation many times a second, even when idle, and so goes straight to the driver."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._connection: PoolProxiedConnection | None = None
        self._lock = threading.Lock()

    def read(self) -> int | None:
        with self._lock:
            try:
                self._connection = self._connection or self._engine.raw_connection()
                cursor = self._connection.cursor()
                cursor.execute("SELECT generation FROM control")
                rows = cursor.fetchall()
                self._connection.commit()
            except (DBAPIError, Unavailable, self._engine.dialect.loaded_dbapi.Error):
                self.close()
                return None
            return int(rows[0][0]) if rows else None

    def close(self) -> None:
        if self._connection:
            self._connection.invalidate()
            self._connection = None


class Store:
    def __init__(self, location: str, clock: Clock, *, create: bool = False) -> None:
        """`location` is a URL, or the path of a SQLite file."""
        self.clock = clock
        self.backend = backend_for(location)
        self.name = self.backend.name
        self.was_created = False
        self._engine = self.backend.engine
        self._generation = _GenerationReader(self._engine)
        self._rollbacks: RollbackWatch | None = None
        self._on_commit: Callable[[Transaction], None] = lambda _: None
        self._joined: Transaction | None = None
        try:
            self._bring_up_to_date(create)
        except BaseException as error:
            self.close()
            if isinstance(error, DBAPIError):
                raise Refusal(f"cannot open the store {self.name}: {str(error.orig).strip()}") from None
            raise

    def close(self) -> None:
        self._generation.close()
        self._engine.dispose()

    def watched(self, recover: Callable[[Transaction, LastSeen], None]) -> "Store":
        """A view that notices when the store has gone back, and has `recover` run before it writes anything else."""
        # Now, or it could later take the writer's only connection, which alone can save a deleted store.
        self._generation.read()
        view = copy(self)
        view._rollbacks = RollbackWatch(recover)
        return view

    def telling(self, on_commit: Callable[[Transaction], None]) -> "Store":
        view = copy(self)
        view._on_commit = on_commit
        return view

    @contextmanager
    def as_one(self) -> Iterator["Store"]:
        """Yields a view whose reads and writes all share one transaction."""
        view = copy(self)
        with self.write() as view._joined:
            yield view

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        if self._joined:
            yield self._joined
            return
        with self._engine.connect() as connection:
            self.backend.begin_read(connection)
            yield Transaction(connection, self.backend, self.clock.now(), _read(connection, _CONTROL))

    @contextmanager
    def write(self, *, is_moving: bool = False) -> Iterator[Transaction]:
        if self._joined:
            yield self._joined
            return
        with self._engine.connect() as connection:
            locked = self._lock(connection)
            while self._rollbacks and (seen := self._rollbacks.lost_in(locked)):
                self._recover(connection, locked, self._rollbacks, seen)
                locked = self._lock(connection)
            if locked.moved_to and not is_moving:
                raise Refusal(self.why_closed(locked.moved_to))
            tx = Transaction(connection, self.backend, self.clock.now(), locked)
            yield tx
            self._commit(connection, tx)
        self._on_commit(tx)

    def _commit(self, connection: Connection, tx: Transaction) -> None:
        if tx.has_changes:
            tx.generation += 1
            connection.execute(_SAVE_CONTROL, {name: getattr(tx, name) for name in _CONTROL_VALUES})
        connection.commit()
        if self._rollbacks:
            self._rollbacks.remember(tx)

    def _recover(self, connection: Connection, locked: Row, watch: RollbackWatch, seen: LastSeen) -> None:
        # A dump brings the indexes last, after all the rows.
        has_indexes = inspect(connection).has_index("runs", "runs_by_state")
        if not has_indexes or _version(connection) != VERSIONS[-1]:
            raise self._not_whole()
        tx = Transaction(connection, self.backend, self.clock.now(), locked)
        watch.recover(tx, seen)
        tx.has_changes, tx.generation = True, max(tx.generation, seen.generation)
        self._commit(connection, tx)
        watch.has_missed_tables = False
        for step in tx.on_commit:
            step()

    def _not_whole(self) -> Unavailable:
        if self._rollbacks:
            self._rollbacks.has_missed_tables = True
        return Unavailable("the store's tables are missing, incomplete or of another release; is it being restored?")

    def why_closed(self, moved_to: str) -> str:
        if moved_to == UNFINISHED_MOVE:
            return f"a `store move` to {self.name} has not finished; run it again"
        return f"the store {self.name} has been moved to {moved_to}; name that with --db"

    def generation(self) -> int | None:
        """Goes up with every commit that changes something, by any process. None while the store is away."""
        return self._generation.read()

    def _lock(self, connection: Connection) -> Row:
        deadline, may_reconnect = time.monotonic() + _LOCK_SECONDS, True
        while True:
            try:
                self.backend.begin_write(connection)
                return _read(connection, _CONTROL_LOCKED)
            except NoResultFound:
                raise self._not_whole() from None
            except DBAPIError as error:
                connection.rollback()
                if getattr(error.orig, "sqlstate", None) == _UNDEFINED_TABLE:
                    raise self._not_whole() from None
                if getattr(error.orig, "sqlstate", None) == _READ_ONLY:
                    connection.invalidate()
                    raise Unavailable("the database is read-only") from None
                self.backend.after_failed_write(error)
                is_busy = getattr(error.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE and time.monotonic() < deadline
                if not is_busy and not (error.connection_invalidated and may_reconnect):
                    raise
                may_reconnect = is_busy

    def _bring_up_to_date(self, create: bool) -> None:
        version = None
        if self.backend.prepare(create=create):
            with self._engine.connect() as connection:
                version = _version(connection)
        if version == VERSIONS[-1]:
            return
        if version is None and not create:
            ways_out = "name your daemon's with --db or, if there is no daemon yet, `orchestrator serve` creates one"
            raise NoStore(f"there is no store at {self.name}; {ways_out}")
        if version is not None and version not in VERSIONS:
            raise Refusal(f"the store {self.name} was written by a newer release (format {version}); upgrade this one")
        if version is not None:
            self._check_no_node_runs(version)
        with self._engine.connect() as connection:
            self.backend.begin_migration(connection)
            self.was_created = _version(connection) is None
            migrate(connection)
            connection.commit()

    def _check_no_node_runs(self, version: str) -> None:
        """A node of the old release would go on writing by its own rules. One that was killed has stopped beating."""

        def beats() -> set[tuple[str, int]]:
            with self._engine.connect() as connection:
                rows = connection.execute(_BEATS, {"since": self.clock.now() - _RECENTLY}).all()
                return {(row.id, row.beats) for row in rows} if _version(connection) == version else set()

        if before := beats():
            time.sleep(_BETWEEN_BEATS_SECONDS)
            if alive := beats() - before:
                raise InUse(
                    f"node {min(alive)[0]} of an older release is using the store {self.name}; "
                    "stop every node before this release migrates it"
                )


def _read(connection: Connection, query: Executable) -> Row:
    return cast(Row, _Control._make(connection.execute(query).one()))


def _version(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()
