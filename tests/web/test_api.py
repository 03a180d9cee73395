"""The operations, over HTTP."""

import asyncio
import base64
import os
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.exc import OperationalError

from orchestrator.store.backends.sqlite_session import SqliteSession
from orchestrator.web import logins
from orchestrator.web.writer_calls import WriterCalls
from tests.support.api import PASSWORD, Api
from tests.support.batches import WORK, adhoc, batch, cycle, hourly, job
from tests.support.site import orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until

JOB = orchestration("JOB", rest(parameter("n", "N", "dynamic", default="0", as_="number")))
TIMED = orchestration("TIMED", scheduler(scheduled_time="03:00"), rest())


def test_starting_a_run_returns_its_id_and_its_numbers_keep_every_digit(local, server):
    api = Api(local, JOB)
    body = '{"identifier": "JOB", "fields": {"N": 12345678901234567890.10}, "comment": "by hand"}'
    run_id = api.post("runs", data=body, headers={"Content-Type": "application/json"}, status=201)["id"]
    local.ended()
    run = api.get(f"runs/{run_id}", user="viewer")
    assert (run["state"], run["user"], run["history"][0]["status"]) == ("succeeded", "operator", 200)
    assert server.received[0].body == b'{"n":12345678901234567890.10}'
    entry = api.get("audit")["items"][0]
    said = [entry[name] for name in ("user", "via", "origin", "action", "comment")]
    assert said == ["operator", "api", "127.0.0.1", "start", "by hand"]


@pytest.mark.both_stores
def test_a_repeat_with_the_same_key_does_nothing_even_at_the_same_moment(local, server):
    api = Api(local, JOB)

    def start(number=1, **options):
        body = {"identifier": "JOB", "fields": {"N": number}}
        return api.post("runs", body, headers={"Idempotency-Key": "k1"}, **options)

    with ThreadPoolExecutor(8) as threads:
        assert {each["id"] for each in threads.map(start, [1] * 8)} == {1}
    assert "another request" in start(2, status=409)
    assert start(user="admin")["id"] == 2
    assert (len(local.ended(2)), len(server.received)) == (2, 2)


def test_paging_gives_each_run_once_in_either_order(local):
    api = Api(local, JOB)
    for day in (3, 1, 2, 2, 5):
        api.post("runs", {"identifier": "JOB", "due_at": f"2026-01-0{day}T00:00:00Z"})

    def ids(query, cursor=""):
        page = api.get(f"runs?limit=2&cursor={cursor}&{query}")
        return [run["id"] for run in page["items"]] + (ids(query, page["next"]) if page["next"] else [])

    assert (ids(""), ids("since=2026-01-01T00:00:00+00:00")) == ([5, 4, 3, 2, 1], [5, 1, 4, 3, 2])


def test_repairs_take_ids_or_a_filter_and_a_misspelt_filter_takes_nothing(local, server):
    api = Api(local, JOB)
    server.answer_in_turn(500, 500)
    local.send(request(), request())
    local.ended(2)
    assert "identifer" in api.post("repairs/retry", {"states": ["failed"], "identifer": "OTHER"}, status=422)
    assert "exactly one" in api.post("repairs/retry", {}, status=409)
    counted = api.post("repairs/retry", {"states": ["failed"], "dry_run": True})
    assert counted == {"count": 2, "ids": [1, 2], "left_out": {}}
    assert "is failed" in api.post("repairs/resolve", {"ids": [1], "as": "succeeded"}, status=409)
    api.post("repairs/retry", {"ids": [2]})
    assert [run["state"] for run in local.ended(2)] == ["failed", "succeeded"]


def test_a_timer_is_skipped_deferred_and_backfilled(local):
    api = Api(local, JOB, TIMED)
    [coming] = api.get("firings")["items"]
    assert api.post("timers/TIMED/skip")["due_at"] == coming["due_at"]
    assert api.post("timers/TIMED/defer", {"by": "PT2H"})["sends_at"].endswith("05:00:00Z")
    found = api.post("timers/TIMED/backfill", {"first": "2026-01-01T00:00:00Z", "last": "2026-01-02T23:00:00Z"})
    assert len(found["run_ids"]) == 2


def test_a_pause_shows_who_made_it_and_can_be_ended(local):
    api = Api(local, JOB)
    assert api.post("pause", {"name": "JOB"}) == {"subject": "orchestration JOB"}
    assert api.get("status")["pauses"][0]["by"] == "operator"
    api.post("resume", {"name": "JOB"})


