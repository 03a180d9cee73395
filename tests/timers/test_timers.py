"""When timers fire, across edits, restarts, outages and changes of the clock."""

import pytest
from lxml import etree

from orchestrator.messaging import outbox
from orchestrator.messaging.formats import firing_message
from orchestrator.messaging.intake import accept
from orchestrator.model.messages import JSON, Firing, Message
from orchestrator.model.outcomes import EndpointFault
from orchestrator.model.runs import State
from orchestrator.timers.message_timers import CATCH_UP_LIMIT
from orchestrator.timers.plans import rewind_timers
from tests.support.clock import at
from tests.support.site import REPOSITORY, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until

NEW_YORK = 'timezone="America/New_York"'


def job(attributes="", **settings):
    return orchestration("JOB", scheduler(**settings), rest(), attributes=attributes)


def test_a_timer_sends_a_firing_that_starts_its_job(site, server):
    site.clock.set("2027-07-01T01:00:00")
    due = parameter("due", "due_at", "context")
    site.serve(orchestration("JOB", scheduler(scheduled_time="2:30"), rest(due)), attributes='timezone="Europe/London"')
    site.clock.set("2027-07-01T01:29:59.8")
    [run] = site.ended()
    assert (run["state"], run["origin"], run["due_at"]) == ("succeeded", "timed", "2027-07-01T02:30:00+01:00")
    assert at(run["started_at"]) >= at(run["due_at"])
    assert [each.json for each in server.received] == [{"due": "2027-07-01T02:30:00+01:00"}]


def test_an_outside_consumer_gets_the_timeout_request_and_its_request_starts_the_job(site, server):
    site.clock.set("2027-07-01T01:00:00")
    timer = (
        '<scheduler><scheduled_time>2:30</scheduled_time><queue_name consumer="external">W.IN</queue_name></scheduler>'
    )
    site.serve(orchestration("JOB", timer, rest(parameter("n", "N", "dynamic"))), attributes='timezone="Europe/London"')
    site.clock.set("2027-07-01T01:30:00")
    message_id, _, body = until(lambda: site.take("W.IN"))
    firing = etree.fromstring(body)
    etree.XMLSchema(file=REPOSITORY / "schemas" / "timeout-request.xsd").assertValid(firing)
    assert message_id == "JOB@2027-07-01T01:30:00Z"
    assert [firing.findtext(name) for name in ("Action", "Count", "StartDate", "StartTime")] == [
        *("SET", "1", "2027-07-01", "02:30:00")
    ]
    site.send(request(N="1"), ids=[message_id])
    assert [run["origin"] for run in site.ended()] == ["message"]
    site.cli("start", "JOB", "--due", "2027-06-01T02:30")
    assert until(lambda: site.take("W.IN"))[0] == "JOB@2027-06-01T01:30:00Z"


def test_the_two_halves_run_as_separate_processes_and_fire_each_instant_once(site, server):
    site.write(orchestration("JOB", scheduler(every="PT1S", missed="all"), rest(parameter("due", "due_at", "context"))))
    site.spawn("--only", "autotrigger")
    site.spawn("--only", "autotrigger")
    assert site.runs() == []
    site.spawn("--only", "flows")
    until(lambda: len(server.received) >= 6)
    dues = sorted(at(each.json["due"]).timestamp() for each in list(server.received))
    assert dues == [dues[0] + second for second in range(len(dues))]


@pytest.mark.parametrize(("time", "first"), [("10:00:01", "04T10:00:01"), ("10:00", "05T10:00"), ("00:00", "05T00:00")])
def test_the_first_firing_is_on_the_day_of_deployment_unless_the_time_has_passed(desk, time, first):
    desk.deploy(job(scheduled_time=time, duration_in_days=90))
    assert desk.next_due() == at(f"2027-01-{first}")
    assert desk.run_through(f"2027-01-{first}") == [at(f"2027-01-{first}")]
    assert (desk.next_due() - at(f"2027-01-{first}")).days == 90


def test_an_edited_period_counts_from_the_firing_already_planned(desk):
    desk.deploy(job(scheduled_time="11:00", duration_in_days=10))
    desk.run_through("2027-01-04T11:00")
    desk.deploy(job(scheduled_time="11:00", duration_in_days=2))
    assert [each["due_at"][:10] for each in desk.json("next", "--count", 2)] == ["2027-01-14", "2027-01-16"]


