"""A store that vanishes or goes back is noticed, and one that is restored runs nothing twice."""

import os
import re
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from tests.support import postgres
from tests.support.installed import needs
from tests.support.job_server import HANG
from tests.support.site import REQUESTS, Site, endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.snapshots import on_hold, snapshot
from tests.support.waiting import until

JOB = orchestration("JOB", rest(parameter("n", "N", "dynamic")))
ALERT = '<Alert on="unhealthy" starts="TELL"/>' + orchestration(
    "TELL", rest(parameter("text", "Reason", "dynamic"), url="${SERVER}/tell")
)


def numbers(server):
    return sorted(int(each.json["n"]) for each in server.received if each.path == "/jobs")


def send(site, some):
    site.send(*(request(N=number) for number in some), ids=list(map(str, some)))


@pytest.mark.parametrize("deleted", ["folder", "store.db", "store.db-wal"])
@pytest.mark.faults
def test_a_deleted_store_accepts_nothing_more_and_is_saved(brokered, server, deleted):
    brokered.write(JOB)
    daemon = brokered.spawn()
    send(brokered, range(10))
    brokered.ended(10)
    brokered.close_store()
    folder = Path(brokered.db).parent
    shutil.rmtree(folder) if deleted == "folder" else (folder / deleted).unlink()
    time.sleep(0.06)  # A node trusts its last look at the files for 50 ms.
    send(brokered, range(10, 200))
    saved = until(lambda: re.search(r"has been deleted or replaced .* saved as (.*?\.db)\.", brokered.log))[1]
    daemon.kill()
    daemon.wait()
    until(lambda: brokered.rabbit.depth(REQUESTS) == 190)
    assert numbers(server) == list(range(10))
    if deleted != "store.db-wal":
        assert brokered.popen("serve").wait() == 1
        assert "a node saved a deleted one" in brokered.log
    brokered.cli("store", "restore", saved)
    brokered.spawn()
    brokered.cli("resume", "backup")
    assert {run["state"] for run in brokered.ended(200)} == {"succeeded"}
    assert numbers(server) == list(range(200))


@pytest.mark.faults
def test_a_backup_that_is_copied_into_a_running_store_is_noticed_and_not_mixed_with_it(local, server, tmp_path):
    local.write(JOB)
    daemon = local.spawn()
    local.cli("store", "backup", backup := tmp_path / "backup.db")
    send(local, range(5))
    local.ended(5)
    local.close_store()
    shutil.copyfile(backup, local.db)
    until(lambda: "give the backup to `orchestrator store restore`" in local.log)
    daemon.terminate()
    daemon.wait(20)
    assert (local.popen("serve").wait(), "has left its -wal file" in local.log) == (1, True)
    local.cli("store", "restore", backup)
    assert (local.runs(), "restored from a backup" in on_hold(local)) == ([], True)


@pytest.mark.faults
def test_a_failover_that_loses_commits_mixes_up_no_runs_and_sends_nothing_twice(folder, server):
    needs(postgres.programs(), postgres.INSTALL)
    server.answer = lambda got: {"2": HANG, "3": 400}.get(got.json.get("n"))
    with postgres.Postgres() as database:
        site = Site(folder, server.url, db=database.new_database())
        try:
            site.write(JOB, ALERT)
            site.spawn()
            site.cli("pause", "JOB")
            send(site, [1])
            site.reaches(1, "queued")
            database.make_standby()
            site.cli("resume", "JOB")
            send(site, [2])
            until(lambda: numbers(server) == [1, 2] and site.runs("--state", "succeeded"))
            database.fail_over()
            assert "the runs 2 to 2" in on_hold(site)
            assert ([run["state"] for run in site.runs("JOB")], site.status()["ready"]) == (["unknown"] * 2, False)
            send(site, [1, 2, 3])
            until(lambda: [each for each in server.received if "is on hold" in each.json.get("text", "")])
            site.cli("resume", "backup")
            site.cli("resume", "JOB")
            site.ended(3, "JOB")
            server.release()
            site.reaches(2, "succeeded")
            ends = [(run["fields"]["N"], run["state"]) for run in site.runs("JOB")]
            assert (ends, numbers(server)) == ([("1", "unknown"), ("2", "succeeded"), ("3", "failed")], [1, 2, 3])
        finally:
            site.close()


