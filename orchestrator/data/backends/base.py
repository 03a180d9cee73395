"""What data jobs need from a database, with default implementations that use only the DB-API."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import URL, Connection, Engine, NullPool, TextClause, bindparam, create_engine, inspect, text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.types import NullType

from orchestrator.data.addresses import OWN_URL_OPTIONS, DatabaseAddress, Statement
from orchestrator.data.columns.base import ColumnType
from orchestrator.data.layouts import Layout
from orchestrator.model.fields import to_json
from orchestrator.model.problems import Refusal, hint, quoted

BATCH = 2000
Rows = Sequence[Sequence[Any]]
Values = list[list[Any]]
"""For each column its converted texts, with None for null."""


@dataclass(frozen=True, eq=False)
class TableColumn:
    name: str
    type: ColumnType
    is_nullable: bool
    has_default: bool


@dataclass(frozen=True)
class Table:
    schema: str | None
    name: str
    columns: list[TableColumn]


class TableSchema(NamedTuple):
    schema: str
    is_visible: bool
    """Whether the table is found without naming its schema."""


class CsvLines(NamedTuple):
    """Rows that the database has written as CSV itself."""

    text: str
    rows: int


class Result(NamedTuple):
    names: list[str]
    batches: Generator[Any, None, None]
    """The batches, each either `Rows` or `CsvLines`."""


class DataBackend:
    takes_csv = False
    """Whether `copy_csv` can be used."""
    has_kept_changes = False
    """Whether a rollback has left something behind."""
    rows_not_stored = 0
    """Inserted rows that the database has not counted."""

    def __init__(self, connection: Connection, address: DatabaseAddress) -> None:
        self.connection, self.address = connection, address
        self._cleanups = ExitStack()
        self.driver: Any = connection.connection.driver_connection
        self.errors: tuple[type[Exception], ...] = SQLAlchemyError, connection.dialect.loaded_dbapi.Error, OverflowError

    @classmethod
    def engine_for(cls, url: URL, address: DatabaseAddress, **options: Any) -> Engine:
        """An engine without a pool, so that no run sees another run's temporary tables or settings."""
        url = url.difference_update_query([name for name in url.query if name.lower() in OWN_URL_OPTIONS])
        options = {name: value for name, value in options.items() if name not in url.query}
        return create_engine(url, poolclass=NullPool, connect_args=options, hide_parameters=True)

    def close(self) -> None:
        with suppress(*self.errors), closing(self.connection):
            self._cleanups.close()

    def is_lost(self, error: Exception) -> bool:
        cause: Any = getattr(error, "orig", None) or error
        return self.connection.invalidated or self.connection.dialect.is_disconnect(cause, self.driver, None)

    def roll_back(self) -> None:
        """Rolls back, even after a failed commit, when SQLAlchemy would leave the transaction open."""
        with suppress(*self.errors):
            self.connection.rollback()
            self.driver.rollback()

    def rolls_back(self, statements: Sequence[Statement]) -> bool:
        """Whether the statements can be rolled back. Many databases commit implicitly for DDL or in a procedure."""
        return False

    def sign(self, mark: str, thread: int) -> None:
        """Lets `end_sessions` find this connection."""

    def end_sessions(self, mark: str) -> None:
        """Stops the statements that a killed worker has left running."""

    def value_for(self, value: Any) -> Any:
        """The value to bind. A datetime is bound as wall-clock time in the orchestration's zone."""
        if isinstance(value, datetime):
            return value.replace(tzinfo=None)
        return to_json(value).decode() if isinstance(value, dict) else value

    def bound(self, statement: Statement) -> TextClause:
        """Binds the values. Text has no type, so the database reads it as a literal. A list serves `IN :name`."""
        listed = set(re.findall(r"(?i)\bin\s+:(\w+)", statement.text))

        def parameter(name: str, value: Any) -> Any:
            if not isinstance(value, list) and name not in listed:
                return bindparam(name, self.value_for(value), type_=NullType())
            values = list(map(self.value_for, value if isinstance(value, list) else [value]))
            return bindparam(name, values, type_=NullType(), expanding=True)

        return text(statement.text).bindparams(*(parameter(*each) for each in statement.values.items()))

    def compiled(self, clause: Any) -> tuple[str, Any]:
        """SQL and values for the driver's cursor. SQLAlchemy's hides later results' errors and doubles row costs."""
        self.begin()
        compiled = clause.compile(dialect=self.connection.dialect)
        state = compiled.construct_expanded_state()
        return state.statement, state.positional_parameters if compiled.positional else dict(state.parameters)

    def begin(self) -> None:
        if not self.connection.in_transaction():
            self.connection.begin()

    def fetch(self, query: str, **values: Any) -> Sequence[Any]:
        return self.connection.execute(text(query), values).all()

    def execute(self, statement: Statement) -> int:
        """Returns the number of changed rows. Every result is read, since any of them may bring an error."""
        changed, returns_changes = 0, re.search(r"(?i)\bRETURNING\b", statement.text)
        with closing(self.driver.cursor()) as cursor:
            cursor.execute(*self.compiled(self.bound(statement)))
            while True:
                if cursor.description is None:
                    changed += max(cursor.rowcount, 0)
                else:
                    returned = sum(map(len, batches_of(cursor)))
                    changed += returned if returns_changes else 0
                if not self.next_result(cursor):
                    return changed

    def next_result(self, cursor: Any) -> bool:
        return bool(cursor.nextset())

    def only_read(self) -> None:
        """From here on, all queries see one state of the data, and any write is refused."""

    def share_snapshot(self) -> str | None:
        """A name by which other connections can see the same state of the data, or None if that is unsupported."""
        return None

    def join_snapshot(self, name: str) -> None:
        raise NotImplementedError

    def query(self, clause: Any, layout: Layout, *, may_give_lines: bool) -> Result:
        """Streams the query's rows, with values in the form that suits the layout."""
        cursor = self.driver.cursor()
        cursor.execute(*self.compiled(clause))
        return Result(self.names_in(cursor), self.only_result(cursor))

    def names_in(self, cursor: Any) -> list[str]:
        while cursor.description is None:
            if not self.next_result(cursor):
                raise Refusal("the <query> gives no rows; write a SELECT")
        dialect = self.connection.dialect
        return [
            dialect.normalize_name(each[0]) if dialect.requires_name_normalize else each[0]
            for each in cursor.description
        ]

    def only_result(self, cursor: Any) -> Generator[Rows, None, None]:
        yield from batches_of(cursor)
        while self.next_result(cursor):
            if cursor.description is not None:
                raise Refusal("the <query> gives several results, and a file holds one; write a query for each")
        cursor.close()

    def find_table(self, written: str) -> Table:
        parts = [each.strip('"`[]') for each in re.findall(r'"[^"]*"|`[^`]*`|\[[^]]*]|[^.]+', written)]
        schema, name, inspector = ".".join(parts[:-1]), "".join(parts[-1:]), inspect(self.connection)
        schema = "" if schema.lower() == (inspector.default_schema_name or "").lower() else schema
        if schema and (schemas := _alike(schema, inspector.get_schema_names())):
            schema = schemas[0]
        known = [*inspector.get_table_names(schema or None), *inspector.get_view_names(schema or None)]
        if not (found := _alike(name, known)):
            raise Refusal(f"the database has no table {quoted(written)}{hint(name, known)}")
        return Table(schema or None, found[0], self.columns_of(schema or None, found[0]))

    def place_of(self, schema: str | None, name: str) -> TableSchema:
        """Where a table really is, or would be created."""
        default = self.connection.dialect.default_schema_name or ""
        return TableSchema(schema or default, schema in (None, default))

    def columns_of(self, schema: str | None, name: str) -> list[TableColumn]:
        raise NotImplementedError

    def prepare_to_load(self, table: Table) -> None:
        """Refuses a table that cannot roll back, and makes the database refuse values that it would alter."""

    def check_rolls_back(self, schema: str | None, name: str) -> None:
        pass

    def columns_at_fault(self, table: Table, error: Exception) -> list[str]:
        """The columns that caused an error whose own text names none."""
        return []

    def quoted_name(self, schema: str | None, name: str) -> str:
        """The quoted name, with each % doubled if the driver needs that."""
        return ".".join(map(self.connection.dialect.identifier_preparer.quote, filter(None, (schema, name))))

    def target(self, table: Table, columns: Sequence[TableColumn]) -> str:
        names = ", ".join(self.quoted_name(None, column.name) for column in columns)
        return f"{self.quoted_name(table.schema, table.name)} ({names})"

    @contextmanager
    def as_a_whole(self) -> Iterator[None]:
        """Inside this block rows are loaded in the fastest way, so an error may come later than its batch."""
        yield

    def insert(self, table: Table, columns: Sequence[TableColumn], values: Values) -> None:
        raise NotImplementedError

    def copy_csv(self, table: Table, columns: Sequence[TableColumn], delimiter: str, lines: str) -> None:
        raise NotImplementedError


def _alike(name: str, known: list[str]) -> list[str]:
    """The known names that match when case is ignored, with the exact match first."""
    return sorted((each for each in known if each.lower() == name.lower()), key=lambda each: each != name)


def batches_of(cursor: Any) -> Generator[Rows, None, None]:
    while rows := cursor.fetchmany(BATCH):
        yield rows


def in_python(column: TableColumn, values: list[Any]) -> list[Any]:
    convert = column.type.in_python
    return [None if each is None else convert(each) for each in values]
