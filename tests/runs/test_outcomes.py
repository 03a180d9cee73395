"""What each kind of answer makes of a run, and what a person can do about it."""

import asyncio

import pytest
from aiohttp import web

from tests.support.job_server import DROP, HANG, JobServer, envelope
from tests.support.site import endpoint, orchestration, parameter, request, rest
from tests.support.waiting import until

pytestmark = pytest.mark.both_stores

FAULT = envelope("<e:Fault><faultcode>e:Server</faultcode><faultstring>no such job</faultstring></e:Fault>")
FAULT_12 = (
    '<e:Envelope xmlns:e="http://www.w3.org/2003/05/soap-envelope"><e:Body><e:Fault><e:Code><e:Value>e:Sender</e:Value>'
    "</e:Code><e:Reason><e:Text>no such job</e:Text></e:Reason></e:Fault></e:Body></e:Envelope>"
)
SOAP = orchestration("JOB", "<webservice><url>${SERVER}</url><jobLocationURI>spsscr:///a</jobLocationURI></webservice>")


def job(*settings, more=""):
    return endpoint(*settings) + orchestration("JOB", rest(url="/jobs", attributes='endpoint="server"', more=more))


@pytest.mark.parametrize(
    ("status", "state"),
    [
        *((status, "succeeded") for status in (200, 201, 202)),
        *((status, "failed") for status in (400, 403, 404, 409, 500, 501)),
        *((status, "unknown") for status in (502, 503, 504, 520)),
    ],
)
def test_a_status_decides_the_state_and_is_kept_with_the_reply(local, server, status, state):
    server.answer = lambda _: status
    local.serve(job())
    local.send(request())
    shown = local.show(local.ended()[0]["id"])
    assert (shown["state"], shown["status"], shown["reply"]) == (state, status, f"status {status}")
    assert len(server.received) == 1


@pytest.mark.parametrize("status", [301, 302, 307])
def test_a_redirect_is_not_followed(local, server, status):
    server.answer_in_turn(web.Response(status=status, headers={"Location": "/elsewhere"}))
    local.serve(job())
    local.send(request())
    assert local.ended()[0]["state"] == "failed"
    assert len(server.received) == 1


@pytest.mark.parametrize(("status", "fault"), [(200, FAULT), (500, FAULT), (503, FAULT), (403, FAULT), (400, FAULT_12)])
def test_a_soap_fault_fails_the_run_unless_the_status_says_more(local, server, status, fault):
    server.answer = lambda _: web.Response(status=status, text=fault, content_type="text/xml")
    local.serve(SOAP)
    local.send(request())
    [run] = local.ended()
    assert (run["state"], "SOAP Fault: no such job" in run["reason"]) == ("failed", True)


def test_a_fault_inside_a_mime_reply_is_found(local, server):
    body = f"--b\r\nContent-Type: application/xop+xml\r\n\r\n{FAULT}\r\n--b--\r\n".encode()
    server.answer = lambda _: web.Response(body=body, headers={"Content-Type": 'multipart/related; boundary="b"'})
    local.serve(SOAP)
    local.send(request())
    assert local.ended()[0]["state"] == "failed"


@pytest.mark.parametrize(
    ("status", "headers", "settings"),
    [(408, {}, ""), (429, {}, ""), (503, {"Retry-After": "1"}, ""), (500, {}, "<not_started>500, 503</not_started>")],
)
def test_a_job_that_did_not_start_is_sent_again_under_the_same_key(local, server, status, headers, settings):
    server.answer_in_turn(web.Response(status=status, headers=headers))
    local.serve(job(settings))
    local.send(request())
    [run] = local.ended()
    assert (run["state"], run["attempts"]) == ("succeeded", 1)
    assert len(server.received) == 2
    assert len({each.headers["Idempotency-Key"] for each in server.received}) == 1


def test_runs_wait_with_the_reason_while_the_server_is_down_and_then_all_go(site, server):
    server.stop()
    site.serve(job())
    site.send(*[request()] * 40)
    until(lambda: [run for run in site.runs("--state", "queued") if "connection refused" in run["reason"]][38:])
    assert "connection refused" in site.status()["endpoints"][0]["trouble"]
    server.start()
    assert {(run["state"], run["attempts"]) for run in site.ended(40)} == {("succeeded", 1)}
    assert len(server.received) == 40
    until(lambda: site.status()["endpoints"][0]["trouble"] is None)


def test_refused_credentials_fail_no_backlog_and_are_not_hammered(local, server):
    server.answer = lambda _: 401
    with JobServer() as other:
        rest_of_file = orchestration("OTHER", rest(url=other.url))
        local.serve(job("<concurrency>1</concurrency>"), rest_of_file)
        local.send(*[request()] * 5)
        until(lambda: [run for run in local.runs("--state", "queued") if "401" in run["reason"]][4:])
        for _ in range(10):
            local.cli("start", "OTHER", "--wait")
        assert len(server.received) == 1
        server.answer = lambda _: None
        local.edit(job("<concurrency>2</concurrency>"), rest_of_file)
        assert {run["state"] for run in local.ended(15)} == {"succeeded"}


