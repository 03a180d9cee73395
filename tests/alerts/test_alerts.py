"""What alerts, how often, and what is overdue."""

import pytest

from orchestrator.model.fields import from_json
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.monitoring.attention import attention
from orchestrator.node.rescue import declare_dead
from orchestrator.runs.advancing import advance
from orchestrator.runs.expiry import has_work_in_hand
from orchestrator.runs.polls import groups_with_polls, record_polls, take_polls
from orchestrator.timers.plans import rewind_timers
from tests.support.batches import WORK, Floor, batch, cycle, job
from tests.support.desk import Desk
from tests.support.job_server import HANG
from tests.support.site import endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import free_port, until

EVERYTHING = "failed unknown overdue skipped rejected config_error endpoint_down node_dead"
FIELDS = [parameter(name, name, "dynamic") for name in ("Event", "Subject", "Reason", "Count")]
ROOMY = endpoint("<concurrency>1000</concurrency>")
HOUR = "<deadline>PT1H</deadline>"


def teller(name="TELL", *parts):
    return orchestration(name, rest(*FIELDS, url="${SERVER}/chat"), *parts)


def alert(on=EVERYTHING, starts="TELL", more=""):
    return f'<Alert on="{on}" starts="{starts}" {more}/>\n'


def work(*parts, name="JOB", more="", attributes=""):
    action = rest(url="/jobs", attributes='endpoint="server"', more=more)
    return orchestration(name, action, *parts, attributes=attributes)


def daily(*parts, **settings):
    return work(scheduler(scheduled_time="11:00", **settings), HOUR, *parts)


def deploy(desk, *parts, on=EVERYTHING):
    desk.deploy(ROOMY, teller(), alert(on), *parts)


def start(desk, count=1, name="JOB"):
    desk.send(*[request(name)] * count)
    return [claim for claim in desk.tick() if claim.identifier == name]


def told(desk, name="TELL"):
    """The fields of every alert so far."""
    desk.do(advance)
    return [run["fields"] for run in desk.runs() if run["identifier"] == name]


def counts(alerts):
    return [int(each["Count"]) for each in alerts]


def reasons(desk):
    """With what is gathered, too."""
    desk.do(advance)
    desk.move(minutes=5)
    return [each["Reason"] for each in told(desk)]


def overdue(desk):
    return [group.identifier for group in attention(desk.store, desk.catalog).overdue]


@pytest.fixture
def plain(folder):
    """For what asks nothing new of the store."""
    desk = Desk(folder)
    yield desk
    desk.close()


def test_a_failure_starts_the_orchestration_once_with_its_fields(desk):
    desk.deploy(ROOMY, teller(), alert(), work(), attributes='timezone="UTC" console_url="https://jobs.example.com/"')
    desk.finish(start(desk), State.FAILED, "HTTP 500")
    [claim] = desk.claim()
    assert from_json(claim.fields_json) == {
        "Event": "failed",
        "Subject": "JOB",
        "Reason": "JOB failed: HTTP 500",
        "Count": 1,
        "Link": "https://jobs.example.com/runs/1",
    }
    desk.finish([claim])
    assert desk.tick(hours=1) == []


def test_a_storm_becomes_one_alert_with_a_count(desk):
    deploy(desk, work(), work(name="OTHER"))
    desk.finish(start(desk, 50), State.FAILED)
    desk.finish(desk.claim())
    desk.move(minutes=4)
    desk.finish(start(desk, name="OTHER"), State.UNKNOWN, "no answer")
    assert counts(told(desk)) == [1]
    assert desk.do(lambda tx, _: has_work_in_hand(tx))
    desk.move(minutes=1)
    [_, storm] = told(desk)
    assert (storm["Count"], storm["Event"], storm["Subject"]) == ("50", "failed unknown", "JOB, OTHER")
    assert storm["Reason"] == "50 more (49 failed, 1 unknown). The latest: OTHER may or may not have run: no answer"
    desk.move(hours=1)
    assert len(told(desk)) == 2


def test_two_nodes_share_one_period_and_one_count(desk):
    deploy(desk, work())
    other = Desk(desk.folder, desk.db, node="other")
    try:
        claims = start(desk, 3)
        for node, claim in zip((desk, other, desk), claims, strict=True):
            node.finish([claim], State.FAILED)
            node.do(advance)
        for node in (other, desk):
            node.move(minutes=5)
            assert counts(told(node)) == [1, 2]
    finally:
        other.close()


