"""Moving a store to PostgreSQL."""

from sqlalchemy.exc import OperationalError

from orchestrator.store.backends.postgres_session import PostgresSession
from tests.support.site import Site, orchestration, parameter, request, rest, scheduler

JOB = orchestration("JOB", rest(parameter("n", "N", "dynamic", default="0")))


def test_a_store_moves_to_postgresql_whole_and_the_old_one_runs_no_more(local, server, shared_postgres):
    server.answer_in_turn(500)
    daemon = local.serve(JOB, orchestration("TIMED", scheduler(every="P30D"), rest()))
    local.send(request(N="é\\"), b"\xff\x00", ids=["1", "2"])
    local.ended()
    local.cli("retry", 1)
    local.reaches(1, "succeeded")
    url = shared_postgres.new_database()
    assert "stop every node" in local.cli("store", "move", url, exit_code=1).stderr
    daemon.stop()
    local.send(request(N="é\\"), request(N="waiting"), ids=["1", "3"])
    views = [["show", 1], ["next"], ["rejected", "list"], ["revisions"]]
    before = [local.json(*view) for view in views]
    assert "not-shown" not in local.cli("store", "move", url).stderr
    assert "has been moved to postgresql://" in local.cli("start", "JOB", exit_code=1).stderr
    assert local.popen("serve").wait(30) == 1
    moved = Site(local.folder, db=url)
    try:
        assert [moved.json(*view) for view in views] == before
        moved.serve()
        moved.send(b"<another/>")
        assert ([run["fields"]["N"] for run in moved.ended(2)], len(moved.rejected(2))) == (["é\\", "waiting"], 2)
    finally:
        moved.close()


def test_a_move_that_fails_at_its_last_commit_can_be_run_again(local, shared_postgres, monkeypatch):
    local.serve(JOB).stop()
    local.cli("start", "JOB")
    url, commit = shared_postgres.new_database(), PostgresSession.commit

    def fail_once_the_old_store_is_closed(session, notification):
        if local.count("moved_to IS NOT NULL", "control"):
            raise OperationalError("COMMIT", {}, Exception("the connection broke"))
        commit(session, notification)

    with monkeypatch.context() as patch:
        patch.setattr(PostgresSession, "commit", fail_once_the_old_store_is_closed)
        assert "may have been made" in local.cli("store", "move", url, exit_code=3).stderr
    moved = Site(local.folder, db=url)
    assert "has not finished" in moved.cli("serve", exit_code=1).stderr
    local.cli("store", "move", url)
    assert [run["state"] for run in moved.runs()] == ["queued"]
    assert "has been moved" in local.cli("status", exit_code=1).stderr
    assert "already holds a store" in local.cli("store", "move", url, exit_code=1).stderr
