"""Connections to users' databases."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, TextClause, bindparam, create_engine, event, make_url, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.types import NullType

from orchestrator.data.addresses import DatabaseAddress, Statement
from orchestrator.data.failures import Unreachable, said_by
from orchestrator.model.fields import to_json
from orchestrator.model.problems import Refusal

# The action's own timeout ends a wait for the file's lock.
_SQLITE_WAIT_SECONDS = 86_400


@lru_cache(maxsize=32)
def _engine(address: DatabaseAddress) -> Engine:
    """Without a pool, so that no run finds another's temporary tables or settings."""
    url = make_url(address.url)
    url, options = url.set(password=address.password) if address.password else url, dict[str, Any]()
    if is_sqlite := url.get_backend_name() == "sqlite":
        url = url.set(database=os.path.join(address.folder, url.database or ""))
        options = {"isolation_level": None, "timeout": _SQLITE_WAIT_SECONDS}
    elif url.get_driver_name() == "psycopg" and "connect_timeout" not in url.query:
        options = {"connect_timeout": 10}
    try:
        engine = create_engine(url, poolclass=NullPool, connect_args=options, hide_parameters=True)
    except ImportError as error:
        raise Refusal(f'the database "{address.name}" needs the Python package {error.name}; install it') from None
    if is_sqlite:
        event.listen(engine, "begin", _begin_on_sqlite)
    return engine


def _begin_on_sqlite(connection: Connection) -> None:
    """The driver itself would leave CREATE TABLE outside the transaction."""
    options = connection.get_execution_options()
    if options.get("isolation_level") != "AUTOCOMMIT":
        connection.exec_driver_sql("BEGIN" if options.get("only_reads") else "BEGIN IMMEDIATE")


@contextmanager
def connected(address: DatabaseAddress, **options: Any) -> Iterator[Connection]:
    """What is not committed by the end is rolled back."""
    try:
        connection = _engine(address).connect()
    except DBAPIError as error:
        raise Unreachable(f'cannot connect to the database "{address.name}": {said_by(error)}') from None
    try:
        if connection.dialect.name == "postgresql":
            # Or the statement of a killed worker would run on, and keep its locks. Older servers lack the setting.
            with suppress(DBAPIError), connection.begin():
                connection.exec_driver_sql("SET client_connection_check_interval = 1000")
        yield connection.execution_options(**options)
    finally:
        with suppress(SQLAlchemyError):
            connection.close()


def errors_of(connection: Connection) -> tuple[type[Exception], ...]:
    """Also for calls that go straight to the driver."""
    return SQLAlchemyError, connection.dialect.loaded_dbapi.Error, OverflowError


def is_psycopg(connection: Connection) -> bool:
    return connection.dialect.driver == "psycopg"


def rolls_back_everything(connection: Connection) -> bool:
    """Other databases commit by themselves, around CREATE TABLE or inside a procedure."""
    return connection.dialect.name in ("sqlite", "postgresql")


def _spelt(moment: datetime, connection: Connection) -> str:
    """SQLite compares times as text, so midnight is the date alone, which sorts before its other spellings."""
    if connection.dialect.name == "postgresql":
        return moment.isoformat()
    wall = f"{moment:%Y-%m-%d %H:%M:%S}"
    return wall.removesuffix(" 00:00:00") if connection.dialect.name == "sqlite" else wall


def bound(statement: Statement, connection: Connection) -> TextClause:
    """Text goes without a type, so that the database reads it as it would a literal. A list serves `IN :name`."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(each) for each in value]
        if isinstance(value, datetime):
            return _spelt(value, connection)
        if isinstance(value, Decimal) and connection.dialect.name == "sqlite":
            return float(value)
        return to_json(value).decode() if isinstance(value, dict) else value

    listed = set(re.findall(r"(?i)\bin\s+:(\w+)", statement.text))

    def parameter(name: str, value: Any) -> Any:
        is_list = isinstance(value, list) or name in listed
        value = plain([value] if is_list and not isinstance(value, list) else value)
        return bindparam(name, value, type_=NullType(), expanding=is_list)

    return text(statement.text).bindparams(*(parameter(*each) for each in statement.values.items()))
