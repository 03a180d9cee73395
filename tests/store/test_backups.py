"""A backup is whole, and runs nothing until a person says so."""

from tests.support.site import Site, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until

JOB = orchestration("JOB", rest(parameter("n", "N", "dynamic", default="0")))


def test_a_backup_of_a_live_store_is_whole_and_runs_nothing_until_a_person_says_so(local, server, tmp_path):
    local.serve(JOB)
    local.send(*[request()] * 2000)
    until(lambda: len(server.received) > 50)
    local.cli("store", "backup", tmp_path / "copy.db")
    assert "already exists" in local.cli("store", "backup", tmp_path / "copy.db", exit_code=1).stderr
    until(lambda: len(server.received) == 2000)
    restored = Site(local.folder, db=str(tmp_path / "copy.db"))
    try:
        assert restored.count("true") + restored.count("true", "outbox") == 2000
        restored.serve()
        until(lambda: restored.count("true") == 2000)
        assert "paused" in restored.runs("--state", "queued")[0]["reason"]
        assert len(server.received) == 2000
        restored.cli("resume", "backup")
        until(lambda: len(server.received) > 2000)
    finally:
        restored.close()


def test_a_backup_shows_a_person_all_that_may_have_run_since(brokered, server, tmp_path):
    track = "<job_id>jobId</job_id><track><url>${SERVER}/{job_id}</url><succeeded>done</succeeded></track>"
    tracked = orchestration("JOB", rest(more=track), "<then>TIMED</then>")
    daemon = brokered.serve(tracked, orchestration("TIMED", scheduler(every="PT1H"), rest()))
    brokered.cli("start", "JOB")
    brokered.reaches(1, "running")
    brokered.cli("store", "backup", tmp_path / "copy.db")
    daemon.stop()
    restored = Site(brokered.folder, rabbit=brokered.rabbit, db=str(tmp_path / "copy.db"))
    try:
        restored.clock.jump(minutes=61)
        restored.serve()
        until(lambda: [run["state"] for run in restored.runs()] == ["unknown", "queued"])
        assert restored.count("poll_at IS NOT NULL") + restored.count("true", "outbox") == 0
    finally:
        restored.close()