def test_a_failing_alert_alerts_nobody_and_nor_does_what_it_starts(plain):
    late = "<deadline>PT1M</deadline>"
    parts = teller("TELL", "<then>NEXT</then>"), work(late, name="NEXT"), teller("SECOND"), alert(starts="SECOND")
    plain.deploy(ROOMY, alert(), work(), *parts)
    plain.finish(start(plain), State.FAILED)
    first, second = plain.claim()
    plain.finish([first])
    plain.finish([second], State.FAILED)
    [child] = plain.claim()
    assert (child.identifier, plain.tick(minutes=10)) == ("NEXT", [])
    plain.finish([child], State.FAILED)
    assert plain.tick(hours=1) == []


def test_only_the_last_attempt_alerts(plain):
    deploy(plain, work('<retry attempts="2" backoff="PT1S" on="failed"/>'))
    plain.finish(start(plain), State.FAILED, "first")
    plain.finish(plain.tick(seconds=2), State.FAILED, "second")
    assert reasons(plain) == ["JOB failed: second"]


def test_a_doubt_alerts_once_however_often_it_is_looked_into(plain):
    def look(state):
        plain.move(seconds=10)
        [poll] = plain.do(lambda tx, _: take_polls(tx, "node", groups_with_polls(tx), lambda group: 1))
        plain.do(record_polls, [(poll, Outcome(state, "still in doubt"))])

    deploy(plain, work(more="<idempotent>true</idempotent>"))
    plain.finish(start(plain), State.UNKNOWN, "no answer")
    look(State.QUEUED)
    plain.finish([claim for claim in plain.claim() if claim.identifier == "JOB"], State.UNKNOWN, "again")
    look(State.UNKNOWN)
    assert reasons(plain) == ["JOB may or may not have run: no answer"]


def test_a_dead_node_and_its_runs_alert_once_whoever_notices(desk):
    deploy(desk, work())
    start(desk)
    for _ in range(2):
        desk.do(declare_dead, "node", 0)
    assert [each.partition(":")[0] for each in reasons(desk)] == ["node node is dead", "JOB may or may not have run"]


def test_a_rejected_message_alerts(plain):
    deploy(plain)
    start(plain, name="NOBODY")
    assert [(each["Event"], each["Subject"]) for each in told(plain)] == [("rejected", "message 1")]


def test_an_overlapped_firing_and_a_missed_one_alert_as_skipped(plain):
    deploy(plain, daily(overlap="skip"), on="skipped")
    plain.tick("2027-01-04T11:00:00")
    plain.tick("2027-01-05T11:00:00")
    assert reasons(plain) == ["JOB was skipped: overlapped: run 1 was still running"]
    plain.tick("2027-01-07T11:00:00")
    assert "missed 1 firing, 2027-01-06 11:00:00" in told(plain)[1]["Reason"]


def test_a_batch_job_that_fails_alerts(plain):
    plain.deploy(WORK, teller(), alert(), batch(cycle(job("A"), job("B", after="A"))))
    floor = Floor(plain)
    floor.do("start", "Nightly")
    floor.fail("A", reason="exit 3")
    assert reasons(plain) == ["WORK failed: exit 3"]


@pytest.mark.parametrize("about", ["JOB", "money", "server"])
def test_for_names_an_orchestration_a_tag_or_an_endpoint(plain, about):
    other = orchestration("OTHER", rest(url="http://127.0.0.1:10/jobs"))
    plain.deploy(ROOMY, teller(), alert("failed", more=f'for="{about}"'), work(attributes='tags="money"'), other)
    plain.finish(start(plain, name="OTHER") + start(plain), State.FAILED, "no")
    assert reasons(plain) == ["JOB failed: no"]


@pytest.mark.parametrize(("on", "starts"), [("failed unknown", "TELL"), ("failed", "PAGER")])
def test_an_edit_of_the_alert_sends_what_it_has_gathered(plain, on, starts):
    deploy(plain, work(), on="failed")
    plain.finish(start(plain, 4), State.FAILED)
    told(plain)
    plain.deploy(ROOMY, teller(), teller("PAGER"), alert(on, starts), work())
    plain.move(hours=1)
    assert counts(told(plain) + told(plain, "PAGER")) == [1, 3]


def test_an_alert_waits_out_a_pause(plain):
    deploy(plain, work())
    plain.cli("pause", "TELL")
    plain.finish(start(plain), State.FAILED)
    assert plain.tick(hours=1) == []
    plain.cli("resume", "TELL")
    assert [claim.identifier for claim in plain.claim()] == ["TELL"]


