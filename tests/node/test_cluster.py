"""Several nodes: whose configuration is live, and what one does for another."""

import os
import signal

import pytest
from sqlalchemy.exc import OperationalError

from orchestrator.config.sources import Snapshot, Source
from orchestrator.model.problems import Refusal
from orchestrator.store.backends import backend_for
from orchestrator.store.backends.postgres_session import PostgresSession
from orchestrator.store.backends.sqlite_session import SqliteSession
from orchestrator.store.outages import CommitInDoubt
from tests.support.site import Site, endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until


def job(version):
    return orchestration("JOB", rest(parameter("version", version)))


@pytest.fixture
def other(site, server):
    """A node with its own copy of the configuration."""
    second = Site(site.folder / "second", server.url, site.rabbit, site.db)
    yield second
    second.close()


def sent(site, server):
    site.cli("start", "JOB", "--wait")
    return server.received[-1].json["version"]


def outdated(site):
    return sorted(not node["has_live_file"] for node in site.status()["nodes"])


def test_the_file_that_changed_last_wins_and_a_superseded_one_rolls_nothing_back(site, other, server):
    site.serve(job(1))
    daemon = other.serve(job(1))
    site.edit(job(2))
    assert (site.status()["revision"], sent(other, server), outdated(site)) == (2, "2", [False, True])
    daemon.stop()
    other.serve(job(1))
    assert (site.status()["revision"], sent(other, server)) == (2, "2")
    assert "its file is not the live revision" in site.cli("status").stdout
    other.cli("apply", "-m", "back to the first")
    assert (site.status()["revision"], sent(site, server)) == (3, "1")
    other.edit(job(4))
    site.write(job(4))
    until(lambda: outdated(site) == [False, False])
    assert (site.status()["revision"], sent(site, server)) == (4, "4")


def test_an_old_file_that_was_never_live_does_not_win_and_hup_does_not_apply_it(site, other, server):
    other.write(job(1))
    os.utime(other.config, (0, 0))
    site.serve(job(2))
    other.spawn().send_signal(signal.SIGHUP)
    until(lambda: other.log.count("config.superseded") == 2)
    assert (site.status()["revision"], sent(site, server)) == (1, "2")


def test_a_file_that_is_put_back_while_its_node_is_down_applies(local, server):
    for version in (1, 2, 1):
        daemon = local.serve(job(version))
        assert sent(local, server) == str(version)
        daemon.stop()


def test_three_nodes_send_each_of_many_firings_once_within_their_limits(site, server):
    action = rest(parameter("due", "due_at", "context"), url="/", attributes='endpoint="server"')
    site.serve(
        endpoint('<rate per="PT1H">150</rate>'), orchestration("JOB", scheduler(every="PT10M", missed="all"), action)
    )
    site.serve()
    site.serve()
    site.clock.jump(minutes=2000)
    until(lambda: site.count("state = 'succeeded'") == 150, seconds=60)
    until(lambda: "its rate" in sorted(site.runs(), key=lambda run: run["due_at"])[150]["reason"])
    dues = [each.json["due"] for each in server.received]
    assert (len(site.runs()), len(dues), dues == sorted(set(dues))) == (200, 150, True)


@pytest.mark.faults
def test_a_node_that_is_frozen_while_it_holds_the_lock_stops_no_other(clustered, server):
    clustered.serve(job(1))
    with pytest.raises(CommitInDoubt), clustered.store.write() as tx:  # noqa: PT012
        tx.has_changes = True
        clustered.send(request())
        until(lambda: server.received)
    assert clustered.ended()[0]["state"] == "succeeded"


def test_a_commit_whose_answer_is_lost_is_not_done_again(brokered, server, monkeypatch):
    kind = PostgresSession if brokered.store.backend.is_remote else SqliteSession
    commit, lost = kind.commit, []

    def commit_and_lose_the_answer(session, notification):
        commit(session, notification)
        if not lost and brokered.count("true"):
            lost.append(True)
            raise OperationalError("COMMIT", {}, Exception("the connection broke"))

    brokered.serve(job(1))
    monkeypatch.setattr(kind, "commit", commit_and_lose_the_answer)
    brokered.send(request(), ids=[None])
    assert ([run["state"] for run in brokered.ended()], len(server.received), lost) == (["succeeded"], 1, [True])


@pytest.mark.parametrize(
    "location",
    [
        "postgresql:/user:SECRET@127.0.0.1/jobs",
        "postgresql//user:SECRET@127.0.0.1/jobs",
        "host=127.0.0.1 dbname=jobs password=SECRET",
        "postgresql://user@127.0.0.1/jobs&password=SECRET",
        "postgresql://user:a@SECRET?x@127.0.0.1/jobs",
        "postgresql://user:SECRET@127.0.0.1/jobs?port=abc",
    ],
)
def test_a_mistyped_url_is_no_store_of_its_own_and_shows_no_password(location):
    with pytest.raises(Refusal, match="the store must be") as refusal:
        backend_for(location)
    assert "SECRET" not in str(refusal.value)


def test_copies_of_a_configuration_are_alike_unless_two_files_change_places():
    def fingerprint(folder, one, two):
        files = {"main.xml": b"", "one.py": one, "two.py": two}
        answers = {(Source.FILE, f"{folder}/{name}"): content for name, content in files.items()}
        return Snapshot(f"{folder}/main.xml", answers).fingerprint

    assert fingerprint("/a", b"1", b"2") == fingerprint("/b/c", b"1", b"2") != fingerprint("/a", b"2", b"1")


def test_one_node_reads_the_requests_in_order_if_that_matters_and_another_takes_over(clustered, server):
    call = rest(parameter("n", "N", "dynamic"), more='<track enabled="false"/>')
    first = clustered.serve(orchestration("JOB", '<concurrency per="Key">1</concurrency>', call))
    clustered.serve()
    clustered.serve()
    clustered.send(*(request(Key="k", N=n) for n in range(30)))
    clustered.ended(30)
    first.stop()
    clustered.send(*(request(Key="k", N=n) for n in range(30, 60)))
    clustered.ended(60)
    assert [each.json["n"] for each in server.received] == [str(n) for n in range(60)]