@pytest.mark.parametrize("new_time", ["09:00", "11:00"])
def test_an_edited_time_does_not_run_the_day_again(desk, new_time):
    desk.move("2027-01-04T07:00")
    desk.deploy(job(scheduled_time="08:00"))
    desk.run_through("2027-01-04T08:00")
    desk.move("2027-01-04T10:00")
    desk.deploy(job(scheduled_time=new_time))
    assert (desk.tick(), desk.next_due()) == ([], at(f"2027-01-05T{new_time}"))
    [told] = [event.values for event in desk.events if event.name == "timer.replanned"]
    assert (told["was"], told["next"]) == ("2027-01-05T08:00:00+00:00", f"2027-01-05T{new_time}:00+00:00")


def test_a_timer_that_has_never_fired_is_planned_afresh(desk):
    desk.deploy(job(scheduled_time="08:00"))
    desk.deploy(job(scheduled_time="10:05"))
    assert desk.next_due() == at("2027-01-04T10:05")


def test_a_firing_that_an_edit_passes_over_is_counted(desk):
    desk.deploy(job(scheduled_time="11:00"))
    desk.move("2027-01-04T12:00")
    desk.deploy(job(scheduled_time="11:30"))
    assert desk.tick() == []
    assert [(run["state"], run["missed"]) for run in desk.runs()] == [("skipped", 1)]


def test_a_shortened_interval_does_not_sit_out_the_long_one(desk):
    desk.deploy(job(every="PT6H"))
    desk.move(minutes=1)
    desk.deploy(job(every="PT1M"))
    assert desk.next_due() == at("2027-01-04T10:02")
    desk.deploy(job(every="PT1H"))
    assert desk.next_due() == at("2027-01-04T10:02")


def test_an_edit_touches_no_other_timer_and_a_restart_keeps_every_phase(desk):
    desk.deploy(job(every="PT60S"))
    fired = []
    for restart in range(9):
        fired += desk.run_through(seconds=20)
        desk.deploy(job(every="PT60S"), orchestration(f"OTHER{restart}", scheduler(every="P1D"), rest()))
    assert fired == [at(f"2027-01-04T10:0{minute}") for minute in (1, 2, 3)]


def test_enabling_again_keeps_the_phase_and_catches_nothing_up(desk):
    settings = {"scheduled_time": "11:00", "duration_in_days": 3, "missed": "all"}
    desk.deploy(job(**settings))
    desk.deploy(job('enabled="false"', **settings))
    assert desk.tick(days=7) == []
    desk.move(hours=-2)
    desk.deploy(job(**settings))
    assert (desk.tick(), desk.runs(), desk.next_due()) == ([], [], at("2027-01-13T11:00"))


def test_replan_plans_as_on_deployment(desk):
    desk.deploy(job(scheduled_time="11:00", duration_in_days=90))
    desk.run_through("2027-01-04T11:00")
    desk.move(days=3)
    assert desk.json("replan", "JOB")[0]["due_at"] == "2027-01-08T11:00:00+00:00"
    assert desk.run_through("2027-01-08T11:00") == [at("2027-01-08T11:00")]


@pytest.mark.parametrize(
    ("settings", "start", "expected"),
    [
        ({"scheduled_time": "16:04"}, "2027-03-13T12:00", ["03-13T21:04", "03-14T20:04"]),
        ({"scheduled_time": "02:30"}, "2027-03-13T12:00", ["03-14T07:00", "03-15T06:30"]),
        ({"scheduled_time": "01:30"}, "2027-11-06T12:00", ["11-07T05:30", "11-08T06:30"]),
        ({"every": "PT1H"}, "2027-11-07T04:00", ["11-07T05:00", "11-07T06:00", "11-07T07:00"]),
        ({"every": "P1D"}, "2027-03-12T17:00", ["03-13T17:00", "03-14T16:00"]),
    ],
)
def test_changes_of_the_clocks(local, settings, start, expected):
    local.write(job(**settings), attributes=NEW_YORK)
    coming = local.json("next", "--from", f"{start}Z", "--count", len(expected))
    assert [at(each["due_at"]) for each in coming] == [at(f"2027-{each}") for each in expected]


def test_the_zone_is_the_schedulers_then_the_roots_then_the_hosts(local, monkeypatch):
    def offset(**options):
        local.write(job(scheduled_time="12:00", **options.pop("own", {})), **options)
        return local.json("next", "--from", "2027-01-01T00:00Z")[0]["due_at"][-6:]

    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "Asia/Kolkata")
    assert offset(own={"timezone": "Asia/Tokyo"}, attributes=NEW_YORK) == "+09:00"
    assert offset(attributes=NEW_YORK) == "-05:00"
    assert offset(attributes="") == "+05:30"