def test_a_rejected_message_is_shown_and_replayed_with_a_correction(local):
    api = Api(local, JOB)
    api.post("messages", {"body": request("JBO").decode()}, status=202)
    local.rejected()
    assert "JBO" in api.get(f"rejections/{api.get('rejections')['items'][0]['id']}")["body"]
    assert api.post("rejections/1/replay", {"body": request().decode()})["run_id"]


def test_an_unchanged_configuration_has_an_empty_plan_and_one_revision(local):
    api = Api(local, JOB, TIMED)
    assert (api.get("configuration/plan"), api.get("revisions/1")["revision"]) == ([], 1)


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        (b'{"identifier": "JOBS"}', 404, 'did you mean "JOB"?'),
        (b'{"identifier": "JOB"', 400, "not valid JSON"),
        (b'{"identifier": "JOB", "fields": {"a": ' + b"[" * 100_000, 400, "nested more than 64 deep"),
        (b'{"identifier": "JOB", "due_at": "2027-01-01T00:00"}', 422, "with its offset"),
        (b" " * (4 * 2**20 + 1), 413, "4 MiB"),
    ],
    ids=["name", "json", "depth", "instant", "size"],
)
def test_a_bad_request_is_a_problem_that_says_why(local, body, status, said):
    assert said in Api(local, JOB).post("runs", data=body, headers={"Content-Type": "application/json"}, status=status)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("local", ["postgresql"], indirect=True)  # It is the stricter about values.
def test_schemathesis_finds_nothing(local, tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "LONGEST_DELAY", 0)  # It tries a wrong password on every route.
    rsp = batch(
        '<application name="RI"/>', cycle(job("A", external="FILE"), job("B", "A")), hourly(job("H")), adhoc(job("X"))
    )
    asks = orchestration(
        "ASKS", '<workflow><approval name="ask"/><step name="do" starts="JOB" after="ask"/></workflow>'
    )
    api = Api(local, JOB, TIMED, WORK, rsp, asks)
    local.send(request("ASKS"), request(), b"<Request/>")
    local.cli("user", "add", "fuzz", "--role", "admin", "--password-stdin", input="fuzz")
    # Real names, or nearly every call would end at a 404.
    names = {"batch": "RSP", "schedule": "RSP", "job": "B", "application": "RI", "event": "FILE", "identifier": "TIMED"}
    names["step"] = "ask"
    settings = "[parameters]\n" + "".join(f'"path.{name}" = "{value}"\n' for name, value in names.items())
    (tmp_path / "schemathesis.toml").write_text(settings)
    phases, count = ("coverage,fuzzing", "25") if os.environ.get("FAULTS") == "long" else ("fuzzing", "4")
    options = ["--auth", "fuzz:fuzz", "--checks", "all", "--phases", phases, "--max-examples", count, "--seed", "1"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/api/v1/openapi.json", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
    assert "passed" in done.stdout


@pytest.mark.both_stores
def test_starts_that_come_together_each_get_their_own_run_or_their_own_refusal(local, server):
    api = Api(local, JOB)

    def start(number):
        return api.request("POST", "runs", {"identifier": "JOB" if number % 3 else "NONE", "fields": {"N": number}})

    with ThreadPoolExecutor(12) as threads:
        replies = list(threads.map(start, range(60)))
    assert [each.status_code for each in replies] == [404, 201, 201] * 20
    local.ended(40)
    started = {each.json()["id"]: number for number, each in enumerate(replies) if each.ok}
    assert {run["id"]: int(run["fields"]["N"]) for run in map(local.show, started)} == started
    assert sorted(each.json["n"] for each in server.received) == sorted(started.values())
    assert local.count("action = 'start'", "audit") == 40


@pytest.mark.both_stores
def test_a_bulk_start_makes_all_its_runs_in_order_or_none_and_only_once_for_a_key(local, server):
    api = Api(local, JOB, TIMED)
    runs = [{"identifier": "JOB", "fields": {"N": number}} for number in range(20)] + [{"identifier": "TIMED"}]
    assert "nothing was started: runs[21]: " in api.post(
        "bulk/runs", {"runs": [*runs, {"identifier": "NONE"}]}, status=404
    )
    assert local.count("true") == 0
    answers = [api.post("bulk/runs", {"runs": runs}, headers={"Idempotency-Key": "k"}, status=201) for _ in range(2)]
    assert [[each["id"] for each in answer["runs"]] for answer in answers] == [list(range(1, 22))] * 2
    assert (len(local.ended(21)), len(server.received), local.show(20)["fields"]) == (21, 21, {"N": "19"})
    assert "at most 1000" in api.post("bulk/runs", {"runs": runs * 50}, status=422)


def test_a_start_that_was_answered_with_503_is_not_made_when_the_store_is_back(local, server, monkeypatch):
    api = Api(local, JOB)
    api.get("me")

    def away(_):
        raise OperationalError("BEGIN", None, Exception("the disk is gone"))

    with monkeypatch.context() as patch:
        patch.setattr(SqliteSession, "begin_write", away)
        api.post("runs", {"identifier": "JOB", "fields": {"N": 1}}, status=503)
    until(lambda: api.request("GET", "/readyz").ok)
    assert api.post("runs", {"identifier": "JOB", "fields": {"N": 2}})["id"] == 1


def _raw_start(more=b""):
    login = base64.b64encode(f"operator:{PASSWORD}".encode())
    head = (
        b"POST /api/v1/runs HTTP/1.1\r\nHost: a\r\nAuthorization: Basic %b\r\nContent-Type: application/json\r\n"
        % login
    )
    return head + more + b'Content-Length: 20\r\n\r\n{"identifier":"JOB"}'


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (_raw_start(b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n") + b"?", [201, 400]),
        (_raw_start() * 2 + b"?", [201, 201, 400]),
        (b"GET / HTTP/1.1\r\nX: " + b"x" * 140_000, [400]),
        (b"CONNECT a:1 HTTP/1.1\r\n\r\n", [400]),
    ],
    ids=["an offer of HTTP/2", "pipelined", "an endless head", "a tunnel"],
)
def test_each_whole_request_gets_its_own_answer_before_a_bad_one_is_refused(local, sent, statuses):
    api = Api(local, JOB)
    with socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2])), 30) as connection:
        connection.sendall(sent)
        answers = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    assert [int(each) for each in re.findall(rb"HTTP/1.1 (\d+)", answers)] == statuses
    assert local.count("true") == statuses.count(201)


