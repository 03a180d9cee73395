"""Takes a store back to an earlier moment, under its running nodes."""

import sqlite3
from contextlib import closing

import psycopg

from orchestrator.store.tables import all_tables
from tests.support.waiting import until


def snapshot(db):
    """Returns the function that restores it."""
    if "://" not in db:
        with closing(sqlite3.connect(db, timeout=30)) as live:
            live.backup(copy := sqlite3.connect(":memory:"))

        def restore():
            with closing(copy), closing(sqlite3.connect(db, timeout=30)) as live:
                copy.backup(live)

        return restore
    _for_each_table(db, 'CREATE TABLE earlier."{0}" AS TABLE "{0}"', before="CREATE SCHEMA earlier")
    return lambda: _for_each_table(db, 'DELETE FROM "{0}"; INSERT INTO "{0}" TABLE earlier."{0}"', after=_DROP)


_DROP = "DROP SCHEMA earlier CASCADE"


def _for_each_table(db, statement, before="", after=""):
    with psycopg.connect(db) as connection:
        connection.execute(f"LOCK control IN EXCLUSIVE MODE; {before}")
        connection.execute("; ".join([*map(statement.format, all_tables().tables), after]))


def on_hold(site):
    return until(lambda: [each["reason"] for each in site.status()["problems"] if each["kind"] == "store"])[0]