@pytest.mark.parametrize(("policy", "kept", "missed"), [("latest", 1, [191]), ("all", 192, []), ("none", 0, [192])])
def test_after_the_daemon_was_down_for_a_weekend(desk, policy, kept, missed):
    desk.deploy(job(every="PT15M", missed=policy))
    fired = desk.run_through(days=2, minutes=5)
    assert (len(fired), fired == sorted(fired)) == (kept, True)
    assert fired[-1:] == [at("2027-01-06T10:00")][:kept]
    assert [run["missed"] for run in desk.runs("--state", "skipped")] == missed


def test_while_the_broker_is_down_only_the_newest_firing_is_kept_and_the_rest_are_one_skipped_run(desk):
    desk.deploy(job(every="PT15M"))
    for _ in range(50):
        desk.move(minutes=15)
        desk.fire()
    assert desk.run_through() == [desk.clock.now()]
    assert [(run["state"], run["missed"]) for run in desk.runs()] == [("skipped", 49), ("succeeded", None)]


def test_a_pile_in_the_broker_that_arrives_in_portions_starts_one_job(desk):
    desk.deploy(job(every="PT15M"))
    pile = []
    for _ in range(30):
        desk.move(minutes=15)
        desk.fire()
        with desk.store.write() as tx:
            pile += (taken := outbox.oldest(tx, bool)).values()
            outbox.remove(tx, taken)
    started = []
    for start in range(0, 30, 7):
        desk.do(accept, pile[start : start + 7])
        started += desk.claim()
    assert [claim.due_at for claim in started] == [desk.clock.now()]
    assert sum(run["missed"] or 1 for run in desk.runs("--state", "skipped")) == 29


def test_a_queue_that_always_lags_does_not_starve_its_timer(desk):
    desk.deploy(job(every="PT1S"))
    on_the_way, started = [], 0
    for _ in range(30):
        desk.move(seconds=1)
        desk.fire()
        with desk.store.write() as tx:
            on_the_way += (taken := outbox.oldest(tx, bool)).values()
            outbox.remove(tx, taken)
        if len(on_the_way) > 3:
            desk.do(accept, [on_the_way.pop(0)])
        desk.finish(claims := desk.claim())
        started += len(claims)
    assert started >= 4


def test_while_the_job_server_is_down_only_the_newest_firing_waits(desk):
    desk.deploy(job(every="PT15M"))
    for _ in range(10):
        trial = desk.tick(minutes=15)
        trial += desk.tick(minutes=15)
        desk.finish(trial, State.QUEUED, "no connection", fault=EndpointFault.UNAVAILABLE)
    assert desk.run_through() == [desk.clock.now()]
    assert desk.states() == ["skipped"] * 19 + ["succeeded"]


def test_missed_none_drops_a_firing_that_waits_over_a_minute(desk):
    desk.deploy(job(every="PT15M", missed="none"))
    desk.finish(desk.tick(minutes=15), State.QUEUED, "no connection", fault=EndpointFault.UNAVAILABLE)
    assert desk.tick(seconds=61) == []
    desk.move(minutes=14)
    desk.fire()
    desk.move(minutes=2)
    assert (desk.claim(), desk.take_in(), desk.states()) == ([], [], ["skipped", "skipped"])


@pytest.mark.parametrize(("policy", "kept"), [("latest", 1), ("all", CATCH_UP_LIMIT)])
def test_a_jump_of_ten_years_is_bounded_and_strands_nothing_when_put_right(desk, policy, kept):
    desk.deploy(job(every="PT1S", missed=policy, overlap="allow"))
    before = desk.run_through(seconds=1)
    desk.move(days=3650)
    desk.fire()
    assert desk.status()["queues"][0]["waiting"] == kept
    desk.move("2027-01-04T10:00:00.5")
    with desk.store.write() as tx:
        while waiting := outbox.oldest(tx, bool):
            outbox.remove(tx, waiting)
        rewind_timers(tx)
    after = [due for _ in range(3) for due in desk.run_through(seconds=1)]
    assert before + after == [at(f"2027-01-04T10:00:0{second}") for second in (1, 2, 3)]