@pytest.mark.parametrize("method", ["POST", "PUT", "GET", "DELETE"])
def test_a_dropped_connection_is_unknown_and_nothing_sends_it_again(local, server, method):
    server.answer_in_turn(None, DROP)
    local.serve(job("<concurrency>1</concurrency>", more=f"<method>{method}</method>"))
    local.send(*[request()] * 3)
    assert [run["state"] for run in local.ended(3)] == ["succeeded", "unknown", "succeeded"]
    assert len(server.received) == 3


def test_a_timeout_is_unknown(local, server):
    server.answer = lambda _: HANG
    local.serve(job("<timeout>PT0.5S</timeout>"))
    local.send(request())
    [run] = local.ended()
    assert (run["state"], "no complete answer within 0.5 s" in run["reason"]) == ("unknown", True)


def test_an_outage_behind_a_proxy_costs_only_the_runs_in_flight(site, server):
    server.answer = server.answer_probe = lambda _: 502
    site.serve(job("<concurrency>2</concurrency>"))
    site.send(*[request()] * 30)
    until(lambda: len(server.probes) >= 2)
    lost = len(server.received)
    assert lost <= 2
    server.answer = server.answer_probe = lambda _: None
    states = [run["state"] for run in site.ended(30)]
    assert (states.count("unknown"), states.count("succeeded"), len(server.received)) == (lost, 30 - lost, 30)


def test_an_endpoint_gets_as_many_at_once_as_it_allows_even_from_two_nodes(site, server):
    now = most = 0

    async def slowly(_):
        nonlocal now, most
        now += 1
        most = max(most, now)
        await asyncio.sleep(0.05)
        now -= 1

    server.answer = slowly
    site.serve(job("<concurrency>3</concurrency>"))
    site.serve()
    site.send(*[request()] * 30)
    site.ended(30)
    assert (most, len(server.received)) == (3, 30)


def test_a_retry_is_a_new_attempt_with_a_new_key_only_after_a_definite_failure(local, server):
    server.answer_in_turn(DROP, 500)
    local.serve(job())
    local.send(request())
    for state in ("unknown", "failed"):
        local.reaches(1, state)
        local.cli("retry", 1)
    assert local.reaches(1, "succeeded")["attempts"] == 3
    first, second, third = (each.headers["Idempotency-Key"] for each in server.received)
    assert first == second != third
    assert [each["state"] for each in local.show(1)["history"]] == ["unknown", "failed", "succeeded"]
    assert "run 1 is succeeded" in local.cli("retry", 1, exit_code=1).stderr


def test_a_retry_uses_the_live_revision(local, server):
    local.serve(orchestration("JOB", rest(parameter("day", "Dya", "dynamic"))))
    local.send(request(Day="1"))
    local.reaches(1, "failed")
    local.edit(orchestration("JOB", rest(parameter("day", "Day", "dynamic"))))
    local.cli("retry", 1)
    local.reaches(1, "succeeded")
    assert [each["revision_id"] for each in local.show(1)["history"]] == [1, 2]


def test_a_filter_leaves_unknown_runs_alone_unless_it_names_them(local, server):
    server.answer_in_turn(500, 502, 502)
    local.serve(job("<concurrency>1</concurrency>"))
    local.send(*[request()] * 3)
    local.ended(3)
    assert [run["id"] for run in local.json("retry", "--identifier", "JOB")] == [1]
    [resolved] = local.json("resolve", 2, "--as", "succeeded", "-m", "seen on the server")
    assert (resolved["state"], "seen on the server" in resolved["reason"]) == ("succeeded", True)
    assert [run["id"] for run in local.json("resolve", "--state", "unknown", "--as", "failed")] == [3]
    assert [run["state"] for run in local.ended(3)] == ["succeeded", "succeeded", "failed"]
    assert len(server.received) == 4
    local.cli("retry", exit_code=2)


def test_a_cancelled_run_is_never_sent_and_an_answer_on_its_way_stands(local, server):
    server.answer_in_turn(HANG)
    local.serve(job("<concurrency>1</concurrency>"))
    local.send(request(), request())
    until(lambda: server.received)
    assert "free slot of the endpoint server" in local.runs()[1]["reason"]
    assert [run["state"] for run in local.json("cancel", 1, 2)] == ["sending", "cancelled"]
    server.release()
    assert [run["state"] for run in local.ended(2)] == ["succeeded", "cancelled"]
    assert len(server.received) == 1
