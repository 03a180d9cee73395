"""An hourly flow that is renamed in the middle of its day is still one flow."""

import pytest

from orchestrator.model.runs import State
from tests.support.batches import WORK, Floor, batch, cycle, hourly, job


@pytest.fixture
def floor(desk):
    return Floor(desk)


def rename(desk, floor, *jobs, more=()):
    desk.deploy(WORK, batch(hourly(*jobs, flow="Renamed"), *more))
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


def test_a_job_that_was_run_by_hand_can_be_seen_and_killed_after_its_flow_is_removed(desk, floor):
    desk.deploy(WORK, batch(hourly(job("PAY"), job("LATER", "PAY"))))
    assert floor.do("run", "PAY") == ["PAY"]
    rename(desk, floor, job("OTHER"))
    assert ("Hourly", "PAY", "Running") in listed(desk)
    assert "removed from the day" in floor.why("LATER")["reason"]
    floor.do("kill", "PAY")
    floor.end("PAY", state=State.CANCELLED)
    assert floor.why("PAY")["reason"].startswith("killed")
