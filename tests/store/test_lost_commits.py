"""A store that has lost commits asks again for work that was done. None is sent twice, and no new work is lost."""

import pytest

from tests.support.batches import adhoc, batch, cycle, hourly, job, statuses
from tests.support.site import orchestration, request, rest
from tests.support.snapshots import on_hold, snapshot
from tests.support.waiting import until


def arrivals(log):
    return [entry["event"] for entry in log].count("file.arrived")


def paths_at(server):
    return [each.path for each in server.received]


def go_back(site, restore):
    """And settle the doubt, as an operator does who finds that the jobs ran."""
    restore()
    on_hold(site)
    for run in site.runs("--state", "unknown"):
        site.cli("resolve", run["id"], "--as", "succeeded")
    site.cli("resume", "backup")


def call(path):
    return rest(url=f"${{SERVER}}/{path}", more='<output name="Id">jobId</output><track enabled="false"/>')


STARTED_BY_OTHERS = {
    "a child": (
        orchestration("START", call("a"), "<then>B</then>") + orchestration("B", call("b"), "<then>C</then>"),
        ["/a", "/b", "/c"],
    ),
    "a batch job": (
        batch(cycle(job("ONE", starts="B"), job("TWO", "ONE", starts="C"))) + orchestration("B", call("b")),
        ["/b", "/c"],
    ),
    "a slice": (
        orchestration(
            "START", '<slices start="2020-01-01" end="2020-01-03T00:00" duration="P1D" keep_pace="false"/>', call("a")
        ),
        ["/a", "/a"],
    ),
    "a file": (orchestration("START", '<on_file stable="PT1S" every="PT0.1S">*.flag</on_file>', call("a")), ["/a"]),
}


@pytest.mark.both_stores
@pytest.mark.parametrize("kind", STARTED_BY_OTHERS)
def test_what_the_store_asks_for_again_after_lost_commits_is_not_sent_twice(local, server, log, kind):
    configuration, paths = STARTED_BY_OTHERS[kind]
    node = local.serve(configuration, orchestration("C", call("c")))
    node.stop()
    if kind != "a file":
        local.cli(*(["batch", "start", "RSP"] if kind == "a batch job" else ["start", "START"]))
    restore = snapshot(local.db)
    local.put("go.flag", "")
    local.serve()
    until(lambda: len(server.received) == len(paths))
    count = len(local.ended())
    restore()
    on_hold(local)
    local.cli("resume", "backup")

    def is_settled():
        for run in local.runs("--state", "unknown")[:1]:
            local.cli("resolve", run["id"], "--as", "succeeded")
        for run in local.runs("--state", "failed"):
            local.cli("retry", run["id"])  # A load stops catching up at a slice that is unknown.
        return {run["state"] for run in local.runs()} == {"succeeded"}

    until(is_settled)
    until(lambda: kind != "a file" or arrivals(log) == 2)
    assert ([each.path for each in server.received], len(local.ended())) == (paths, count)


@pytest.mark.both_stores
def test_a_night_that_is_started_again_runs_neither_its_jobs_nor_the_cycles_that_they_start(local, server):
    night = cycle(job("ONE", starts="B"), job("TWO", "ONE", starts="B", then="RSP/Adhoc/FIX"))
    local.serve(
        batch(night, adhoc(job("H", starts="C"), exclusive="false")),
        *(orchestration(name, call(name)) for name in "BC"),
    )
    restore = snapshot(local.db)
    local.cli("batch", "start", "RSP", "--field", "Try=1")
    until(lambda: len(server.received) == 3)
    local.ended()
    go_back(local, restore)
    assert statuses(local)["ONE"] == "Pending"
    local.cli("batch", "start", "RSP", "--field", "Try=2", "--wait")
    assert ({run["state"] for run in local.ended()}, paths_at(server)) == ({"succeeded"}, ["/B", "/B", "/C"])
    local.cli("batch", "start", "RSP", "--wait")
    until(lambda: len(server.received) == 6)


