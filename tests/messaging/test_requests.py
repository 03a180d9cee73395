"""Requests become jobs, once each, and what cannot be used is kept."""

import base64
import json
from urllib.parse import unquote
from xml.sax.saxutils import escape

import pytest

from orchestrator.messaging import formats
from orchestrator.node.transport import queues
from tests.support.site import endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until

JOB = orchestration("JOB", rest(parameter("n", "N", "dynamic"), more="<job_id>jobId</job_id>"))
AWKWARD = "a&b <c> \"d\" 'e' /f?g#h%41+ \\ ${X} {n} ]]>\nПривет 日本 🙂"


def test_a_request_becomes_a_rest_job_with_its_history(site, server):
    site.serve(JOB)
    site.send(request(N="7"))
    [run] = site.ended()
    assert [(each.method, each.path, each.json) for each in server.received] == [("POST", "/jobs", {"n": "7"})]
    assert (run["state"], run["origin"], run["attempts"], run["job_id"]) == ("succeeded", "message", 1, "J1")
    assert run["fields"] == {"N": "7"}
    assert "accepted" in run["reason"]
    shown = site.show(run["id"])
    assert shown["submission_key"] == server.received[0].headers["Idempotency-Key"]
    assert (shown["status"], json.loads(shown["reply"])) == (200, {"jobId": "J1"})


def test_awkward_text_arrives_as_that_text_everywhere(site, server):
    places = [parameter(place, "V", "dynamic", in_=place) for place in ("body", "path", "query")]
    site.serve(
        orchestration("REST", rest(*places, url="${SERVER}/a/{path}/b")),
        orchestration(
            "SOAP",
            "<webservice><url>${SERVER}/spss</url><jobLocationURI>spsscr:///a&amp;b</jobLocationURI>",
            f"<parameters>{parameter('P', 'V', 'dynamic')}</parameters></webservice>",
        ),
    )
    site.send(request("REST", V=escape(AWKWARD)))
    site.ended(1)
    site.send(request("SOAP", V=escape(AWKWARD)))
    site.ended(2)
    by_rest, by_soap = server.received[:2]
    assert by_rest.json == {"body": AWKWARD}
    assert by_rest.query["query"] == AWKWARD
    assert [unquote(part) for part in by_rest.path.partition("?")[0].split("/")] == ["", "a", AWKWARD, "b"]
    assert by_soap.spss_parameters == {"P": AWKWARD}
    assert by_soap.xml.findtext(".//{*}jobLocationURI") == "spsscr:///a&b"


def test_a_json_request_keeps_every_digit(site, server):
    site.serve(orchestration("JOB", rest(parameter("sum", "Sum", "dynamic", as_="number"))))
    site.send(b'{"Identifier": "JOB", "Sum": 12345678901234567.10}', content_type="application/json; charset=utf-8")
    assert site.ended()[0]["fields"] == {"Sum": "12345678901234567.10"}
    assert server.received[0].body == b'{"sum":12345678901234567.10}'


def test_a_missing_field_fails_the_run_and_is_named(site, server):
    site.serve(JOB)
    site.send(request(n="7"))
    [run] = site.ended()
    assert (run["state"], run["reason"]) == ("failed", 'parameter "n": the Request has no field "N"; it has "n"')
    assert server.received == []


def test_bad_messages_are_kept_whole_and_their_neighbours_run(site, server):
    bad = {
        b"<Request><Idenfifier>JOB</Identifier></Request>": "mismatch: Idenfifier line 1 and Identifier",
        request("JOBB"): 'did you mean "JOB"?',
        request("OFF"): '"OFF" is disabled',
        b'<!DOCTYPE Request [<!ENTITY e "1">]>' + request(N="&e;"): "DOCTYPE",
        b'<?xml version="1.0" encoding="UTF-7"?+AD4-<!DOCTYPE Request>' + request(): "DOCTYPE",
        request(N="x" * 4 * 1024 * 1024): "the limit is 4 MiB",
        b"\xff\x00\xfe": "not well-formed",
        b"": "not well-formed",
        b"<TimeoutRequest><Action>PAUSE</Action><Identifier>JOB</Identifier></TimeoutRequest>": "SET or CANCEL",
    }
    site.serve(JOB, orchestration("OFF", rest(), attributes='enabled="false"'))
    site.send(*(body for number, broken in enumerate(bad) for body in (broken, request(N=number))))
    assert {run["state"] for run in site.ended(len(bad))} == {"succeeded"}
    assert sorted(each.json["n"] for each in server.received) == [str(number) for number in range(len(bad))]
    kept = {
        base64.b64decode(each["body_base64"]) if "body_base64" in each else each["body"].encode(): each["reason"]
        for each in site.rejected(len(bad))
    }
    assert kept.keys() == bad.keys()
    assert all(cause in kept[body] for body, cause in bad.items()), kept.values()


