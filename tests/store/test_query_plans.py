"""SQLite plans without statistics, so it can take a wide index for one that narrows a backlog or the history."""

import re
import sqlite3
from contextlib import closing

from orchestrator.model.runs import State
from orchestrator.store.backends.sqlite_session import SqliteSession
from tests.support.batches import batch, cycle, job
from tests.support.desk import Desk
from tests.support.features import (
    AFTER,
    BEFORE,
    FLOW,
    SERVER,
    THREE_DAYS,
    calling,
    succeed_in_turn,
    write_files,
    yielded,
)
from tests.support.site import orchestration, request, rest, scheduler

OF_FEW_RUNS = "runs_with_permits", "runs_unfinished", "runs_orphaned", "workflows_not_undone"
"""The partial indexes that hold only runs which have begun and not ended, or that need a person."""


def record_statements(monkeypatch):
    seen = {}

    execute = SqliteSession._execute

    def noting(session, statement, values=()):
        # Listing runs for a test walks them in order.
        if re.search("runs|steps|workflow", statement) and "ORDER BY runs.id DESC" not in statement:
            seen[statement] = values
        return execute(session, statement, values)

    monkeypatch.setattr(SqliteSession, "_execute", noting)
    return seen


def plans_of(desk, seen):
    desk.close()
    with closing(sqlite3.connect(desk.db)) as store:
        return {sql: str(store.execute(f"EXPLAIN QUERY PLAN {sql}", values).fetchall()) for sql, values in seen.items()}


def with_whole_scans(plans):
    scan = r"SCAN (?:runs|other|root|held|ended|steps|workflow\w*)\b(?: USING (?:COVERING )?INDEX (\w+))?"
    return {sql: plan for sql, plan in plans.items() if set(re.findall(scan, plan)) - set(OF_FEW_RUNS)}


def test_no_step_of_the_usual_work_reads_the_whole_backlog_or_history(folder, monkeypatch):
    desk = Desk(folder)
    timed = [orchestration(each, scheduler(every="PT1M", missed=each), rest()) for each in ("all", "latest", "none")]
    limited = orchestration("JOB", rest(), "<concurrency>2</concurrency><then>CHILD</then>")
    desk.deploy(limited, orchestration("CHILD", rest()), *timed)
    seen = record_statements(monkeypatch)
    for _ in range(3):
        desk.send(*[request()] * 5)
        desk.finish(desk.tick(minutes=2))
    plans = plans_of(desk, seen)
    assert len(plans) > 10
    by_state = [sql for sql, plan in plans.items() if "runs_by_state" in plan and re.search("state = 'queued'", sql)]
    by_state += [sql for sql, plan in plans.items() if re.match("WITH batch.* UPDATE ", sql) and "rowid=?" not in plan]
    assert any(re.match("WITH batch.* UPDATE ", sql) for sql in plans)
    assert any("runs_orphaned" in plan for plan in plans.values())
    assert (by_state, with_whole_scans(plans)) == ([], {})


def test_no_step_of_a_throttled_batch_with_exits_children_and_a_load_reads_the_whole_history(folder, monkeypatch):
    desk = Desk(folder)
    write_files(desk)
    jobs = (job(name, starts=name, application="app") for name in ("FAN", "LOAD"))
    desk.deploy(
        SERVER,
        orchestration("FAN", FLOW, "<then>LINE</then>"),
        calling("LINE", BEFORE, AFTER, '<concurrency>2</concurrency><retry attempts="2" backoff="PT1S"/>'),
        calling("LOAD", THREE_DAYS),
        batch('<application name="app" throttle="2"/>', cycle(*jobs)),
    )
    desk.cli("batch", "start", "RSP")
    seen = record_statements(monkeypatch)
    claims = desk.claim()
    desk.finish([each for each in claims if each.identifier == "FAN"], requests=(yielded("LINE"),))
    desk.finish([each for each in claims if each.identifier != "FAN"])
    claims = desk.claim()
    desk.finish([each for each in claims if each.identifier == "LINE"], State.FAILED)
    desk.finish([each for each in claims if each.identifier != "LINE"])
    desk.move(minutes=1)
    succeed_in_turn(desk)
    assert set(desk.states()) == {"succeeded"}
    plans = plans_of(desk, seen)
    assert any("runs_by_pool" in plan for plan in plans.values())
    assert with_whole_scans(plans) == {}


def test_no_step_of_a_workflow_with_keys_items_a_signal_and_undo_reads_the_whole_history(folder, monkeypatch):
    desk = Desk(folder)
    steps = """<step name="each" starts="LINE" for_each="fields.Line" parallel="1" undo="LINE"/>
        <wait name="paid" after="each" match="Customer" timeout="P1D"/><approval name="ask" after="paid"/>
        <step name="last" starts="LINE" after="ask"/>"""
    keyed = '<concurrency per="Customer">1</concurrency>'
    desk.deploy(SERVER, calling("LINE"), orchestration("JOB", keyed, f"<workflow>{steps}</workflow>"))
    seen = record_statements(monkeypatch)
    desk.send(
        *[b"<Request><Identifier>JOB</Identifier><Customer>7</Customer><Line>a</Line><Line>b</Line></Request>"] * 2
    )
    succeed_in_turn(desk)
    desk.send(b"<Signal><Identifier>JOB</Identifier><Name>paid</Name><Customer>7</Customer></Signal>")
    desk.tick()
    assert [each["step"] for each in desk.json("approvals")] == ["ask"]
    assert [run["state"] for run in desk.runs("JOB")] == ["running", "queued"]
    desk.cli("approve", 1, "ask")
    desk.finish(desk.claim(), State.FAILED)
    desk.finish(desk.claim(), State.FAILED)
    desk.cli("retry", 1)
    succeed_in_turn(desk)
    desk.cli("show", 1)
    desk.cli("cancel", 2)
    plans = plans_of(desk, seen)
    assert any("runs_held_by_key" in plan for plan in plans.values())
    assert with_whole_scans(plans) == {}
