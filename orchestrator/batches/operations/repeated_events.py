"""Tells an outside event that is sent again from a new one: by its id, or else by how soon it comes."""

from datetime import datetime, timedelta

from sqlalchemy import select

from orchestrator.batches.days import day_of
from orchestrator.batches.executions import EXECUTIONS, HAS_RUNS, flow_path, jobs_in, latest_executions
from orchestrator.batches.moved_jobs import former_jobs
from orchestrator.batches.states import CycleKind, Phase, cycle_identifier
from orchestrator.batches.tables import batch_executions as executions
from orchestrator.store.tables import ABOUT_A_BATCH, audit
from orchestrator.store.transaction import Row, Transaction
from orchestrator.timers.plans import stored_plans

# A quarter of the usual time from one pass to the next.
_AFTER_A_NIGHT = timedelta(hours=6)
_AFTER_A_PASS = timedelta(minutes=15)


def subject_of_event(batch: str, business_date: str, event: str, event_id: str | None) -> str:
    """Returns the event's name for the audit log, which is also where the ids of events are remembered."""
    return f"batch {batch}, {business_date}, event {event}{f', id {event_id}' if event_id else ''}"


def date_of_id(tx: Transaction, batch: str, event: str, event_id: str) -> str | None:
    """The date that an event with this id has counted for, if one has."""
    is_like_it = audit.c.action == "event", audit.c.subject.endswith(f", id {event_id}", autoescape=True)
    for entry in tx.rows(select(audit.c.subject).where(ABOUT_A_BATCH, *is_like_it)):
        business_date = str(entry.subject.split(", ")[1])
        if entry.subject == subject_of_event(batch, business_date, event, event_id):
            return business_date
    return None


def repeats_last_night(tx: Transaction, batch: str, event: str, business_date: str) -> bool:
    """Whether the night before that date has had the event, and has not ended or has ended only lately."""
    has_begun = executions.c.started_at.is_not(None) | HAS_RUNS
    earlier = select(executions.c.business_date).filter_by(batch=batch, kind=CycleKind.NIGHTLY)
    earlier = earlier.where(executions.c.business_date < business_date, has_begun)
    last = tx.first(earlier.order_by(executions.c.business_date.desc()).limit(1))
    if not (day := last and day_of(tx, batch, last.business_date)):
        return False
    flows = [each for each in latest_executions(tx, day) if each.kind == CycleKind.NIGHTLY]
    ended_at: datetime = max(each.ended_at or day.closed_at or tx.now for each in flows)
    is_recent = tx.now - ended_at < _AFTER_A_NIGHT
    return is_recent and any(event in (job.arrived or ()) for job in jobs_in(tx, [each.id for each in flows]))


def repeats_last_pass(tx: Transaction, execution: Row, event: str) -> bool:
    """Whether the last pass of this hourly or ad hoc flow has had the event, and has ended only lately."""
    is_over = executions.c.phase.in_([Phase.COMPLETED, Phase.ABANDONED]), executions.c.kind != CycleKind.NIGHTLY
    is_recent = executions.c.ended_at > tx.now - _window_for(tx, execution)
    lately = tx.rows(EXECUTIONS.filter_by(batch=execution.batch).where(*is_over, is_recent))
    renamed = {job.execution_id for job in former_jobs(tx, execution, lately) if event in (job.events or ())}
    last = [each.id for each in lately if flow_path(each) == flow_path(execution) or each.id in renamed][-1:]
    # In a pass that was cancelled, the job may never have got to use it.
    return any(event in (job.arrived or ()) and (job.run_id or job.passed_at) for job in jobs_in(tx, last))


def _window_for(tx: Transaction, execution: Row) -> timedelta:
    """It is shorter for a cycle whose scheduler fires more often than hourly."""
    for timer in stored_plans(tx, [cycle_identifier(execution.batch, execution.cycle)]).values():
        first = timer.plan.timeline.after(tx.second) if timer.is_active else None
        if first and (second := timer.plan.timeline.after(first)):
            return min(_AFTER_A_PASS, timedelta(seconds=second - first) / 4)
    return _AFTER_A_PASS
