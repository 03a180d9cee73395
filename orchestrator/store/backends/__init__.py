"""The little that differs between the two databases. Every query is written once, for both."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from threading import Event
from typing import Protocol

from sqlalchemy import URL, Connection, Engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from orchestrator.model.problems import Refusal
from orchestrator.store.backends.session import Session

_FORM = (
    "the store must be a file, sqlite:///path/to/file or postgresql://user:password@host/database, with %40 for an @ "
    "in the password; for several hosts, write postgresql://user@/database?host=one:5432&host=two:5432"
)
# Taken for a path, a mistyped URL would become a store of its own, beside the cluster's.
_MEANT_FOR_POSTGRES = re.compile(
    r"^\W*(jdbc:|postgres[\w+]*(:|//))|(^|\s)(host|dbname|password|service)\s*=", re.IGNORECASE
)


class Backend(Protocol):
    name: str
    """The store's location, without a password."""
    engine: Engine
    is_remote: bool
    """Whether statements take round trips."""
    poll_seconds: float
    """How often a node looks for commits of which it was not notified."""

    def prepare(self, *, create: bool) -> bool:
        """Returns False if there plainly is no store."""

    def session(self, connection: Connection) -> Session: ...

    def begin_migration(self, connection: Connection) -> None: ...

    def after_failed_write(self, error: DBAPIError) -> None: ...

    def notifications(self, until: Event) -> Iterator[str]:
        """Yields those that commits send, until the event is set. Some are missed while the store is away."""


def backend_for(location: str) -> Backend:
    """`location` is a URL, or the path of a SQLite file."""
    is_path = "://" not in location and not _MEANT_FOR_POSTGRES.search(location)
    try:
        url = URL.create("sqlite", database=location) if is_path else make_url(location)
    except (ArgumentError, ValueError):
        url = URL.create("unreadable")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        from orchestrator.store.backends.sqlite import Sqlite

        return Sqlite(os.path.abspath(url.database or ""))
    if url.get_backend_name() in ("postgresql", "postgres") and not _has_stray_password(location, url):
        try:
            from orchestrator.store.backends.postgres import Postgres
        except ImportError:
            raise Refusal("PostgreSQL needs psycopg; install this package with the extra `postgres`") from None
        with suppress(ArgumentError):
            return Postgres(url)
    raise Refusal(_FORM)


def _has_stray_password(location: str, url: URL) -> bool:
    """A sign that was not escaped puts a part of the password where messages would show it."""
    return location.count("@") > 1 or bool(re.search("[@=&]", (url.host or "") + (url.database or "")))
