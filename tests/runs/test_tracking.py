"""Following a job to its end, and cancelling it."""

import json

import pytest
from aiohttp import web

from tests.support.job_server import DROP, HANG
from tests.support.site import SKIPPING, orchestration, parameter, request, rest
from tests.support.tracking import CANCEL, DONE, IDEMPOTENT, JOB_ID, RUNNING, calls, job, polls_answer, track
from tests.support.waiting import until

pytestmark = pytest.mark.both_stores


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


def test_check_refuses_a_poll_by_job_id_when_no_job_id_is_read(local):
    assert "job_id is known only" in local.problems(job(track().replace(JOB_ID, "")))[0]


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
