"""The promises under faults. The job server's own log is the judge."""

import asyncio
import os
import signal
import sqlite3
import time
from collections import Counter

import pytest

from orchestrator.model.clock import Timing
from orchestrator.model.problems import Refusal
from orchestrator.node import autotrigger
from orchestrator.store import nodes
from tests.support import rabbit as rabbitmq
from tests.support.installed import needs
from tests.support.job_server import HANG
from tests.support.short_lease import SHORT_LEASE
from tests.support.site import REQUESTS, Site, endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until

CONCURRENCY = 8
JOB = endpoint(f"<concurrency>{CONCURRENCY}</concurrency>") + orchestration(
    "JOB", rest(parameter("n", "N", "dynamic"), url="/jobs", attributes='endpoint="server"')
)


def is_idle(site):
    backlog = site.status()["backlog"]
    return backlog["queued"] + backlog["sending"] == 0


@pytest.mark.faults
def test_sigkill_under_load_loses_nothing_and_doubles_nothing(site, server):
    total, kills = 3000, 2
    server.answer = lambda _: asyncio.sleep(0.003)
    site.write(JOB)
    daemon = site.spawn()
    in_flight = set()
    for kill in range(kills):
        numbers = range(kill * total // kills, (kill + 1) * total // kills)
        site.send(*(request(N=number) for number in numbers))
        until(lambda: len(server.received) > numbers[100], seconds=60, pause=0.001)  # noqa: B023
        daemon.kill()
        daemon.wait()
        assert len(server.received) < numbers[-1]
        with site.store.write():
            pass  # A commit that was on its way has now landed.
        in_flight |= {run["id"] for run in site.runs("--state", "sending")}
        daemon = site.spawn_successor()
    until(lambda: is_idle(site) and len(site.runs()) >= total, seconds=90, pause=0.3)

    runs = site.runs()
    arrivals = Counter(each.json["n"] for each in server.received)
    assert sorted(int(run["fields"]["N"]) for run in runs) == list(range(total))
    assert max(arrivals.values()) == 1
    assert {run["id"] for run in runs if run["state"] == "unknown"} == in_flight
    assert 0 < len(in_flight) <= kills * CONCURRENCY
    others = [run for run in runs if run["id"] not in in_flight]
    assert all(run["state"] == "succeeded" and arrivals[run["fields"]["N"]] == 1 for run in others)


@pytest.mark.faults
def test_sigkill_doubles_no_message_that_lacks_an_id(brokered, server):
    total = 4000
    brokered.write(JOB.replace(f">{CONCURRENCY}<", ">64<"))
    brokered.rabbit.declare(REQUESTS)
    bodies = [request(N=number) for number in range(total)]
    brokered.send(*bodies[:-500], ids=[None] * (total - 500))
    daemon = brokered.popen("serve")
    until(lambda: server.received, pause=0.001)
    with brokered.store.write():  # The intake stands still, so the node dies with messages in hand.
        brokered.send(*bodies[-500:], ids=[None] * 500)
        daemon.kill()
        daemon.wait()
    assert len(brokered.runs()) < total
    brokered.spawn_successor()
    until(lambda: is_idle(brokered) and len({run["fields"]["N"] for run in brokered.runs()}) == total, 90, pause=0.5)

    arrivals = Counter(each.json["n"] for each in server.received)
    tried = [run for run in brokered.runs() if run["attempts"]]
    assert max(arrivals.values()) == 1
    assert sorted(int(run["fields"]["N"]) for run in tried) == list(range(total))
    assert all(arrivals[run["fields"]["N"]] == 1 for run in tried if run["state"] != "unknown")


@pytest.mark.faults
def test_a_frozen_node_is_taken_over_and_its_late_answer_settles_its_own_attempt(site, server):
    server.answer_in_turn(HANG)
    site.write(JOB)
    frozen = site.spawn()
    site.send(request(N=1))
    until(lambda: server.received)
    with site.store.write():  # So that it is not frozen while it holds the lock of the file.
        frozen.send_signal(signal.SIGSTOP)
        os.waitpid(frozen.pid, os.WUNTRACED)
    other = site.spawn_successor()
    assert "died" in site.reaches(1, "unknown")["reason"]
    other.terminate()
    other.wait()
    server.release()
    frozen.send_signal(signal.SIGCONT)
    site.reaches(1, "succeeded")
    site.send(request(N=2))
    site.reaches(2, "succeeded")
    assert len(server.received) == 2


def test_a_call_that_outlasts_the_lease_is_not_rescued_from_a_living_node(local, server):
    local.timing = SHORT_LEASE
    server.answer = lambda _: asyncio.sleep(SHORT_LEASE.lease_seconds + 3)
    local.serve(JOB)
    local.serve()
    local.send(request(N=1))
    local.clock.jump(days=1)
    assert (local.ended()[0]["state"], len(server.received)) == ("succeeded", 1)


def test_a_silent_node_is_declared_dead_by_one_whose_every_beat_is_slow(local, monkeypatch):
    beat = nodes.beat

    def slowly(*arguments, **named):
        time.sleep(SHORT_LEASE.lease_seconds / 2)
        return beat(*arguments, **named)

    local.timing = Timing(lease_seconds=SHORT_LEASE.lease_seconds, heartbeat_seconds=1)
    local.serve(JOB)
    monkeypatch.setattr(nodes, "beat", slowly)
    with local.store.write() as tx:
        nodes.join(tx, "silent", [], nodes.EMBEDDED)
    until(lambda: local.count("id = 'silent' AND state = 'dead'", "nodes"), 60)


def test_a_call_that_outlasts_the_drain_is_unknown_at_once(local, server):
    server.answer = lambda _: HANG
    daemon = local.serve(JOB)
    local.send(request(N=1))
    until(lambda: server.received)
    daemon.stop()
    assert [(run["state"], "was stopped" in run["reason"]) for run in local.runs()] == [("unknown", True)]


def test_nothing_is_acknowledged_or_sent_while_the_store_cannot_commit(brokered, server, log, monkeypatch):
    monkeypatch.setattr("orchestrator.store.backends.sqlite._BUSY_SECONDS", 0.1)
    brokered.serve(JOB)
    lock = sqlite3.connect(brokered.db, isolation_level=None)
    lock.execute("BEGIN IMMEDIATE")
    brokered.send(*(request(N=number) for number in range(20)))
    until(lambda: [entry for entry in log if entry["event"] == "store.unavailable"])
    brokered.rabbit.control("close_all_connections", "a test")
    until(lambda: brokered.rabbit.depth(REQUESTS) == 20)
    assert server.received == []
    lock.close()
    assert len(brokered.ended(20)) == len(server.received) == 20


@pytest.mark.faults
def test_the_daemon_rides_out_a_broker_that_is_killed(folder, server, tmp_path, log):
    needs(rabbitmq.programs(), rabbitmq.INSTALL)
    with rabbitmq.Rabbit(tmp_path) as rabbit:
        site = Site(folder, server.url, rabbit)
        try:
            site.serve(JOB, orchestration("TICK", scheduler(every="PT1H"), rest(url="${SERVER}/tick")))
            rabbit.kill()
            trouble = until(lambda: site.status()["nodes"][0]["report"]["troubles"].get("broker (publishing)"))
            assert "guest" not in trouble
            site.cli("publish", site.put("a.xml", request(N=1)))
            for _ in range(3):
                coming = site.json("next", "TICK")[0]["due_at"]
                site.clock.set(coming)
                until(lambda due=coming: any(entry.get("due") == due for entry in log))
            rabbit.start()
            runs = site.ended(3, seconds=60)
            assert sorted((run["identifier"], run["state"], run["missed"] or 0) for run in runs) == [
                *(("JOB", "succeeded", 0), ("TICK", "skipped", 2), ("TICK", "succeeded", 0))
            ]
        finally:
            site.close()


def test_a_queue_that_someone_else_declared_is_used_as_it_is_and_one_that_is_deleted_comes_back(brokered):
    brokered.rabbit.declare(REQUESTS, **{"x-queue-type": "quorum"})
    brokered.serve(JOB)
    brokered.cli("publish", file := brokered.put("a.xml", request(N=1)))
    brokered.ended(1)
    brokered.rabbit.delete(REQUESTS)
    brokered.cli("publish", file)
    assert [run["state"] for run in brokered.ended(2)] == ["succeeded"] * 2


def test_a_node_with_another_transport_is_refused(brokered):
    brokered.serve(JOB)
    embedded = Site(brokered.folder)
    try:
        with pytest.raises(Refusal, match="give both the same --broker"):
            embedded.serve()
    finally:
        embedded.close()


def test_a_full_queue_gets_each_firing_once(brokered):
    brokered.rabbit.declare("FULL.IN", **{"x-max-length": 2, "x-overflow": "reject-publish"})
    brokered.serve(orchestration("JOB", scheduler(every="PT1H", missed="all", queue_name="FULL.IN")))
    brokered.clock.jump(hours=5)
    taken = [until(lambda: brokered.take("FULL.IN"))[0] for _ in range(5)]
    until(lambda: brokered.status()["queues"] == [])
    assert (len(set(taken)), brokered.take("FULL.IN")) == (5, None)


@pytest.mark.faults
def test_a_clean_restart_under_load_leaves_no_message_without_an_id_in_doubt(brokered, server):
    brokered.rabbit.declare(REQUESTS)
    brokered.send(*[request(N=1)] * 4000, ids=[None] * 4000)
    brokered.write(JOB.replace(f">{CONCURRENCY}<", ">64<"))
    daemon = brokered.popen("serve")
    until(lambda: server.received, pause=0.001)
    daemon.terminate()
    assert daemon.wait() == 0
    brokered.spawn()
    until(lambda: len(server.received) == 4000 and is_idle(brokered), seconds=90, pause=0.3)
    assert brokered.status()["backlog"]["unknown"] == 0


def test_large_messages_pass_in_small_portions(brokered):
    brokered.serve(orchestration("JOB", rest()))
    brokered.send(*[request(N="x" * 3_000_000)] * 8)
    until(lambda: len(brokered.json("runs", "--state", "succeeded")) == 8, pause=0.5)


def test_a_node_with_another_file_or_other_variables_does_not_replace_the_living_ones(local):
    local.write('<Variable name="V" env="SOME_VALUE">usual</Variable>', JOB)
    local.spawn(environment={"SOME_VALUE": "special"})
    assert local.popen("serve").wait(30) == 1
    local.config = local.put("test.xml", local.text_of())
    assert local.popen("serve").wait(30) == 1
    assert "the value of SOME_VALUE" in local.log
    assert (local.status()["revision"], "its file, which is not" in local.log) == (1, True)
    local.spawn("--replace")
    assert local.status()["revision"] == 2


@pytest.mark.internal_errors
def test_status_shows_a_loop_that_keeps_failing_until_it_has_mended(local, monkeypatch):
    local.timing = Timing(recovery_seconds=2)
    with monkeypatch.context() as patch:
        patch.setattr(autotrigger, "fire_due_timers", lambda *_, **__: 1 / 0)
        local.serve(orchestration("JOB", rest()))
        until(lambda: "ZeroDivisionError" in local.cli("status").stdout)
    until(lambda: "ZeroDivisionError" not in local.cli("status").stdout)
