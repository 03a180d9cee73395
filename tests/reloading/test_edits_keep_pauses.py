"""An edit releases nothing that a pause holds, and a wrong clock loses no firing without a word."""

import pytest

from tests.support.site import endpoint, orchestration, request, rest, scheduler
from tests.support.waiting import until


def job(on="old", tags="old", name="JOB"):
    return orchestration(name, rest(url="/", attributes=f'endpoint="{on}"'), attributes=f'tags="{tags}"')


BEFORE = endpoint(name="old"), endpoint(name="other"), job()
EDITS = {
    "renamed endpoint": ("--endpoint", "new", [endpoint(name="new"), job(on="new")]),
    "renamed tag": ("--tag", "new", [endpoint(name="old"), job(tags="new")]),
    "moved to another endpoint": ("--endpoint", "JOB", [*BEFORE[:2], job(on="other")]),
    "tag taken away": ("--tag", "JOB", [*BEFORE[:2], job(tags="some"), job(name="STILL")]),
}


@pytest.mark.parametrize("resumed", ["by its new name", "by its old name"])
@pytest.mark.parametrize(("kind", "new_name", "after"), EDITS.values(), ids=EDITS)
def test_held_runs_stay_held_and_plan_says_so(desk, kind, new_name, after, resumed):
    desk.deploy(*BEFORE)
    desk.cli("pause", "old", kind)
    desk.send(request())
    assert desk.tick() == []
    draft = desk.put("draft.xml", desk.text_of(*after))
    [said] = [each["detail"] for each in desk.json("plan", draft) if each["change"] == "paused"]
    assert f"`orchestrator resume {new_name}`" in said
    desk.deploy(*after)
    desk.send(request())
    assert desk.tick() == []
    assert all("paused the" in run["reason"] for run in desk.runs())
    desk.cli("resume", new_name if resumed == "by its new name" else "old")
    assert len(desk.claim()) == 2


def test_a_pause_holds_what_is_removed_and_comes_back_on_a_renamed_endpoint(desk):
    desk.deploy(*BEFORE)
    desk.cli("pause", "old", "--endpoint")
    desk.send(request())
    desk.tick()
    desk.deploy(endpoint(name="new"))
    desk.deploy(endpoint(name="new"), job(on="new"))
    assert desk.claim() == []


def test_a_pause_of_a_bare_url_holds_its_jobs_when_the_url_is_edited(desk):
    desk.deploy(orchestration("JOB", rest(url="http://127.0.0.1:9/")))
    desk.cli("pause", "http://127.0.0.1:9")
    desk.deploy(orchestration("JOB", rest(url="http://127.0.0.1:10/")))
    desk.send(request())
    assert desk.tick() == []


def jump_two_days_ahead_and_back(site, log, ahead):
    site.clock.set("2027-01-04T10:00:00")
    site.serve(orchestration("JOB", scheduler(scheduled_time="04:00"), rest()))
    ahead()
    site.clock.set("2027-01-04T10:05:00")
    until(lambda: [entry for entry in log if entry["event"] == "timer.rewound"])


def test_a_firing_that_ran_on_a_clock_that_was_ahead_is_marked_and_then_reported(site, server, log):
    def ahead():
        site.clock.jump(days=2)
        until(lambda: site.runs("--state", "succeeded"))

    jump_two_days_ahead_and_back(site, log, ahead)
    notes = [each["notes"] for each in site.json("next", "JOB", "--count", 3)]
    assert [["already fired, as run 2" in note for note in each] for each in notes] == [[], [True], []]
    site.clock.set("2027-01-05T04:00:01")
    site.reaches(3, "succeeded")
    site.clock.set("2027-01-06T04:00:01")
    assert "already fired, as run 2" in site.reaches(4, "skipped")["reason"]
    assert len(server.received) == 2
    site.cli("retry", 4)
    site.reaches(4, "succeeded")


def test_a_firing_that_only_waited_on_a_clock_that_was_ahead_happens_at_its_real_time(local, server, log):
    def ahead():
        local.cli("pause", "JOB")
        local.clock.jump(days=2)
        until(lambda: local.runs("--state", "queued"))

    jump_two_days_ahead_and_back(local, log, ahead)
    local.cli("resume", "JOB")
    assert [run["state"] for run in local.runs()] == ["skipped", "cancelled"]
    local.clock.set("2027-01-06T04:00:01")
    [run] = until(lambda: local.runs("--state", "succeeded"))
    assert (run["due_at"], len(server.received)) == ("2027-01-06T04:00:00+00:00", 1)