def test_a_bulk_start_takes_many_firings_only_if_they_may_overlap(local):
    api = Api(local, TIMED)
    assert "may not overlap" in api.post("bulk/runs", {"runs": [{"identifier": "TIMED"}] * 33}, status=409)
    mixed = [{"identifier": "TIMED", "overlap": True}, {"identifier": "TIMED", "fields": {}}] * 17
    assert "need 34 separate writes" in api.post("bulk/runs", {"runs": mixed}, status=409)
    assert len(api.post("bulk/runs", {"runs": [{"identifier": "TIMED", "overlap": True}] * 33})["runs"]) == 33
    assert {run["state"] for run in local.ended(33)} == {"succeeded"}


def test_a_bulk_start_names_the_cycle_that_is_refused_and_starts_nothing(local):
    api = Api(local, JOB, WORK, batch(cycle(job("A"))))
    refused = {"identifier": "RSP.Nightly", "fields": {"BusinessDate": "soon"}}
    answer = api.post("bulk/runs", {"runs": [{"identifier": "JOB"}, refused]}, status=409)
    assert "nothing was started: runs[1]: BusinessDate" in answer
    assert "runs[" not in api.post("runs", refused, status=409)
    assert local.count("true") == 0


@pytest.mark.both_stores
def test_messages_that_are_published_at_once_each_get_their_own_answer_run_and_audit_entry(local, server):
    api = Api(local, JOB)

    def publish(number):
        body = {"body": f"<Request><Identifier>JOB</Identifier><N>{number}</N></Request>", "comment": str(number)}
        return api.post("messages", body, headers={"Idempotency-Key": str(number)}, status=202)["message_id"]

    with ThreadPoolExecutor(8) as threads:
        ids = list(threads.map(publish, [number // 2 for number in range(40)]))
    assert (ids[::2], len(set(ids)), len(local.ended(20))) == (ids[1::2], 20, 20)
    assert sorted(each.json["n"] for each in server.received) == list(range(20))
    assert local.count(f"action = 'publish' AND comment = '7' AND subject LIKE '%{ids[14]}%'", "audit") == 1


def test_an_empty_idempotency_key_is_refused(local):
    api = Api(local, JOB)
    assert "1 to 255" in api.post("runs", {"identifier": "JOB"}, headers={"Idempotency-Key": ""}, status=422)
    assert local.count("true") == 0


def test_a_call_that_a_stopping_node_cuts_off_is_told_that_it_may_have_acted(local, monkeypatch):
    api, arrived = Api(local, JOB), threading.Event()

    async def never_answer(*_):
        arrived.set()
        await asyncio.Future()

    monkeypatch.setattr(WriterCalls, "perform", never_answer)
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(api.post, "runs", {"identifier": "JOB"}, status=503)
        assert arrived.wait(30)
        api.daemon.stop()
        assert "only with the same Idempotency-Key" in answer.result()
