"""Runs the statements of `<sql>`, and its cleanup."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from orchestrator.data.backends import connected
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
    if (
        not order.cleanup.statements
        or (cleaned := outcome_of(lambda: clean_up(order.cleanup))).state is State.SUCCEEDED
    ):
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
    with connected(order.cleanup.database, autocommit=not order.in_transaction) as backend:
        doing, may_have_committed, is_atomic = "the start", False, True
        try:
            backend.sign(order.cleanup.mark, number)
            is_atomic = order.in_transaction and backend.rolls_back(order.groups[name])
            link.note(thread if is_atomic else replace(thread, state=ThreadState.COMMITTING))
            may_have_committed = not is_atomic
            for position, statement in enumerate(order.groups[name], 1):
                doing = f"statement {position}"
                thread = replace(thread, records=thread.records + (rows := backend.execute(statement)))
                link.log(f"{name} {position}: {counted(rows, 'row')}")
            doing, may_have_committed = "the commit", True
            link.note(replace(thread, state=ThreadState.COMMITTING))
            backend.connection.commit()
        except backend.errors as error:
            if may_have_committed and backend.is_lost(error):
                raise InDoubt(f"the connection was lost during {doing}, which may have been committed") from None
            backend.roll_back()
            link.note(replace(thread, state=ThreadState.FAILED, records=0))
            is_atomic = is_atomic and not backend.has_kept_changes
            rest = "all is rolled back" if is_atomic else "what the database commits by itself stays"
            is_final = not is_atomic and not order.is_idempotent
            return Outcome(State.FAILED, f"{doing} failed: {said_by(error)}; {rest}", is_final=is_final)
    link.note(replace(thread, state=ThreadState.DONE))
    return Outcome(State.SUCCEEDED, "", outputs={"Rows": thread.records})


def clean_up(order: CleanUp) -> Outcome:
    """Runs the cleanup. Each statement is committed separately, so that a failure does not stop the others."""
    failures = []
    with connected(order.database, autocommit=True) as backend:
        with suppress(*backend.errors):
            backend.end_sessions(order.mark)
        for position, statement in enumerate(order.statements, 1):
            try:
                backend.execute(statement)
            except backend.errors as error:
                failures.append(f"cleanup {position} failed: {said_by(error)}")
    return Outcome(State.FAILED, "; ".join(failures)) if failures else Outcome(State.SUCCEEDED, "cleaned up")
