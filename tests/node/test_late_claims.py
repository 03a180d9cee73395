"""A rate holds, and its runs go on, however slow the store is."""

import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.node.late_claims import LateClaims
from orchestrator.store.backends.sqlite_session import SqliteSession
from tests.support.site import endpoint, orchestration, request, rest

JOB = orchestration("JOB", rest(url="/", attributes='endpoint="server"'))


def delay_claims(local, monkeypatch, delays):
    """The first commits that leave a run `sending` take so many seconds each."""
    commit, left = SqliteSession.commit, list(delays)

    def slowly(session, notification):
        commit(session, notification)
        if left and local.count("state = 'sending'"):
            time.sleep(left.pop(0))

    monkeypatch.setattr(SqliteSession, "commit", slowly)


@pytest.mark.parametrize("delays", [[0.5], [1.3], [2.3, 2.3], [1.1] * 100], ids=["little", "once", "twice", "always"])
def test_a_rate_holds_and_its_runs_are_sent_when_commits_are_slow(local, server, monkeypatch, delays):
    arrivals, answer = [], server.answer
    server.answer = lambda call: arrivals.append(time.monotonic()) or answer(call)
    local.serve(endpoint('<rate per="PT2S">1</rate>'), JOB)
    delay_claims(local, monkeypatch, delays)
    local.send(request(), request())
    assert [(run["state"], run["attempts"]) for run in local.ended(2)] == [("succeeded", 1)] * 2
    assert [later - earlier > 1.8 for earlier, later in pairwise(arrivals)] == [True]


def test_one_slow_commit_does_not_waste_a_long_window(local, server, monkeypatch):
    local.serve(endpoint('<rate per="PT1H">1</rate>'), JOB)
    delay_claims(local, monkeypatch, [1.1])
    local.send(request())
    assert [run["state"] for run in local.ended()] == ["succeeded"]


def test_a_very_late_claim_is_given_back_once_and_a_node_never_exceeds_the_rate_by_itself():
    second, start, claims = timedelta(seconds=1), datetime(2027, 1, 1, tzinfo=UTC), LateClaims()
    group = ConcurrencyGroup("server", 16, second, rate=(10, second))
    delays_and_times = [(0.6, 0), (0.6, 2), (0, 2.1), (0.1, 3.1), (0.6, 5)]
    verdicts = [claims.judge(group, 8, delay * second, start + at * second) for delay, at in delays_and_times]
    assert verdicts == [(0, False), (8, True), (2, False), (8, True), (0, False)]
