"""The scheduler day, and when a cycle may begin."""

from datetime import timedelta

import pytest

from orchestrator.model.runs import State
from orchestrator.runs.retention import prune_runs, prune_the_rest
from tests.support.batches import WORK, Floor, adhoc, batch, cycle, hourly, job, overview, statuses
from tests.support.site import request, scheduler


@pytest.fixture
def floor(desk):
    return Floor(desk)


def at_night(time="22:00", **options):
    return batch(cycle(job("A"), more=scheduler(scheduled_time=time)), **options)


def day(desk):
    return overview(desk)["business_date"]


def test_the_first_day_opens_by_itself_and_each_successful_night_opens_the_next(desk, floor):
    desk.deploy(WORK, at_night())
    for date in ("2027-01-04", "2027-01-05", "2027-01-06"):
        assert (day(desk), floor.step(to=f"{date}T22:00")) == (date, ["A"])
        assert floor.at_work["A"].context["business_date"] == date
        floor.end("A")


def test_after_a_failure_the_next_firing_waits_until_a_person_has_closed_and_opened(desk, floor):
    desk.deploy(WORK, at_night())
    floor.step(to="2027-01-04T22:00")
    floor.fail("A")
    assert "has not completed" in floor.refused("close")
    assert (floor.step(to="2027-01-05T22:00"), floor.do("retry", "A"), floor.end("A")) == ([], ["A"], [])
    assert (day(desk), "close the day" in overview(desk)["advice"]) == ("2027-01-04", True)
    assert "has already run" in overview(desk)["waiting"][0]["reason"]
    assert "has already run" in floor.refused("start")
    assert "still open" in floor.refused("open")
    assert (floor.do("close"), floor.do("open"), day(desk)) == ([], ["A"], "2027-01-05")


def test_a_batch_may_advance_once_repaired(desk, floor):
    desk.deploy(WORK, at_night(advance_once_repaired="true"))
    floor.do("start")
    floor.fail("A")
    assert (floor.do("skip", "A"), day(desk)) == ([], "2027-01-05")
    assert "is skipped" in desk.cli("retry", 2, exit_code=1).stderr


@pytest.mark.parametrize(
    ("time", "by_hand", "firing"),
    [("22:00", "2027-01-04T21:00", "2027-01-04T22:00"), ("02:00", "2027-01-05T01:00", "2027-01-05T02:00")],
)
def test_a_firing_does_not_run_tomorrows_cycle_after_a_person_has_run_tonights(desk, floor, time, by_hand, firing):
    desk.deploy(WORK, at_night(time))
    floor.step(to=by_hand)
    assert (floor.do("start"), floor.step(to=firing), floor.end("A")) == (["A"], [], [])
    assert "the open day is already 2027-01-05" in desk.runs("RSP.Nightly")[-1]["reason"]
    assert floor.step(days=1) == ["A"]


def test_after_a_start_by_hand_at_noon_the_firing_in_the_small_hours_is_skipped(desk, floor):
    desk.deploy(WORK, at_night("02:00"))
    assert (floor.do("start"), floor.end("A"), floor.step(to="2027-01-05T02:00"), floor.step(days=1)) == (
        ["A"],
        [],
        [],
        ["A"],
    )
    assert floor.at_work["A"].context["business_date"] == "2027-01-05"


def test_dates_that_the_scheduler_leaves_out_are_passed_over_and_events_stay(desk, floor):
    desk.move("2027-01-08T10:00")
    desk.deploy(WORK, batch(cycle(job("A", external="FILE"), more=scheduler(cron="0 22 * * 1-5"))))
    for date in ("2027-01-08", "2027-01-11", "2027-01-12"):
        assert (floor.do("event", "FILE"), floor.step(to=f"{date}T22:00")) == ([], ["A"])
        assert floor.at_work["A"].context["business_date"] == date
        floor.end("A")
        desk.move(hours=7)