def test_an_hourly_pass_is_repeated_only_for_another_request(local, server):
    local.serve(batch(hourly(job("H", starts="B"))), orchestration("B", call("b")))
    restore = snapshot(local.db)

    def ask(message_id, runs):
        local.cli("publish", local.put("ask.xml", request("RSP.Hourly")), "--message-id", message_id)
        local.ended(runs)

    ask("first", 2)
    go_back(local, restore)
    ask("second", 3)
    ask("first", 4)
    assert paths_at(server) == ["/b", "/b"]


def test_another_file_of_the_same_name_is_not_taken_for_the_one_whose_commits_were_lost(local, server, log):
    local.serve(orchestration("START", '<on_file stable="PT0.1S" every="PT0.1S">*.flag</on_file>', call("a")))
    restore = snapshot(local.db)
    flag = local.put("go.flag", "Monday")
    local.ended(1)
    flag.unlink()
    restore()
    on_hold(local)
    local.put("go.flag", "Tuesday")
    until(lambda: arrivals(log) == 2)
    local.cli("resume", "backup")
    assert ([run["state"] for run in local.ended(2)], paths_at(server)) == (["unknown", "succeeded"], ["/a", "/a"])


@pytest.mark.both_stores
def test_the_id_that_a_flow_gave_its_child_is_still_known(local, server):
    local.put("work.py", "from orchestrator import Request\ndef work(_): yield Request('B', {}, message_id='January')")
    local.serve(orchestration("JOB", "<flow>work.py:work</flow>"), orchestration("B", call("b")))
    restore = snapshot(local.db)
    local.cli("start", "JOB")
    local.ended(2)
    go_back(local, restore)
    local.cli("start", "JOB", "--wait")
    assert (len(local.ended(3)), paths_at(server)) == (3, ["/b"])


def test_a_child_with_fewer_fields_does_not_take_the_place_of_its_sibling(local, server):
    source = """import os\nfrom orchestrator import Request\ndef work(_):
    if os.path.exists(os.path.dirname(__file__) + '/both'): yield Request('B', {'A': 1})
    yield Request('B', {'A': 1, 'B': 2})"""
    local.put("work.py", source)
    local.serve(orchestration("JOB", "<flow>work.py:work</flow>"), orchestration("B", call("b")))
    restore = snapshot(local.db)
    local.cli("start", "JOB")
    local.ended(2)
    restore()
    on_hold(local)
    local.put("both", "")
    local.cli("retry", 1)
    local.cli("resume", "backup")
    local.ended(3)
    assert {len(run["fields"]): run["state"] for run in local.runs("B")} == {1: "succeeded", 2: "unknown"}


def test_the_action_after_an_exit_is_not_sent_again(local, server):
    local.put("exits.py", "def check(_): pass")
    local.serve(orchestration("JOB", "<before>exits.py:check</before>", call("pay")))
    restore = snapshot(local.db)
    local.send(request())
    local.ended(2)
    go_back(local, restore)
    assert (len(local.ended()), paths_at(server)) == (2, ["/pay"])


def test_a_pass_that_a_flow_asks_for_with_other_fields_is_another_pass(local, server):
    source = """import pathlib\nfrom orchestrator import Request\ndef work(_):
    yield Request('RSP.Hourly', {'Store': pathlib.Path(__file__).with_name('next').read_text()})"""
    local.put("work.py", source)
    local.put("next", "Leeds")
    flow = orchestration("JOB", "<flow>work.py:work</flow>")
    local.serve(flow, batch(hourly(job("H", starts="B"))), orchestration("B", call("b")))
    restore = snapshot(local.db)
    local.cli("start", "JOB")
    local.ended(3)
    restore()
    on_hold(local)
    local.put("next", "York")
    local.cli("retry", 1)
    local.cli("resume", "backup")
    assert [run["fields"]["Store"] for run in local.ended(2, "B")] == ["Leeds", "York"]


def test_a_request_is_known_again_though_its_orchestration_was_renamed_in_the_lost_commits(local, server):
    local.serve(orchestration("PAY", call("pay")))
    restore = snapshot(local.db)
    local.send(request("PAY"), ids=["once"])
    local.ended(1)
    local.edit(orchestration("WAGES", call("pay")).replace("<Identifier>", '<Identifier was="PAY">'))
    go_back(local, restore)
    local.send(request("PAY"), request("WAGES"), ids=["once", "another"])
    assert (len(local.ended(2)), paths_at(server)) == (2, ["/pay", "/pay"])
