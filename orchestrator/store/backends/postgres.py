"""PostgreSQL: one store for nodes on many hosts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import psycopg
from sqlalchemy import (
    URL,
    Connection,
    Insert,
    Text,
    Update,
    bindparam,
    cast,
    column,
    create_engine,
    event,
    func,
)
from sqlalchemy.dialects.postgresql import JSON
from sqlalchemy.exc import DBAPIError

from orchestrator.model.fields import to_json
from orchestrator.model.problems import Refusal
from orchestrator.store.backends.batches import column_of, joined_to, kinds_of, used_names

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
# A session that holds the store's lock while its node says nothing would stop all the others.
_END_FROZEN_WRITER = """
    SELECT pg_terminate_backend(activity.pid) FROM pg_stat_activity AS activity
    WHERE activity.datname = current_database() AND activity.usename = current_user
      AND activity.backend_xid::text = (SELECT xmax::text FROM control)
      AND activity.wait_event IN ('ClientRead', 'ClientWrite')
      AND activity.state_change < clock_timestamp() - interval '3.5 seconds'
"""


class Postgres:
    def __init__(self, url: URL) -> None:
        self.name = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        options = {name: value for name, value in _CONNECTING.items() if name not in url.query}
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args=options | {"client_encoding": "utf8"},
            isolation_level="READ COMMITTED",
            hide_parameters=True,
        )
        event.listen(self.engine.pool, "connect", _set_up_session)
        self._joined = lru_cache(maxsize=256)(_joined_to_json)

    def prepare(self, *, create: bool) -> bool:
        with self.engine.connect() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding != "UTF8":
            raise Refusal(f"the database {self.name} has the encoding {encoding}; create one with ENCODING 'UTF8'")
        return True

    def begin_read(self, connection: Connection) -> None:
        statement = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
        try:
            connection.exec_driver_sql(statement)
        except DBAPIError as error:
            if not error.connection_invalidated:
                raise
            # The server has restarted since this connection was last used.
            connection.rollback()
            connection.exec_driver_sql(statement)

    def begin_write(self, connection: Connection) -> None:
        """Locking the control row is all it takes."""

    def begin_migration(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.execute(func.pg_advisory_xact_lock(_MIGRATION_LOCK).select())

    def after_failed_write(self, error: DBAPIError) -> None:
        if isinstance(error.orig, psycopg.errors.LockNotAvailable):
            with suppress(DBAPIError), self.engine.connect() as connection:
                connection.exec_driver_sql(_END_FROZEN_WRITER)

    def change_each(
        self, connection: Connection, statement: Insert | Update, rows: Sequence[Mapping[str, Any]]
    ) -> None:
        if isinstance(statement, Insert):
            self._copy(connection, statement.table, rows)
            return
        joined, kinds = self._joined(statement, tuple(rows[0]))
        columns = [column_of(rows, name, kind, self.engine.dialect) for name, kind in kinds.items()]
        batch = [dict(zip(kinds, values, strict=True)) for values in zip(*columns, strict=True)]
        connection.execute(joined, {"batch": to_json(batch).decode()})

    def _copy(self, connection: Connection, table: Any, rows: Sequence[Mapping[str, Any]]) -> None:
        names, quote = used_names(rows), self.engine.dialect.identifier_preparer.quote
        columns = [column_of(rows, name, table.c[name].type, self.engine.dialect) for name in names]
        command = f"COPY {quote(table.name)} ({', '.join(map(quote, names))}) FROM STDIN"
        driver: Any = connection.connection.driver_connection
        try:
            with driver.cursor() as cursor, cursor.copy(command) as copy:
                for values in zip(*columns, strict=True):
                    copy.write_row(values)
        except psycopg.Error as error:
            if driver.broken or driver.closed:
                connection.invalidate()
            raise DBAPIError.instance(command, None, error, psycopg.Error, hide_parameters=True) from None


def _joined_to_json(statement: Update, names: tuple[str, ...]) -> tuple[Update, dict[str, Any]]:
    kinds = kinds_of(statement, names)
    source = func.json_to_recordset(cast(bindparam("batch", type_=Text), JSON))
    batch = source.table_valued(*(column(name, kind) for name, kind in kinds.items()))
    return joined_to(statement, batch.render_derived("batch", with_types=True)), kinds


def _set_up_session(connection: Any, _record: object) -> None:
    connection.execute(_SESSION)
    connection.commit()