def test_a_night_that_was_refused_is_not_lost_and_the_lag_is_shown(desk, floor):
    desk.deploy(WORK, at_night())
    floor.do("adhoc", "on")
    floor.step(to="2027-01-04T22:00")
    floor.do("adhoc", "off")
    assert "ad hoc mode is on" in floor.why("A")["reason"]
    assert (floor.step(days=1), floor.at_work["A"].context["business_date"]) == (["A"], "2027-01-04")
    floor.end("A")
    assert "the night of 2027-01-05 is past" in overview(desk)["advice"]
    assert (floor.do("start"), floor.end("A"), overview(desk)["advice"], floor.step(days=1)) == (["A"], [], None, ["A"])


def test_no_rename_runs_a_night_again_or_loses_one(desk, floor):
    def deploy(name="RSP", **names):
        desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="22:00"), **names), name=name))

    deploy()
    floor.step(to="2027-01-04T22:00")
    deploy(flow="OTHER")
    assert (floor.do("refresh"), floor.end("A"), day(desk)) == ([], [], "2027-01-05")
    desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="22:00"), name="Night")))
    assert (floor.do("start"), floor.end("A")) == (["A"], [])
    deploy("RSP2")
    assert (floor.step(days=1), overview(desk, "RSP2")["business_date"]) == ([], "2027-01-06")


def test_an_event_that_comes_while_a_repaired_day_is_still_open_counts_for_the_next(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A", external="FILE"))))
    floor.do("event", "FILE")
    floor.do("start")
    floor.fail("A")
    floor.do("skip", "A")
    desk.move(hours=7)
    assert desk.json("batch", "event", "RSP", "FILE") == [
        {"business_date": "2027-01-05", "jobs": ["A"], "not_counted_for": []}
    ]
    floor.do("close")
    assert "days ahead" in floor.refused("open", "--date", "2072-01-05")
    assert (floor.do("open"), floor.do("start")) == ([], ["A"])


def test_a_second_request_for_the_nightly_cycle_is_refused_from_every_face(desk, floor):
    desk.deploy(WORK, at_night())
    floor.do("start")
    assert "already running, as run 1" in floor.refused("start")
    assert "already running" in desk.cli("start", "RSP.Nightly", exit_code=1).stderr
    desk.send(request("RSP.Nightly"))
    assert (floor.step(), floor.end("A")) == ([], [])
    assert [run["state"] for run in desk.runs("RSP.Nightly")] == ["succeeded", "failed"]
    assert "already 2027-01-05" in floor.refused("start", "--date", "2027-01-04")
    assert "is a cycle" in desk.cli("backfill", "RSP.Nightly", "--from", "2027-01-01", "-y", exit_code=1).stderr


def test_nightly_waits_for_hourly_flows_and_they_wait_for_it(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A")), hourly(job("H"))))
    assert (floor.do("start", "Hourly"), floor.do("start"), floor.do("start", "Hourly")) == (["H"], [], [])
    assert "Hourly/Hourly, run 1, is still running" in floor.why("A")["reason"]
    assert [cause["chain"] for cause in floor.why("A")["causes"]] == [["A", "Hourly/H"]]
    assert "has already asked" in floor.refused("start")
    assert (floor.end("H"), floor.end("A")) == (["A"], ["H"])
    assert floor.at_work["H"].context["business_date"] == "2027-01-05"


def test_an_hourly_flow_that_the_nightly_cycle_needs_may_run_during_it(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A", "H")), hourly(job("H"))))
    assert (floor.do("start"), floor.do("start", "Hourly"), floor.end("H")) == ([], ["H"], ["A"])


def test_ad_hoc_mode_lets_processes_run_and_nightly_refuses_and_says_why(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="22:00")), adhoc(job("X"))))
    assert "only in ad hoc mode" in floor.refused("start", "Adhoc", "FIX")
    assert "only in ad hoc mode" in floor.refused("run", "X")
    assert (floor.do("adhoc", "on", "-m", "fixing"), floor.do("start", "Adhoc", "FIX")) == ([], ["X"])
    assert "ad hoc mode is on" in floor.refused("start")
    assert floor.step(to="2027-01-04T22:00") == []
    [firing] = desk.runs("RSP.Nightly")
    assert (firing["state"], "(fixing)" in firing["reason"]) == ("failed", True)
    floor.do("adhoc", "off")
    desk.cli("retry", firing["id"])
    assert (floor.step(), floor.end("X")) == ([], ["A"])
    assert "nightly cycle is running" in floor.refused("adhoc", "on")


