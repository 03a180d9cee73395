"""Brings runs into being."""

import os
from collections.abc import Iterator, Sequence
from datetime import datetime

from sqlalchemy import insert

from orchestrator.compiler.revision import Revision
from orchestrator.model.runs import WAITING_STEPS, Origin, State
from orchestrator.runs.incidents import is_an_alert
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.orphans import adopt_orphans
from orchestrator.runs.routing import route
from orchestrator.store.tables import runs
from orchestrator.store.transaction import Topic, Transaction

_INSERT = insert(runs)
_URGENT = (Origin.TIMED, Origin.ONLINE)


def create_runs(tx: Transaction, revision: Revision, new: Sequence[NewRun]) -> None:
    """A run that already exists as an orphan is not created, and gets the orphan's id."""
    rows, new = [], adopt_orphans(tx, new)
    for run, key in zip(new, _submission_keys(len(new)), strict=True):
        is_queued = run.state is State.QUEUED
        rows.append(
            vars(run)
            | route(tx, revision, run.identifier, run.step, run.reason, run.pool, is_alert=is_an_alert(run.context))
            | {
                "resends": 0,
                "priority": _priority(run),
                "created_at": tx.now,
                "ended_at": None if is_queued else tx.now,
                "expires_at": _expiry(tx, revision, run) if is_queued else None,
                "overdue_at": _overdue_at(tx, revision, run) if is_queued else None,
                "attempts": 0,
                "submission_key": key,
            }
        )
        if run.step in WAITING_STEPS:
            rows[-1]["pool"] = None  # It takes no slot; the runs that it waits for do.
            tx.topics.add(Topic.PROGRESS)
        if not is_queued:
            rows[-1]["reason"] = run.reason
    tx.change_each(_INSERT, rows)


def _priority(run: NewRun) -> int:
    """Timers, people and alerts do not wait behind a firing's children or a batch, nor those behind other Requests."""
    if run.origin in _URGENT or is_an_alert(run.context):
        return 0
    return 1 if run.timer or run.tree else 2


def _overdue_at(tx: Transaction, revision: Revision, run: NewRun) -> datetime | None:
    """A deadline counts from when a firing was due, also for its children, and for any other run from now."""
    if run.identifier not in revision.deadlines or run.overdue_since:
        return None
    # What a person starts, such as a backfill, is due in the past on purpose. Its children have the same user.
    is_of_a_firing = run.timer and run.origin is not Origin.ONLINE and not (run.retried_by or run.user)
    return run.overdue_at or (run.due_at if is_of_a_firing else tx.now) + revision.deadlines[run.identifier]


def _expiry(tx: Transaction, revision: Revision, run: NewRun) -> datetime | None:
    """`start_within` counts from when a firing was to be sent, and for any other run from now."""
    compiled = revision.orchestrations.get(run.identifier)
    if not compiled or not (within := compiled.settings.start_within):
        return run.expires_at
    since = tx.now
    if run.origin is Origin.TIMED and not run.retried_by and not run.tree:
        since = run.due_at + compiled.timer.delay if compiled.timer and run.timer else run.due_at
    return min(since + within, run.expires_at or since + within)


def _submission_keys(count: int) -> Iterator[str]:
    """Version 4 UUIDs from one call to the system, at a sixth of the cost of `uuid.uuid4`."""
    for digits in os.urandom(16 * count).hex(" ", 16).split():
        yield f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def new_submission_key() -> str:
    return next(_submission_keys(1))
