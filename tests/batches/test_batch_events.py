"""An outside event that is sent twice frees one pass of a job, and a new one is counted or refused in words."""

import pytest

from tests.support.api import Api
from tests.support.batches import WORK, Floor, adhoc, batch, cycle, hourly, job
from tests.support.site import scheduler

NIGHT, HOUR = cycle(job("A", external="FILE")), hourly(job("H", external="FILE"))


@pytest.fixture
def floor(desk):
    return Floor(desk)


def test_an_event_that_is_repeated_after_its_night_does_not_count_for_the_next(desk, floor):
    desk.deploy(WORK, batch(NIGHT))
    assert (floor.do("start"), floor.do("event", "FILE"), floor.end("A"), floor.step(hours=2)) == ([], ["A"], [], [])
    assert "--date 2027-01-05" in floor.refused("event", "FILE")
    assert "meant for 2027-01-04" in floor.refused("event", "FILE", "--date", "2027-01-04")
    assert (floor.step(days=1), floor.do("start"), floor.do("event", "FILE"), floor.end("A")) == ([], [], ["A"], [])
    assert (floor.do("event", "FILE", "--date", "2027-01-06"), floor.do("start")) == ([], ["A"])


def test_a_repeat_does_not_free_a_night_that_has_started_meanwhile_whose_job_says_so(desk, floor):
    desk.deploy(WORK, batch(NIGHT))
    assert (floor.do("event", "FILE"), floor.do("start"), floor.end("A"), floor.do("start")) == ([], ["A"], [], [])
    assert "taken as a repeat" in floor.refused("event", "FILE")
    assert (floor.step(), "taken as a repeat" in floor.why("A")["reason"]) == ([], True)
    assert floor.do("event", "FILE", "--date", "2027-01-05") == ["A"]


@pytest.mark.parametrize("ending", ["completed", "repaired", "given up"])
def test_the_time_for_repeats_runs_from_the_end_of_the_night(desk, floor, ending):
    desk.deploy(WORK, batch(NIGHT))
    assert (floor.do("event", "FILE"), floor.do("start"), floor.step(hours=9)) == ([], ["A"], [])
    floor.end("A") if ending == "completed" else floor.fail("A")
    if ending == "repaired":
        floor.do("skip", "A")
    elif ending == "given up":
        floor.do("close", "--force")
        floor.do("open")
    floor.step(hours=5)
    assert "taken as a repeat" in floor.refused("event", "FILE")
    floor.step(hours=2)
    assert desk.json("batch", "event", "RSP", "FILE") == [
        {"business_date": "2027-01-05", "jobs": ["A"], "not_counted_for": []}
    ]


