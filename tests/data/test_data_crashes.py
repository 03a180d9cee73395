"""SIGKILL in the middle of an extract, an import and a slice."""

import gzip
from datetime import timedelta
from operator import itemgetter

import pytest

from orchestrator.model.runs import Thread, ThreadState
from orchestrator.node import rescue
from orchestrator.runs.threads import note_thread
from tests.support.api import Api
from tests.support.short_lease import SHORT_LEASE
from tests.support.site import orchestration
from tests.support.waiting import until
from tests.support.warehouse import Warehouse, extract, import_, sql

ROWS = 100_000
# It waits for a lock that the test holds, so that the kill is sure to come in the middle.
# That is near the last row, since a server cannot see a connection close behind data that it has yet to receive.
GATE = """CREATE FUNCTION wait(i integer) RETURNS integer LANGUAGE plpgsql AS $$ BEGIN
  IF i = 99990 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN i; END $$"""


@pytest.mark.faults
def test_each_is_rolled_back_cleaned_up_and_done_once_after_the_next_start(local, shared_postgres):
    warehouse = Warehouse(local, shared_postgres.new_database())
    warehouse.do(
        GATE,
        "CREATE TABLE t (i integer CHECK (wait(i) > 0))",
        "CREATE TABLE facts (day text)",
        "CREATE TABLE cleaned (work text)",
    )
    warehouse.put("in.csv", "i\n" + "".join(f"{number + 1}\n" for number in range(ROWS)))
    start = f"{local.clock.now() - timedelta(days=2):%Y-%m-%d}"
    load = sql(
        "CREATE TABLE {work_table} AS SELECT 1",
        "INSERT INTO facts VALUES (:slice_start)",
        "SELECT wait(99990)",
        more=(
            "<cleanup>DROP TABLE IF EXISTS {work_table}</cleanup>"
            "<cleanup>INSERT INTO cleaned VALUES ('{work_table}')</cleanup>"
        ),
    )
    local.write(
        warehouse.parts,
        orchestration(
            "OUT", extract(f"SELECT wait(i) FROM generate_series(1, {ROWS}) AS i", "out.csv.gz", manifestOption="Y")
        ),
        orchestration("IN", import_("in.csv")),
        orchestration("LOAD", f'<slices start="{start}" duration="P1D"/>', load),
    )
    with warehouse.engine.begin() as gate:
        gate.exec_driver_sql("SELECT pg_advisory_xact_lock(1)")
        node = local.spawn()
        local.cli("start", "OUT")
        local.cli("start", "IN")
        waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
        until(lambda: warehouse.rows(waiting) == [(3,)], 60)
        assert len(local.json("threads", "--in-progress")) == 3
        node.kill()
        until(lambda: warehouse.rows(waiting) == [(0,)])
    assert [name for name in warehouse.names() if not name.startswith(".")] == ["in.csv"]
    assert warehouse.rows("SELECT i::text FROM t UNION ALL SELECT day FROM facts") == []
    local.timing = SHORT_LEASE
    api = Api(local)
    until(lambda: local.count("state = 'succeeded'") == 4, 90)
    assert warehouse.names() == ["OUT_2_1.manifest.json", "in.csv", "out.csv.gz"]
    assert gzip.decompress((warehouse.folder / "out.csv.gz").read_bytes()).count(b"\n") == ROWS + 1
    assert warehouse.rows(
        "SELECT count(*) FROM t UNION ALL SELECT count(*) FROM facts UNION ALL SELECT count(DISTINCT work) FROM cleaned"
    ) == [(ROWS,), (2,), (3,)]
    assert itemgetter("state", "records")(api.get("threads?identifier=OUT")["items"][0]) == (
        "done",
        ROWS,
    )
    assert (api.get("threads?in_progress=true")["items"], api.get("loads/LOAD/proof")["slices"]) == ([], 2)


def test_only_an_attempt_that_had_begun_to_commit_is_in_doubt_and_a_dead_nodes_worker_may_not(desk):
    desk.deploy('<Database name="db"><url>sqlite:///db</url></Database>', orchestration("JOB", sql("DELETE FROM t")))
    desk.cli("start", "JOB")
    desk.cli("start", "JOB")
    committing, working = desk.claim()
    thread = Thread(1, "statements", ThreadState.COMMITTING)
    assert desk.do(lambda tx, _: note_thread(tx, committing, thread))
    desk.do(rescue.declare_dead, "node", 0)
    assert desk.states() == ["unknown", "queued"]
    assert not desk.do(lambda tx, _: note_thread(tx, working, thread))
