"""Closing, opening and refreshing the scheduler day, and telling it of outside events."""

from dataclasses import dataclass
from datetime import date, timedelta

from sqlalchemy import select

from orchestrator.model.batches import CycleKind, Phase
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.operations.audit import Actor, record
from orchestrator.operations.batches.board import Board
from orchestrator.rules.advancing import advance
from orchestrator.rules.batches import days
from orchestrator.rules.batches.cycles import ready_for_use
from orchestrator.rules.batches.executions import (
    CHANGE_JOBS,
    EARLY,
    jobs_in,
    latest_executions,
    load_executions,
    with_jobs_at_work,
)
from orchestrator.rules.batches.jobs import consider
from orchestrator.rules.cancelling import cancel_runs
from orchestrator.rules.catalog import Catalog
from orchestrator.rules.endings import standing_of
from orchestrator.store.database import Store
from orchestrator.store.queries import among
from orchestrator.store.tables import batch_jobs
from orchestrator.store.transaction import Row, Transaction

_FURTHEST_AHEAD = timedelta(days=31)


@dataclass(frozen=True)
class Told:
    business_date: str
    """The day that it counts for."""
    jobs: list[str]
    """Those that were waiting for it, which are none if it was known already."""


def close_day(
    store: Store, catalog: Catalog, actor: Actor, batch: str, *, force: bool = False, on: date | None = None
) -> str:
    """Returns its date. By force, a nightly cycle that is under way is cancelled."""
    with catalog.writing(store) as (tx, revision):
        advance(tx, revision)
        day = _open_day(tx, batch)
        if on and on.isoformat() != day.business_date:
            raise Refusal(f"the open day is {day.business_date}, and no longer {on}")
        nightly = [each for each in latest_executions(tx, day) if each.kind == CycleKind.NIGHTLY]
        if not force and any(each.phase != Phase.COMPLETED for each in nightly):
            lack = f"the nightly cycle of {day.business_date} has not completed"
            raise Refusal(f"{lack}; see it through, or close the day by force to give up what is left")
        running = {each.request_id for each in nightly if each.phase == Phase.RUNNING}
        cancel_runs(tx, revision, standing_of(tx, running), f"{actor}, who closed the day")
        days.close_day(tx, day, str(actor))
        record(tx, actor, f"close{' by force' if force else ''}", f"batch {batch}, {day.business_date}")
        advance(tx, revision)
        return str(day.business_date)


def open_day(store: Store, catalog: Catalog, actor: Actor, batch: str, business_date: date | None = None) -> str:
    """By default the day after the last. Returns its date."""
    with catalog.writing(store) as (tx, revision):
        latest = Board(tx).day(revision.find_batch(batch).name)
        if not latest.closed_at:
            raise Refusal(f"{latest.business_date} is still open; close it first")
        on = business_date or days.day_after(latest)
        if (ran := days.last_nightly(tx, batch)) and on.isoformat() < ran.business_date:
            raise Refusal(
                f"the nightly cycle has already run for {ran.business_date}, and no earlier day can be opened"
            )
        if on > max(tx.now.date() + _FURTHEST_AHEAD, days.day_after(latest)):
            raise Refusal(
                f"{on} is more than {_FURTHEST_AHEAD.days} days ahead, and could not be taken back once it had run"
            )
        nightly = [each for each in latest_executions(tx, latest) if each.kind == CycleKind.NIGHTLY]
        if on.isoformat() != latest.business_date and with_jobs_at_work(tx, nightly):
            raise Refusal(f"nightly jobs of {latest.business_date} are still at work; wait for them, or kill them")
        days.open_day(tx, revision, batch, on, str(actor))
        record(tx, actor, "open", f"batch {batch}, {on}")
        advance(tx, revision)
        return on.isoformat()


def refresh_day(store: Store, catalog: Catalog, actor: Actor, batch: str) -> str:
    """Loads the flows that have not begun again, with the edits and switches that would apply from the next day."""
    with catalog.writing(store) as (tx, revision):
        day = _open_day(tx, revision.find_batch(batch).name)
        consider(tx, revision, load_executions(tx, revision, day, None))
        record(tx, actor, "refresh", f"batch {batch}, {day.business_date}")
        advance(tx, revision)
        return str(day.business_date)


def tell_of_event(store: Store, catalog: Catalog, actor: Actor, batch: str, event: str) -> Told:
    """One that comes when its nightly flow is through, but the next day is not open yet, is kept for that day."""
    with catalog.writing(store) as (tx, revision):
        advance(tx, revision)
        day = Board(tx).day(batch)
        executions = {each.id: each for each in Board(tx).executions(batch)}
        query = select(batch_jobs.c.execution_id, batch_jobs.c.events).where(batch_jobs.c.events.is_not(None))
        listeners = tx.rows_among(query.where(among(batch_jobs.c.execution_id)), executions)
        concerned = {each.execution_id for each in listeners if event in each.events}
        if not concerned:
            known = dict.fromkeys(name for each in listeners for name in each.events)
            raise NotFound(f"no job of {batch} waits for the event {quoted(event)}{hint(event, known)}")
        early = {
            each
            for each in concerned
            if executions[each].kind == CycleKind.NIGHTLY and executions[each].phase == Phase.COMPLETED
        }
        on = days.day_after(day).isoformat() if early == concerned else _open_day(tx, batch).business_date
        told = []
        for job in jobs_in(tx, [ready_for_use(tx, revision, executions[each]).id for each in concerned]):
            mark = EARLY + event if job.execution_id in early else event
            if event in (job.events or ()) and mark not in (job.arrived or ()):
                tx.change_among(CHANGE_JOBS, [job.id], arrived=[*(job.arrived or ()), mark])
                told.append(job)
        consider(tx, revision, [job.id for job in told])
        record(tx, actor, "event", f"batch {batch}, {on}, event {event}")
        return Told(on, [job.name for job in told])


def _open_day(tx: Transaction, batch: str) -> Row:
    day = Board(tx).day(batch)
    if day.closed_at:
        raise Refusal(f"{batch} has no open day; {day.business_date} was closed by {day.closed_by}")
    return day