def test_the_daemon_notices_that_the_clock_was_put_right(local, server):
    local.serve(job(every="PT1S"))
    local.clock.jump(days=400)
    ahead = local.clock.now()
    until(lambda: [run for run in local.runs("--state", "succeeded") if at(run["due_at"]) > ahead])
    local.clock.jump(days=-400)
    back = local.clock.now()
    until(lambda: [run for run in local.runs("--state", "succeeded") if back < at(run["due_at"]) < at(str(ahead))])


def test_a_clock_set_two_minutes_back_fires_nothing_twice(desk):
    desk.deploy(job(every="PT30S"))
    fired = [due for _ in range(6) for due in desk.run_through(seconds=30)]
    desk.move(minutes=-2)
    fired += [due for _ in range(6) for due in desk.run_through(seconds=30)]
    assert len(fired) == len(set(fired)) == 8


def test_a_firing_that_is_delivered_again_has_one_run(desk):
    desk.deploy(job(every="PT1M"))
    [due] = desk.run_through(minutes=1)
    again = firing_message(Firing("JOB", due), "any.queue", due.tzinfo)
    assert desk.do(accept, [again, again]) == ["run 1", "run 1"]


def test_a_firing_waits_for_the_children_of_the_last_one_but_a_request_does_not(desk):
    desk.put("f.py", "def f(context): pass")
    desk.deploy(orchestration("JOB", scheduler(every="PT1M"), "<flow>f.py:f</flow>"), orchestration("CHILD", rest()))
    desk.finish(desk.tick(minutes=1), requests=(Message("", b'{"Identifier": "CHILD"}', JSON),))
    child = desk.claim()
    assert [(each.identifier, each.due_at) for each in child] == [("CHILD", at("2027-01-04T10:01"))]
    assert desk.tick(minutes=1) == []
    assert "waiting for run 2" in desk.runs()[-1]["reason"]
    desk.send(request())
    assert [each.run_id for each in desk.tick()] == [4]
    desk.finish(child)
    assert [each.run_id for each in desk.claim()] == [3]


def test_an_unknown_firing_counts_as_under_way_until_its_timeout_has_passed(desk):
    desk.deploy(job(every="PT40S"))
    desk.finish(desk.tick(seconds=40), State.UNKNOWN)
    assert desk.tick(seconds=40) == []
    assert len(desk.tick(seconds=21)) == 1


@pytest.mark.parametrize(
    ("policy", "states"),
    [("wait", ["sending", "queued"]), ("skip", ["sending", "skipped"]), ("allow", ["sending", "sending"])],
)
def test_overlap_policies(desk, policy, states):
    desk.deploy(job(every="PT10S", overlap=policy))
    desk.tick(seconds=10)
    desk.tick(seconds=10)
    assert desk.states() == states


def test_overlap_cancel_cancels_the_earlier_firing(desk):
    desk.deploy(job(every="PT10S", overlap="cancel", missed="all"))
    desk.finish(desk.tick(seconds=10), State.QUEUED, "no connection", fault=EndpointFault.UNAVAILABLE)
    desk.tick(seconds=10)
    assert desk.states() == ["cancelled", "sending"]


def test_a_firing_does_not_wait_behind_a_backlog_of_requests(desk):
    desk.deploy(job(every="PT10S"))
    desk.send(*[request()] * 100)
    desk.finish(desk.tick()[:1])
    assert [claim.run_id for claim in desk.tick(seconds=10)] == [101]


def test_a_start_by_hand_and_a_firing_wait_for_each_other(desk):
    desk.deploy(job(every="PT10S"))
    desk.cli("start", "JOB")
    by_hand = desk.claim()
    assert desk.tick(seconds=10) == []
    desk.finish(by_hand)
    assert len(desk.claim()) == 1
    assert "has already fired" in desk.cli("start", "JOB", "--due", desk.clock.now().isoformat()).stderr
    desk.cli("start", "JOB", "--overlap")
    assert [claim.run_id for claim in desk.claim()] == [4]


def test_a_timer_that_was_missing_from_the_file_keeps_its_phase_and_shows_the_gap(desk):
    desk.deploy(job(every="PT10M", missed="all"))
    desk.deploy("")
    desk.move(minutes=35)
    desk.deploy(job(every="PT10M", missed="all"))
    assert (desk.tick(), desk.next_due()) == ([], at("2027-01-04T10:40"))
    assert [(run["state"], run["missed"]) for run in desk.runs()] == [("skipped", 3)]
