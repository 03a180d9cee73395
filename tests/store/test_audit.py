"""What the audit log says, and how it is filtered."""

from datetime import timedelta

import pytest

from orchestrator.model.problems import Refusal
from orchestrator.model.runs import State
from orchestrator.operations import staleness
from orchestrator.runs import repairs
from orchestrator.runs.retention import prune_the_rest
from tests.support.features import SERVER, calling
from tests.support.site import request


def entries(desk, *options):
    return [(each["action"], each["subject"], each["detail"]) for each in desk.json("audit", *options)]


@pytest.mark.parametrize("portion", [1, 2, 2000])
def test_a_bulk_action_is_one_entry_that_each_of_its_runs_finds(desk, monkeypatch, portion):
    monkeypatch.setattr(repairs, "_PORTION", portion)
    desk.deploy(SERVER, calling("JOB"))
    desk.send(*[request()] * 5)
    desk.finish(desk.tick(), State.UNKNOWN)
    desk.cli("resolve", "--identifier", "JOB", "--as", "failed")

    entry = "resolve", "5 runs: run 1; run 2; run 3; ...", "as failed"
    assert entries(desk) == entries(desk, "--run", 1) == entries(desk, "--run", 5) == [entry]
    assert entries(desk, "--run", 6) == []
    with pytest.raises(Refusal, match='has since done "resolve" on run 5'):
        staleness.check_untouched(desk.store, 0, "run 5", "resolve")

    while desk.do(lambda tx, _: prune_the_rest(tx, tx.now + timedelta(days=1))):
        pass
    assert (entries(desk), desk.count("1 = 1", "audit_subjects")) == ([], 0)


def test_it_is_filtered_by_person_action_and_time(desk):
    desk.deploy(SERVER, calling("JOB"))
    desk.cli("start", "JOB")
    desk.move(days=3)
    desk.cli("pause", "JOB")
    start, pause = ("start", "run 1", None), ("pause", "orchestration JOB", None)

    assert entries(desk, "--action", "start") == entries(desk, "--until", "P1D") == [start]
    assert entries(desk, "--since", "P1D") == [pause]
    assert entries(desk, "--user", desk.json("audit")[0]["user"]) == [pause, start]
    assert entries(desk, "--user", "nobody at all") == []
    assert "What people did" in desk.cli("show", 1).stdout


def test_a_replay_says_as_which_run_and_whether_it_was_edited(desk):
    desk.deploy(SERVER, calling("JOB"))
    desk.send(request("JOG"), request("LATER"))
    desk.tick()
    desk.cli("rejected", "replay", 1, "--with", desk.put("mended.xml", request()))
    desk.deploy(SERVER, calling("JOB"), calling("LATER"))
    desk.cli("rejected", "replay", 2)

    assert entries(desk, "--run", 1) == [("replay", "rejection 1", "as run 1, edited")]
    assert entries(desk, "--run", 2) == [("replay", "rejection 2", "as run 2, unchanged")]
