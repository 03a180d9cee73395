"""SQLite plans without statistics, so it can take a wide index for one that narrows a backlog or the history."""

import re
import sqlite3
from contextlib import closing

from sqlalchemy import event

from orchestrator.model.runs import State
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

OF_FEW_RUNS = "runs_with_permits", "runs_unfinished", "runs_orphaned"
"""The partial indexes that hold only runs which have begun and not ended."""


def record_statements(desk):
    seen = {}

    @event.listens_for(desk.store.backend.engine, "before_cursor_execute")
    def note(connection, cursor, statement, values, context, is_many):
        if "runs" in statement or "steps" in statement:
            seen[statement] = values[0] if is_many else values

    return seen


def plans_of(desk, seen):
    desk.close()
    with closing(sqlite3.connect(desk.db)) as store:
        return {sql: str(store.execute(f"EXPLAIN QUERY PLAN {sql}", values).fetchall()) for sql, values in seen.items()}


def with_whole_scans(plans):
    scan = r"SCAN (?:runs|other|root|steps)\b(?: USING (?:COVERING )?INDEX (\w+))?"
    return {sql: plan for sql, plan in plans.items() if set(re.findall(scan, plan)) - set(OF_FEW_RUNS)}


def test_no_step_of_the_usual_work_reads_the_whole_backlog_or_history(folder):
    desk = Desk(folder)
    timed = [orchestration(each, scheduler(every="PT1M", missed=each), rest()) for each in ("all", "latest", "none")]
    limited = orchestration("JOB", rest(), "<concurrency>2</concurrency><then>CHILD</then>")
    desk.deploy(limited, orchestration("CHILD", rest()), *timed)
    seen = record_statements(desk)
    for _ in range(3):
        desk.send(*[request()] * 5)
        desk.finish(desk.tick(minutes=2))
    plans = plans_of(desk, seen)
    assert len(plans) > 10
    by_state = [sql for sql, plan in plans.items() if "runs_by_state" in plan and re.search("state = 'queued'", sql)]
    by_state += [sql for sql, plan in plans.items() if sql.startswith("WITH batch") and "rowid=?" not in plan]
    assert any(sql.startswith("WITH batch") for sql in plans)
    assert any("runs_orphaned" in plan for plan in plans.values())
    assert (by_state, with_whole_scans(plans)) == ([], {})


def test_no_step_of_a_throttled_batch_with_exits_children_and_a_load_reads_the_whole_history(folder):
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
    seen = record_statements(desk)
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