def test_a_night_has_not_ended_while_another_of_its_flows_goes_on(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A", external="FILE"), more=f'<job_flow name="Long">{job("B")}</job_flow>')))
    assert (floor.do("start"), floor.do("event", "FILE"), floor.end("A"), floor.step(hours=9)) == (["B"], ["A"], [], [])
    assert "taken as a repeat" in floor.refused("event", "FILE")
    assert (floor.end("B"), floor.do("start")) == ([], ["B"])


@pytest.mark.parametrize("dated", [(), ("--date", "2027-01-04")])
@pytest.mark.parametrize("name", ["Hourly", "Adhoc"])
def test_a_repeat_does_not_free_the_next_pass_even_with_a_date(desk, floor, name, dated):
    desk.deploy(WORK, batch(HOUR if name == "Hourly" else adhoc(job("H", external="FILE"), exclusive="false")))
    assert (floor.do("event", "FILE"), floor.do("start", name), floor.step(hours=1)) == ([], ["H"], [])
    floor.end("H")
    for _ in ("before the next pass", "during it"):
        assert "--id" in floor.refused("event", "FILE", *dated)
        assert floor.do("start", name) == []
    assert (floor.step(minutes=16), floor.do("event", "FILE", *dated)) == ([], ["H"])


def test_a_flow_that_runs_every_few_minutes_takes_an_event_before_each_pass(desk, floor):
    desk.deploy(WORK, batch(hourly(job("H", external="FILE"), more=scheduler(cron="*/8 * * * *"))))
    for _ in range(3):
        assert (floor.step(minutes=3), floor.do("event", "FILE")) == ([], [])
        assert (floor.step(minutes=5), floor.end("H")) == (["H"], [])
        assert "taken as a repeat" in floor.refused("event", "FILE")


def test_an_event_that_is_new_to_an_hourly_job_says_that_it_is_a_repeat_to_the_night(desk, floor):
    desk.deploy(WORK, batch(NIGHT, HOUR))
    assert (floor.do("event", "FILE"), floor.do("start"), floor.end("A")) == ([], ["A"], [])
    for _ in range(2):
        assert (floor.do("start", "Hourly"), floor.end("H"), floor.step(hours=1)) == (["H"], [], [])
        said = desk.cli("batch", "event", "RSP", "FILE")
        assert ("told H" in said.stdout, "did not count for A" in said.stderr) == (True, True)
    assert floor.do("start") == []


@pytest.mark.parametrize(("part", "name", "waiter"), [(NIGHT, "Nightly", "A"), (HOUR, "Hourly", "H")])
def test_an_event_with_an_id_counts_once_however_soon_or_late_it_comes(desk, floor, part, name, waiter):
    desk.deploy(WORK, batch(part))
    for each in ("drop 1", "drop 10", "DROP 1"):
        assert (floor.do("start", name), floor.do("event", "FILE", "--id", each)) == ([], [waiter])
        floor.end(waiter)
    assert (floor.step(days=2), floor.do("start", name), floor.do("event", "FILE", "--id", "drop 1")) == ([], [], [])


def test_the_api_takes_an_events_id(local):
    api = Api(local, WORK, batch(HOUR))
    assert api.post("batches/RSP/events/FILE", {"id": "1"})["jobs"] == ["H"]
    local.cli("batch", "start", "RSP", "Hourly", "--wait")
    assert [api.post("batches/RSP/events/FILE", {"id": each})["jobs"] for each in "12"] == [[], ["H"]]


@pytest.mark.parametrize(("part", "name", "waiter"), [(NIGHT, "Nightly", "A"), (HOUR, "Hourly", "H")])
def test_an_id_that_frees_no_job_is_refused_and_stays_free(desk, floor, part, name, waiter):
    desk.deploy(WORK, batch(part))
    assert (floor.do("start", name), floor.do("event", "FILE", "--id", "1")) == ([], [waiter])
    assert "did not count" in floor.refused("event", "FILE", "--id", "2")
    assert "already counted for 2027-01-04" in floor.refused("event", "FILE", "--id", "1", "--date", "2027-01-05")
    assert (floor.end(waiter), floor.do("start", name), floor.do("event", "FILE", "--id", "2")) == ([], [], [waiter])


def test_an_event_can_be_sent_again_after_a_pass_that_was_cancelled_before_its_job(desk, floor):
    desk.deploy(WORK, batch(hourly(job("FIRST", external="OTHER"), job("H", "FIRST", external="FILE"))))
    assert (floor.do("start", "Hourly"), floor.do("event", "FILE")) == ([], [])
    desk.cli("cancel", 1)
    assert (floor.step(), floor.do("start", "Hourly")) == ([], [])
    assert desk.json("batch", "event", "RSP", "FILE")[0]["jobs"] == ["H"]


def test_an_event_with_a_new_idempotency_key_is_a_new_one(local):
    api = Api(local, WORK, batch(HOUR))
    for key in "12":
        assert api.post("batches/RSP/events/FILE", headers={"Idempotency-Key": key})["jobs"] == ["H"]
        api.post("batches/RSP/events/FILE", headers={"Idempotency-Key": "2" if key == "1" else "3"}, status=409)
        local.cli("batch", "start", "RSP", "Hourly", "--wait")
