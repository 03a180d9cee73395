"""An hourly flow that is renamed in the middle of its day is still one flow."""

import pytest

from orchestrator.model.runs import State
from tests.support.batches import WORK, Floor, batch, cycle, hourly, job, overview


@pytest.fixture
def floor(desk):
    return Floor(desk)


def rename(desk, floor, *jobs):
    desk.deploy(WORK, batch(hourly(*jobs, flow="Renamed")))
    assert floor.do("refresh") == []


def listed(desk):
    return [(each["flow"], each["name"], each["status"]) for each in desk.json("batch", "jobs", "RSP")]


def test_it_runs_once_a_pass_even_if_its_next_pass_was_already_loaded(desk, floor):
    jobs = job("PAY"), job("HELD")
    desk.deploy(WORK, batch(hourly(*jobs)))
    assert (floor.do("start", "Hourly"), floor.end("PAY", "HELD"), floor.do("hold", "HELD")) == (
        ["PAY", "HELD"],
        [],
        [],
    )
    rename(desk, floor, *jobs)
    assert floor.do("start", "Hourly") == ["PAY"]


@pytest.mark.parametrize("by", ["refresh", "the next day"])
def test_it_does_not_overlap_its_pass_under_the_old_name(desk, floor, by):
    other = cycle(job("OTHER"), name="Other", kind="hourly")
    desk.deploy(WORK, batch(hourly(job("PAY")), other))
    assert floor.do("start", "Hourly") == ["PAY"]
    desk.deploy(WORK, batch(hourly(job("PAY"), flow="Renamed"), other))
    floor.do("refresh") if by == "refresh" else floor.step(days=1)
    assert (floor.do("start", "Hourly"), floor.do("start", "Other")) == ([], ["OTHER"])
    assert floor.end("PAY") == ["PAY"]


def test_one_event_frees_one_pass_and_its_repeat_none(desk, floor):
    desk.deploy(WORK, batch(hourly(job("PAY", external="FILE"))))
    assert floor.do("start", "Hourly") == []
    rename(desk, floor, job("PAY", external="FILE"))
    assert (floor.do("event", "FILE"), floor.end("PAY"), floor.do("start", "Hourly")) == (["PAY"], [], [])
    assert "taken as a repeat" in floor.refused("event", "FILE")
    assert floor.do("event", "FILE", "--id", "next") == ["PAY"]


def test_the_day_keeps_what_ran_under_the_old_name_which_cannot_run_again(desk, floor):
    desk.deploy(WORK, batch(hourly(job("PAY"))))
    assert (floor.do("start", "Hourly"), floor.end("PAY")) == (["PAY"], [])
    rename(desk, floor, job("PAY"))
    assert "removed from the day" in floor.refused("run", "Hourly/Hourly/PAY")
    floor.do("hold", "PAY")
    assert listed(desk) == [("Hourly", "PAY", "Completed"), ("Renamed", "PAY", "Hold")]
    floor.do("close")
    assert [each["flow"] for each in overview(desk)["flows"]] == ["Hourly", "Renamed"]


def test_a_job_that_was_run_by_hand_can_be_seen_and_killed_after_its_flow_is_removed(desk, floor):
    desk.deploy(WORK, batch(hourly(job("PAY"), job("LATER", "PAY"))))
    assert floor.do("run", "PAY") == ["PAY"]
    rename(desk, floor, job("OTHER"))
    assert ("Hourly", "PAY", "Running") in listed(desk)
    assert "removed from the day" in floor.why("LATER")["reason"]
    floor.do("kill", "PAY")
    floor.end("PAY", state=State.CANCELLED)
    assert floor.why("PAY")["reason"].startswith("killed")


@pytest.mark.parametrize("kind", ["hourly", "nightly"])
def test_a_removed_flow_is_not_taken_for_one_that_has_a_job_of_the_same_name(desk, floor, kind):
    other = cycle(job("PAY", external="FILE"), name="Other", kind=kind)
    desk.deploy(WORK, batch(hourly(job("PAY", external="FILE")), other))
    assert floor.do("start", "Hourly") == []
    desk.deploy(WORK, batch(other))
    assert (floor.do("refresh"), floor.do("event", "FILE", "--id", "1"), floor.end("PAY")) == ([], ["PAY"], [])
    assert floor.do("start", "Other") == ["PAY"]


