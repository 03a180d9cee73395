"""Metrics, health, logs, traces, systemd, and what needs a person."""

import json
import re
import socket
import sys
from contextlib import ExitStack
from itertools import product

import pytest

from orchestrator.compiler.catalog import Catalog
from orchestrator.model.runs import State
from orchestrator.monitoring.attention import attention
from tests.support.api import Api, scrape
from tests.support.clock import at
from tests.support.job_server import HANG
from tests.support.site import REPOSITORY, orchestration, request, rest, scheduler
from tests.support.waiting import until

TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
JOB, BAD = orchestration("JOB", rest()), orchestration("BAD", rest(url="${SERVER}/bad"))


@pytest.fixture(autouse=True)
def bad_jobs_fail(server):
    server.answer = lambda received: {"/bad": 500, "/slow": HANG}.get(received.path)


@pytest.mark.both_stores
def test_metrics_tell_outcomes_lateness_backlog_successes_and_the_reload_state(local, server):
    slow = orchestration("SLOW", rest(url="${SERVER}/slow"), "<deadline>PT0.001S</deadline>")
    api = Api(local, JOB, BAD, slow)
    local.send(request(), request(), request("BAD"), request("NO_SUCH_NAME"))
    last = max(run["ended_at"] for run in local.ended(3) if run["identifier"] == "JOB")
    local.send(request("SLOW"))
    local.write("<Nonsense/>")
    until(lambda: local.status()["config_error"] and local.count("overdue_since IS NOT NULL AND state = 'sending'"))
    found = scrape(api)
    server.release()
    expected = {
        ("runs_ended_total", "JOB", "succeeded"): 2,
        ("runs_ended_total", "JOB", "failed"): 0,
        ("runs_ended_total", "BAD", "failed"): 1,
        ("run_lateness_seconds_count", "message"): 4,
        ("runs", "sending"): 1,
        ("rejected_messages",): 1,
        ("config_last_reload_successful",): 0,
        ("config_revision",): 1,
        ("nodes",): 1,
        ("overdue_runs",): 1,
        ("last_success_timestamp_seconds", "JOB"): pytest.approx(at(last).timestamp(), abs=1),
        ("last_success_timestamp_seconds", "BAD"): None,
    }
    assert {key: found.get((f"orchestrator_{key[0]}", *key[1:])) for key in expected} == expected
    assert "NO_SUCH_NAME" not in str(found)
    named = set(re.findall(r"orchestrator_\w+", (REPOSITORY / "deploy" / "prometheus-rules.yml").read_text()))
    assert named
    assert named <= {key[0] for key in found}


