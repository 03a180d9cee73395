"""Empty stores without running the migrations."""

import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import psycopg

from orchestrator.model.clock import Clock
from orchestrator.store.database import Store


@cache
def _empty_sqlite_store():
    with tempfile.TemporaryDirectory() as folder:
        Store(str(path := Path(folder) / "store.db"), Clock(), create=True).close()
        return path.read_bytes()


def lay_sqlite_store(path):
    """What the migrations would make there, unless the store's folder has been used before."""
    content = _empty_sqlite_store()
    with suppress(FileExistsError):
        path.parent.mkdir(mode=0o700, parents=True)
        path.touch(0o600)
        path.write_bytes(content)


class PostgresStores:
    """Creating a database costs more than most tests do, so that of the last test is emptied and used again."""

    # A test that drops, alters or restores anything changes this, and its database is not used again.
    _CATALOG = """
        SELECT (SELECT array_agg((oid, xmin)::text ORDER BY oid) FROM pg_class),
               (SELECT array_agg(version_num) FROM alembic_version),
               (SELECT count(*) FROM pg_db_role_setting JOIN pg_database ON oid = setdatabase
                WHERE datname = current_database())
    """
    _OTHER_SESSIONS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
    _MOST_BYTES = 2_000_000

    def __init__(self, server):
        self._server = server
        Store(url := server.new_database(), Clock(), create=True).close()
        self._template = url.rpartition("/")[2]
        with psycopg.connect(url) as connection:
            tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
            (self._control,) = connection.execute("SELECT row_to_json(control)::text FROM control").fetchone()
        self._emptying = "".join(f"DELETE FROM {name};" for (name,) in tables if name != "alembic_version")
        self._url = self._connection = self._catalog = None

    def take(self):
        """The URL of an empty store. There is one at a time."""
        if not (self._connection and self._empty()):
            self.close()
            self._url = self._server.new_database(self._template)
            self._connection = psycopg.connect(self._url, autocommit=True)
            self._catalog = self._connection.execute(self._CATALOG).fetchone()
        return self._url

    def close(self):
        if self._connection:
            self._connection.close()
            self._connection = None

    def _empty(self):
        run = self._connection.execute
        with suppress(psycopg.Error):
            if run(self._OTHER_SESSIONS).fetchone() != (0,) or run(self._CATALOG).fetchone() != self._catalog:
                return False
            if run("SELECT pg_total_relation_size('runs')").fetchone()[0] > self._MOST_BYTES:
                return False  # Nothing vacuums, so the deleted rows would slow the next tests.
            run(self._emptying)
            run("SELECT setval(oid, 1, false) FROM pg_class WHERE relkind = 'S'")
            run("INSERT INTO control SELECT * FROM json_populate_record(NULL::control, %s)", [self._control])
            return True
        return False
