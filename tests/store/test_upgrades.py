"""A store that an earlier release wrote opens whole, and goes on working."""

import base64
import json
import os
import sqlite3
import threading
import time
from contextlib import closing

import pytest
from sqlalchemy import MetaData, func, select, text

from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.runs.idempotency import CallKey, once
from orchestrator.runs.polls import record_polls, take_polls
from orchestrator.store.backends import backend_for
from orchestrator.store.migrations import migrate
from tests.support.batches import statuses
from tests.support.desk import Desk
from tests.support.features import succeed_in_turn
from tests.support.site import DATA, REQUESTS, Site, orchestration, request, rest
from tests.support.waiting import until


def restore(location, version, then=None, scene=""):
    """Returns what that release's commands printed of it."""
    saved = json.loads((DATA / f"store-{version}{scene}.json").read_text())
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
        if then:
            connection.execute(text(then))
    engine.dispose()
    return saved["seen"]


def with_the_old_keys(now, seen):
    pairs = zip(seen.values(), now, strict=True)
    return [[{name: new[name] for name in old} for old, new in zip(*pair, strict=True)] for pair in pairs]


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_a_store_of_the_first_format(folder, store, shared_postgres):
    location = shared_postgres.new_database() if store == "postgresql" else str(folder / "old.db")
    seen = restore(location, "0001")
    # Why a run waits is worked out when it is shown, and this one has nothing in its way.
    seen["runs"][1]["reason"] = "about to start"
    desk = Desk(folder, location, node=None)
    try:
        now = desk.runs(), desk.json("audit"), desk.json("rejected", "list"), desk.show(2)["history"]
        assert with_the_old_keys(now, seen) == list(seen.values())
        desk.send(request(N=1), ids=["a"])
        assert [claim.run_id for claim in desk.tick(to="2027-01-04T12:00")] == [2]
        desk.cli("resume", "TIMED")
        assert [claim.identifier for claim in desk.claim()] == ["TIMED"]
    finally:
        desk.close()


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_a_store_of_the_fifth_format_tracks_on_keeps_its_pause_and_knows_its_files(
    folder, store, shared_postgres, server
):
    location = shared_postgres.new_database() if store == "postgresql" else str(folder / "old.db")
    seen = restore(location, "0005")
    site = Site(folder, server.url, db=location)
    try:
        now = site.runs(), site.json("audit"), site.json("rejected", "list"), site.show(1)["history"]
        assert with_the_old_keys(now, seen) == list(seen.values())
        os.utime(site.put("in/go.flag", "1"), (1e9, 1e9))
        site.put("in/new.flag", "1")
        watch = orchestration("FILE", '<on_file stable="PT0.2S">in/*.flag</on_file>', rest())
        held = orchestration("HELD", rest(), attributes='tags="renamed"')
        site.serve(watch, held, attributes='timezone="UTC" keep_history="P9000D"')
        until(lambda: site.count("true", "arrived_files") == 2)
        assert [run["fields"]["File"].rpartition("/")[2] for run in site.ended(2, "FILE")] == ["go.flag", "new.flag"]
        # Its revision has a calendar that a file may no longer have, and its server is not there.
        until(lambda: "no connection" in site.show(1)["reason"])
        assert [run["state"] for run in site.runs()[:2]] == ["running", "queued"]
    finally:
        site.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def in_work(request, folder, shared_postgres):
    """What 0.2.0 left in the middle of a batch, a load and three runs with exits, and what its commands printed."""
    location = shared_postgres.new_database() if request.param == "postgresql" else str(folder / "old.db")
    seen = restore(location, "0005", scene="-in-work")
    with closing(Desk(folder, location, node=None)) as desk:
        yield desk, seen


def test_a_store_in_the_middle_of_work_opens_whole(in_work):
    desk, seen = in_work
    jobs, slices = desk.json("batch", "jobs", "RSP"), desk.json("slices", "list", "LOAD")
    now = desk.runs(), jobs, slices, desk.json("user", "list"), desk.json("audit")
    assert with_the_old_keys(now, seen) == list(seen.values())
    assert once(desk.store, CallKey.of("ops", "key-1", b"request"), lambda _: b"done again") == b"answer"


