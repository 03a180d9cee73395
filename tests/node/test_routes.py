"""One dead route, or a server that an endpoint has left, starves no other."""

import asyncio
import base64
import resource
import subprocess
import sys

import pytest

from orchestrator.node import circuit_breaker as gate
from orchestrator.node import dispatcher
from tests.support.job_server import DROP, HANG, JobServer
from tests.support.site import SKIPPING, endpoint, orchestration, request, rest
from tests.support.waiting import until

TRACK = '<job_id>jobId</job_id><track every="PT0.1S" timeout="PT1H"><url>/jobs/{job_id}</url>'
TRACK += "<succeeded>done</succeeded></track>"


def job(name, path, more="", on="server"):
    return orchestration(name, rest(url=path, more=more, attributes=f'endpoint="{on}"'))


def sent(server, path):
    return [each for each in list(server.received) if each.path == path]


def succeeded(site, name, count):
    return until(lambda: len(site.runs(name, "--state", "succeeded")) == count, seconds=15)


@pytest.mark.parametrize("answer", [502, 503, 504, DROP, HANG], ids=["502", "503", "504", "dropped", "hanging"])
def test_a_dead_path_holds_up_no_healthy_one_on_its_host(local, server, answer):
    server.answer = lambda got: answer if got.path == "/dead" else None
    local.serve(endpoint("<timeout>PT2S</timeout>"), job("DEAD", "/dead"), job("WELL", "/well"))
    local.send(*[request("DEAD")] * 100)
    until(lambda: len(local.runs("--state", "unknown")) >= 18)
    for total in (50, 100):
        local.send(*[request("WELL")] * 50)
        succeeded(local, "WELL", total)
    assert len(sent(server, "/dead")) < 25


def test_many_orchestrations_on_a_dead_path_hold_up_no_other_and_cost_few_runs(local, server):
    server.answer = lambda got: 502 if got.path == "/dead" else None
    dead = [f"DEAD{number}" for number in range(100)]
    local.serve(endpoint(), *(job(name, "/dead") for name in dead), job("WELL", "/well"))
    local.send(*map(request, dead), *[request("WELL")] * 20)
    succeeded(local, "WELL", 20)
    assert len(sent(server, "/dead")) < 22


def test_an_orchestration_that_failed_once_beside_a_dead_one_gets_its_turn(local, server):
    server.answer = lambda got: 502 if got.path == "/dead" or len(sent(server, "/well")) == 1 else None
    local.serve(endpoint("<concurrency>2</concurrency>"), job("DEAD", "/dead"), job("WELL", "/well"))
    local.send(request("DEAD"), request("WELL"), *[request("DEAD")] * 50, *[request("WELL")] * 10)
    succeeded(local, "WELL", 10)


def test_a_healthy_route_goes_even_if_the_endpoints_own_url_leads_to_the_dead_server(local, server):
    server.answer = server.answer_probe = lambda got: None if got.path.startswith("/billing/") else 502
    local.serve(endpoint(), job("DEAD", "/legacy/run"), job("WELL", "/billing/run"))
    local.send(*[request("DEAD")] * 100, *[request("WELL")] * 20)
    succeeded(local, "WELL", 20)
    assert len(sent(server, "/legacy/run")) <= 16
    assert not [each for each in server.probes if each.path.endswith("/run")]
    server.answer = server.answer_probe = lambda got: None
    until(lambda: not local.runs("--state", "queued"))


@pytest.mark.parametrize("old_server", ["stopped", "hanging"])
def test_jobs_on_the_server_that_an_endpoint_has_left_keep_no_new_one_from_being_polled(local, server, old_server):
    server.answer = lambda got: {"done": True} if got.method == "GET" else None
    with JobServer() as old:
        local.serve(endpoint(url=old.url), job("JOB", "/jobs", TRACK))
        local.send(*[request()] * 40)
        until(lambda: len(local.runs("--state", "running")) == 40)
        polls = len(old.received)
        old.answer = lambda _: HANG
        old.stop() if old_server == "stopped" else until(lambda: len(old.received) >= polls + 16)
        local.edit(endpoint(), job("JOB", "/jobs", TRACK))
        local.send(request())
        succeeded(local, "JOB", 1)
    assert len(local.runs("--state", "running")) == 40


def test_a_run_gets_a_last_poll_although_its_endpoint_backs_off(local, server):
    local.serve(endpoint(), job("JOB", "/jobs", TRACK))
    local.send(*[request()] * 20)
    until(lambda: len(local.runs("--state", "running")) == 20)
    server.answer = lambda _: 429
    until(lambda: local.status()["problems"])
    server.answer = lambda got: 429 if got.path != "/jobs/J7" or not has_jumped else {"done": True}
    has_jumped = False
    local.clock.jump(hours=2)
    has_jumped = True
    assert sorted(run["state"] for run in local.ended(20)) == ["succeeded", *["unknown"] * 19]


@pytest.mark.parametrize("renamed", [False, True])
def test_tracked_jobs_are_polled_with_the_new_user_and_the_new_password(local, server, renamed):
    def configuration(user, name="server"):
        access = endpoint(f'<auth type="basic" user="{user}" secret="password"/>', name=name)
        return '<Secret name="password" file="password"/>', access, job("JOB", "/jobs", TRACK, name)

    def answer(got):
        login = base64.b64decode(got.headers["Authorization"].split()[1])
        return {b"old:first-word": None, b"new:second-word": {"done": True}}.get(login, 401)

    server.answer = answer
    local.put("password", "first-word")
    local.timing = SKIPPING
    local.serve(*configuration("old"))
    local.send(request())
    local.reaches(1, "running")
    local.put("password", "second-word")
    local.edit(*configuration("new", "other" if renamed else "server"))
    local.until_skipping(lambda: len(local.runs("JOB", "--state", "succeeded")) == 1, 8, seconds=15)


