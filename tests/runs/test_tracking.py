"""Following a job to its end, settling doubt, chaining, and results."""

import json

import pytest
from aiohttp import web
from lxml import etree

from tests.support.job_server import DROP, HANG
from tests.support.site import SKIPPING, endpoint, orchestration, parameter, request, rest
from tests.support.waiting import until

pytestmark = pytest.mark.both_stores

JOB_ID = "<job_id>jobId</job_id>"
CANCEL = "<cancel><url>/jobs/{job_id}</url><method>DELETE</method></cancel>"
IDEMPOTENT = "<idempotent>true</idempotent>"
LOOKUP = '<lookup settle="PT2S"><url>/jobs?key={submission_key}</url><job_id>jobs[0].id</job_id></lookup>'
RUNNING, DONE = {"state": "RUNNING"}, {"state": "ENDED", "success": True}


def track(path="/jobs/{job_id}", attributes=""):
    conditions = "<succeeded>state == 'ENDED' &amp;&amp; success</succeeded><failed>state == 'ENDED'</failed>"
    return f'{JOB_ID}<track every="PT0.05S" {attributes}><url>{path}</url>{conditions}</track>'


def job(more, *parameters, outside="", settings=""):
    action = rest(*parameters, url="/jobs", more=more, attributes='endpoint="server"')
    return endpoint(settings) + orchestration("JOB", action, outside)


def calls(server, method):
    return [each for each in list(server.received) if each.method == method]


def polls_answer(server, answer):
    server.answer = lambda got: answer if got.method == "GET" else None


def test_a_job_is_polled_through_failing_polls_to_its_end(site, server):
    server.answer_in_turn(None, RUNNING, 503, DROP, 404, web.Response(text="<html/>"), DONE)
    site.serve(job(track()))
    site.send(request())
    [run] = site.ended()
    assert (run["state"], run["job_id"], run["attempts"]) == ("succeeded", "J1", 1)
    assert [each.path for each in server.received] == ["/jobs"] + ["/jobs/J1"] * 6
    assert (json.loads(site.show(1)["reply"]), json.loads(site.show(1)["last_reply"])) == ({"jobId": "J1"}, DONE)


def test_tracking_holds_no_slot_for_sending(local, server):
    polls_answer(server, HANG)
    local.serve(job(track(), settings="<concurrency>1</concurrency>"))
    local.send(request())
    until(lambda: calls(server, "GET"))
    local.send(*[request()] * 5)
    until(lambda: len(local.runs("--state", "running")) == 6)


@pytest.mark.faults
def test_after_sigkill_the_same_job_is_polled_under_its_own_revision(site, server):
    polls_answer(server, HANG)
    site.write(job(track()))
    daemon = site.spawn()
    site.send(request())
    until(lambda: calls(server, "GET"))
    daemon.kill()
    daemon.wait()
    polls_answer(server, DONE)
    site.write(orchestration("OTHER", rest()))
    site.spawn_successor()
    site.reaches(1, "succeeded")
    assert [each.path for each in server.received] == ["/jobs", "/jobs/J1", "/jobs/J1"]


def test_a_reply_without_a_job_id_and_a_job_past_its_timeout_are_unknown(local, server):
    server.answer_in_turn({"id": 1}, None, *[RUNNING] * 1000)
    local.serve(job(track(attributes='timeout="PT1S"') + IDEMPOTENT))
    assert "no job id at jobId" in local.json("start", "JOB", "--wait", exit_code=1)[0]["reason"]
    assert "passed its timeout" in local.json("start", "JOB", "--wait", exit_code=1)[0]["reason"]
    assert ([run["state"] for run in local.runs()], len(calls(server, "POST"))) == (["unknown"] * 2, 2)


def test_a_job_that_ended_while_the_daemon_was_down_past_its_timeout_gets_a_last_poll(local, server):
    polls_answer(server, RUNNING)
    daemon = local.serve(job(track()))
    local.send(request())
    local.reaches(1, "running")
    daemon.stop()
    polls_answer(server, DONE)
    local.clock.jump(days=3)
    local.serve()
    assert local.ended()[0]["state"] == "succeeded"


