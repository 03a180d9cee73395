"""Puts batches of a file into a table, by the fastest way that its database has."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from sqlalchemy import JSON, Column, Connection, MetaData, Table, inspect

from orchestrator.data.cells import CellType, cell_type
from orchestrator.data.databases import is_psycopg
from orchestrator.data.failures import BadLine
from orchestrator.data.layouts import Layout
from orchestrator.data.reading import Batch, PlainCsv
from orchestrator.model.markup import local_name
from orchestrator.model.problems import Refusal, hint, quoted

_MOST_SQLITE_VALUES = 4000
_COPY_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", local_name(name).casefold())


def find_table(connection: Connection, written: str) -> Table:
    schema, _, name = written.replace('"', "").rpartition(".")
    inspector = inspect(connection)
    schema = "" if schema.lower() == (inspector.default_schema_name or "").lower() else schema
    known = [*inspector.get_table_names(schema or None), *inspector.get_view_names(schema or None)]
    found = name if name in known else next((each for each in known if each.lower() == name.lower()), None)
    if found is None:
        raise Refusal(f"the database has no table {quoted(written)}{hint(name, known)}")
    return Table(found, MetaData(), schema=schema or None, autoload_with=connection, resolve_fks=False)


class Filler:
    def __init__(self, connection: Connection, table: Table, layout: Layout) -> None:
        self._connection, self._table = connection, table
        self._exact: dict[str, Column[Any] | None] = {column.name: column for column in table.columns}
        self._loose = {_folded(name): column for name, column in self._exact.items()}
        formats = {}
        for each in layout.columns:
            column = None if each.is_ignored else self._exact.get(each.name, self._loose.get(_folded(each.name)))
            if column is None and not each.is_ignored:
                raise Refusal(
                    f"the table {table.name} has no column {quoted(each.name)}{hint(each.name, table.c.keys())}"
                )
            self._exact[each.header] = self._loose[_folded(each.header)] = column
            formats[column.name if column is not None else ""] = each.format
        type_of = partial(cell_type, is_sqlite=connection.dialect.name == "sqlite")
        self._types = {each.name: type_of(each, layout.decimal, formats.get(each.name)) for each in table.columns}
        self._plans: dict[tuple[str, ...], list[tuple[int, Column[Any]]]] = {}
        self._stream: ExitStack | None = None
        self._copying: tuple[str, Any] | None = None

    def is_known(self, name: str) -> bool:
        return _folded(name) in self._loose

    def holds_json(self, name: str) -> bool:
        """SQLite has only text, which may hold JSON or not."""
        column = self._exact.get(name, self._loose.get(_folded(name)))
        return column is not None and isinstance(column.type, JSON) and self._connection.dialect.name != "sqlite"

    def null_if_left_out(self, names: Collection[str]) -> dict[str, None]:
        columns = {name: self._loose.get(_folded(name)) for name in names}
        if len(set(map(_folded, names))) < len(names):
            return {}
        return dict.fromkeys(
            name
            for name, column in columns.items()
            if column is not None and column.nullable and column.server_default is None and not column.primary_key
        )

    def prepared(self, batch: Batch) -> tuple[list[Column[Any]], list[list[Any]]]:
        """The table's columns that it fills, and the values of each."""
        if batch.names not in self._plans:
            self._plans = {batch.names: self._plan(batch)}
        plan, width = self._plans[batch.names], len(batch.names)
        for position in (position for position, name in enumerate(batch.names) if not name.strip()):
            for row, cell in enumerate(batch.cells[position::width]):
                if cell and cell.strip():
                    raise BadLine(batch.line_of(row), f"value {position + 1} stands in a column that has no header")
        values = [self._values(batch, position, column) for position, column in plan]
        return [column for _, column in plan], values

    def _plan(self, batch: Batch) -> list[tuple[int, Column[Any]]]:
        plan: dict[str, tuple[int, Column[Any]]] = {}
        for position, name in enumerate(batch.names):
            if name.strip() and not self.is_known(name):
                fix = f'; map it with <column name="..." header="{local_name(name)[:60]}"/>, or give that ignore="true"'
                known = hint(local_name(name), self._table.c.keys())
                raise BadLine(batch.line_of(0), f"the table {self._table.name} has no such column{known}{fix}", name)
            column = self._exact.get(name, self._loose.get(_folded(name)))
            if column is not None and plan.setdefault(column.name, (position, column))[0] != position:
                raise BadLine(batch.line_of(0), "this column is there twice", name)
        return list(plan.values())

    def _values(self, batch: Batch, position: int, column: Column[Any]) -> list[Any]:
        kind, values = self._types[column.name], batch.cells[position :: len(batch.names)]
        is_full = all(values)
        if not kind.is_ready(values if is_full else [each or "" for each in values]):
            values, is_full = self._converted(batch, position, kind, values), False
        keeps_empty = kind.is_text and (batch.has_nulls or not column.nullable)
        return values if is_full or keeps_empty else [None if each == "" else each for each in values]

    @staticmethod
    def _converted(batch: Batch, position: int, kind: CellType, texts: list[Any]) -> list[Any]:
        values: list[Any] = []
        try:
            for text in texts:
                values.append(kind.convert(text) if text and (kind.is_text or text.strip()) else text and "")
        except ValueError as error:
            raise BadLine(batch.line_of(len(values)), str(error), local_name(batch.names[position])) from None
        return values

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Meanwhile PostgreSQL works on one batch while the next is read. An error then does not say in which."""
        with ExitStack() as self._stream:
            try:
                yield
            finally:
                self._stream = self._copying = None

    def plain_line(self, names: tuple[str, ...], delimiter: str) -> str | None:
        columns = [column for _, column in self._plan(Batch(names, [], lambda _: 1))]
        if not self._stream or len(columns) < max(len(names), 2):
            return None
        sign, cells = re.escape(delimiter), []
        for column in columns:
            kind = self._types[column.name]
            plain = rf'[^"{sign}\r\n\0]++|"(?:[^"\r\n\0]++|"")++"' if kind.is_text else kind.plain
            if not plain or delimiter in "+-: ":
                return None
            cells.append(f"(?:{plain}){'?+' * bool(column.nullable)}")
        return rf'(?![{sign}" \t]*+\r?\n){sign.join(cells)}'

    def take(self, batch: Batch | PlainCsv) -> int:
        """Returns the number of its rows."""
        if isinstance(batch, Batch):
            self.insert(*self.prepared(batch))
            return len(batch.cells) // (len(batch.names) or 1)
        columns = [column for _, column in self._plans[batch.names]]
        self._copy(columns, f"(FORMAT csv, DELIMITER E'\\x{ord(batch.delimiter):02x}')", batch.text)
        return batch.count

    def insert(self, columns: Sequence[Column[Any]], values: list[list[Any]]) -> None:
        if not values or not values[0]:
            return
        if is_psycopg(self._connection):
            self._copy(columns, "", "\n".join(map("\t".join, zip(*map(_for_copy, values), strict=True))) + "\n")
        elif self._connection.dialect.driver == "pysqlite":
            self._insert_at_once(self._target(columns), values)
        else:
            self._insert_anywhere(columns, values)

    def _target(self, columns: Sequence[Column[Any]]) -> str:
        preparer = self._connection.dialect.identifier_preparer
        return f"{preparer.format_table(self._table)} ({', '.join(map(preparer.format_column, columns))})"

    def _copy(self, columns: Sequence[Column[Any]], options: str, text: str) -> None:
        command = f"COPY {self._target(columns).replace('%%', '%')} FROM STDIN {options}"
        driver: Any = self._connection.connection.driver_connection
        if not self._stream:
            with driver.cursor() as cursor, cursor.copy(command) as copy:
                copy.write(text)
            return
        if not self._copying or self._copying[0] != command:
            self._stream.close()
            self._copying = (
                command,
                self._stream.enter_context(self._stream.enter_context(driver.cursor()).copy(command)),
            )
        self._copying[1].write(text)

    def _insert_at_once(self, target: str, values: list[list[Any]]) -> None:
        """One statement with many rows, which SQLite takes at twice the rate of `executemany`."""
        width = len(values)
        cells: list[Any] = [None] * (width * len(values[0]))
        for position, column in enumerate(values):
            cells[position::width] = column
        driver: Any = self._connection.connection.driver_connection
        # Round numbers of rows divide a batch, so that every statement is the same and is prepared once.
        step = max(_MOST_SQLITE_VALUES // width // 250 * 250, _MOST_SQLITE_VALUES // width % 250, 1) * width
        for start in range(0, len(cells), step):
            some = cells[start : start + step]
            rows = ",".join([f"({','.join('?' * width)})"] * (len(some) // width))
            driver.execute(f"INSERT INTO {target} VALUES {rows}", some)

    def _insert_anywhere(self, columns: Sequence[Column[Any]], values: list[list[Any]]) -> None:
        converted = (
            [None if each is None else self._types[column.name].in_python(each) for each in some]
            for column, some in zip(columns, values, strict=True)
        )
        keys = [column.key for column in columns]
        rows = [dict(zip(keys, row, strict=True)) for row in zip(*converted, strict=True)]
        self._connection.execute(self._table.insert(), rows)


def _for_copy(values: list[Any]) -> list[str]:
    try:
        if "\\" not in (joined := "".join(values)) and joined.isprintable():
            return values
    except TypeError:
        pass
    return [
        "\\N" if each is None else f"\\\\x{each.hex()}" if isinstance(each, bytes) else each.translate(_COPY_ESCAPES)
        for each in values
    ]
