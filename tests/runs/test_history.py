"""How much is kept and for how long; backups; and moving to PostgreSQL."""

import random
from datetime import timedelta
from itertools import product

import pytest
from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from orchestrator.model.runs import State
from orchestrator.runs import retention as pruning
from orchestrator.runs.history import RunFilter, list_runs
from tests.support.site import Site, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until

JOB = orchestration("JOB", rest(parameter("n", "N", "dynamic", default="0")))


def prune(desk, lived):
    with desk.store.write() as tx:
        cutoff, after = pruning.age_history(tx, lived) - timedelta(days=90), 0
        while (after := pruning.prune_runs(tx, cutoff, after)) is not None:
            pass
        while pruning.prune_the_rest(tx, cutoff):
            pass


def test_old_history_goes_but_what_needs_a_person_or_a_firings_key_stays(desk):
    timed = orchestration("TIMED", scheduler(scheduled_time="11:00", duration_in_days=365), rest())
    desk.deploy(JOB, timed, "<!-- first -->")
    desk.deploy(JOB, timed)
    prune(desk, timedelta())
    desk.send(*[request()] * 1200, b"<open/>", b"<discarded/>")
    desk.run_through(hours=1)
    desk.cli("rejected", "discard", 2)
    desk.send(*[request()] * 3)
    failed, unknown, _ = desk.tick()
    desk.finish([failed], State.FAILED)
    desk.finish([unknown], State.UNKNOWN)
    desk.move(days=89)
    desk.cli("start", "JOB", "N=1")
    prune(desk, timedelta(days=89))
    assert desk.count("true") == 1205
    desk.move(days=2)
    prune(desk, timedelta(days=2))
    assert desk.states() == ["unknown", "sending", "queued"]
    assert [desk.count("true", table) for table in ("rejections", "keys", "audit")] == [1, 3, 1]
    assert desk.count("revision_id = 1", "revision_sources") == 0
    assert "1 already sent" in desk.cli("backfill", "TIMED", "--from", "2027-01-01").stderr


def test_a_jump_of_the_clock_prunes_nothing(desk):
    desk.deploy(JOB)
    prune(desk, timedelta())
    for length in (0, -3650, 7300, -3650):
        desk.send(request())
        desk.run_through(days=length)
        prune(desk, timedelta(minutes=1))
    assert desk.count("true") == 4


def test_the_daemon_prunes_by_itself(local):
    local.serve(JOB, attributes='timezone="UTC" keep_history="PT2S"')
    local.cli("start", "JOB", "--wait")
    until(lambda: local.runs() == [])
    assert local.json("start", "JOB")[0]["id"] == 2


@pytest.mark.parametrize(
    ("level", "kept"), [("full", [True, True]), ("summary", [True, False]), ("minimal", [False, False])]
)
def test_a_level_says_how_much_of_a_success_is_kept_and_a_failure_keeps_all(desk, level, kept):
    desk.deploy(JOB.replace("</Orchestration>", f"<history>{level}</history></Orchestration>"))
    desk.send(request(N=1), request(N=2))
    for claim, state in zip(desk.tick(), (State.SUCCEEDED, State.FAILED), strict=True):
        desk.finish([claim], state, request="sent", reply="got", job_id="J")
    shown = [desk.show(number) for number in (1, 2)]
    assert [[bool(run["fields"]), bool(run["reply"]), run["job_id"]] for run in shown] == [
        [*kept, "J"],
        [True, True, "J"],
    ]


def test_a_backup_of_a_live_store_is_whole_and_runs_nothing_until_a_person_says_so(local, server, tmp_path):
    local.serve(JOB)
    local.send(*[request()] * 2000)
    until(lambda: len(server.received) > 50)
    local.cli("store", "backup", tmp_path / "copy.db")
    assert "already exists" in local.cli("store", "backup", tmp_path / "copy.db", exit_code=1).stderr
    until(lambda: len(server.received) == 2000)
    restored = Site(local.folder, db=str(tmp_path / "copy.db"))
    try:
        assert restored.count("true") + restored.count("true", "outbox") == 2000
        restored.serve()
        until(lambda: restored.count("true") == 2000)
        assert "paused" in restored.runs("--state", "queued")[0]["reason"]
        assert len(server.received) == 2000
        restored.cli("resume", "backup")
        until(lambda: len(server.received) > 2000)
    finally:
        restored.close()


