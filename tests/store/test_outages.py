"""Which errors of the store are waited out, and which leave a commit in doubt."""

from contextlib import closing

import pytest
from sqlalchemy import insert, text
from sqlalchemy.exc import InternalError, OperationalError

from orchestrator.model.clock import Clock
from orchestrator.runs.tables import keys
from orchestrator.store.backends.sqlite_session import SqliteSession
from orchestrator.store.database import Store
from orchestrator.store.outages import OUTAGES, CommitInDoubt


def test_a_commit_that_fails_on_a_living_connection_is_in_doubt(tmp_path, monkeypatch):
    def fail(*_):
        raise OperationalError("COMMIT", None, Exception("disk I/O error"))

    store = Store(str(tmp_path / "store.db"), Clock(), create=True)
    monkeypatch.setattr(SqliteSession, "commit", fail)
    with closing(store), pytest.raises(CommitInDoubt, match="disk I/O error"), store.write() as tx:
        tx.change(insert(keys), key="a")


@pytest.mark.parametrize(("code", "expected"), [("XX000", OUTAGES), ("XX001", InternalError)])
def test_an_internal_error_of_postgresql_is_an_outage_but_a_corrupt_row_is_not(shared_postgres, code, expected):
    store = Store(shared_postgres.new_database(), Clock(), create=True)
    with closing(store), pytest.raises(expected, match="it broke"), store.write() as tx:
        tx.change(text(f"DO $$ BEGIN RAISE 'it broke' USING ERRCODE = '{code}'; END $$"))
