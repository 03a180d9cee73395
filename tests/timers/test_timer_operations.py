"""Jitter, start_within, pause, skip, defer, rename and backfill."""

from datetime import timedelta

import pytest

from orchestrator.model.outcomes import EndpointFault
from orchestrator.model.runs import State
from orchestrator.timers.pausing import end_timed_pauses
from tests.support.clock import at
from tests.support.site import endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until

EXTERNAL = '<scheduler><every>PT1H</every><queue_name consumer="external">OUT.IN</queue_name></scheduler>'


def job(*more, name="JOB", attributes="", **settings):
    action = rest(url="/", attributes='endpoint="server"')
    return orchestration(name, scheduler(**settings), action, *more, attributes=attributes)


def deploy(desk, *parts):
    desk.deploy(endpoint(), *parts)


def days(instants):
    return [each.day for each in instants]


def test_jitter_is_stable_spreads_timers_and_leaves_the_due_instant(desk):
    deploy(desk, *(job(name=f"J{n}", cron="59 23 * * *", jitter="PT10M", missed="none") for n in range(20)))
    coming = desk.json("next", "--count", 2)
    delays = {(each["identifier"], at(each["sends_at"]) - at(each["due_at"])) for each in coming}
    assert len(delays) == 20
    assert len({delay for _, delay in delays}) > 15
    assert all(timedelta() <= delay <= timedelta(minutes=10) for _, delay in delays)
    desk.move("2027-01-04T23:58:50")
    for _ in range(62):
        desk.run_through(seconds=10)
    sent = {(run["identifier"], at(run["started_at"]) - at(run["due_at"])) for run in desk.runs("--state", "succeeded")}
    assert sorted(name for name, _ in sent) == sorted(name for name, _ in delays)
    assert all(timedelta() <= waited - dict(delays)[name] < timedelta(seconds=10) for name, waited in sent)


def test_a_named_schedule_is_shared_and_can_be_overridden(desk):
    shared = '<Schedule name="s"><scheduled_time>11:00</scheduled_time><timezone>Europe/Paris</timezone></Schedule>'
    own = '<scheduler schedule="s"><timezone>UTC</timezone></scheduler>'
    desk.deploy(shared, orchestration("A", '<scheduler schedule="s"/>', rest()), orchestration("B", own, rest()))
    assert [desk.next_due(name) for name in "AB"] == [at("2027-01-05T10:00"), at("2027-01-04T11:00")]
    assert 'schedule "t" is not declared' in desk.problems(orchestration("A", '<scheduler schedule="t"/>', rest()))[0]


def test_an_edit_of_a_daily_cron_does_not_run_the_day_again(desk):
    deploy(desk, job(cron="30 10 * * *"))
    desk.run_through("2027-01-04T10:30")
    deploy(desk, job(cron="0 11 * * *"))
    assert desk.next_due() == at("2027-01-05T11:00")


def test_start_within_skips_a_run_that_could_not_start_and_says_why(desk):
    deploy(desk, job("<start_within>PT4H</start_within>", scheduled_time="11:00"))
    desk.send(request())
    desk.finish(desk.tick("2027-01-04T12:00"), State.QUEUED, "no connection", fault=EndpointFault.UNAVAILABLE)
    assert len(desk.run_through("2027-01-04T15:01")) == 1
    [late] = desk.runs("--state", "skipped")
    assert (late["origin"], "start_within" in late["reason"], "no connection" in late["reason"]) == (
        "timed",
        True,
        True,
    )


@pytest.mark.parametrize("name", ["JOB", "nightly", "server"])
def test_a_pause_holds_runs_with_its_reason_and_resuming_follows_missed(desk, name):
    deploy(desk, job(every="PT1H", attributes='tags="nightly other"'), orchestration("FREE", rest()))
    desk.send(request())
    desk.take_in()
    desk.cli("pause", name, "-m", "upgrade")
    desk.send(request(), request("FREE"))
    assert [len(desk.run_through(hours=1)) for _ in range(3)] == [1, 0, 0]
    deploy(desk, job(every="PT1H", attributes='tags="nightly"'))
    assert all("paused" in run["reason"] and "upgrade" in run["reason"] for run in desk.runs("JOB"))
    assert desk.status()["pauses"][0]["subject"].endswith(name)
    desk.cli("resume", name)
    assert len(desk.run_through()) == 3
    assert "is paused" in desk.cli("resume", name, exit_code=1).stderr


def test_a_maintenance_window_ends_by_itself_and_stops_polls_too(local, server):
    track = '<job_id>jobId</job_id><track every="PT0.05S"><url>/s/{job_id}</url><succeeded>done</succeeded></track>'
    local.serve(endpoint(), orchestration("JOB", rest(url="/", more=track, attributes='endpoint="server"')))
    local.send(request())
    local.reaches(1, "running")
    local.cli("pause", "--endpoint", "server", "--for", "PT1H")
    server.answer = lambda got: {"done": True, "jobId": "2"} if local.clock.now() > ends else None
    ends = local.clock.now() + timedelta(minutes=30)
    local.send(request())
    until(lambda: len(local.runs()) == 2)
    calls = len(server.received)
    for _ in range(20):
        local.status()
    assert len(server.received) <= calls + 1
    local.clock.jump(hours=1)
    assert [run["state"] for run in local.ended(2)] == ["succeeded"] * 2


def test_a_paused_timer_sends_nothing_to_an_outside_consumer(desk):
    desk.deploy(orchestration("JOB", EXTERNAL))
    desk.cli("pause", "JOB", "--until", "2027-01-04T13:30")
    desk.tick(hours=3)
    desk.do(end_timed_pauses)
    assert desk.take("OUT.IN") is None
    desk.move(minutes=31)
    desk.do(end_timed_pauses)
    desk.tick()
    assert (desk.take("OUT.IN")[0], desk.runs()[0]["missed"]) == ("JOB@2027-01-04T13:00:00Z", 2)