def test_a_run_that_has_not_ended_by_its_deadline_is_overdue_once(desk):
    deploy(desk, daily())
    claims = desk.tick("2027-01-04T11:20:00")
    assert desk.tick("2027-01-04T11:59:59") == []
    desk.finish(desk.tick(seconds=1))
    assert overdue(desk) == ["JOB"]
    desk.tick(hours=1)
    desk.finish(claims)
    assert reasons(desk) == ["JOB is overdue: run 1 had not ended by 2027-01-04 12:00:00 UTC"]
    assert overdue(desk) == []


def test_a_firing_that_ends_in_time_or_is_skipped_or_deferred_by_hand_is_not_overdue(plain):
    deploy(plain, daily())
    plain.run_through("2027-01-04T11:00:00")
    plain.tick(hours=2)
    plain.cli("skip", "JOB")
    plain.tick("2027-01-05T13:00:00")
    plain.cli("defer", "JOB", "--by", "PT3H")
    plain.tick("2027-01-06T13:00:00")
    assert len(plain.run_through("2027-01-06T14:00:00")) == 1
    assert reasons(plain) == []


def test_a_doubt_that_is_still_being_looked_into_can_be_overdue(plain):
    deploy(plain, work(HOUR, more="<idempotent>true</idempotent>"), on="overdue")
    plain.finish(start(plain), State.UNKNOWN)
    plain.tick(hours=1)
    assert counts(told(plain)) == [1]


def test_a_paused_run_is_overdue_and_says_why(plain):
    deploy(plain, daily())
    plain.cli("pause", "JOB")
    plain.tick("2027-01-04T11:00:00")
    plain.tick(hours=1)
    [reason] = reasons(plain)
    assert "run 1 had not started by 2027-01-04 12:00:00 UTC (paused:" in reason


def test_a_firing_that_nobody_sent_is_overdue_and_not_again_when_it_comes(desk):
    deploy(desk, daily())
    desk.move("2027-01-04T12:00:00")
    desk.claim()
    assert [each.subject for each in attention(desk.store, desk.catalog).never_started] == ["JOB"]
    assert [claim.identifier for claim in desk.tick(minutes=1)] == ["JOB"]
    assert reasons(desk) == [
        "JOB is overdue: its firing of 2027-01-04 11:00:00 UTC never started: no AutoTrigger sent it"
    ]
    assert attention(desk.store, desk.catalog).never_started == []


def test_a_firing_that_stays_in_its_queue_is_overdue(plain):
    deploy(plain, daily())
    plain.move("2027-01-04T12:00:00")
    plain.fire()
    plain.claim()
    [reason] = reasons(plain)
    assert reason.endswith("it is still on its way through the queue orchestrator.timers")


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_firing_for_another_program_is_overdue_unless_a_request_follows(plain, is_answered):
    timer = '<scheduled_time>11:00</scheduled_time><queue_name consumer="external">OLD.IN</queue_name>'
    deploy(plain, work(f"<scheduler>{timer}</scheduler>", HOUR))
    plain.tick("2027-01-04T11:00:00")
    plain.finish(start(plain) if is_answered else [])
    plain.tick(hours=1)
    lacks = [reason.rpartition(": ")[2] for reason in reasons(plain)]
    assert lacks == ([] if is_answered else ["the program that reads OLD.IN has sent no Request"])


@pytest.mark.parametrize("timers_go_first", [True, False])
def test_firings_lost_in_a_long_stop_are_overdue_though_the_last_before_it_went_well(desk, timers_go_first):
    deploy(desk, daily(missed="none"), on="overdue")
    desk.run_through("2027-01-04T11:00:00")
    desk.move("2027-01-08T15:00:00")
    if timers_go_first:
        desk.fire()
    for _ in range(6):
        desk.claim()
    [reason] = reasons(desk)
    assert "its firing of 2027-01-05 11:00:00 UTC never started" in reason


@pytest.mark.parametrize("command", [("retry", 1), ("start", "JOB", "--due", "2027-01-04T11:00")])
def test_a_missed_firing_that_is_made_up_for_in_time_is_not_overdue(desk, command):
    deploy(desk, daily(missed="none"), on="overdue")
    desk.tick("2027-01-04T11:30:00")
    assert desk.states() == ["skipped"]
    desk.cli(*command)
    desk.finish(desk.tick())
    desk.tick(hours=2)
    assert reasons(desk) == []


def test_firings_are_watched_again_once_a_wrong_clock_is_put_right(desk):
    deploy(desk, daily(), on="overdue")
    desk.move("2037-01-04T11:00:00")
    desk.fire()
    desk.claim()
    desk.move("2027-02-01T10:30:00")
    desk.do(lambda tx, _: rewind_timers(tx))
    desk.move("2027-02-01T12:00:00")
    desk.claim()
    assert "its firing of 2027-02-01 11:00:00 UTC never started" in reasons(desk)[-1]