def test_metrics_need_a_viewer_and_the_health_checks_nobody(local):
    api = Api(local, JOB)
    token = local.cli("token", "add", "viewer", "--label", "prometheus").stdout.strip()

    def status(path, token=None, user=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return api.request("GET", path, user=user, headers=headers, **options).status_code

    assert [status("/healthz"), status("/readyz"), status("/metrics", token)] == [200] * 3
    assert [status("/metrics"), status("/metrics", "x"), status("/metrics", user="viewer", password="x")] == [401] * 3


def test_a_daemon_tells_systemd_how_it_does_and_logs_json(local, server, tmp_path):
    program = f"<command><arg>{sys.executable}</arg><arg>-c</arg><arg>import os; print(os.environ)</arg></command>"
    local.write(BAD, orchestration("ENV", program))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(tmp_path / "n"))
        systemd.settimeout(30)
        process = local.spawn("--log-format", "json", environment={"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "600000"})
        assert [systemd.recv(100), systemd.recv(100)] == [b"READY=1", b"WATCHDOG=1"]
        local.send(request("BAD"), request("ENV"))
        # The socket holds few datagrams, and drops the rest.
        until(lambda: systemd.recv(100) and local.count("ended_at IS NOT NULL") == 2)
        process.terminate()
        until(lambda: systemd.recv(100) == b"STOPPING=1")
        assert process.wait() == 0
    assert "PATH" in local.show(2)["log"]
    assert "NOTIFY_SOCKET" not in local.show(2)["log"]
    lines = [json.loads(line) for line in local.log.splitlines()]
    assert all({"event", "level", "timestamp"} <= line.keys() for line in lines)
    [failure] = [line for line in lines if line["event"] == "run.failed"]
    assert (failure["run_id"], failure["identifier"], failure["level"]) == (1, "BAD", "warning")


def test_a_traceparent_goes_from_a_message_to_its_job_and_those_that_follow(site, server):
    code = "import os; print(os.environ['TRACEPARENT'])"
    program = f"<command><arg>{sys.executable}</arg><arg>-c</arg><arg>{code}</arg></command>"
    site.serve(orchestration("JOB", rest(), "<then>NEXT</then>"), orchestration("NEXT", program))
    site.send(request(), **{"headers": {"traceparent": TRACE}} if site.rabbit else {"traceparent": TRACE})
    site.ended(2)
    assert (server.received[0].headers["traceparent"], site.show(2)["log"]) == (TRACE, TRACE)


def test_the_api_passes_on_a_traceparent_only_if_it_is_one(local, server):
    api = Api(local, JOB)
    calls = [("runs", {"identifier": "JOB"}), ("messages", {"body": request().decode()})]
    for count, (trace, (path, body)) in enumerate(product((TRACE, f"{TRACE}; x"), calls), 1):
        api.post(path, body, headers={"traceparent": trace})
        local.ended(count)
    assert [each.headers.get("traceparent") for each in server.received] == [TRACE, TRACE, None, None]


def test_a_queue_that_holds_messages_and_has_no_reader_needs_a_person(site):
    def outside(name):
        return orchestration(name, scheduler(scheduled_time="04:00", queue_name=f"{name}.IN"))

    site.clock.set("2027-01-04T10:00:00")
    with ExitStack() as stack:
        if site.rabbit:
            for queue in ("OLD.IN", "NEW.IN"):
                site.rabbit.declare(queue)
            reader = stack.enter_context(site.rabbit.channel())
            reader.basic_qos(prefetch_count=1)
            reader.basic_consume("NEW.IN", lambda *_: None)
            site.send(b"a", b"b", queue="NEW.IN")
        site.send(b"a", b"b", queue="OLD.IN")
        site.serve(outside("OLD"), outside("NEW"))
        [unread] = until(lambda: attention(site.store, Catalog()).unread_queues)
    assert (unread.subject, unread.reason) == ("OLD.IN", "nobody reads it, and 2 are waiting")


def test_a_dismissed_run_needs_nobody_until_it_fails_again(desk):
    def failed():
        return [(group.count, group.latest_id) for group in attention(desk.store, desk.catalog).failed]

    desk.deploy(JOB)
    desk.send(request(), request(), request())
    *first, last = desk.tick()
    desk.finish(first, State.FAILED)
    desk.finish([last], State.UNKNOWN)
    assert "settle it with `resolve`" in desk.cli("dismiss", 2, 3, exit_code=1).stderr
    assert failed() == [(2, 2)]
    desk.cli("dismiss", 2, "--comment", "known")
    assert (failed(), desk.states()) == ([(1, 1)], ["failed", "failed", "unknown"])
    assert ("dismiss", "known") in [(each["action"], each["comment"]) for each in desk.json("audit")]
    desk.cli("retry", 2)
    desk.finish(desk.claim(), State.FAILED)
    assert failed() == [(2, 2)]


def test_an_operator_dismisses_through_the_api(local):
    api = Api(local, BAD)
    local.send(request("BAD"), request("BAD"))
    local.ended(2)
    assert [group["count"] for group in api.get("attention", user="viewer")["failed"]] == [2]
    api.post("repairs/dismiss", {"ids": [1]}, user="viewer", status=403)
    assert api.post("repairs/dismiss", {"ids": [1]})["ids"] == [1]
    assert api.post("repairs/dismiss", {"identifier": "BAD"})["ids"] == [2]
    assert api.get("attention")["failed"] == []