def test_refused_polls_are_not_hammered_and_their_runs_wait_for_a_last_poll(local, server):
    polls_answer(server, 401)
    local.timing = SKIPPING
    local.serve(job(track(attributes='timeout="PT3S"'), settings="<concurrency>2</concurrency>"))
    local.send(*[request()] * 20)
    until(lambda: len(local.runs("--state", "running")) == 20 and calls(server, "GET"))
    local.clock.jump(minutes=1)
    until(lambda: all("check the credentials" in run["reason"] for run in local.runs()))
    assert len(calls(server, "GET")) <= 2
    polls_answer(server, DONE)
    local.edit(job(track(attributes='timeout="PT4S"'), settings="<concurrency>2</concurrency>"))
    local.until_skipping(lambda: not local.runs("--state", "running"), 15)
    assert {run["state"] for run in local.ended(20)} == {"succeeded"}


def test_cancel_reaches_the_server_even_if_it_takes_several_tries(site, server):
    deletions = [DROP, 502]
    server.answer = lambda got: (
        RUNNING if got.method == "GET" else deletions.pop() if got.method == "DELETE" and deletions else None
    )
    site.serve(job(track() + CANCEL))
    site.send(request())
    site.reaches(1, "running")
    site.cli("cancel", 1)
    site.reaches(1, "cancelled")
    assert [each.path for each in calls(server, "DELETE")] == ["/jobs/J1"] * 3


@pytest.mark.parametrize("answer", [303, 409])
def test_a_cancelled_job_is_not_retried_however_the_server_answers(local, server, answer):
    ended = {"state": "ENDED", "success": False}
    server.answer = lambda got: {"GET": ended if calls(server, "DELETE") else RUNNING, "DELETE": answer}.get(got.method)
    local.serve(job(track() + CANCEL, outside='<retry attempts="3" backoff="PT0.01S"/>'))
    local.send(request())
    local.reaches(1, "running")
    local.cli("cancel", 1)
    [run] = local.ended()
    assert (run["state"], run["attempts"], len(calls(server, "POST"))) == ("failed", 1, 1)


def test_a_refused_cancellation_leaves_the_job_tracked(local, server):
    server.answer = lambda got: {"GET": RUNNING, "DELETE": 409}.get(got.method)
    local.serve(job(track().replace("PT0.05S", "PT2S") + CANCEL))
    local.send(request())
    local.reaches(1, "running")
    local.cli("cancel", 1)
    until(lambda: "refused to cancel" in local.runs()[0]["reason"])
    polls_answer(server, DONE)
    assert (local.ended()[0]["state"], len(calls(server, "DELETE"))) == ("succeeded", 1)


def test_without_a_cancel_call_the_job_is_not_called_cancelled(local, server):
    polls_answer(server, RUNNING)
    local.serve(job(track()))
    local.send(request())
    local.reaches(1, "running")
    local.cli("cancel", 1)
    assert "may still be running" in local.reaches(1, "unknown")["reason"]


def test_an_idempotent_job_in_doubt_is_sent_again_exactly_as_it_was(site, server):
    server.answer_in_turn(HANG)
    site.serve(job(IDEMPOTENT, parameter("version", 1), settings="<timeout>PT3S</timeout>"))
    site.send(request())
    until(lambda: server.received)
    site.edit(job("", parameter("version", 2)))
    assert site.reaches(1, "succeeded")["attempts"] == 2
    first, second = server.received
    assert (first.body, first.headers["Idempotency-Key"]) == (second.body, second.headers["Idempotency-Key"])


def test_a_resend_that_fails_leaves_the_run_unknown(local, server):
    server.answer_in_turn(DROP, 409)
    local.serve(job(IDEMPOTENT, outside='<retry backoff="PT0.1S"/>'))
    [run] = local.json("start", "JOB", "--wait", exit_code=1)
    assert (run["state"], "409" in run["reason"], len(server.received)) == ("unknown", True, 2)


def test_an_idempotent_flow_that_was_interrupted_runs_again(local):
    local.put(
        "f.py", "import os\ndef f(c):\n  if not os.path.exists(c.fields['F']): open(c.fields['F'], 'w'); os._exit(1)"
    )
    local.serve(orchestration("JOB", '<flow idempotent="true">f.py:f</flow>'))
    assert local.json("start", "JOB", f"F={local.folder / 'mark'}", "--wait")[0]["attempts"] == 2