def test_hanging_calls_leave_open_files_for_the_store_and_for_other_endpoints(local, server):
    with JobServer() as hanging:
        hanging.answer = lambda _: HANG
        slow = endpoint("<concurrency>1000</concurrency>", name="slow", url=hanging.url)
        local.write(endpoint(), slow, job("SLOW", "/", on="slow"), job("WELL", "/well"))
        daemon = local.spawn(through=["prlimit", "--nofile=64:256"])
        assert resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE) == (256, 256)
        local.send(*[request("SLOW")] * 400)
        until(lambda: [each for each in local.status()["problems"] if each["subject"] == "open files"])
        local.send(*[request("WELL")] * 100)
        succeeded(local, "WELL", 100)
        hanging.release()
        succeeded(local, "SLOW", 400)
    assert "store.unavailable" not in local.log


@pytest.mark.parametrize("closing", ["2>&-", "<&- >&- 2>&-"])
def test_the_daemon_works_with_its_streams_closed(local, closing):
    local.write(endpoint(), job("JOB", "/jobs"), orchestration("LIST", "<command><arg>true</arg></command>"))
    command = [sys.executable, "-m", "orchestrator", "serve", "--config", local.config]
    with subprocess.Popen(["sh", "-c", f'exec "$@" {closing}', "sh", *command]) as daemon:
        try:
            until(lambda: (local.folder / ".orchestrator" / "store.db-wal").exists() and local.status()["ready"])
            local.cli("start", "JOB", "--wait")
            local.cli("start", "LIST", "--wait")
        finally:
            daemon.terminate()
    assert daemon.returncode == 0


@pytest.mark.parametrize("concurrency", [1, 4])
def test_polls_that_hang_starve_no_other_orchestration_and_are_shown(local, server, concurrency):
    def answer(got):
        return None if got.method == "POST" else HANG if got.path.startswith("/slow/") else {"done": True}

    limits = f"<timeout>PT1S</timeout><concurrency>{concurrency}</concurrency>"
    local.serve(endpoint(limits), job("SLOW", "/", TRACK.replace("/jobs/", "/slow/")), job("WELL", "/", TRACK))
    local.send(*[request("SLOW")] * 100)
    until(lambda: len(local.runs("--state", "running")) == 100)
    server.answer = answer
    assert "for SLOW: the last poll failed" in until(lambda: local.status()["problems"])[0]["reason"]
    local.send(*[request("WELL")] * 10)
    succeeded(local, "WELL", 10)
    server.answer = lambda _: {"done": True}
    until(lambda: local.status()["problems"] == [])


def test_trials_of_many_hanging_paths_leave_the_slots_to_a_healthy_one(local, server):
    at_once = [0, 0]

    async def answer(got):
        if got.path != "/well":
            at_once[0] += 1
            at_once[1] = max(at_once)
            await asyncio.sleep(0.45)
            at_once[0] -= 1
            return 504
        return None

    server.answer = answer
    dead = [f"DEAD{number}" for number in range(4)]
    local.serve(endpoint(), *(job(name, f"/{name}") for name in dead), job("WELL", "/well"))
    local.send(*[request(name) for name in dead] * 20, request("WELL"))
    succeeded(local, "WELL", 1)
    until(lambda: at_once[0] <= 1)
    at_once[1], before = 0, len(server.received)
    until(lambda: len(server.received) >= before + 4)
    assert at_once[1] == 1


def test_a_route_that_failed_is_no_problem_once_no_run_waits_for_it(local, server, monkeypatch):
    monkeypatch.setattr(gate, "_UNWANTED_SECONDS", 1)
    monkeypatch.setattr(dispatcher, "_IDLE_SECONDS", 2)
    server.answer = lambda got: 502 if got.path == "/dead" else None
    local.serve(endpoint("<timeout>PT1S</timeout>"), job("DEAD", "/dead"), job("WELL", "/well"))
    local.send(request("DEAD"))
    until(lambda: local.status()["problems"])
    local.send(request("WELL"))
    succeeded(local, "WELL", 1)
    until(lambda: local.status()["problems"] == [], seconds=17)


def test_a_healthy_path_that_has_failed_once_takes_turns_with_dead_ones_whose_runs_are_older(local, server):
    def answer(got):
        is_first = got.path == "/blip" and len(sent(server, "/blip")) == 1
        return HANG if got.path.startswith("/dead") else DROP if is_first else None

    server.answer, dead = answer, [f"DEAD{number}" for number in range(3)]
    jobs = (job(name, f"/{name.lower()}") for name in (*dead, "WELL", "BLIP"))
    local.serve(endpoint("<timeout>PT2S</timeout>"), *jobs)
    local.send(*[request(name) for name in dead] * 40, request("WELL"))
    succeeded(local, "WELL", 1)
    local.send(request("BLIP"))
    until(lambda: local.runs("BLIP", "--state", "unknown"))
    local.send(request("WELL"))
    succeeded(local, "WELL", 2)
    before = len(server.received)
    local.send(request("BLIP"))
    until(lambda: local.runs("BLIP", "--state", "succeeded"), seconds=60)
    assert len([each for each in server.received[before:] if each.path.startswith("/dead")]) <= len(dead) + 1


def test_polls_that_keep_getting_a_servers_error_are_shown(local, server):
    server.answer = lambda got: None if got.method == "POST" else 500
    local.serve(endpoint(), job("JOB", "/", TRACK))
    local.send(request())
    assert "for JOB: the last poll failed" in until(lambda: local.status()["problems"])[0]["reason"]