@pytest.mark.both_stores
def test_a_backup_that_is_restored_under_a_node_loses_no_pause_no_edit_and_no_firing(local, server, log):
    def configuration(path):
        tick = orchestration("TICK", scheduler(every="PT1H"), rest(url="/tick", attributes='endpoint="server"'))
        return (
            endpoint(url="${SERVER}" + path),
            tick,
            orchestration("HELD", rest(attributes='endpoint="server"', url="/held")),
        )

    local.serve(*configuration("/old"))
    restore = snapshot(local.db)
    local.cli("pause", "HELD")
    local.edit(*configuration("/new"))
    local.clock.jump(hours=1)
    local.ended()
    restore()
    on_hold(local)
    assert "store.went_back" in until(lambda: {entry["event"] for entry in log if entry["log_level"] == "error"})
    local.cli("start", "HELD")
    local.cli("resume", "backup")
    local.clock.jump(hours=1)
    until(lambda: local.runs("TICK", "--state", "succeeded"))
    assert [each.path for each in server.received] == ["/new/tick"] * 2
    assert [run["state"] for run in local.runs("HELD")] == ["queued"]


@pytest.mark.faults
def test_a_dump_that_is_restored_under_a_node_puts_the_store_on_hold(clustered, shared_postgres, server):
    name = clustered.db.rpartition("/")[2]
    clustered.write(JOB)
    daemon = clustered.spawn()
    shared_postgres.run("pg_dump", "-Fc", "-f", f"{name}.dump", name)
    send(clustered, range(5))
    clustered.ended(5)
    shared_postgres.run("pg_restore", "--clean", "-d", name, f"{name}.dump")
    on_hold(clustered)
    send(clustered, range(6))
    clustered.cli("resume", "backup")
    assert [run["state"] for run in clustered.ended(6)] == [*["unknown"] * 5, "succeeded"]
    assert (numbers(server), daemon.poll()) == (list(range(6)), None)


@pytest.mark.both_stores
def test_a_store_that_was_restored_by_other_means_can_be_put_on_hold(local, server):
    local.serve(JOB).stop()
    local.cli("start", "JOB", "N=1")
    local.cli("store", "hold")
    local.serve()
    assert "may already have run" in local.runs()[0]["reason"]
    local.cli("resume", "backup")
    assert local.ended()[0]["state"] == "succeeded"


@pytest.fixture
def crashed(local, tmp_path):
    """A backup, and a store whose node was killed after it had gone on."""
    local.write(JOB)
    daemon = local.spawn()
    send(local, range(3))
    local.ended(3)
    local.cli("store", "backup", backup := tmp_path / "backup.db")
    assert "stop every node" in local.cli("store", "restore", backup, exit_code=1).stderr
    send(local, range(3, 50))
    local.ended(50)
    local.cli("pause", "JOB")
    local.close_store()
    daemon.kill()
    daemon.wait()
    return backup


def test_restore_replaces_a_crashed_store_and_keeps_it(local, crashed):
    said = local.cli("store", "restore", crashed).stderr
    assert (len(local.runs()), {each["subject"] for each in local.status()["pauses"]}) == (
        3,
        {"store backup", "orchestration JOB"},
    )
    assert local.json("start", "JOB", "N=1")[0]["id"] == 51
    old = Site(local.folder, db=re.search(r"kept as (.*)\.", said)[1])
    assert len(old.runs()) == 50


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_store_that_root_restores_stays_its_owners(local, crashed):
    os.chown(local.db, 4711, 4711)
    local.cli("store", "restore", crashed)
    assert os.stat(local.db).st_uid == 4711


def test_a_backup_that_is_copied_beside_an_old_log_is_refused_and_not_corrupted(local, crashed):
    shutil.copy(crashed, local.db)
    assert "store restore" in local.cli("runs", exit_code=1).stderr
    assert Path(local.db).read_bytes() == crashed.read_bytes()
    local.cli("store", "restore", crashed)
    assert len(local.runs()) == 3


@pytest.mark.parametrize("content", [b"", b"some text " * 100, "cut"], ids=["empty", "text", "cut short"])
def test_restore_refuses_what_is_no_whole_backup(local, crashed, content):
    crashed.write_bytes(crashed.read_bytes()[:50_000] if content == "cut" else content)
    local.cli("store", "restore", crashed, exit_code=1)
    assert len(local.runs()) == 50


def test_a_sqlite_that_is_too_old_is_refused_in_words(local, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    assert "needs 3.35 or later" in local.cli("runs", exit_code=1).stderr