def test_a_retry_has_a_deadline_of_its_own(desk):
    deploy(desk, work(HOUR), on="overdue")
    claims = start(desk)
    desk.tick(hours=1)
    desk.finish(claims, State.FAILED)
    desk.cli("retry", 1)
    desk.tick(minutes=59)
    assert (overdue(desk), len(told(desk))) == ([], 1)
    desk.tick(minutes=1)
    assert (overdue(desk), len(told(desk))) == (["JOB"], 2)


def test_the_children_of_a_backfill_are_not_overdue_at_birth(plain):
    deploy(plain, daily("<then>NEXT</then>"), work(HOUR, name="NEXT"))
    plain.cli("backfill", "JOB", "--from", "2027-01-01", "--to", "2027-01-02", "--yes", "--no-wait")
    plain.finish(plain.claim())
    assert "NEXT" in [claim.identifier for claim in plain.claim()]
    assert reasons(plain) == []


@pytest.mark.parametrize("minutes_in_the_exit", [40, 70])
def test_an_exit_and_its_action_share_one_deadline(plain, minutes_in_the_exit):
    plain.put("exits.py", "def before(context): ...\n")
    deploy(plain, work(HOUR, "<before>exits.py:before</before>"))
    claims = start(plain)
    plain.tick(minutes=minutes_in_the_exit)
    plain.finish(claims)
    plain.tick(minutes=20)
    assert overdue(plain) == ["JOB"]
    plain.tick(hours=2)
    assert len(reasons(plain)) == 1


def test_a_deadline_that_is_removed_no_longer_alerts(plain):
    deploy(plain, work(HOUR), work(HOUR, name="OTHER"))
    start(plain)
    deploy(plain, work(), work(HOUR, name="OTHER"))
    plain.tick(hours=2)
    assert reasons(plain) == []


@pytest.mark.parametrize(
    ("part", "problem"),
    [
        (alert("faild"), 'did you mean "failed"'),
        (alert(starts="TEL"), 'did you mean "TELL"'),
        (alert(more='for="NOBODY"'), "no orchestration, tag or endpoint"),
        (alert("failed unknown") + alert("unknown failed"), "already declared"),
        (alert(starts="X") + orchestration("X", rest(parameter("a", "Text", "dynamic"))), "which an alert lacks"),
        (alert(starts="RSP.Nightly") + WORK + batch(cycle(job("A"))), "would alert again"),
    ],
    ids=["event", "starts", "for", "twice", "field", "cycle"],
)
def test_check_refuses_an_alert_that_could_not_work(local, part, problem):
    [found] = local.problems(teller(), part)
    assert problem in found


def chat(server):
    return [each.json for each in server.received if each.path == "/chat"]


def test_a_refused_edit_and_an_endpoint_that_is_down_alert(local, server):
    away = endpoint(url=f"http://127.0.0.1:{free_port()}")
    local.serve(away, work(), teller(), alert("config_error"), alert("endpoint_down", more='for="JOB"'))
    local.send(request(), request())
    until(lambda: chat(server))
    local.write("<Nonsense/>")
    until(lambda: chat(server)[1:])
    down, refused = chat(server)
    assert (down["Event"], down["Subject"]) == ("endpoint_down", "server")
    assert (refused["Event"], "Nonsense" in refused["Reason"]) == ("config_error", True)


def test_a_kill_loses_nothing_of_a_gathered_storm(local, server):
    server.answer = lambda received: 500 if received.path == "/jobs" else None
    local.write(ROOMY, work(), teller(), alert("failed"))
    process = local.spawn()
    local.send(*[request()] * 5)
    local.ended(6)
    process.kill()
    process.wait()
    local.clock.jump(minutes=5)
    local.serve()
    local.ended(7)
    assert counts(chat(server)) == [1, 4]


def test_the_example_tells_the_chat_of_a_late_settlement(local, server, shared):
    server.answer = lambda received: HANG if received.path == "/settle" else None
    example = (shared / "examples" / "8-alerts.xml").read_text()
    local.put("orchestration.xml", example.replace("http://127.0.0.1:9080", server.url))
    local.clock.set("2027-01-04T03:00:00")
    local.serve().stop()
    local.clock.set("2027-01-04T04:00:00")
    local.serve()
    until(lambda: server.received)
    local.clock.jump(hours=2)
    assert until(lambda: chat(server)) == [
        {"text": "SETTLEMENT is overdue: run 1 had not ended by 2027-01-04 06:00:00 UTC"}
    ]
    server.release()
