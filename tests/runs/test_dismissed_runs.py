"""A run that a person has dismissed is sent again only by its number."""

from orchestrator.model.fields import to_json
from orchestrator.model.messages import JSON, Message
from orchestrator.model.runs import State
from tests.support.batches import WORK, Floor, batch, cycle, job
from tests.support.console import Console, serving, simple
from tests.support.site import orchestration, rest, scheduler


def test_no_filter_retries_a_dismissed_run_and_every_list_shows_that_it_is_dismissed(tmp_path):
    with serving(tmp_path, simple("PAY", path="fail")) as (api, _):
        site, console = api.site, Console(api)

        def attempts():
            return [run["attempts"] for run in site.ended(2)]

        for _ in range(2):
            site.cli("start", "PAY")
        assert attempts() == [1, 1]
        site.cli("dismiss", 1, "--comment", "do NOT resend")
        counted = console.link("/runs?state=failed", "Retry all that match…")
        assert "leaves out 1 dismissed run" in console.text(counted)
        console.press(counted, "Retry 1 run")
        assert attempts() == [1, 2]
        assert "Leaving out 1 dismissed run" in site.cli("retry", "--identifier", "PAY").stderr
        assert attempts() == [1, 3]
        assert api.post("repairs/retry", {"states": ["failed"]})["ids"] == [2]
        assert attempts() == [1, 4]
        shown = console.text("/runs", "run-1"), site.cli("runs").stdout, site.cli("show", 1).stdout
        assert all("ismissed by" in each and "do NOT resend" in each for each in shown)
        site.cli("retry", 1)
        assert attempts() == [2, 4]


def test_the_retry_of_a_batch_job_leaves_out_a_dismissed_run_that_it_started(desk):
    desk.deploy(WORK, orchestration("PAY", rest()), batch(cycle(job("A"))))
    floor = Floor(desk)
    floor.do("start")
    floor.end("A", requests=(Message("", to_json({"Identifier": "PAY"}), JSON),) * 2)
    desk.finish(floor.others, State.FAILED)
    dismissed, other = (claim.run_id for claim in floor.others)
    desk.cli("dismiss", dismissed, "--comment", "paid by hand")
    floor.do("retry", "A")
    assert [claim.run_id for claim in floor.others[2:]] == [other]
    desk.finish(floor.others[2:])
    assert "paid by hand" in floor.refused("retry", "A")


def test_a_backfill_leaves_out_a_firing_whose_run_is_dismissed_and_says_so(desk):
    desk.deploy(orchestration("PAY", scheduler(scheduled_time="11:00"), rest()))
    for day in (4, 5):
        desk.finish(desk.tick(f"2027-01-0{day}T11:00"), State.FAILED)
    desk.cli("dismiss", 1, "--comment", "do NOT resend")
    said = desk.cli("backfill", "PAY", "--from", "2027-01-04", "--yes", "--no-wait").stderr
    assert "1 firing to run; left out: 1 dismissed" in said
    assert [due.day for due in desk.run_through()] == [5]


def test_a_dismissed_firing_is_not_backfilled_at_the_new_time_of_its_schedule(desk):
    desk.deploy(orchestration("PAY", scheduler(scheduled_time="11:00"), rest()))
    desk.finish(desk.tick("2027-01-04T11:00"), State.FAILED)
    desk.cli("dismiss", 1)
    desk.deploy(orchestration("PAY", scheduler(scheduled_time="09:00"), rest()))
    assert "0 firings to run; left out: 1 dismissed" in desk.cli("backfill", "PAY", "--from", "2027-01-04").stderr
