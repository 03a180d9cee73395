"""Streams the rows of a query, or of a range of it, as text."""

import re
from collections.abc import Generator, Iterator
from itertools import islice, pairwise
from select import select as wait_until_readable
from typing import Any

import msgspec
from sqlalchemy import Connection, Executable, Select, column, false, func, literal_column, select
from sqlalchemy.types import NullType

from orchestrator.data.addresses import Statement
from orchestrator.data.databases import bound, is_psycopg
from orchestrator.data.layouts import FileFormat, Layout, LineEnd
from orchestrator.data.writing import BadValue, Writer
from orchestrator.model.problems import Refusal, hint

_BATCH = 2000
_EVERYTHING: Select[Any] = select(literal_column("*"))


def _own_lines(query: Statement) -> Statement:
    """It is put inside brackets, which a comment at its end would swallow."""
    return Statement(f"{query.text}\n", query.values)


def columns_of(connection: Connection, query: Statement) -> list[str]:
    """Without running it."""
    inner = bound(_own_lines(query), connection).columns().subquery("extracted")
    with connection.execute(_EVERYTHING.select_from(inner).where(false())) as result:
        return list(result.keys())


def shares_of(connection: Connection, query: Statement, threads: tuple[int, str] | None) -> list[Executable]:
    """Queries that together give each row once. The first and the last are open-ended, and the first has the nulls."""
    whole = bound(_own_lines(query), connection)
    if threads is None:
        return [whole]
    (count, by), names = threads, columns_of(connection, query)
    if (name := next((each for each in names if each.lower() == by.lower()), None)) is None:
        raise Refusal(f'the query has no column "{by}" to split it by{hint(by, names)}')
    inner = whole.columns(column(name, NullType())).subquery("extracted")
    key = inner.c[name]
    total = connection.scalar(select(func.count(key))) or 0
    in_order = select(key).where(key.is_not(None)).order_by(key).limit(1)
    bounds = [connection.scalar(in_order.offset(total * number // count)) for number in range(1, count)]
    rows = _EVERYTHING.select_from(inner).order_by(key)
    if not bounds or not total:
        return [rows, *[rows.where(false())] * len(bounds)]
    middle = (rows.where(key >= low, key < high) for low, high in pairwise(bounds))
    return [rows.where(key.is_(None) | (key < bounds[0])), *middle, rows.where(key >= bounds[-1])]


class Stream:
    """The columns are known once it is made."""

    def __init__(self, connection: Connection, share: Any, query: Statement, layout: Layout) -> None:
        self._connection, self._share, self._layout = connection, share, layout
        self._result = None
        if is_psycopg(connection):
            self.names = columns_of(connection, query)
            # COPY writes a null that is alone in its row as a blank line, which readers skip.
            if layout.format is FileFormat.CSV and not layout.for_spreadsheet and len(self.names) > 1:
                return
            _read_exactly(connection.connection.driver_connection, layout)
        # SQLite streams by itself. Asked to stream, SQLAlchemy reads ahead, and its own rows double the cost.
        self._is_direct = connection.dialect.driver == "pysqlite"
        options = {} if self._is_direct else {"stream_results": True, "max_row_buffer": _BATCH}
        self._result = connection.execute(share, execution_options=options)
        if not self._result.returns_rows:
            raise Refusal("the <query> gives no rows; write a SELECT")
        self.names = list(self._result.keys())

    def close(self) -> None:
        if self._result is not None:
            self._result.close()

    def texts(self, writer: Writer) -> Generator[tuple[str, int], None, None]:
        """Each with the number of its rows."""
        if self._result is None:
            yield from self._copied()
            return
        source = self._result.cursor if self._is_direct else self._result
        before = 0
        while rows := source.fetchmany(_BATCH):
            try:
                yield writer.text_of(rows), len(rows)
            except BadValue as error:
                raise Refusal(f"row {before + error.row + 1:,}, {error}") from None
            before += len(rows)

    def _copied(self) -> Iterator[tuple[str, int]]:
        compiled = self._share.compile(dialect=self._connection.dialect, compile_kwargs={"render_postcompile": True})
        command = f"COPY ({compiled}) TO STDOUT (FORMAT csv, DELIMITER %(copy_delimiter)s)"
        driver: Any = self._connection.connection.driver_connection
        values = {**compiled.params, "copy_delimiter": self._layout.delimiter or ","}
        with driver.cursor() as cursor, cursor.copy(command, values):
            lines = _copy_lines(driver.pgconn)
            while batch := list(islice(lines, _BATCH)):
                is_crlf = self._layout.line_end is LineEnd.CRLF
                text = b"\r\n".join([*(line[:-1] for line in batch), b""]) if is_crlf else b"".join(batch)
                yield text.decode(driver.info.encoding), len(batch)


def _read_exactly(driver: Any, layout: Layout) -> None:
    """As Python's values, a month would become 30 days, and a number in JSON would lose digits."""
    from psycopg.types.string import TextLoader

    class OneLineOfJson(TextLoader):
        def load(self, data: Any) -> Any:
            return msgspec.Raw(re.sub("[\r\n]", " ", str(super().load(data))))

    is_json = layout.format is FileFormat.JSONL
    for kind in driver.adapters.types:
        if kind.name in ("json", "jsonb"):
            driver.adapters.register_loader(kind.oid, OneLineOfJson if is_json else TextLoader)
        elif kind.name == "interval" or kind.name.endswith("range"):
            driver.adapters.register_loader(kind.oid, TextLoader)
        if kind.array_oid and not is_json:
            driver.adapters.register_loader(kind.array_oid, TextLoader)


def _copy_lines(libpq: Any) -> Iterator[memoryview]:
    """Straight from libpq, since psycopg's own iteration costs more for each row than the server does."""
    from psycopg import errors, pq

    while (taken := libpq.get_copy_data(1))[0] >= 0:
        if taken[0]:
            yield taken[1]
        else:
            wait_until_readable([libpq.socket], [], [])
            libpq.consume_input()
    for result in list(iter(libpq.get_result, None)):
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise errors.error_from_result(result)
