"""A job that got no answer is sent again or looked up only where that cannot double it."""

import pytest
from aiohttp import web

from tests.support.job_server import DROP, HANG
from tests.support.site import SKIPPING, orchestration, parameter, request
from tests.support.tracking import DONE, IDEMPOTENT, LOOKUP, calls, job, track
from tests.support.waiting import until

pytestmark = pytest.mark.both_stores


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
