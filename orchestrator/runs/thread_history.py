"""The threads of extracts, imports and SQL steps."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select, tuple_

from orchestrator.model.runs import State, ThreadState
from orchestrator.runs.tables import runs, threads
from orchestrator.store.database import Store
from orchestrator.store.queries import fixed

_AT_WORK = (ThreadState.RUNNING, ThreadState.WRITTEN)


@dataclass(frozen=True)
class ThreadSeen:
    identifier: str
    run_id: int
    attempt: int
    rerun: int
    thread: int
    name: str
    state: ThreadState
    is_in_progress: bool
    records: int
    started_at: datetime
    changed_at: datetime


def list_threads(
    store: Store,
    run_id: int | None,
    identifier: str | None,
    *,
    in_progress: bool = False,
    limit: int = 0,
    after: tuple[int, ...] | None = None,
) -> list[ThreadSeen]:
    """Lists the newest first. `after` is the run, the attempt and the thread that ended the last page."""
    is_current = (runs.c.state == fixed(State.SENDING)) & (runs.c.attempts == threads.c.attempt)
    order = threads.c.run_id, threads.c.attempt, threads.c.number
    query = select(threads, runs.c.identifier, is_current.label("is_current")).join(runs, runs.c.id == threads.c.run_id)
    query = query.where(
        *([threads.c.run_id == run_id] if run_id else []),
        *([runs.c.identifier == identifier] if identifier else []),
        *([is_current, threads.c.state.in_([ThreadState.RUNNING, ThreadState.COMMITTING])] if in_progress else []),
        *([tuple_(*order) < after] if after else []),
    )
    with store.read() as tx:
        rows = tx.rows(query.order_by(*(each.desc() for each in order)).limit(limit or None))
    return [
        ThreadSeen(
            *(row.identifier, row.run_id, row.attempt, row.rerun, row.number, row.name),
            ThreadState.STOPPED if row.state in _AT_WORK and not row.is_current else ThreadState(row.state),
            bool(row.is_current) and row.state in (ThreadState.RUNNING, ThreadState.COMMITTING),
            *(row.records, row.started_at, row.changed_at),
        )
        for row in rows
    ]
