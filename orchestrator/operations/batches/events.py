"""Telling a batch of an outside event, and deciding which business date it counts for."""

from dataclasses import dataclass
from datetime import date, timedelta

from sqlalchemy import select

from orchestrator.model.batches import CycleKind, Phase
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.operations.audit import Actor, record
from orchestrator.operations.batches.board import Board
from orchestrator.rules.advancing import advance
from orchestrator.rules.batches.cycles import ready_for_use
from orchestrator.rules.batches.days import day_after
from orchestrator.rules.batches.executions import CHANGE_JOBS, EARLY, jobs_in
from orchestrator.rules.batches.jobs import consider
from orchestrator.rules.catalog import Catalog
from orchestrator.store.database import Store
from orchestrator.store.queries import among
from orchestrator.store.tables import audit, batch_jobs
from orchestrator.store.transaction import Row, Transaction

REPEAT_WINDOW = timedelta(hours=6)
"""Nights are a day apart. So soon after one night's event, the same event is a repeat and not the next night's."""
_LISTENERS = select(batch_jobs.c.execution_id, batch_jobs.c.events).where(
    batch_jobs.c.events.is_not(None), among(batch_jobs.c.execution_id)
)


@dataclass(frozen=True)
class Told:
    business_date: str
    """The day that it counts for."""
    jobs: list[str]
    """Those that were waiting for it, which are none if it was known already."""
    not_counted_for: str | None = None
    """The coming night, if the event was taken as a repeat of the last night's."""


def tell_of_event(
    store: Store, catalog: Catalog, actor: Actor, batch: str, event: str, *, on: date | None = None
) -> Told:
    """Without a date, one that comes when its nightly flow is through is kept for the next day, unless it repeats."""
    with catalog.writing(store) as (tx, revision):
        advance(tx, revision)
        listening, day = _listening(tx, batch, event), Board(tx).day(batch)
        if day.closed_at and not all(map(_is_through, listening)):
            raise Refusal(f"{batch} has no open day; {day.business_date} was closed by {day.closed_by}")
        usual, last_night, coming_night = min(map(_date_for, listening)), None, None
        if on:
            listening = [each for each in listening if _date_for(each) == on.isoformat()]
            if not listening:
                raise Refusal(f"the event was meant for {on}, and would now count for {usual}; nothing was changed")
        elif coming := [_date_for(each) for each in listening if _is_coming_night(each)]:
            last_night = _told_lately(tx, batch, event, before=min(coming))
            if last_night:
                coming_night, listening = min(coming), [each for each in listening if not _is_coming_night(each)]
        counts_for = min(map(_date_for, listening), default=last_night or usual)
        early, told = {each.id for each in listening if _is_through(each)}, []
        for job in jobs_in(tx, [ready_for_use(tx, revision, each).id for each in listening]):
            mark = EARLY + event if job.execution_id in early else event
            if event in (job.events or ()) and mark not in (job.arrived or ()):
                tx.change_among(CHANGE_JOBS, [job.id], arrived=[*(job.arrived or ()), mark])
                told.append(job)
        consider(tx, revision, [job.id for job in told])
        record(tx, actor, "repeated event" if last_night else "event", f"batch {batch}, {counts_for}, event {event}")
        return Told(counts_for, [job.name for job in told], coming_night)


def _listening(tx: Transaction, batch: str, event: str) -> list[Row]:
    """The executions in which a job waits for it."""
    executions = {each.id: each for each in Board(tx).executions(batch)}
    listeners = tx.rows_among(_LISTENERS, executions)
    if not (concerned := {each.execution_id for each in listeners if event in each.events}):
        known = dict.fromkeys(name for each in listeners for name in each.events)
        raise NotFound(f"no job of {batch} waits for the event {quoted(event)}{hint(event, known)}")
    return [executions[each] for each in sorted(concerned)]


def _is_through(execution: Row) -> bool:
    return bool(execution.kind == CycleKind.NIGHTLY and execution.phase == Phase.COMPLETED)


def _is_coming_night(execution: Row) -> bool:
    return _is_through(execution) or (execution.kind == CycleKind.NIGHTLY and not execution.started_at)


def _date_for(execution: Row) -> str:
    return day_after(execution).isoformat() if _is_through(execution) else str(execution.business_date)


def _told_lately(tx: Transaction, batch: str, event: str, before: str) -> str | None:
    """The earlier date that the same event has lately counted for, unless it has since counted for this one."""
    start, end = f"batch {batch}, ", f", event {event}"
    lately = select(audit.c.subject).where(audit.c.at > tx.now - REPEAT_WINDOW, audit.c.action == "event")
    subjects = [row.subject for row in tx.rows(lately)]
    last = max(
        (each[len(start) : -len(end)] for each in subjects if each.startswith(start) and each.endswith(end)),
        default=None,
    )
    return last if last and last < before else None
