"""Rates, concurrency and retries, and that trouble stays where it is."""

from datetime import timedelta
from itertools import pairwise

import pytest

from orchestrator.model.messages import JSON, Message
from orchestrator.model.runs import State
from tests.support.job_server import HANG, JobServer
from tests.support.site import endpoint, orchestration, request, rest, scheduler
from tests.support.waiting import free_port, until

pytestmark = pytest.mark.both_stores

ON_SERVER = rest(url="/", attributes='endpoint="server"', more='<track enabled="false"/>')


def test_a_rate_holds_in_every_window_across_nodes(desk):
    desk.deploy(endpoint('<rate per="PT10S">5</rate>'), orchestration("JOB", ON_SERVER))
    desk.join("other")
    desk.send(*[request()] * 2)
    sent = []
    for second in range(60):
        desk.move(seconds=1)
        desk.take_in()
        claims = desk.claim("node" if second % 2 else "other")
        sent += [second] * len(claims)
        desk.finish(claims)
        if second == 4:
            desk.send(*[request()] * 100)
    assert len(sent) >= 25
    assert all(later - earlier >= 10 for earlier, later in zip(sent, sent[5:], strict=False))
    desk.move(days=-30)
    assert len(desk.claim()) == 5


def test_a_daemon_sends_at_its_rate_and_says_what_runs_wait_for(local, server):
    local.serve(endpoint('<rate per="PT1H">3</rate>'), orchestration("JOB", ON_SERVER))
    local.send(*[request()] * 5)
    until(lambda: [run["state"] for run in local.runs()] == ["succeeded"] * 3 + ["queued"] * 2)
    assert "its rate of 3 in 3600 s" in local.runs()[-1]["reason"]
    local.clock.jump(minutes=61)
    assert len(local.ended(5)) == len(server.received) == 5


def test_concurrency_counts_unfinished_runs_and_holds_up_no_other_orchestration(desk):
    desk.deploy(
        endpoint(), orchestration("JOB", ON_SERVER, "<concurrency>2</concurrency>"), orchestration("FREE", ON_SERVER)
    )
    desk.send(*[request()] * 5, request("FREE"))
    first, second, free = sorted(desk.tick(), key=lambda claim: claim.run_id)
    assert free.identifier == "FREE"
    desk.finish([first], State.RUNNING, track_for=timedelta(days=1))
    desk.finish([second], State.UNKNOWN)
    assert desk.claim() == []
    desk.cli("resolve", 2, "--as", "failed")
    assert [claim.run_id for claim in desk.claim()] == [3]
    desk.deploy(endpoint(), orchestration("JOB", ON_SERVER, "<concurrency>3</concurrency>"))
    assert [claim.run_id for claim in desk.claim()] == [4]


def test_a_firing_goes_before_another_timers_children(desk):
    desk.put("f.py", "def f(context): pass")
    desk.deploy(
        endpoint("<concurrency>1</concurrency>"),
        orchestration("MANY", scheduler(every="PT10S"), "<flow>f.py:f</flow>", ON_SERVER),
        orchestration("PAY", scheduler(every="PT15S"), ON_SERVER, "<concurrency>1</concurrency>"),
    )
    desk.finish(desk.tick(seconds=10), requests=(Message("", b'{"Identifier": "MANY"}', JSON),) * 50)
    assert [claim.identifier for claim in desk.tick(seconds=5)] == ["PAY"]


def test_a_retry_policy_backs_off_with_a_new_key_each_time_and_then_gives_up(desk):
    desk.deploy(orchestration("JOB", rest(), '<retry attempts="4" backoff="PT10S" max_backoff="PT30S"/>'))
    desk.send(request())
    tries = {}
    for second in range(100):
        for claim in desk.tick(seconds=1):
            tries[claim.submission_key] = second
            desk.finish([claim], State.FAILED, "HTTP 500")
            assert claim.attempt == 4 or f"for attempt {claim.attempt + 1}, after: HTTP 500" in desk.runs()[0]["reason"]
    assert [later - earlier for earlier, later in pairwise(tries.values())] == [10, 20, 30]
    assert [each["state"] for each in desk.show(1)["history"]] == ["failed"] * 4


@pytest.mark.parametrize(("policy", "ending"), [("<retry/>", State.UNKNOWN), ('<retry on="job"/>', State.FAILED)])
def test_a_retry_policy_leaves_other_endings_alone(desk, policy, ending):
    desk.deploy(orchestration("JOB", rest(), policy))
    desk.send(request())
    desk.finish(desk.tick(), ending)
    assert (desk.tick(hours=1), desk.states()) == ([], [ending])


def test_a_dead_or_slow_endpoint_delays_no_other(site, server):
    with JobServer() as slow, JobServer() as dead:
        slow.answer = lambda _: HANG
        dead.stop()
        site.serve(
            *(
                orchestration(name, rest(url=each.url))
                for name, each in {"SLOW": slow, "DEAD": dead, "JOB": server}.items()
            )
        )
        site.send(*[request("SLOW"), request("DEAD")] * 600, *[request()] * 20)
        assert {run["state"] for run in site.ended(20, "JOB")} == {"succeeded"}
        assert len(slow.received) == 16


def test_one_orchestration_that_is_always_refused_does_not_block_its_endpoint(local, server):
    server.answer = lambda got: 429 if got.path == "/bad" else None
    local.serve(orchestration("BAD", rest(url="${SERVER}/bad")), orchestration("JOB", rest()))
    local.send(*[request("BAD")] * 50)
    until(lambda: server.received)
    local.send(*[request()] * 100)
    assert {run["state"] for run in local.ended(100, "JOB")} == {"succeeded"}
    assert len(server.received) < 150
    until(lambda: "429" in local.runs("BAD")[-1]["reason"])
    server.answer = lambda _: None
    assert {run["state"] for run in local.ended(150)} == {"succeeded"}


def test_an_edit_lets_a_run_try_an_endpoint_whose_probe_fails(local, server):
    server.answer_in_turn(502)
    server.answer_probe = lambda _: 503
    local.serve(orchestration("JOB", rest()))
    local.cli("start", "JOB", "--wait", exit_code=1)
    local.cli("start", "JOB")
    until(lambda: "<probe>" in local.runs()[1]["reason"])
    local.edit(orchestration("JOB", rest()), "<!-- looked at -->")
    local.reaches(2, "succeeded")


def test_the_trouble_of_an_endpoint_goes_with_the_edit_that_removes_it(local):
    local.serve(orchestration("JOB", rest(url=f"http://127.0.0.1:{free_port()}/jobs")))
    local.send(request())
    until(lambda: local.status()["nodes"][0]["report"]["endpoints"])
    local.edit(orchestration("JOB", rest()))
    local.reaches(1, "succeeded")
    until(lambda: not local.status()["nodes"][0]["report"]["endpoints"])


def test_a_redirect_is_not_retried_since_the_job_may_have_been_taken(local, server):
    server.answer_in_turn(303)
    local.serve(orchestration("JOB", rest(), '<retry attempts="3" backoff="PT0.1S"/>'))
    local.send(request())
    assert (local.ended()[0]["state"], len(server.received)) == ("failed", 1)
