"""A night's attempts, waits and critical path, its forecast, and a day's passes."""

from orchestrator.batches.operations.jobs import list_jobs
from orchestrator.batches.operations.timing import job_times
from orchestrator.monitoring.attention import attention
from tests.support.batches import WORK, Floor, batch, cycle, hourly, job, overview, statuses
from tests.support.clock import at
from tests.support.workflows import step, with_workers, workflow


def start(desk, *arguments):
    floor = Floor(desk)
    floor.do("start", *arguments)
    return floor


def after(floor, seconds, *names):
    floor.desk.move(seconds=seconds)
    floor.end(*names)


def test_a_night_with_a_retry_and_a_throttle_shows_each_attempt_and_what_was_waited_for(desk):
    jobs = job("FIRST"), job("A", "FIRST", application="APP"), job("B", "FIRST", application="APP"), job("SIDE")
    desk.deploy(WORK, batch('<application name="APP" throttle="1"/>', cycle(*jobs)))
    floor = start(desk)
    desk.move(seconds=5)
    floor.fail("FIRST")
    after(floor, 8, "SIDE")
    floor.do("retry", "FIRST")
    for name in ("FIRST", "A", "B"):
        after(floor, 4, name)

    found = {each.job.name: each for each in job_times(desk.store, list_jobs(desk.store, "RSP"))}
    periods = [(each.state, each.start.second, each.end.second) for each in found["FIRST"].periods[1:]]
    assert periods == [("failed", 0, 5), ("succeeded", 13, 17)]
    assert found["FIRST"].job.started_at == at("2027-01-04T10:00:00")
    assert [name for name, each in found.items() if each.is_critical] == ["FIRST", "A", "B"]
    assert (found["B"].waited_for, found["A"].waited_for) == ("A", None)
    assert "25 s" in desk.cli("batch", "status").stdout


def test_the_forecast_follows_past_nights_the_throttle_and_what_is_already_done(desk):
    jobs = job("A", application="APP"), job("B", application="APP"), job("LAST", "A B")
    desk.deploy(WORK, batch('<application name="APP" throttle="1"/>', cycle(*jobs)))
    for slowest in (300, 200, 9000):
        floor = start(desk)
        assert bool(overview(desk)["forecasts"]) == (slowest != 300)
        for seconds, name in ((100, "A"), (slowest, "B"), (50, "LAST")):
            after(floor, seconds, name)

    def forecast():
        [found] = overview(desk)["forecasts"]
        left = (at(found["ends_at"]) - desk.clock.now()).total_seconds()
        return left, found["deciding_job"], found["overrunning"], found["waiting"]

    floor = start(desk)
    assert forecast() == (450, "B", [], [])
    after(floor, 100, "A")
    desk.move(seconds=280)
    assert forecast() == (70, "LAST", [], [])
    desk.move(seconds=600)
    floor.do("hold", "LAST")
    assert forecast() == (50, "LAST", ["B"], ["LAST"])
    assert "Nightly should end not before" in desk.cli("batch", "status").stdout


def test_the_forecast_promises_no_end_while_a_pause_holds_a_job(desk):
    desk.deploy(WORK, batch(cycle(job("A"))))
    after(start(desk), 100, "A")
    desk.cli("pause", "WORK")
    floor = start(desk)
    assert "Nightly should end not before" in desk.cli("batch", "status").stdout
    desk.cli("resume", "WORK")
    floor.step()
    assert "Nightly should end at about" in desk.cli("batch", "status").stdout


def test_the_forecast_promises_no_end_while_a_pause_holds_one_of_two_steps(desk):
    desk.deploy(*with_workers(workflow(step("one"), step("two"))), batch(cycle(job("A", starts="FLOW"))))
    desk.cli("batch", "start", "RSP")
    calls = desk.tick()
    desk.move(seconds=100)
    desk.finish(calls)
    desk.tick()
    desk.cli("pause", "TWO")
    desk.cli("batch", "start", "RSP")
    assert len(desk.tick()) == 1
    assert "Nightly should end not before" in desk.cli("batch", "status").stdout


def test_a_past_day_shows_every_pass_with_its_result(desk):
    desk.deploy(WORK, batch(cycle(job("N")), hourly(job("H"))))
    start(desk, "Hourly").end("H")
    floor = start(desk, "Hourly")
    floor.fail("H")
    floor.do("skip", "H")
    desk.deploy(WORK, batch(cycle(job("N")), hourly(job("H"), job("NEW"))))
    floor.do("refresh")
    start(desk).end("N")

    passes = desk.json("batch", "passes", "RSP", "--date", "2027-01-04")
    assert sorted((each["flow"], *each["jobs"]) for each in passes) == [
        ("Hourly", "Completed"),
        ("Hourly", "Skipped"),
        ("Nightly", "Completed"),
    ]
    assert statuses(desk, "RSP", "--date", "2027-01-04") == {"N": "Completed", "H": "Skipped"}
    first = min(each["pass_id"] for each in passes if each["flow"] == "Hourly")
    assert statuses(desk, "RSP", "--date", "2027-01-04", "--pass", first) == {"H": "Completed"}


def test_a_hold_needs_a_person_once_the_night_stands_still_on_it(desk):
    desk.deploy(WORK, batch(cycle(job("A"), job("HELD"), job("LAST", "HELD"))))
    desk.cli("batch", "hold", "RSP", "HELD")
    floor = start(desk)
    assert attention(desk.store, desk.catalog).batches == []
    floor.end("A")
    found = attention(desk.store, desk.catalog)
    assert "release or skip HELD" in found.batches[0].reason
    assert [each.name for each in found.batch_jobs] == ["HELD"]
