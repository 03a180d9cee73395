"""Connections to users' databases. Each kind of database has one backend class for what differs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache

from sqlalchemy import Engine, make_url
from sqlalchemy.exc import DBAPIError

from orchestrator.data.addresses import DRIVERS, DatabaseAddress, kind_of_database
from orchestrator.data.backends.base import DataBackend
from orchestrator.data.failures import Unreachable, said_by
from orchestrator.model.problems import Refusal


def _backend_class(kind: str) -> type[DataBackend]:
    if kind == "sqlite":
        from orchestrator.data.backends.sqlite import SqliteBackend

        return SqliteBackend
    if kind == "postgresql":
        from orchestrator.data.backends.postgresql import PostgresqlBackend

        return PostgresqlBackend
    if kind == "mysql":
        from orchestrator.data.backends.mysql import MysqlBackend

        return MysqlBackend
    from orchestrator.data.backends.other import OtherBackend

    return OtherBackend


@lru_cache(maxsize=32)
def _engine(address: DatabaseAddress) -> tuple[Engine, type[DataBackend]]:
    url, kind = make_url(address.url), kind_of_database(address.url)
    if driver := DRIVERS.get(kind):
        url = url.set(drivername=f"{url.get_backend_name()}+{driver.module}")
    try:
        backend = _backend_class(kind)
        return backend.engine_for(url.set(password=address.password) if address.password else url, address), backend
    except ImportError as error:
        needed = f"this package's extra `{driver.extra}`" if driver else f"the Python package {error.name}"
        raise Refusal(f'the database "{address.name}" needs {needed}; install it') from None


@contextmanager
def connected(address: DatabaseAddress, *, autocommit: bool = False) -> Iterator[DataBackend]:
    """Connects to the database. Whatever is not committed by the end of the block is rolled back."""
    engine, backend_class = _engine(address)
    try:
        connection = engine.connect()
    except DBAPIError as error:
        raise Unreachable(f'cannot connect to the database "{address.name}": {said_by(error)}') from None
    with closing(backend_class(connection, address)) as backend:
        if autocommit:
            connection.execution_options(isolation_level="AUTOCOMMIT")
        yield backend
