"""How much of the history is kept, and for how long."""

import random
from datetime import timedelta

import pytest

from orchestrator.model.runs import State
from orchestrator.runs import retention as pruning
from tests.support.site import orchestration, parameter, request, rest, scheduler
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
