"""The control row: reading it, locking it and saving it."""

import time
from collections import namedtuple
from collections.abc import Callable
from typing import cast

from sqlalchemy import Executable, select, update
from sqlalchemy.exc import DBAPIError

from orchestrator.store.backends import Backend
from orchestrator.store.backends.session import Session
from orchestrator.store.outages import Unavailable
from orchestrator.store.tables import control
from orchestrator.store.transaction import Restart, Row, Transaction

_LOCK_SECONDS = 30
_FRESH_SECONDS = 0.02
_LOCK_NOT_AVAILABLE = "55P03"
_READ_ONLY = "25006"
_UNDEFINED_TABLE = "42P01"
_NAMES = [column.name for column in control.c if not column.primary_key]
_READ = select(*(control.c[name] for name in _NAMES))
_LOCK = _READ.with_for_update()
_SAVE = update(control)
_Control = namedtuple("_Control", _NAMES)  # type: ignore[misc]


def snapshot(session: Session) -> Row:
    """Begins a transaction that only reads."""
    try:
        session.begin_read()
        return _ask(session, _READ)[0]
    except DBAPIError as error:
        if not error.connection_invalidated:
            raise
    # The server has restarted since this connection was last used.
    session.rollback()
    session.begin_read()
    return _ask(session, _READ)[0]


def lock(session: Session, backend: Backend) -> Row | None:
    """Begins a transaction that may write. Returns None if there is no control row."""
    deadline, may_reconnect = time.monotonic() + _LOCK_SECONDS, True
    while True:
        try:
            session.begin_write()
            return next(iter(_ask(session, _LOCK)), None)
        except DBAPIError as error:
            session.rollback()
            sqlstate = getattr(error.orig, "sqlstate", None)
            if sqlstate == _UNDEFINED_TABLE:
                return None
            if sqlstate == _READ_ONLY:
                session.connection.invalidate()
                raise Unavailable("the database is read-only") from None
            backend.after_failed_write(error)
            is_busy = sqlstate == _LOCK_NOT_AVAILABLE and time.monotonic() < deadline
            if not is_busy and not (error.connection_invalidated and may_reconnect):
                raise
            may_reconnect = is_busy


class PendingLock:
    """A request for the lock that shares a round trip with the first reads of its transaction."""

    def __init__(self, session: Session, is_as_expected: Callable[[Row], bool]) -> None:
        self.found: Row | None = None
        """The control row, once the lock is held."""
        self.held_since = self._asked_at = time.monotonic()
        self._session = session
        self._is_as_expected = is_as_expected
        session.begin_write()
        self._result = session.send(_LOCK, {})

    def check(self) -> None:
        self._session.wait()
        self.found, self.held_since = next(iter(self._result.rows), None), time.monotonic()
        # After a long wait the transaction's time would be wrong, and with it the count of an endpoint's rate.
        if not self.found or not self._is_as_expected(self.found) or self.held_since - self._asked_at > _FRESH_SECONDS:
            raise Restart


def control_of(tx: Transaction) -> Row:
    return cast(Row, _Control._make(getattr(tx, name) for name in _NAMES))


def save_control(tx: Transaction) -> None:
    tx.change(_SAVE, **control_of(tx)._asdict())


def _ask(session: Session, query: Executable) -> list[Row]:
    result = session.send(query, {})
    session.wait()
    return list(result.rows)