def test_a_lookup_that_finds_the_job_tracks_it_and_sends_nothing(site, server):
    server.answer_in_turn(DROP, 503, {"jobs": []}, {"jobs": [{"id": 7}]}, DONE)
    site.timing = SKIPPING
    site.serve(job(track() + LOOKUP.replace("PT2S", "PT1M")))
    site.send(request())
    site.until_skipping(lambda: site.runs("--state", "succeeded"), 10)
    assert site.reaches(1, "succeeded")["job_id"] == "7"
    assert server.received[1].query["key"] == server.received[0].headers["Idempotency-Key"]
    assert len(calls(server, "POST")) == 1


def test_not_found_counts_only_after_the_settling_delay(local, server):
    server.answer_in_turn(DROP, {"jobs": []}, {"jobs": []})
    local.serve(job(LOOKUP))
    assert local.json("start", "JOB", "--wait")[0]["attempts"] == 2
    assert [each.method for each in server.received] == ["POST", "GET", "GET", "POST"]


@pytest.mark.parametrize(
    "answer",
    [404, {"jobs": None, "error": "busy"}, {"jobs": [{"ID": 7}]}, "<html/>", ""],
    ids=["404", "error", "misspelt", "page", "empty"],
)
def test_a_lookup_that_proves_nothing_sends_nothing(local, server, answer):
    server.answer = lambda got: (
        DROP if got.method == "POST" else web.Response(text=answer) if isinstance(answer, str) else answer
    )
    local.serve(job(LOOKUP.replace('settle="PT2S"', 'settle="PT0.1S" timeout="PT1.5S"')))
    [run] = local.json("start", "JOB", "--wait", exit_code=1)
    assert (run["state"], "lookup" in run["reason"], len(calls(server, "POST"))) == ("unknown", True, 1)


def test_a_lookup_can_be_told_what_not_found_looks_like(local, server):
    server.answer_in_turn(DROP, 404)
    local.serve(
        job(LOOKUP.replace("PT2S", "PT0.1S").replace("</lookup>", '<not_found from="status">404</not_found></lookup>'))
    )
    assert local.json("start", "JOB", "--wait")[0]["attempts"] == 2


NEXT = orchestration("NEXT", rest(parameter("source", "Report", "dynamic"), url="${SERVER}/next"))
OUTPUT = '<output name="Report">report.url</output>'


def test_then_starts_the_next_with_the_outputs_of_the_last_reply_and_only_on_success(site, server):
    server.answer_in_turn(None, {"state": "ENDED"}, None, DONE | {"report": {"url": "r&1"}})
    site.serve(job(track() + OUTPUT, outside="<then>NEXT</then>"), NEXT)
    site.cli("start", "JOB", "--wait", exit_code=1)
    first, second = site.json("start", "JOB", "--wait")
    assert (first["outputs"], second["parent_id"], second["origin"]) == ({"Report": "r&1"}, first["id"], "generated")
    assert [each.json for each in server.received if each.path == "/next"] == [{"source": "r&1"}]


def test_resolving_as_succeeded_starts_what_follows(local, server):
    server.answer_in_turn(DROP)
    local.serve(job('<track enabled="false"/>', outside="<then>NEXT</then>"), orchestration("NEXT", rest()))
    local.cli("start", "JOB", "--wait", exit_code=1)
    local.cli("resolve", 1, "--as", "succeeded")
    local.reaches(2, "succeeded")


def test_check_follows_the_chain(local):
    def chain(name, then):
        return orchestration(name, rest(more='<track enabled="false"/>'), f"<then>{then}</then>")

    assert "endless loop: " in local.problems(chain("A", "B"), chain("B", "C"), chain("C", "A"))[0]
    assert "endless loop: A > A" in local.problems(chain("A", "A"))[0]
    assert 'did you mean "NEXT"' in local.problems(chain("A", "NXT"), NEXT)[0]
    assert 'needs the field "Report", which no output gives' in local.problems(chain("A", "NEXT"), NEXT)[0]
    local.write(job(OUTPUT, outside="<then>NEXT</then>"), NEXT)
    assert "succeeds as soon as the server accepts it" in local.cli("check").stderr
    assert "job_id is known only" in local.problems(job(track().replace(JOB_ID, "")))[0]


