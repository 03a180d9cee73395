"""What a report counts and measures."""

import csv

import pytest

from orchestrator.model.runs import State
from tests.support.batches import WORK, Floor, batch, cycle, hourly, job
from tests.support.features import BEFORE, SERVER, calling, write_files
from tests.support.site import scheduler


def figures(desk, *options):
    return {each["identifier"]: each for each in desk.json("report", *options)}


def counts(row):
    return {name: value for name, value in row.items() if isinstance(value, int) and value}


def test_a_repaired_failure_still_counts_and_one_that_a_policy_got_over_is_only_a_retry(desk):
    policy = '<retry attempts="2" backoff="PT1S"/>'
    desk.deploy(SERVER, calling("BY_HAND"), calling("BY_POLICY", policy), calling("DOUBT"), calling("LEFT"))
    for name, state in [("BY_HAND", "failed"), ("BY_POLICY", "failed"), ("DOUBT", "unknown"), ("LEFT", "failed")]:
        desk.cli("start", name)
        desk.finish(desk.tick(), State(state))
    desk.cli("retry", 1)
    desk.cli("resolve", 3, "--as", "succeeded")
    desk.finish(desk.tick(minutes=1))

    found = figures(desk)
    assert {name: counts(row) for name, row in found.items()} == {
        "BY_HAND": {"runs": 1, "succeeded": 1, "failed": 1, "retried": 1, "needed_person": 1},
        "BY_POLICY": {"runs": 1, "succeeded": 1, "retried": 1},
        "DOUBT": {"runs": 1, "succeeded": 1, "unknown": 1, "needed_person": 1},
        "LEFT": {"runs": 1, "failed": 1, "needed_person": 1},
    }
    assert found["BY_HAND"]["days"][0]["outcomes"] == {"failed": 1}
    assert (found["BY_HAND"]["lateness"]["worst"], found["DOUBT"]["duration"]) == (0, None)


def test_lateness_and_duration_over_thirty_days_with_a_missed_deadline(desk):
    desk.deploy(SERVER, calling("JOB", scheduler(scheduled_time="11:00"), "<deadline>PT39M</deadline>"))
    for day in range(40):
        desk.move(desk.next_due().isoformat())
        claims = desk.tick(seconds=day)
        desk.tick(minutes=day)
        desk.finish(claims)

    row = figures(desk)["JOB"]
    assert counts(row) == {"runs": 30, "succeeded": 30, "missed_deadline": 1}
    assert row["lateness"] == {"median": 24, "p95": 38, "worst": 39}
    assert row["duration"] == {"median": 24 * 60, "p95": 38 * 60, "worst": 39 * 60}
    assert [each["duration"]["median"] for each in row["days"]] == [day * 60 for day in range(10, 40)]
    assert figures(desk, "--since", "P90D")["JOB"]["runs"] == 40
    [line] = csv.DictReader(desk.cli("report", "--csv").stdout.splitlines())
    assert (line["identifier"], line["failed"], line["duration_p95"]) == ("JOB", "0", "2280.0")
    assert "24 min / 38 min / 39 min" in desk.cli("report").stdout


def test_the_days_are_those_of_the_zone_when_the_clocks_change(desk):
    desk.move("2027-03-27T00:00:00+01:00")
    desk.deploy(SERVER, calling("JOB", scheduler(every="PT1H")), attributes='timezone="Europe/Berlin"')
    for _ in range(60):
        desk.run_through(hours=1)
    days = {each["day"]: each["outcomes"]["succeeded"] for each in figures(desk)["JOB"]["days"]}
    assert days == {"2027-03-27": 23, "2027-03-28": 23, "2027-03-29": 14}


def test_an_exit_does_not_shorten_the_duration_of_its_job(desk):
    write_files(desk)
    desk.deploy(SERVER, calling("JOB", BEFORE))
    desk.cli("start", "JOB")
    desk.finish(desk.tick())
    claims = desk.tick()
    desk.move(hours=1)
    desk.finish(claims)
    assert figures(desk)["JOB"]["duration"]["median"] == 3600


