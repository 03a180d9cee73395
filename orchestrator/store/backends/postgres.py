"""PostgreSQL: one store for nodes on many hosts."""

from collections.abc import Iterator
from contextlib import suppress
from threading import Event
from typing import Any

import psycopg
from sqlalchemy import (
    URL,
    Connection,
    create_engine,
    event,
    func,
)
from sqlalchemy.exc import DBAPIError

from orchestrator.model.problems import Refusal
from orchestrator.store.backends.postgres_session import CHANNEL, PostgresSession

# A server that has vanished is noticed in seconds, and not after TCP's hours.
_CONNECTING = {
    "application_name": "orchestrator",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}
# Every query has an index. Statistics lag behind a queue, so plans made from them would scan it.
_SESSION = """
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET jit = off; SET lock_timeout = '2s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_MIGRATION_LOCK = 0x6F726368
_LISTEN_SECONDS = 0.2
# A session that holds the store's lock while its node says nothing would stop all the others.
_END_FROZEN_WRITER = """
    SELECT pg_terminate_backend(activity.pid) FROM pg_stat_activity AS activity
    WHERE activity.datname = current_database() AND activity.usename = current_user
      AND activity.backend_xid::text = (SELECT xmax::text FROM control)
      AND activity.wait_event IN ('ClientRead', 'ClientWrite')
      AND activity.state_change < clock_timestamp() - interval '3.5 seconds'
"""


class Postgres:
    is_remote = True
    poll_seconds = 1.0

    def __init__(self, url: URL) -> None:
        self.name = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        options = {name: value for name, value in _CONNECTING.items() if name not in url.query}
        # Once psycopg has prepared a statement itself, each rollback makes the server forget ours too.
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args=options | {"client_encoding": "utf8", "prepare_threshold": None},
            isolation_level="READ COMMITTED",
            hide_parameters=True,
        )
        event.listen(self.engine.pool, "connect", _set_up_session)

    def prepare(self, *, create: bool) -> bool:
        with self.engine.connect() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding != "UTF8":
            raise Refusal(f"the database {self.name} has the encoding {encoding}; create one with ENCODING 'UTF8'")
        return True

    def session(self, connection: Connection) -> PostgresSession:
        return PostgresSession(connection)

    def begin_migration(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.execute(func.pg_advisory_xact_lock(_MIGRATION_LOCK).select())

    def after_failed_write(self, error: DBAPIError) -> None:
        if isinstance(error.orig, psycopg.errors.LockNotAvailable):
            with suppress(DBAPIError), self.engine.connect() as connection:
                connection.exec_driver_sql(_END_FROZEN_WRITER)

    def notifications(self, until: Event) -> Iterator[str]:
        while not until.is_set():
            with suppress(DBAPIError, psycopg.Error), self.engine.connect() as connection:
                driver: Any = connection.connection.driver_connection
                try:
                    driver.execute(f"LISTEN {CHANNEL}")
                    driver.commit()
                    while not until.is_set():
                        yield from [each.payload for each in driver.notifies(timeout=_LISTEN_SECONDS, stop_after=1)]
                finally:
                    connection.invalidate()
            until.wait(self.poll_seconds)


def _set_up_session(connection: Any, _record: object) -> None:
    connection.execute(_SESSION)
    connection.commit()
