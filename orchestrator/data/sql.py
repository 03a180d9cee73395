"""Runs the statements of `<sql>`, and its cleanup."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from sqlalchemy import Connection

from orchestrator.data.addresses import Statement
from orchestrator.data.databases import bound, connected, errors_of, rolls_back_everything
from orchestrator.data.failures import InDoubt, outcome_of, said_by
from orchestrator.data.orders import CleanUp, RunSql
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import counted
from orchestrator.model.runs import State, Thread, ThreadState
from orchestrator.model.tasks import Link


def run_sql(order: RunSql, link: Link) -> Outcome:
    def run(numbered: tuple[int, str]) -> Outcome:
        return outcome_of(lambda: _run_group(order, link, *numbered))

    with ThreadPoolExecutor(order.parallel) as threads:
        outcomes = dict(zip(order.groups, threads.map(run, enumerate(order.groups, 1)), strict=True))
    if all(each.state is State.QUEUED for each in outcomes.values()):
        return outcomes.popitem()[1]
    link.settle(outcome := _summed_up(outcomes))
    cleaned = order.cleanup.perform(link)
    if cleaned.state is State.SUCCEEDED:
        return outcome.but(is_clean=True)
    return outcome.but(reason=f"{outcome.reason}; {cleaned.reason}, and it will be tried again")


def _summed_up(outcomes: dict[str, Outcome]) -> Outcome:
    done = [name for name, each in outcomes.items() if each.state is State.SUCCEEDED]
    if len(done) == len(outcomes):
        rows = sum((each.outputs or {})["Rows"] for each in outcomes.values())
        return Outcome(State.SUCCEEDED, f"committed; {counted(rows, 'row')} changed", outputs={"Rows": rows})
    state = State.UNKNOWN if any(each.state is State.UNKNOWN for each in outcomes.values()) else State.FAILED
    said = [
        f"group {name}: " * (len(outcomes) > 1) + each.reason for name, each in outcomes.items() if name not in done
    ]
    kept = f"; committed, and not run again by a retry: {', '.join(done)}" * bool(done)
    return Outcome(state, "; ".join(said) + kept, is_final=any(each.is_final for each in outcomes.values()))


def _run_group(order: RunSql, link: Link, number: int, name: str) -> Outcome:
    if earlier := order.done.get(name):
        link.log(f"{name}: committed by an earlier attempt")
        return Outcome(State.SUCCEEDED, "", outputs={"Rows": earlier.records})
    thread = Thread(number, name, ThreadState.RUNNING)
    options = {} if order.in_transaction else {"isolation_level": "AUTOCOMMIT"}
    with connected(order.cleanup.database, **options) as connection:
        is_atomic = order.in_transaction and rolls_back_everything(connection)
        link.note(thread if is_atomic else replace(thread, state=ThreadState.COMMITTING))
        doing, may_have_committed = "", not is_atomic
        try:
            for position, statement in enumerate(order.groups[name], 1):
                doing = f"statement {position}"
                thread = replace(thread, records=thread.records + (rows := _execute(connection, statement)))
                link.log(f"{name} {position}: {counted(rows, 'row')}")
            doing, may_have_committed = "the commit", True
            link.note(replace(thread, state=ThreadState.COMMITTING))
            connection.commit()
        except errors_of(connection) as error:
            if may_have_committed and connection.invalidated:
                raise InDoubt(f"the connection was lost during {doing}, which may have been committed") from None
            link.note(replace(thread, state=ThreadState.FAILED, records=0))
            rest = "all is rolled back" if is_atomic else "what the database commits by itself stays"
            is_final = not is_atomic and not order.is_idempotent
            return Outcome(State.FAILED, f"{doing} failed: {said_by(error)}; {rest}", is_final=is_final)
    link.note(replace(thread, state=ThreadState.DONE))
    return Outcome(State.SUCCEEDED, "", outputs={"Rows": thread.records})


def _execute(connection: Connection, statement: Statement) -> int:
    with connection.execute(bound(statement, connection)) as result:
        if not result.returns_rows:
            return max(result.rowcount, 0)
        # SQLite does the work of a query, and meets its errors, only as the rows are read.
        returned = sum(map(len, result.partitions(1000)))
        return returned if re.search(r"(?i)\bRETURNING\b", statement.text) else 0


def clean_up(order: CleanUp) -> Outcome:
    """Each statement is committed by itself, so that one that fails keeps no other from its work."""
    failures = []
    if order.statements:
        with connected(order.database, isolation_level="AUTOCOMMIT") as connection:
            for position, statement in enumerate(order.statements, 1):
                try:
                    _execute(connection, statement)
                except errors_of(connection) as error:
                    failures.append(f"cleanup {position} failed: {said_by(error)}")
    return Outcome(State.FAILED, "; ".join(failures)) if failures else Outcome(State.SUCCEEDED, "cleaned up")