def test_a_process_that_is_not_exclusive_runs_beside_nightly_and_past_its_day(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A")), adhoc(job("X"), job("Y", "X"), exclusive="false")))
    assert (floor.do("start", "Adhoc"), floor.do("start"), floor.end("A")) == (["X"], ["A"], [])
    assert (floor.fail("X"), floor.do("skip", "X"), day(desk)) == ([], ["Y"], "2027-01-05")
    assert floor.at_work["Y"].context["business_date"] == "2027-01-04"


def test_an_edit_of_the_graph_applies_from_the_next_day_or_after_a_refresh(desk, floor):
    nightly = cycle(job("A"), job("C", "A"))
    desk.deploy(WORK, batch(nightly))
    desk.deploy(WORK, batch(nightly, hourly(job("H"))))
    assert "applies from the next day" in floor.refused("start", "Hourly")
    assert (floor.do("start"), floor.run_through()) == (["A"], ["A", "C"])
    assert statuses(desk) == {"A": "Pending", "C": "Pending", "H": "Pending"}
    floor.do("hold", "C")
    desk.deploy(WORK, batch(cycle(job("B"), job("C", "B")), hourly(job("H"))))
    floor.do("refresh")
    assert statuses(desk) == {"B": "Pending", "C": "Hold", "H": "Pending"}


def test_a_cancelled_nightly_cycle_goes_on_from_where_it_was(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("B", "A"), job("C", "B"))))
    floor.do("start")
    floor.end("A")
    desk.cli("cancel", 1)
    assert (floor.end("B"), desk.states()) == ([], ["cancelled", "succeeded", "succeeded"])
    assert floor.do("start") == ["C"]


def test_a_day_that_was_closed_by_force_runs_nothing_until_it_is_opened_again(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("B"), job("C", "A B"))))
    floor.do("start")
    floor.fail("A")
    floor.do("close", "--force")
    assert "still running" in floor.refused("open")
    floor.end("B")
    assert "is closed" in desk.cli("retry", 2, exit_code=1).stderr
    assert "no earlier day" in floor.refused("open", "--date", "2027-01-03")
    floor.do("open", "--date", "2027-01-04")
    assert (floor.do("retry", "A"), floor.do("start"), floor.end("A")) == (["A"], [], ["C"])


def test_without_a_nightly_cycle_the_day_follows_the_calendar_and_holds_stay(desk, floor):
    desk.deploy(WORK, batch(hourly(job("H"), job("K"), more=scheduler(scheduled_time="09:00"))))
    floor.do("hold", "K")
    assert (floor.step(to="2027-01-07T09:00"), day(desk), statuses(desk)["K"]) == (["H"], "2027-01-07", "Hold")


def test_pruning_takes_old_days_and_keeps_the_runs_of_an_open_one(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("B", "A"))))
    for _ in range(2):
        floor.do("start")
        floor.run_through()
    floor.do("start")
    floor.end("A", state=State.FAILED)
    desk.move(days=100)
    with desk.store.write() as tx:
        while prune_the_rest(tx, tx.now - timedelta(days=90)):
            pass
        prune_runs(tx, tx.now - timedelta(days=90), 0)
    assert (desk.states(), len(desk.json("batch", "days", "RSP"))) == (["running", "failed"], 1)
    assert floor.do("retry", "A") == ["A"]