def test_a_store_moves_to_postgresql_whole_and_the_old_one_runs_no_more(local, server, shared_postgres):
    server.answer_in_turn(500)
    daemon = local.serve(JOB, orchestration("TIMED", scheduler(every="P30D"), rest()))
    local.send(request(N="é\\"), b"\xff\x00", ids=["1", "2"])
    local.ended()
    local.cli("retry", 1)
    local.reaches(1, "succeeded")
    url = shared_postgres.new_database()
    assert "stop every node" in local.cli("store", "move", url, exit_code=1).stderr
    daemon.stop()
    local.send(request(N="é\\"), request(N="waiting"), ids=["1", "3"])
    views = [["show", 1], ["next"], ["rejected", "list"], ["revisions"]]
    before = [local.json(*view) for view in views]
    assert "not-shown" not in local.cli("store", "move", url).stderr
    assert "has been moved to postgresql://" in local.cli("start", "JOB", exit_code=1).stderr
    assert local.popen("serve").wait(30) == 1
    moved = Site(local.folder, db=url)
    try:
        assert [moved.json(*view) for view in views] == before
        moved.serve()
        moved.send(b"<another/>")
        assert ([run["fields"]["N"] for run in moved.ended(2)], len(moved.rejected(2))) == (["é\\", "waiting"], 2)
    finally:
        moved.close()


def test_every_filter_lists_its_runs_once_and_in_order_across_pages(desk):
    desk.deploy(JOB, orchestration("OTHER", rest()))
    start = desk.clock.now()
    for minutes in (2, -1):
        desk.move(minutes=minutes)
        desk.send(*[request(), request(), request("OTHER")] * 300)
        while claims := desk.tick():
            desk.finish([claim for claim in claims if claim.run_id % 4], State.FAILED)
            desk.finish([claim for claim in claims if not claim.run_id % 4])
    everything = list(list_runs(desk.store, RunFilter(), 0))
    assert [run.id for run in everything] == list(range(1800, 0, -1))
    periods = [(None, None), (start, None), (start, start + timedelta(seconds=90))]
    for name, states, (since, end) in product([None, "JOB"], [[], ["failed"], ["failed", "succeeded"]], periods):
        wanted = [
            run
            for run in everything
            if name in (None, run.identifier) and run.state in (states or State) and not (end and run.due_at >= end)
        ]
        wanted.sort(key=lambda run: (since and run.due_at, run.id), reverse=True)
        assert list(list_runs(desk.store, RunFilter(name, list(map(State, states)), since, end), 0)) == wanted


def test_a_backup_shows_a_person_all_that_may_have_run_since(brokered, server, tmp_path):
    track = "<job_id>jobId</job_id><track><url>${SERVER}/{job_id}</url><succeeded>done</succeeded></track>"
    tracked = orchestration("JOB", rest(more=track), "<then>TIMED</then>")
    daemon = brokered.serve(tracked, orchestration("TIMED", scheduler(every="PT1H"), rest()))
    brokered.cli("start", "JOB")
    brokered.reaches(1, "running")
    brokered.cli("store", "backup", tmp_path / "copy.db")
    daemon.stop()
    restored = Site(brokered.folder, rabbit=brokered.rabbit, db=str(tmp_path / "copy.db"))
    try:
        restored.clock.jump(minutes=61)
        restored.serve()
        until(lambda: [run["state"] for run in restored.runs()] == ["unknown", "queued"])
        assert restored.count("poll_at IS NOT NULL") + restored.count("true", "outbox") == 0
    finally:
        restored.close()


def test_a_move_that_fails_at_its_last_commit_can_be_run_again(local, shared_postgres, monkeypatch):
    local.serve(JOB).stop()
    local.cli("start", "JOB")
    url, commit = shared_postgres.new_database(), Connection.commit

    def fail_once_the_old_store_is_closed(connection):
        if connection.dialect.name == "postgresql" and local.count("moved_to IS NOT NULL", "control"):
            raise OperationalError("COMMIT", {}, Exception("the connection broke"))
        commit(connection)

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "commit", fail_once_the_old_store_is_closed)
        local.cli("store", "move", url, exit_code=1)
    moved = Site(local.folder, db=url)
    assert "has not finished" in moved.cli("serve", exit_code=1).stderr
    local.cli("store", "move", url)
    assert [run["state"] for run in moved.runs()] == ["queued"]
    assert "has been moved" in local.cli("status", exit_code=1).stderr
    assert "already holds a store" in local.cli("store", "move", url, exit_code=1).stderr


def test_an_id_is_pruned_with_its_run_after_a_rename(desk):
    desk.deploy(JOB)
    prune(desk, timedelta())
    desk.send(request(), ids=["1"])
    desk.run_through(seconds=1)
    desk.deploy(JOB.replace("<Identifier>JOB", '<Identifier was="JOB">NEW'))
    desk.move(days=91)
    prune(desk, timedelta(days=91))
    assert (desk.count("true"), desk.count("true", "keys")) == (0, 0)


def test_a_very_long_id_is_recognised_and_an_impossible_identifier_rejected(desk):
    desk.deploy(JOB)
    long_id = random.Random(1).randbytes(4000).hex()
    desk.send(request(), request(), b'{"Identifier": "JOB\\u0000"}', ids=[long_id, long_id, "1"])
    assert (len(desk.tick()), desk.count("true", "rejections")) == (1, 1)
