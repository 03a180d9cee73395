"""The little that differs between the two databases. Every query is written once, for both."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from sqlalchemy import URL, Connection, Engine, Insert, Update, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from orchestrator.model.problems import Refusal


class Backend(Protocol):
    name: str
    """Without a password."""
    engine: Engine

    def prepare(self, *, create: bool) -> bool:
        """False if there plainly is no store."""

    def begin_read(self, connection: Connection) -> None: ...

    def begin_write(self, connection: Connection) -> None: ...

    def begin_migration(self, connection: Connection) -> None: ...

    def after_failed_write(self, error: DBAPIError) -> None: ...

    def change_each(
        self, connection: Connection, statement: Insert | Update, rows: Sequence[Mapping[str, Any]]
    ) -> None:
        """The rows all have the same keys."""


def backend_for(location: str) -> Backend:
    """`location` is a URL, or the path of a SQLite file."""
    try:
        url = make_url(location) if "://" in location else URL.create("sqlite", database=location)
    except (ArgumentError, ValueError):
        url = URL.create("unreadable")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        from orchestrator.store.backends.sqlite import Sqlite

        return Sqlite(os.path.abspath(url.database or ""))
    if url.get_backend_name() in ("postgresql", "postgres") and "@" not in (url.host or "") + (url.database or ""):
        try:
            from orchestrator.store.backends.postgres import Postgres
        except ImportError:
            raise Refusal("PostgreSQL needs psycopg; install this package with the extra `postgres`") from None
        return Postgres(url)
    raise Refusal("the store must be a file, sqlite:///path/to/file or postgresql://user:password@host/database")
