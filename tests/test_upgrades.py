"""A store that an earlier release wrote opens whole, and goes on working."""

import base64
import json

import pytest
from sqlalchemy import MetaData, func, select

from orchestrator.store.backends import backend_for
from orchestrator.store.migrations import migrate
from tests.support.desk import Desk
from tests.support.site import DATA, request


def restore(location, version):
    """Returns what that release's commands printed of it."""
    saved = json.loads((DATA / f"store-{version}.json").read_text())
    engine, old = backend_for(location).engine, MetaData()
    with engine.begin() as connection:
        migrate(connection, version)
        old.reflect(connection)
        for name, rows in saved["tables"].items():
            table = old.tables[name]
            connection.execute(table.delete())
            for row in rows:
                values = {
                    key: base64.b64decode(each["base64"]) if type(each) is dict else each for key, each in row.items()
                }
                connection.execute(table.insert(), values)
            if engine.name == "postgresql" and name in ("audit", "rejections"):
                connection.execute(select(func.setval(func.pg_get_serial_sequence(name, "id"), len(rows))))
    engine.dispose()
    return saved["seen"]


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_a_store_of_the_first_format(folder, store, shared_postgres):
    location = shared_postgres.new_database() if store == "postgresql" else str(folder / "old.db")
    seen = restore(location, "0001")
    # Why a run waits is worked out when it is shown, and this one has nothing in its way.
    seen["runs"][1]["reason"] = "about to start"
    desk = Desk(folder, location, node=None)
    try:
        now = desk.runs(), desk.json("audit"), desk.json("rejected", "list"), desk.show(2)["history"]
        for before, after in zip(seen.values(), now, strict=True):
            assert [{name: new[name] for name in old} for old, new in zip(before, after, strict=True)] == before
        desk.send(request(N=1), ids=["a"])
        assert [claim.run_id for claim in desk.tick(to="2027-01-04T12:00")] == [2]
        desk.cli("resume", "TIMED")
        assert [claim.identifier for claim in desk.claim()] == ["TIMED"]
    finally:
        desk.close()