def test_the_runs_of_an_earlier_release_are_found_and_reported(in_work):
    desk, seen = in_work
    of_the_order = {run["id"] for run in seen["runs"] if run["fields"].get("Order") == "7"}
    assert of_the_order
    assert of_the_order <= {run["id"] for run in desk.json("runs", "--field", "Order=7")}
    assert desk.json("runs", "--field", "Order=8") == []
    assert sum(row["runs"] for row in desk.json("report", "--since", "P300D")) == len(seen["runs"])
    [entry] = seen["audit"][:1]
    assert entry["id"] in [each["id"] for each in desk.json("audit", "--action", entry["action"])]


def test_runs_between_their_exits_go_on_after_an_upgrade(in_work):
    desk, _ = in_work
    desk.move(hours=2)  # Past their `start_within`.
    desk.cli("retry", 13)
    succeed_in_turn(desk)
    assert [run["state"] for run in desk.runs("ORDER")] == ["succeeded"] * 9
    assert [run["fields"] for run in desk.runs("SHIP")] == [{"Order": "7", "Sum": "19.90"}] * 2 + [{}]
    assert desk.count("policy = 'exits'", "steps") == 0


def test_a_batch_and_its_load_go_on_within_their_throttle_after_an_upgrade(in_work):
    desk, _ = in_work
    desk.move(hours=2)
    desk.cli("batch", "retry", "RSP", "BROKEN")
    succeed_in_turn(desk)
    [poll] = desk.do(lambda tx, _: take_polls(tx, "node", ["server"], lambda _: 9))
    assert poll.job_id == "J7"
    desk.do(record_polls, [(poll, Outcome(State.SUCCEEDED, "done"))])
    assert succeed_in_turn(desk) == [["WORK action"]] * 3
    assert (desk.show(1)["state"], set(statuses(desk).values())) == ("succeeded", {"Completed"})
    assert [each["state"] for each in desk.json("slices", "list", "LOAD")] == ["succeeded"] * 4


def test_an_alert_of_the_last_release_raises_no_alert_if_it_fails(in_work):
    desk, _ = in_work
    desk.finish([claim for claim in desk.claim() if claim.identifier == "TELL"], State.FAILED)
    assert desk.count("true", "incidents") == 0


def test_a_stream_that_the_last_release_has_read_is_read_on_from_when_that_stopped(brokered, server):
    def publish(number):
        with brokered.rabbit.channel() as channel:
            channel.confirm_delivery()
            channel.basic_publish("", REQUESTS, request(N=number))

    brokered.rabbit.declare(REQUESTS, **{"x-queue-type": "stream"})
    publish(1)
    stopped = int(time.time()) + 1
    brokered.db = str(brokered.folder / "old.db")
    restore(brokered.db, "0005", then=f"UPDATE nodes SET state = 'stopped', heartbeat_at = {(stopped - 3) * 10**6}")
    until(lambda: time.time() > stopped)
    publish(2)
    brokered.serve(orchestration("JOB", rest()))
    assert [run["fields"] for run in until(lambda: brokered.runs("JOB", "--state", "succeeded"))] == [{"N": "2"}]


def test_a_store_is_not_migrated_under_a_node_of_the_last_release(local):
    local.db = str(local.folder / "old.db")
    restore(local.db, "0005")
    restore(backup := str(local.folder / "backup.db"), "0005")
    has_stopped = threading.Event()

    def beat():
        with closing(sqlite3.connect(local.db, isolation_level=None)) as store:
            now = int(time.time() * 10**6)
            store.execute("UPDATE nodes SET state = 'alive', beats = beats + 1, heartbeat_at = ?", [now])

    def keep_beating():
        while not has_stopped.wait(0.5):
            beat()

    beat()
    (node := threading.Thread(target=keep_beating)).start()
    try:
        for command in (["status"], ["store", "restore", backup]):
            assert "stop every node before" in local.cli(*command, exit_code=1).stderr
    finally:
        has_stopped.set()
        node.join()
    assert local.runs()