def test_a_rejected_message_can_be_replayed_once_its_cause_is_gone(site, server):
    site.serve(JOB)
    site.send(request("LATER"))
    number = site.rejected()[0]["id"]
    assert "still cannot be used" in site.cli("rejected", "replay", number, exit_code=1).stderr
    site.edit(JOB, orchestration("LATER", rest()))
    site.cli("rejected", "replay", "--all")
    assert site.ended()[0]["state"] == "succeeded"
    assert "already replayed as run 1" in site.cli("rejected", "replay", number, exit_code=1).stderr
    assert (site.json("rejected", "list"), len(server.received)) == ([], 1)


def test_a_malformed_message_can_be_corrected_or_discarded(local, server):
    local.serve(JOB)
    local.send(b"<Request>", b"<Other/>")
    local.rejected(2)
    assert local.cli("rejected", "body", 1).stdout_bytes == b"<Request>"
    local.cli("rejected", "replay", 1, "--with", local.put("fixed.xml", request(N="1")))
    local.cli("rejected", "discard", 2)
    local.ended()
    assert (local.json("rejected", "list"), len(server.received)) == ([], 1)


def test_a_repeated_id_runs_once_and_a_clash_is_rejected_visibly(site, server):
    site.serve(JOB, orchestration("OTHER", rest()))
    site.send(request(N="1"), request(N="1"), request("OTHER"), ids=["1", "1", "1"])
    site.ended(2)
    site.send(request(N="1"), request(N="2"), request(N="2"), ids=["1", "1", "1"])
    assert all("with another body" in each["reason"] for each in site.rejected(2))
    site.cli("rejected", "replay", "--all")
    assert len(site.ended(3)) == 3
    assert sorted(each.body for each in server.received) == [b'{"n":"1"}', b'{"n":"2"}', b"{}"]


def test_messages_without_an_id_are_separate_however_alike(site, server):
    site.serve(JOB)
    site.send(*[request(N="1")] * 5, ids=[None] * 5)
    assert [run["state"] for run in site.ended(5)] == ["succeeded"] * 5
    assert len({each.headers["Idempotency-Key"] for each in server.received}) == 5


def test_ids_that_differ_only_in_strange_characters_stay_apart(brokered):
    brokered.serve(JOB)
    brokered.send(*[request(N="1")] * 3, ids=["a\0", "a", b"a\xff"])
    assert len(brokered.ended(3)) == 3


def test_publish_and_start_need_no_amqp_client(site, server):
    site.serve(JOB)
    site.cli("publish", site.put("a.xml", request(N="xml")), site.put("b.json", '{"Identifier": "JOB", "N": "json"}'))
    site.ended(2)
    [run] = site.json("start", "JOB", "N=a=b", "--wait", "-m", "a test")
    assert (run["state"], run["origin"], bool(run["user"])) == ("succeeded", "online", True)
    assert sorted(each.json["n"] for each in server.received) == ["a=b", "json", "xml"]
    assert [(each["action"], each["comment"]) for each in site.json("audit")][:2] == [
        ("start", "a test"),
        ("publish", None),
    ]
    assert 'no parameter reads the field "Other"' in site.cli("start", "JOB", "Other=1", "--wait", exit_code=1).stderr
    assert 'did you mean "N"' in site.cli("start", "JOB", "n=1", exit_code=1).stderr


def test_publish_can_go_straight_to_the_broker_before_any_store_exists(brokered):
    brokered.write(JOB)
    brokered.cli("publish", brokered.put("a.xml", request(N="1")), "--broker", brokered.rabbit.url)
    assert not (brokered.folder / ".orchestrator").exists()
    brokered.serve()
    assert brokered.ended()[0]["state"] == "succeeded"


@pytest.mark.internal_errors
def test_a_message_that_breaks_our_own_code_holds_up_no_other(site, monkeypatch):
    parse = formats.parse_xml
    monkeypatch.setattr(formats, "parse_xml", lambda body: 1 / 0 if b"bomb" in body else parse(body))
    site.serve(JOB)
    site.send(request(N="1"), request(N="bomb"), request(N="2"))
    assert "an internal error" in site.rejected()[0]["reason"]
    assert [run["fields"]["N"] for run in site.ended(2)] == ["1", "2"]


def test_past_the_backlog_limit_requests_wait_in_their_queue_and_timers_go_on(site, server, monkeypatch):
    monkeypatch.setattr(queues, "BACKLOG_LIMIT", 3)
    site.put("tick.py", "def tick(context): pass")
    site.serve(
        endpoint(),
        orchestration("JOB", rest(url="/", attributes='endpoint="server"')),
        orchestration("TICK", scheduler(every="PT1S"), "<flow>tick.py:tick</flow>"),
    )
    site.cli("pause", "JOB")  # A run that is being attempted is not queued, and would take the count under the limit.
    site.send(*[request()] * 3)
    until(lambda: "backlog" in site.status()["nodes"][0]["report"]["troubles"])
    ticks = len(site.runs("TICK", "--state", "succeeded"))
    until(lambda: len(site.runs("TICK", "--state", "succeeded")) > ticks)
    site.send(request())
    until(lambda: len(site.runs("TICK", "--state", "succeeded")) > ticks + 2)
    assert len(site.runs("JOB")) == 3
    site.cli("resume", "JOB")
    assert len(site.ended(4, "JOB")) == len(server.received) == 4
