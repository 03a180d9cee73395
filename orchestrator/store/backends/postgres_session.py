"""Sends a transaction's statements to PostgreSQL in as few round trips as it can, with libpq's pipeline mode."""

import select
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import psycopg
import psycopg.abc
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult
from sqlalchemy import (
    Column,
    Connection,
    Executable,
    Insert,
    LargeBinary,
    Text,
    Update,
    bindparam,
    cast,
    func,
    sql,
    text,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import DBAPIError, OperationalError

from orchestrator.model.fields import to_json
from orchestrator.store.backends.batches import Shape, batch_of
from orchestrator.store.backends.compiling import Compiled, Compiler, Row
from orchestrator.store.backends.session import Columns, Read, Result

CHANNEL = "orchestrator"

_COMPILER = Compiler(postgresql.psycopg.dialect(paramstyle="numeric_dollar"))  # type: ignore[no-untyped-call]
_BEGIN_READ, _BEGIN_WRITE = (
    text("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"),
    text("BEGIN ISOLATION LEVEL READ COMMITTED"),
)
_COMMIT, _ROLLBACK = text("COMMIT"), text("ROLLBACK")
_NOTIFY = sql.select(func.pg_notify(CHANNEL, bindparam("payload", type_=Text)))
_INTERNAL_ERROR = "XX000"
_MOST_PREPARED = 400
_MOST_BYTES = 16 * 1024 * 1024


class _Sent(NamedTuple):
    statement: Executable
    compiled: Compiled
    sql: str
    values: list[Any]
    result: Result
    only_reads: bool = False


class PostgresSession:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.round_trips = 0
        self._queue: list[_Sent] = []
        self._queued_bytes = 0
        self._failure: BaseException | None = None
        """What has broken the transaction. A new connection would run its later statements without the lock."""
        self._fetched: dict[tuple[str, str], _Sent] = {}
        """Reads whose tables this transaction has not changed since. The lock or the snapshot keeps others out."""

    def begin_read(self) -> None:
        self.send(_BEGIN_READ, {})

    def begin_write(self) -> None:
        self.send(_BEGIN_WRITE, {})

    def send(self, statement: Executable, values: Mapping[str, Any], spares: Collection[Executable] = ()) -> Result:
        table = statement.table.name if statement.is_dml else None  # type: ignore[attr-defined]
        self._fetched = {
            key: each
            for key, each in self._fetched.items()
            if each.statement in spares or (table and table not in each.compiled.words)
        }
        self._queue.append(sent := _Sent(statement, *_COMPILER.bind(statement, values), Result()))
        return sent.result

    def send_each(
        self, statement: Insert | Update, given: Columns, count: int, spares: Collection[Executable] = ()
    ) -> None:
        shape, columns, constants = batch_of(statement, given, count, _COMPILER.dialect)
        joined, of_bytes = _joined_to_json(shape)
        for position in of_bytes:
            columns[position] = list(map(_as_hex, columns[position]))
        document = to_json(list(map(dict, map(zip, repeat(shape.varying), zip(*columns, strict=True)))))
        if len(document) > _MOST_BYTES and count > 1:
            del document, columns
            for start, end in ((0, count // 2), (count // 2, count)):
                self.send_each(statement, {name: values[start:end] for name, values in given.items()}, end - start)
            return
        self.send(joined, constants | {"rows_as_json": document.decode()}, spares)
        self._queued_bytes += len(document)
        if self._queued_bytes > _MOST_BYTES:
            self.wait()

    def read(self, statement: Executable, values: Mapping[str, Any], likely: Iterable[Read] = ()) -> Sequence[Row]:
        sent = self._fetch(statement, values)
        if self._failure or not sent.result.has_arrived:
            for each in likely:
                self._fetch(*each)
            self.wait()
        return sent.result.rows

    def prefetch(self, statement: Executable, values: Mapping[str, Any]) -> None:
        self._fetch(statement, values)

    def _fetch(self, statement: Executable, values: Mapping[str, Any]) -> _Sent:
        sent = _Sent(statement, *_COMPILER.bind(statement, values), Result(), only_reads=True)
        if (known := self._fetched.setdefault((sent.sql, repr(sent.values)), sent)) is sent:
            self._queue.append(sent)
        return known

    def analyze(self, columns: Sequence[Column[Any]]) -> None:
        """It does not wait for a vacuum, since every other write waits for this one."""
        names = ", ".join(each.name for each in columns)
        self.send(text(f"ANALYZE (SKIP_LOCKED) {columns[0].table.name} ({names})"), {})

    def commit(self, notification: str | None) -> None:
        # Nobody has asked for these. One whose rows cannot be converted would make a commit look as if it had failed.
        self._queue = [each for each in self._queue if not each.only_reads]
        if notification:
            self.send(_NOTIFY, {"payload": notification})
        self.send(_COMMIT, {})
        self.wait()

    def rollback(self) -> None:
        self._queue, self._fetched, self._failure = [], {}, None
        if not self.connection.invalidated and self._driver.pgconn.transaction_status:
            self.send(_ROLLBACK, {})

    def wait(self) -> None:
        if self._failure:
            raise self._failure
        if not self._queue:
            return
        queue, self._queue, driver = self._queue, [], self._driver
        self.round_trips, self._queued_bytes = self.round_trips + 1, 0
        try:
            _exchange(driver, self.connection.info.setdefault("prepared", {}), queue)
        except BaseException as error:
            self._fetched = {}
            if is_lost := bool(driver.closed or driver.pgconn.pipeline_status):
                self.connection.invalidate()
            self._failure = error
            if not isinstance(error, psycopg.Error):
                raise
            # A server that cannot write to its disk may report an internal error, even for a commit that it has made.
            if is_lost or error.sqlstate == _INTERNAL_ERROR:
                self._failure = OperationalError(None, None, error, connection_invalidated=is_lost)
            else:
                self._failure = DBAPIError.instance(None, None, error, psycopg.Error)
            raise self._failure from None

    @property
    def _driver(self) -> Any:
        return self.connection.connection.driver_connection


def _exchange(driver: "psycopg.Connection[Any]", prepared: dict[str, bytes], queue: Sequence[_Sent]) -> None:
    """One round trip. `prepared` has the name under which the server knows each SQL text."""
    server, converter = driver.pgconn, Transformer(driver)
    encoded = [converter.dump_sequence(each.values, [PyFormat.TEXT] * len(each.values)) for each in queue]
    expected: list[_Sent | str] = []
    names: dict[str, bytes] = {}
    server.enter_pipeline_mode()
    for sent, values in zip(queue, encoded, strict=True):
        if not (name := prepared.get(sent.sql) or names.get(sent.sql)):
            # Past the limit, a statement is prepared without a name, and so only until the next one.
            name = b"s%d" % (len(prepared) + len(names)) if len(prepared) < _MOST_PREPARED else b""
            server.send_prepare(name, sent.sql.encode())
            if name:
                names[sent.sql] = name
            expected.append(sent.sql)
        server.send_query_prepared(name, values)
        expected.append(sent)
    server.pipeline_sync()
    failure = None
    results = _results(server)
    try:
        for each, result in zip(expected, results, strict=False):
            if result.status == ExecStatus.FATAL_ERROR:
                failure = failure or psycopg.errors.error_from_result(result)
            elif isinstance(each, _Sent):
                _fill(each, result, converter)
            elif result.status == ExecStatus.COMMAND_OK and each in names:
                prepared[each] = names[each]
        next(results)  # It marks the end of the pipeline.
        server.exit_pipeline_mode()
    except psycopg.OperationalError as error:
        failure = failure or error  # A server that closes the connection first says why.
    if failure:
        raise failure


def _results(server: PGconn) -> Iterator[PGresult]:
    poller = select.poll()
    while True:
        # The server may answer the first statements before it has read the last.
        while (is_sending := server.flush()) or server.is_busy():
            poller.register(server.socket, select.POLLIN | (select.POLLOUT if is_sending else 0))
            poller.poll()
            server.consume_input()
        if result := server.get_result():
            yield result
        elif server.status:
            raise psycopg.OperationalError("the connection is lost")


def _fill(sent: _Sent, result: PGresult, converter: psycopg.abc.Transformer) -> None:
    def columns() -> list[tuple[str, object]]:
        return [((result.fname(each) or b"").decode(), result.ftype(each)) for each in range(result.nfields)]

    sent.result.has_arrived, sent.result.count = True, result.command_tuples or 0
    if result.ntuples:
        converter.set_pgresult(result)
        sent.result.rows = sent.compiled.rows(converter.load_rows(0, result.ntuples, tuple), columns)


@lru_cache(maxsize=256)
def _joined_to_json(shape: Shape) -> tuple[Executable, list[int]]:
    """Returns the statement, which takes the rows as one JSON array, and the positions of the columns of bytes."""
    source = func.json_to_recordset(cast(bindparam("rows_as_json", type_=Text), postgresql.JSON))
    batch = source.table_valued(*shape.columns).render_derived("batch", with_types=True)
    return shape.joined_to(batch), [place for place, each in enumerate(batch.c) if isinstance(each.type, LargeBinary)]


def _as_hex(value: bytes | None) -> str | None:
    return None if value is None else f"\\x{value.hex()}"