def test_skip_drops_the_next_firing_alone_and_no_edit_brings_it_back(desk):
    deploy(desk, job(scheduled_time="11:00"))
    desk.cli("skip", "JOB", "-m", "stocktaking")
    deploy(desk, job(scheduled_time="11:30"))
    desk.cli("replan", "JOB")
    assert desk.next_due() == at("2027-01-05T11:30")
    assert days(desk.run_through("2027-01-04T12:00") + desk.run_through("2027-01-05T12:00")) == [5]
    assert "stocktaking" in desk.runs()[0]["reason"]


def test_a_deferred_firing_keeps_its_due_date_and_moves_no_other(desk):
    deploy(desk, job("<start_within>PT1H</start_within>", scheduled_time="23:00", missed="none"))
    desk.cli("defer", "JOB", "--by", "PT2H")
    desk.cli("defer", "JOB", "--until", "2027-01-06T08:00")
    first, second = desk.json("next", "--count", 2)
    assert (first["due_at"][:13], second["due_at"][:13], second["sends_at"][:13]) == (
        "2027-01-05T23",
        "2027-01-04T23",
        "2027-01-06T08",
    )
    moments = ["04T23:00", "05T01:00", "05T23:00", "06T08:00", "06T23:00"]
    assert [days(desk.run_through(f"2027-01-{moment}")) for moment in moments] == [[], [], [5], [4], [6]]
    assert "nothing was changed" in desk.cli("defer", "JOB", "--until", "2027-01-07T01:00", exit_code=1).stderr
    assert desk.next_due() == at("2027-01-07T23:00")


def renamed(*parts):
    return orchestration("NEW", *parts).replace("<Identifier>", '<Identifier was="JOB">')


def test_a_rename_keeps_the_phase_the_history_the_keys_and_the_publishers(desk):
    timer = scheduler(scheduled_time="11:00", duration_in_days=30)
    desk.deploy(orchestration("JOB", timer, rest()))
    desk.send(request(), ids=["1"])
    desk.run_through("2027-01-04T11:00")
    desk.cli("pause", "JOB")
    desk.send(request(N=2))
    desk.tick(days=2)
    desk.deploy(renamed(timer, rest()))
    desk.cli("resume", "NEW")
    desk.send(request(), request(), ids=["1", "2"])
    assert len(desk.run_through()) == 2
    assert ([run["identifier"] for run in desk.runs()], desk.next_due("NEW")) == (["NEW"] * 4, at("2027-02-03T11:00"))
    assert "claimed twice" in desk.problems(renamed(rest()), orchestration("JOB", rest()))[0]


def test_a_job_that_runs_across_a_rename_is_tracked_and_starts_what_follows(local, server):
    track = '<job_id>jobId</job_id><track every="PT0.05S"><url>/s/{job_id}</url><succeeded>done</succeeded></track>'
    then = orchestration("NEXT", rest(parameter("v", "Out", "dynamic"), url="${SERVER}/next"))
    local.serve(orchestration("JOB", rest(more=track + '<output name="Out">done</output>'), "<then>NEXT</then>"), then)
    local.send(request())
    local.reaches(1, "running")
    local.edit(renamed(rest()), then)
    server.answer = lambda _: {"done": "yes"}
    assert [(run["identifier"], run["state"]) for run in local.ended(2)] == [
        ("NEW", "succeeded"),
        ("NEXT", "succeeded"),
    ]


def test_backfill_runs_in_order_only_what_has_not_succeeded(desk):
    deploy(desk, job(scheduled_time="11:00"))
    for day, state in ((4, State.SUCCEEDED), (5, State.FAILED), (6, State.UNKNOWN), (9, State.SUCCEEDED)):
        desk.finish(desk.tick(f"2027-01-0{day}T11:00"), state)
    arguments = "backfill", "JOB", "--from", "2027-01-03", "--to", "2027-01-20"
    refused = desk.cli(*arguments, exit_code=1).stderr
    assert "4 firings to run; left out: 2 already succeeded, 1 unknown" in refused
    assert [each["due_at"][8:10] for each in desk.json(*arguments, "--dry-run")] == ["03", "05", "07", "08"]
    desk.cli(*arguments, "--no-wait", input="y\n")
    assert "0 firings to run" in desk.cli(*arguments).stderr
    [first] = desk.claim()
    desk.tick("2027-01-10T11:00")
    desk.finish([first])
    assert days([first.due_at, *desk.run_through()]) == [3, 10, 5, 7, 8]
    assert desk.show(2)["attempts"] == 2


def test_backfill_does_not_repeat_a_day_that_ran_at_another_time_or_by_hand(desk):
    deploy(desk, job(scheduled_time="11:00"))
    desk.cli("start", "JOB", "--due", "2027-01-03")
    desk.run_through("2027-01-04T11:00")
    desk.move(hours=5)
    deploy(desk, job(scheduled_time="09:00"))
    assert [each["due_at"][8:10] for each in desk.json("backfill", "JOB", "--from", "2027-01-02", "--dry-run")] == [
        "02"
    ]


def test_backfill_shows_progress_and_gives_each_job_its_own_day(site, server):
    site.clock.set("2027-01-10T12:00")
    site.serve(orchestration("JOB", scheduler(cron="@daily"), rest(parameter("day", "due_date", "context"))))
    said = site.cli("backfill", "JOB", "--from", "2027-01-07", "--to", "2027-01-09", "--yes").stderr
    assert said.endswith("3 of 3 ended: 3 succeeded\n")
    assert [each.json["day"][-2:] for each in server.received] == ["07", "08", "09"]
