"""Hands out the store's transactions."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Engine, PoolProxiedConnection
from sqlalchemy.exc import DBAPIError

from orchestrator.model.clock import Clock
from orchestrator.model.problems import Refusal
from orchestrator.store.backends import backend_for
from orchestrator.store.backends.session import Session
from orchestrator.store.control import PendingLock, lock, save_control, snapshot
from orchestrator.store.opening import bring_up_to_date, is_whole
from orchestrator.store.outages import OUTAGES, CommitInDoubt, Unavailable, is_past_a_limit
from orchestrator.store.prefetching import ReadPredictor
from orchestrator.store.rollbacks import LastSeen, RollbackWatch
from orchestrator.store.transaction import Restart, Row, Topic, Transaction

T = TypeVar("T")

UNFINISHED_MOVE = "nowhere yet"


@dataclass
class Totals:
    """Of this process's transactions that have taken the lock."""

    commits: int = 0
    round_trips: int = 0
    lock_seconds: float = 0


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
        self.totals = Totals()
        self._sender = secrets.token_hex(6)
        self._engine = self.backend.engine
        self._generation = _GenerationReader(self._engine)
        self._rollbacks: RollbackWatch | None = None
        self._on_commit: Callable[[Transaction], None] = lambda _: None
        self._joined: Transaction | None = None
        try:
            self.was_created = bring_up_to_date(self.backend, clock, create=create)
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
        view._rollbacks, view._sender = RollbackWatch(recover), secrets.token_hex(6)
        return view

    def telling(self, on_commit: Callable[[Transaction], None]) -> "Store":
        view = copy(self)
        view._on_commit = on_commit
        return view

    @contextmanager
    def as_one(self) -> Iterator["Store"]:
        """Yields a view whose reads and writes all share one transaction."""
        with self.write() as tx:
            yield self.joined_to(tx)

    def joined_to(self, tx: Transaction) -> "Store":
        """A view whose reads and writes all happen in this transaction."""
        view = copy(self)
        view._joined = tx
        return view

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        if self._joined:
            yield self._joined
            return
        with self._session() as session:
            yield Transaction(session, self.clock.now(), snapshot(session), may_change=False)

    @contextmanager
    def write(self, *, is_moving: bool = False) -> Iterator[Transaction]:
        """Other processes are told that anything may have changed."""
        if self._joined:
            yield self._joined
            return
        with self._session() as session:
            locked = self._open_for_writing(session, is_moving=is_moving)
            tx, since = Transaction(session, self.clock.now(), locked), time.monotonic()
            yield tx
            tx.topics.update(Topic)
            try:
                self._commit(session, tx, since)
            except OUTAGES as error:
                if is_past_a_limit(error):
                    raise
                raise CommitInDoubt(
                    "the store failed during the commit, and the change may have been made; look at "
                    f"`orchestrator audit` before you repeat it. The store said: {' '.join(str(error.orig).split())}"
                ) from None
        self._on_commit(tx)

    def perform(
        self, work: Callable[[Transaction], T], predictor: ReadPredictor, expected: Row | None, *, looks_first: bool
    ) -> T:
        """Commits the work, which may be run several times, with few round trips.

        With `looks_first`, no lock is taken unless the work tries to change something. `expected` is what the control
        row probably holds. The work begins from that, so that the lock and its first reads share a round trip.
        """
        with self._session() as session:
            if looks_first:
                # Whatever is wrong with the store is found again under the lock, and dealt with there.
                with suppress(Restart, Exception):
                    return self._look(session, work, predictor)
                session.rollback()
            pending = None
            if expected and self.backend.is_remote:
                pending = PendingLock(session, lambda found: found == expected and self._is_usable(found))
                with suppress(Restart):
                    return self._perform_as_expected(session, work, predictor, expected, pending)
            if not (locked := pending.found if pending else None):
                session.rollback()
            locked = self._open_for_writing(session, locked)
            tx, since = Transaction(session, self.clock.now(), locked, predictor=predictor), time.monotonic()
            result = work(tx)
            self._commit(session, tx, since)
            return result

    def _perform_as_expected(
        self,
        session: Session,
        work: Callable[[Transaction], T],
        predictor: ReadPredictor,
        expected: Row,
        pending: PendingLock,
    ) -> T:
        """Raises Restart if the expectation was wrong, or if anything fails before that is known."""
        tx = Transaction(session, self.clock.now(), expected, predictor=predictor, check_control=pending.check)
        try:
            result = work(tx)
            tx.confirm()
        except Exception:
            if tx.is_confirmed:
                raise
            pending.found = None
            raise Restart from None
        self._commit(session, tx, pending.held_since)
        return result

    def _look(self, session: Session, work: Callable[[Transaction], T], predictor: ReadPredictor) -> T:
        found = snapshot(session)
        if not self._is_usable(found):
            raise Restart
        result = work(tx := Transaction(session, self.clock.now(), found, may_change=False, predictor=predictor))
        if self._rollbacks:
            self._rollbacks.remember(tx)
        return result

    def _is_usable(self, control: Row) -> bool:
        return not control.moved_to and not (self._rollbacks and self._rollbacks.lost_in(control))

    @contextmanager
    def _session(self) -> Iterator[Session]:
        with self._engine.connect() as connection:
            yield self.backend.session(connection)

    def _open_for_writing(self, session: Session, locked: Row | None = None, *, is_moving: bool = False) -> Row:
        locked = locked or self._lock(session)
        while self._rollbacks and (seen := self._rollbacks.lost_in(locked)):
            self._recover(session, locked, self._rollbacks, seen)
            locked = self._lock(session)
        if locked.moved_to and not is_moving:
            raise Refusal(self.why_closed(locked.moved_to))
        return locked

    def _lock(self, session: Session) -> Row:
        if not (locked := lock(session, self.backend)):
            raise self._not_whole()
        return locked

    def _commit(self, session: Session, tx: Transaction, locked_since: float) -> None:
        notification = None
        if tx.has_changes:
            tx.generation += 1
            save_control(tx)
            if news := tx.topics.difference(tx.unannounced):
                notification = " ".join([self._sender, *(topic.name for topic in news)])
        session.commit(notification)
        self.totals.commits += 1
        self.totals.round_trips += session.round_trips
        self.totals.lock_seconds += time.monotonic() - locked_since
        if self._rollbacks:
            self._rollbacks.remember(tx)

    def announcements(self, until: threading.Event) -> Iterator[set[Topic]]:
        """Yields the topics of other processes' commits as they happen, if the database tells of them."""
        for notification in self.backend.notifications(until):
            sender, *names = notification.split(" ")
            if sender != self._sender:
                yield {topic for topic in Topic if topic.name in names}

    def _recover(self, session: Session, locked: Row, watch: RollbackWatch, seen: LastSeen) -> None:
        if not is_whole(session.connection):
            raise self._not_whole()
        tx, since = Transaction(session, self.clock.now(), locked), time.monotonic()
        watch.recover(tx, seen)
        tx.has_changes, tx.generation = True, max(tx.generation, seen.generation)
        tx.topics.update(Topic)
        self._commit(session, tx, since)
        session.connection.rollback()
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