def test_a_wrong_name_or_period_is_refused(desk):
    desk.deploy(SERVER, calling("PAYROLL"))
    assert 'did you mean "PAYROLL"' in desk.cli("report", "PAYROL", exit_code=1).stderr
    assert "up to 400 days" in desk.cli("report", "--since", "P401D", exit_code=1).stderr
    assert "must start before it ends" in desk.cli("report", "--since", "P1D", "--until", "P2D", exit_code=1).stderr


@pytest.mark.parametrize("is_swept", [True, False])
def test_a_job_that_failed_early_and_was_repaired_too_late_has_missed_its_deadline(desk, is_swept):
    desk.deploy(SERVER, calling("JOB", "<deadline>PT1H</deadline>"))
    for state in (State.FAILED, State.SUCCEEDED):
        desk.cli("start", "JOB")
        desk.finish(desk.tick(), state)
    (desk.tick if is_swept else desk.move)(hours=3)
    desk.cli("retry", 1)
    desk.run_through()
    assert figures(desk)["JOB"]["missed_deadline"] == 1


def test_missed_firings_an_old_backfill_and_a_firing_brought_forward_are_all_counted(desk):
    desk.deploy(SERVER, *(calling(name, scheduler(scheduled_time="11:00", missed="none")) for name in ("PAY", "EARLY")))
    desk.cli("move", "EARLY", "--due", "2027-02-20T11:00", "--to", "2027-01-05T10:00")
    desk.run_through(days=6)
    desk.cli("backfill", "PAY", "--from", "2026-06-01", "--to", "2026-06-01", "--yes", "--no-wait")
    desk.run_through()
    expected = {"runs": 2, "succeeded": 1, "skipped": 1, "missed_firings": 6}
    assert {name: counts(row) for name, row in figures(desk).items()} == {"PAY": expected, "EARLY": expected}


def test_the_jobs_of_a_batch_get_rows_of_their_own(desk):
    desk.deploy(WORK, batch(cycle(job("A"), job("B", "A")), hourly(job("H"))), batch(cycle(job("A")), name="XRSP"))
    floor = Floor(desk)
    for name, cycle_name, jobs in (("RSP", "Hourly", "H"), ("RSP", "Nightly", "AB"), ("XRSP", "Nightly", "A")):
        floor.do("start", cycle_name, name=name)
        for each in jobs:
            desk.move(seconds=ord(each))
            floor.end(each)
    found = {name: (row["runs"], row["duration"]["worst"]) for name, row in figures(desk, "--batch", "RSP").items()}
    assert found == {"RSP/Hourly/Hourly/H": (1, 72), "RSP/Nightly/Nightly/A": (1, 65), "RSP/Nightly/Nightly/B": (1, 66)}


def test_missed_firings_miss_their_deadline_and_a_retry_makes_up_for_only_one(desk):
    desk.deploy(SERVER, calling("JOB", scheduler(scheduled_time="11:00", missed="none"), "<deadline>PT1H</deadline>"))
    desk.tick("2027-01-07T15:00")
    desk.tick(seconds=5)
    assert counts(figures(desk)["JOB"]) == {"runs": 1, "skipped": 1, "missed_firings": 4, "missed_deadline": 1}
    desk.cli("retry", 1)
    desk.finish(desk.tick())
    row = figures(desk)["JOB"]
    assert (row["succeeded"], row["missed_firings"], row["missed_deadline"]) == (1, 3, 1)


def test_a_firing_that_was_skipped_long_before_and_then_retried_counts_when_it_was_due(desk):
    desk.deploy(SERVER, calling("JOB", scheduler(cron="0 9 25 3 *")))
    desk.cli("skip", "JOB")
    desk.move("2027-03-25T12:00")
    desk.cli("retry", 1)
    desk.finish(desk.tick())
    assert figures(desk, "--since", "2027-03-01")["JOB"]["succeeded"] == 1
    assert figures(desk, "--since", "2027-01-01", "--until", "2027-02-01") == {}
    desk.cli("report", "--batch", "NOPE", exit_code=1)
