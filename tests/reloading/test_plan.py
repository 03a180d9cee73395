"""An edit's effect, shown before it is made; and that a reload compiles only what the edit touched."""

import shutil
from collections import Counter
from datetime import timedelta

from orchestrator.compiler.compiler import compile_file
from tests.support.clock import at
from tests.support.site import REPOSITORY, endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until


def job(name, *parameters, **settings):
    return orchestration(name, scheduler(**settings), rest(*parameters))


def test_plan_shows_what_the_reload_then_does_and_records(desk):
    kept = job("KEPT", every="PT1H")
    desk.deploy(
        kept,
        job("MOVED", scheduled_time="11:00"),
        job("GONE", cron="0 12 * * 2"),
        job("VALUE", parameter("a", 1), cron="@yearly"),
    )
    desk.run_through("2027-01-04T11:00")
    desk.send(request("GONE"), request("VALUE"))
    desk.take_in()
    parts = (
        kept,
        job("MOVED", scheduled_time="11:30"),
        job("NEW", cron="0 0 * * 3"),
        job("VALUE", parameter("a", 2), cron="@yearly"),
    )
    draft = desk.put("drafts/new.xml", desk.text_of(*parts))
    changes = desk.json("plan", draft)
    assert Counter((each["identifier"], each["change"]) for each in changes) == {
        **{("GONE", kind): 1 for kind in ("removed", "lost", "in_flight")},
        **{("NEW", kind): 1 for kind in ("added", "gained")},
        **{("VALUE", kind): 1 for kind in ("changed", "request", "in_flight")},
        ("MOVED", "changed"): 1,
        ("MOVED", "moved"): 7,
    }
    details = {(each["identifier"], each["change"]): each["detail"] for each in changes}
    assert details["VALUE", "request"] == "rest/parameters/a: value 1 -> value 2"
    assert details["GONE", "in_flight"] == "1 queued run will wait until it is back and enabled"
    assert desk.status()["revision"] == 1

    desk.deploy(*parts)
    recorded = desk.json("revisions")[0]
    assert [(each["identifier"], each["change"], each["detail"]) for each in recorded["changes"]] == [
        (each["identifier"], each["change"], each["detail"]) for each in changes
    ]
    assert recorded["summary"] == "added NEW; changed MOVED, VALUE; removed GONE"
    assert desk.next_due("MOVED") == at(next(each["due_at"] for each in changes if each["change"] == "moved"))
    assert desk.json("plan", draft) == []


def test_plan_counts_many_firings_sees_rare_ones_and_refuses_a_broken_file(desk):
    desk.deploy(job("FAST", every="PT1S"), job("RARE", cron="0 0 1 6 *"))
    draft = desk.put("new.xml", desk.text_of(job("FAST", every="PT2S"), job("RARE", cron="0 0 2 6 *")))
    changes = {
        (each["identifier"], each["change"]): each["detail"] for each in desk.json("plan", draft, "--period", "P1D")
    }
    assert changes["FAST", "firings"] == "in all: 43,200 lost"
    assert changes["RARE", "moved"] == "Tue 2027-06-01 00:00:00 UTC -> Wed 2027-06-02 00:00:00 UTC"
    assert "new.xml:1: not well-formed" in desk.cli("plan", desk.put("new.xml", "<a>"), exit_code=1).stderr


def test_an_edited_calendar_or_flow_is_a_change(desk):
    def parts(closed):
        daily = scheduler(scheduled_time="11:00", calendar="c")
        return f'<Calendar name="c"><closed>{closed}</closed></Calendar>', orchestration(
            "JOB", daily, "<flow>f.py:f</flow>"
        )

    desk.put("f.py", "def f(context): pass")
    desk.deploy(*parts("2027-12-24"))
    desk.write(*parts("2027-01-04"))
    assert [each["change"] for each in desk.json("plan", desk.config)] == ["changed", "lost"]
    desk.deploy(*parts("2027-01-04"))
    assert desk.next_due() == at("2027-01-05T11:00")
    desk.put("f.py", "def f(context): print(1)")
    assert "a file that it names" in desk.json("plan", desk.config)[0]["detail"]


def test_a_reload_compiles_again_only_what_an_edit_can_have_touched(local):
    warned = orchestration("WARNED", rest(url="/", attributes='endpoint="server"'), "<concurrency>1</concurrency>")
    flow = orchestration("FLOW", "<flow>f.py:f</flow>")

    def rebuilt(*parts):
        nonlocal known
        local.write(*parts)
        new = compile_file(local.config, after=known.memo)
        assert new.problems == compile_file(local.config).problems
        assert new.snapshot == compile_file(local.config).snapshot
        old, known = known.revision.orchestrations, new
        return {name for name, each in new.revision.orchestrations.items() if each is not old.get(name)}

    local.put("f.py", "def f(context): pass")
    local.write(endpoint(), job("A", every="PT1H"), warned, flow)
    known = compile_file(local.config)
    assert rebuilt(endpoint(), "\n\n", job("A", every="PT2H"), warned, flow) == {"A"}
    local.put("f.py", "def f(context): print(1)")
    assert rebuilt(endpoint(), job("A", every="PT2H"), warned, flow) == {"FLOW"}
    assert len(known.revision.endpoints) == 2
    assert "WARNED" in rebuilt(endpoint("<concurrency>2</concurrency>"), job("A", every="PT2H"), warned, flow)


def test_a_year_of_the_example_with_restarts_fires_exactly_what_next_predicts(local, server, monkeypatch):
    """The two timers of a few seconds would fire twenty million times, so they are disabled, and tracking is brief."""
    monkeypatch.setenv("JOB_SERVER", server.url)
    for name in ("config", "flows"):
        shutil.copytree(REPOSITORY / name, local.folder / name, ignore=shutil.ignore_patterns(".*"))
    local.config = local.folder / "config" / "orchestration.xml"
    text = local.config.read_text().replace("</jobLocationURI>", '</jobLocationURI><track enabled="false"/>')
    local.config.write_text(text.replace("<Orchestration>", '<Orchestration enabled="false">', 2))
    monkeypatch.setattr("orchestrator.node.autotrigger._LOOK_SECONDS", 0.01)
    start = at("2027-01-04T12:00")
    local.clock.set(str(start))
    daemon = local.serve()
    coming = [(at(each["due_at"]), each["identifier"]) for each in local.json("next", "--count", 370)]
    for day in range(1, 366):
        if day % 29 == 0:
            daemon.stop()
        local.clock.set(str(now := start + timedelta(days=day)))
        if day % 29 == 0:
            daemon = local.serve()
        expected = sorted(each for each in coming if each[0] <= now)
        until(lambda due=expected: local.count("origin = 'timed' AND state = 'succeeded'") >= len(due), pause=0.005)
        until(lambda: not local.count("state IN ('queued', 'sending')"), pause=0.005)
    runs = local.runs()
    assert sorted((at(run["due_at"]), run["identifier"]) for run in runs if run["origin"] == "timed") == expected
    assert {run["state"] for run in runs} == {"succeeded"}
    assert len(server.received) == len([run for run in runs if run["step"] == "action"]) > 1400
