"""Timers that a TimeoutRequest sets, replaces and cancels."""

import pytest
from lxml import etree

from orchestrator.timers.firing import fire_due_timers
from tests.support.clock import at
from tests.support.site import orchestration, parameter, request, rest, scheduler

JOB = orchestration("JOB", rest(parameter("n", "N", "dynamic", default="none")))


def control(action="SET", identifier="JOB", **fields):
    return request(identifier, Action=action, **fields).replace(b"Request>", b"TimeoutRequest>")


def minutes(desk, count):
    return [f"{due:%H:%M}" for step in range(count) for due in desk.run_through(minutes=1 if step else 0)]


def test_a_timer_fires_its_count_with_its_fields_across_a_restart(site, server):
    daemon = site.serve(JOB)
    site.send(control(Interval=3600, Count=3, IgnoreMissed="FALSE", N="a&amp;b"))
    site.ended(1)
    [listed] = site.json("next")
    assert listed["schedule"] == "every hour, 2 more times, set by a TimeoutRequest"
    daemon.stop()
    site.clock.jump(hours=9)
    site.serve()
    assert {(run["origin"], run["state"]) for run in site.ended(3)} == {("timed", "succeeded")}
    assert ([each.json for each in server.received], site.json("next")) == ([{"n": "a&b"}] * 3, [])


def test_the_start_is_local_and_the_interval_is_no_first_delay(desk):
    desk.deploy(JOB, attributes='timezone="Europe/Paris"')
    desk.send(control(StartDate="today", StartTime=" 11:02:00 ", Interval=120, Count=-1))
    assert minutes(desk, 7) == ["10:02", "10:04", "10:06"]
    desk.send(control("Cancel"), control("CANCEL"))
    assert (minutes(desk, 5), desk.json("rejected", "list")) == ([], [])


@pytest.mark.parametrize(
    ("ignore", "fired", "missed"), [("TRUE", ["10:02"], [3]), ("FALSE", ["09:47", "09:52", "09:57", "10:02"], [])]
)
def test_a_start_in_the_past_counts_as_missed(desk, ignore, fired, missed):
    desk.deploy(JOB)
    desk.send(control(StartTime="09:47:00", Interval=300, Count=4, IgnoreMissed=ignore))
    assert minutes(desk, 10) == fired
    assert [run["missed"] for run in desk.runs("--state", "skipped")] == missed
    desk.send(control(StartTime="09:47:00", Interval=300, Count=4, IgnoreMissed=ignore))
    assert minutes(desk, 1) == []


def test_ignore_missed_drops_even_what_a_short_stop_missed(desk):
    desk.deploy(JOB)
    desk.send(control(Interval=2, Count=-1))
    desk.run_through()
    desk.move(seconds=10)
    desk.do(fire_due_timers, running_since=int(desk.clock.now().timestamp()))
    assert [(run["state"], run["missed"]) for run in desk.runs()[1:]] == [("skipped", 4), ("queued", None)]


def test_a_later_set_replaces_it_unless_that_is_forbidden_and_the_scheduler_is_not_disturbed(desk):
    desk.deploy(orchestration("JOB", scheduler(every="PT4M"), rest()))
    desk.send(
        control(StartTime="10:01"), control(StartTime="10:04", AllowOverwrite="FALSE"), control(StartTime="10:02")
    )
    assert minutes(desk, 6) == ["10:04", "10:04"]
    assert "AllowOverwrite FALSE" in desk.rejected()[0]["reason"]
    assert desk.next_due() == at("2027-01-04T10:08")


def test_a_repeated_message_fires_once_but_two_messages_twice(desk):
    desk.deploy(JOB)
    desk.send(control(), control(), control(), ids=["1", "1", "2"])
    assert len(desk.run_through()) == 2


def test_its_firings_go_to_an_outside_consumer_with_the_stored_fields(desk):
    desk.deploy(orchestration("JOB", scheduler(cron="@yearly", queue_name="OUT.IN")))
    desk.send(control(Plant="a&amp;b"))
    desk.tick()
    firing = etree.XML(desk.take("OUT.IN")[2])
    assert (firing.findtext("StartTime"), firing.findtext("Plant")) == ("10:00:00", "a&b")


@pytest.mark.parametrize(
    ("message", "said"),
    [
        (control(StartDate="04/01/2027"), "TODAY or yyyy-mm-dd"),
        (control(StartTime="25:00:00"), "NOW or a local hh:mm:ss"),
        (control(Interval="PT1M", Count=2), "whole number of seconds"),
        (control(Interval=-5, Count=2), "whole number of seconds"),
        (control(Count=0), "from 1 up"),
        (control(Count=-1), "no Interval"),
        (control(IgnoreMissed="perhaps"), "TRUE or FALSE"),
        (control(startTime="23:00:00"), "write <StartTime>"),
        (control(identifier="JOBB"), 'did you mean "JOB"'),
    ],
    ids=range(9),
)
def test_an_unclear_timeout_request_is_rejected_and_fires_nothing(desk, message, said):
    desk.deploy(JOB)
    desk.send(message)
    assert desk.tick() == []
    assert said in desk.rejected()[0]["reason"]


def test_missed_timers_with_different_fields_each_keep_theirs(desk):
    desk.deploy(JOB)
    desk.send(*(control(StartTime="09:00:00", N=number) for number in (1, 2)))
    desk.tick()
    assert [(run["state"], run["fields"]) for run in desk.runs()] == [("skipped", {"N": "1"}), ("skipped", {"N": "2"})]