def test_a_request_with_reply_to_gets_one_result_at_its_end(site, server):
    server.answer_in_turn(500, None, DONE | {"report": {"url": "r&1"}})
    site.serve(job(track() + OUTPUT, outside='<retry backoff="PT0.1S"/>'), "<!-- REPLIES.IN -->")
    if site.rabbit:
        site.rabbit.declare("REPLIES.IN")
    site.send(request(), reply_to="REPLIES.IN", correlation_id="c1")
    _, correlation_id, body = until(lambda: site.take("REPLIES.IN"))
    found = [etree.XML(body).findtext(path) for path in ("Identifier", "State", "JobId", "Outputs/Report")]
    assert (correlation_id, found) == ("c1", ["JOB", "succeeded", "J2", "r&1"])
    site.send(b'{"Identifier": "NONE"}', ids=["m2"], reply_to="REPLIES.IN", content_type="application/json")
    _, correlation_id, body = until(lambda: site.take("REPLIES.IN"))
    assert (correlation_id, json.loads(body)["State"]) == ("m2", "rejected")


def test_a_result_reaches_an_exclusive_queue_and_one_for_a_vanished_queue_holds_up_nothing(brokered, log):
    brokered.serve(job(""))
    brokered.send(request(), reply_to="amq.gen-gone")
    until(lambda: [entry for entry in log if entry["event"] == "result.dropped"])
    with brokered.rabbit.channel() as channel:
        queue = channel.queue_declare("", exclusive=True).method.queue
        brokered.send(request(), reply_to=queue)
        assert b"succeeded" in until(lambda: channel.basic_get(queue)[2])
    until(lambda: brokered.status()["queues"] == [])


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("<lookup><url>/jobs/{submission_key}</url><job_id>//id</job_id></lookup>", "needs a <not_found> condition"),
        (LOOKUP.replace("submission_key", "run_id"), "does not say which job it means"),
        (track("/jobs").replace("</url>", "</url><method>POST</method>"), "the submission over again"),
    ],
)
def test_check_refuses_a_follow_up_that_could_double_the_job(local, more, said):
    [problem] = local.problems(job(more))
    assert said in problem


def test_a_lookup_without_the_key_is_not_believed_after_an_earlier_attempt(local, server):
    server.answer_in_turn(500, DROP, {"jobs": [{"id": "of the first attempt"}]})
    by_run = LOOKUP.replace("submission_key", "run_id")
    local.serve(job(by_run, parameter("run", "run_id", "context"), outside='<retry backoff="PT0.1S"/>'))
    assert local.json("start", "JOB", "--wait", exit_code=1)[0]["state"] == "unknown"
    assert len(server.received) == 2


def test_no_retry_policy_follows_a_persons_retry_of_an_unknown_run_or_a_reply_that_only_lacks_success(local, server):
    server.answer_in_turn(DROP, 409, {"status": "accepted"})
    local.serve(job("<succeeded>status == 'ACCEPTED'</succeeded>", outside='<retry backoff="PT0.1S"/>'))
    local.cli("start", "JOB", "--wait", exit_code=1)
    local.cli("retry", 1)
    local.reaches(1, "failed")
    local.cli("start", "JOB", "--wait", exit_code=1)
    assert len(server.received) == 3


def test_a_status_can_be_given_a_meaning(local, server):
    server.answer_in_turn(web.json_response({"jobId": "1"}, status=409), 410)
    gone = track().replace("<failed>state == 'ENDED'", '<failed from="status">410')
    local.serve(job(gone + '<succeeded from="status">200 409</succeeded>'))
    assert local.json("start", "JOB", "--wait", exit_code=1)[0]["reason"] == "the job failed: HTTP 410 Gone"


def test_a_field_that_only_the_polls_need_is_missed_before_the_job_starts(local, server):
    needs_plant = track().replace("</url>", f"</url><parameters>{parameter('plant', 'Plant', 'dynamic')}</parameters>")
    local.serve(job(needs_plant))
    assert '"Plant"' in local.json("start", "JOB", "--wait", exit_code=1)[0]["reason"]
    assert server.received == []


def test_a_job_that_was_lost_from_sight_can_be_tracked_again(local, server):
    polls_answer(server, RUNNING)
    local.serve(job(track(attributes='timeout="PT0.5S"')))
    local.cli("start", "JOB", "--wait", exit_code=1)
    polls_answer(server, DONE)
    local.cli("resolve", 1, "--as", "running")
    local.reaches(1, "succeeded")
    assert len(calls(server, "POST")) == 1
