"""SQLite plans without statistics, so it can take the index of states for one that narrows a backlog."""

import re
import sqlite3
from contextlib import closing

from sqlalchemy import event

from tests.support.desk import Desk
from tests.support.site import orchestration, request, rest, scheduler


def test_no_step_of_the_usual_work_reads_the_whole_backlog_or_history(folder):
    desk, seen = Desk(folder), {}
    timed = [orchestration(each, scheduler(every="PT1M", missed=each), rest()) for each in ("all", "latest", "none")]
    job = orchestration("JOB", rest(), "<concurrency>2</concurrency><then>CHILD</then>")
    desk.deploy(job, orchestration("CHILD", rest()), *timed)

    @event.listens_for(desk.store.backend.engine, "before_cursor_execute")
    def note(connection, cursor, statement, values, context, is_many):
        if "runs" in statement:
            seen[statement] = values[0] if is_many else values

    for _ in range(3):
        desk.send(*[request()] * 5)
        desk.finish(desk.tick(minutes=2))
    desk.close()
    with closing(sqlite3.connect(desk.db)) as store:
        plans = {
            sql: str(store.execute(f"EXPLAIN QUERY PLAN {sql}", values).fetchall()) for sql, values in seen.items()
        }
    assert len(plans) > 10
    by_state = [sql for sql, plan in plans.items() if "runs_by_state" in plan and re.search("state = 'queued'", sql)]
    by_state += [sql for sql, plan in plans.items() if sql.startswith("WITH batch") and "rowid=?" not in plan]
    assert any(sql.startswith("WITH batch") for sql in plans)
    assert any("runs_orphaned" in plan for plan in plans.values())
    assert by_state + [sql for sql, plan in plans.items() if re.search(r"SCAN (runs|other)'", plan)] == []