def test_a_job_that_has_moved_does_not_overlap_itself_when_its_flow_keeps_other_work(desk, floor):
    desk.deploy(WORK, batch(hourly(job("PAY"))))
    assert floor.do("start", "Hourly") == ["PAY"]
    desk.deploy(WORK, batch(hourly(job("NEW")), cycle(job("PAY"), name="Other", kind="hourly")))
    assert (floor.do("refresh"), floor.do("start", "Other"), floor.end("PAY")) == ([], [], ["PAY"])


def test_a_failed_job_of_a_removed_flow_is_not_retried_beside_its_successor(desk, floor):
    desk.deploy(WORK, batch(hourly(job("PAY"))))
    assert (floor.do("run", "PAY"), floor.fail("PAY")) == (["PAY"], [])
    rename(desk, floor, job("PAY"))
    assert "removed from the day" in floor.refused("retry", "Hourly/Hourly/PAY")
    assert "removed from the day" in desk.cli("retry", desk.runs("WORK")[0]["id"], exit_code=1).stderr
    floor.do("disable", "PAY")
    status = overview(desk)
    assert [each["flow"] for each in status["flows"]] == ["Renamed"]
    assert (status["advice"], status["waiting_switches"]) == (None, [])


def test_a_flow_that_is_renamed_back_goes_on_with_the_job_that_was_run_by_hand(desk, floor):
    jobs = job("PAY"), job("LATER", "PAY")
    desk.deploy(WORK, batch(hourly(*jobs)))
    assert floor.do("run", "PAY") == ["PAY"]
    rename(desk, floor, *jobs)
    desk.deploy(WORK, batch(hourly(*jobs)))
    assert (floor.do("refresh"), floor.end("PAY"), floor.do("start", "Hourly")) == ([], [], ["LATER"])


@pytest.mark.parametrize("action", ["hold", "skip"])
def test_a_job_that_was_stopped_under_the_new_name_does_not_run_once_renamed_back(desk, floor, action):
    desk.deploy(WORK, batch(hourly(job("PAY"))))
    assert floor.do("start", "Hourly") == ["PAY"]
    rename(desk, floor, job("PAY"))
    floor.do(action, "Renamed/PAY")
    desk.deploy(WORK, batch(hourly(job("PAY"))))
    assert (floor.do("refresh"), floor.end("PAY"), floor.do("start", "Hourly")) == ([], [], [])
    assert floor.do("release", "PAY") == ["PAY"]


def test_a_flow_that_is_renamed_back_after_a_pass_under_its_new_name_waits_and_begins_anew(desk, floor):
    jobs = job("A"), job("PAY", "A")
    desk.deploy(WORK, batch(hourly(*jobs)))
    assert (floor.do("run", "A"), floor.end("A")) == (["A"], [])
    rename(desk, floor, *jobs)
    assert (floor.do("start", "Hourly"), floor.end("A")) == (["A"], ["PAY"])
    desk.deploy(WORK, batch(hourly(*jobs)))
    assert (floor.do("refresh"), floor.do("start", "Hourly"), floor.end("PAY")) == ([], [], ["A"])


@pytest.mark.parametrize("kind", ["hourly", "nightly"])
def test_an_event_goes_to_the_running_pass_of_a_moved_job_and_to_a_new_job_beside_it(desk, floor, kind):
    desk.deploy(WORK, batch(hourly(job("PAY", external="FILE"))))
    assert floor.do("start", "Hourly") == []
    desk.deploy(WORK, batch(cycle(job("PAY", external="FILE"), job("AUDIT", external="FILE"), name="New", kind=kind)))
    assert (floor.do("refresh"), floor.do("event", "FILE", "--id", "1"), floor.end("PAY")) == ([], ["PAY"], [])
    assert floor.do("start", "New") == ["AUDIT"]


def test_a_second_rename_holds_nothing_in_the_running_pass(desk, floor):
    jobs = job("A"), job("PAY", "A")
    desk.deploy(WORK, batch(hourly(*jobs)))
    assert floor.do("start", "Hourly") == ["A"]
    rename(desk, floor, *jobs)
    floor.do("skip", "Renamed/PAY")
    desk.deploy(WORK, batch(hourly(*jobs, flow="Third")))
    assert (floor.do("refresh"), floor.end("A")) == ([], ["PAY"])
