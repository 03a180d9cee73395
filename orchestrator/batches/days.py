"""The scheduler day, which carries a batch's business date."""

from collections.abc import Iterator
from datetime import date, datetime

from sqlalchemy import bindparam, delete, exists, insert, select, update

from orchestrator.batches.configuration.plans import BatchPlan, batch_plans
from orchestrator.batches.enabling import apply_switches
from orchestrator.batches.executions import HAS_RUNS, jobs_in, latest_executions, remove_executions
from orchestrator.batches.jobs import consider
from orchestrator.batches.loading import load_executions
from orchestrator.batches.pending_switches import take_edited_switches
from orchestrator.batches.states import CycleKind, Phase
from orchestrator.batches.tables import batch_days as days
from orchestrator.batches.tables import batch_executions as executions
from orchestrator.compiler.revision import Revision
from orchestrator.schedule.local_time import DAY
from orchestrator.store.transaction import Row, Transaction

_OF_BATCH = select(days).where(days.c.batch == bindparam("name"))
_OPEN = _OF_BATCH.where(days.c.closed_at.is_(None))
_LAST_CLOSED = _OF_BATCH.order_by(days.c.closed_at.desc(), days.c.business_date.desc()).limit(1)
_ON = _OF_BATCH.where(days.c.business_date == bindparam("on"))
_ITS_EXECUTIONS = executions.c.batch == days.c.batch, executions.c.business_date == days.c.business_date


def open_day_of(tx: Transaction, batch: str) -> "Row | None":
    return tx.first(_OPEN, name=batch)


def latest_day_of(tx: Transaction, batch: str) -> "Row | None":
    return open_day_of(tx, batch) or tx.first(_LAST_CLOSED, name=batch)


def day_of(tx: Transaction, batch: str, business_date: str) -> "Row | None":
    return tx.first(_ON, name=batch, on=business_date)


def day_after(day: Row) -> date:
    return date.fromisoformat(day.business_date) + DAY


def last_nightly(tx: Transaction, batch: str, *, is_timed: bool = False) -> "Row | None":
    """The latest nightly execution in which anything has happened."""
    has_begun = executions.c.is_timed.is_(True) if is_timed else executions.c.started_at.is_not(None) | HAS_RUNS
    query = select(executions).where(executions.c.batch == batch, executions.c.kind == CycleKind.NIGHTLY, has_begun)
    return tx.first(query.order_by(executions.c.business_date.desc()).limit(1))


def open_day(
    tx: Transaction, revision: Revision, batch: str, business_date: date, by: str, *, is_passed_over: bool = False
) -> None:
    """A day that has been open before comes back as it was left, but for the flows that had not begun."""
    before, on = latest_day_of(tx, batch), business_date.isoformat()
    if was_open := day_of(tx, batch, on):
        tx.change(update(days).filter_by(batch=batch, business_date=on), closed_at=None, closed_by=None)
    else:
        tx.change(insert(days), batch=batch, business_date=on, opened_at=tx.now, opened_by=by, had_failure=False)
    day = tx.rows(_OPEN, name=batch)[0]
    consider(tx, revision, load_executions(tx, revision, day, before, is_passed_over))
    if was_open:
        take_edited_switches(tx, revision, day)
        apply_switches(tx, revision, batch, day)
    tx.note("batch.day_opened", batch=batch, business_date=on, by=by)


def close_day(tx: Transaction, day: Row, by: str) -> None:
    tx.change(update(days).filter_by(batch=day.batch, business_date=day.business_date), closed_at=tx.now, closed_by=by)
    tx.note("batch.day_closed", batch=day.batch, business_date=day.business_date, by=by)


def follow_edited_batches(tx: Transaction, revision: Revision) -> None:
    """Opens the first day of a new batch. In the others, an edit of nothing but `enabled` applies at once."""
    for name, batch in batch_plans(revision).items():
        if day := latest_day_of(tx, name):
            take_edited_switches(tx, revision, day)
            apply_switches(tx, revision, name, open_day_of(tx, name))
        else:
            first = batch.settings.first_day or tx.now.astimezone(batch.zone).date()
            open_day(tx, revision, name, max([first, *_days_of_its_likes(tx, revision, batch)]), "its deployment")


def _days_of_its_likes(tx: Transaction, revision: Revision, batch: BatchPlan) -> Iterator[date]:
    """A batch that has only been renamed must not run again a night that it has run."""
    names = {job.settings.name for job in batch.jobs()}
    for day in tx.rows(select(days).where(days.c.closed_at.is_(None), days.c.batch.not_in(batch_plans(revision)))):
        if {job.name for job in jobs_in(tx, [each.id for each in latest_executions(tx, day)])} == names:
            ran = last_nightly(tx, day.batch)
            yield (
                day_after(day)
                if ran and ran.business_date == day.business_date
                else date.fromisoformat(day.business_date)
            )


def follow_the_calendar(tx: Transaction, revision: Revision) -> None:
    """A batch without a nightly cycle has nothing else to end its day."""
    for name, batch in batch_plans(revision).items():
        day = None if batch.nightly else open_day_of(tx, name)
        if day and (today := tx.now.astimezone(batch.zone).date()) >= day_after(day):
            close_day(tx, day, "the calendar")
            open_day(tx, revision, name, today, "the calendar")


def prune_a_day(tx: Transaction, cutoff: datetime) -> bool:
    """The last day whose nightly cycle began stays, since it is what keeps that date from being run again."""
    is_running = exists().where(*_ITS_EXECUTIONS, executions.c.phase == Phase.RUNNING)
    for day in tx.rows(select(days).where(days.c.closed_at < cutoff, ~is_running).order_by(days.c.closed_at)):
        kept = (each for each in (latest_day_of(tx, day.batch), last_nightly(tx, day.batch)) if each)
        if all(each.business_date != day.business_date for each in kept):
            which = {"batch": day.batch, "business_date": day.business_date}
            remove_executions(tx, [row.id for row in tx.rows(select(executions.c.id).filter_by(**which))])
            tx.change(delete(days).filter_by(**which))
            return True
    return False
