"""Listing runs."""

from datetime import timedelta
from itertools import product

from orchestrator.model.runs import State
from orchestrator.runs.filters import RunFilter
from orchestrator.runs.history import list_runs
from tests.support.site import orchestration, parameter, request, rest

JOB = orchestration("JOB", rest(parameter("n", "N", "dynamic", default="0")))


def test_every_filter_lists_its_runs_once_and_in_order_across_pages(desk):
    desk.deploy(JOB, orchestration("OTHER", rest()))
    start = desk.clock.now()
    for minutes in (2, -1):
        desk.move(minutes=minutes)
        desk.send(*[request(), request(), request("OTHER")] * 300)
        while claims := desk.tick():
            desk.finish([claim for claim in claims if claim.run_id % 4], State.FAILED)
            desk.finish([claim for claim in claims if not claim.run_id % 4])
    everything = list(list_runs(desk.store, RunFilter(), 0))
    assert [run.id for run in everything] == list(range(1800, 0, -1))
    periods = [(None, None), (start, None), (start, start + timedelta(seconds=90))]
    for name, states, (since, end) in product([None, "JOB"], [[], ["failed"], ["failed", "succeeded"]], periods):
        wanted = [
            run
            for run in everything
            if name in (None, run.identifier) and run.state in (states or State) and not (end and run.due_at >= end)
        ]
        wanted.sort(key=lambda run: (since and run.due_at, run.id), reverse=True)
        assert list(list_runs(desk.store, RunFilter(name, list(map(State, states)), since, end), 0)) == wanted
