"""Which business date a nightly firing stands for. It keeps a daily scheduler and the days in step."""

from datetime import date, datetime, time

from sqlalchemy import func, select

from orchestrator.batches.configuration.plans import batch_plans, cycle_of
from orchestrator.batches.configuration.settings import ForDay
from orchestrator.batches.days import close_day, last_nightly, open_day, open_day_of
from orchestrator.batches.states import CycleKind
from orchestrator.batches.tables import batch_days
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.model.runs import Origin
from orchestrator.runs.firing_keys import last_firing_by
from orchestrator.runs.run import Run
from orchestrator.schedule.local_time import DAY, instant_at, instant_of, seconds_of
from orchestrator.store.transaction import Transaction
from orchestrator.timers.plans import stored_plans
from orchestrator.timers.tables import deferrals

_SHIFTS = {ForDay.PREVIOUS: -DAY, ForDay.SAME: DAY * 0, ForDay.NEXT: DAY}
_NOON = time(12)


def _is_daily(compiled: Compiled) -> bool:
    is_nightly = (cycle := cycle_of(compiled)) and cycle.kind is CycleKind.NIGHTLY
    return bool(is_nightly and compiled.timer and compiled.timer.schedule.is_once_a_day)


def _date_for(tx: Transaction, compiled: Compiled, due_at: datetime, open_date: date) -> date:
    """Unless the cycle says otherwise, a firing before noon is for the day before, or as the last one was."""
    cycle = cycle_of(compiled)
    assert cycle
    local, batch = due_at.astimezone(compiled.zone), cycle.batch
    if (for_day := cycle.settings.for_day) or local.time() >= _NOON:
        return local.date() + _SHIFTS[for_day or ForDay.SAME]
    if last := last_nightly(tx, batch, is_timed=True):
        before = last.due_at.astimezone(compiled.zone)
        is_same = before.time() < _NOON and before.date().isoformat() <= last.business_date
    else:
        is_same = open_date >= local.date() and not last_nightly(tx, batch)
    return local.date() if is_same else local.date() - DAY


def latest_date_for(tx: Transaction, run: Run, compiled: Compiled, open_date: str) -> str | None:
    """A firing must not run tomorrow's cycle because a person has run tonight's, and nor must an old run's retry."""
    if run.origin == Origin.TIMED and _is_daily(compiled):
        return _date_for(tx, compiled, run.due_at, date.fromisoformat(open_date)).isoformat()
    return str(run.due_at.astimezone(compiled.zone).date()) if run.retried_by else None


def pass_closed_days(tx: Transaction, revision: Revision, run: Run, compiled: Compiled) -> bool:
    """Moves the day on over dates for which the scheduler has no firing, such as a weekend. Says whether it did."""
    cycle = cycle_of(compiled)
    assert cycle
    batch = cycle.batch
    day = open_day_of(tx, batch) if run.origin == Origin.TIMED and _is_daily(compiled) else None
    if not day or ((ran := last_nightly(tx, batch)) and ran.business_date >= day.business_date):
        return False
    on = date.fromisoformat(day.business_date)
    since = instant_of(on - 2 * DAY, time(), compiled.zone)
    if not batch_plans(revision)[batch].settings.first_day:
        since = max(since, tx.scalar(select(func.min(batch_days.c.opened_at)).filter_by(batch=batch)))
    firings = stored_plans(tx, [run.identifier])[run.identifier].plan.timeline.all_after(seconds_of(since))
    dates = (_date_for(tx, compiled, instant_at(due), on) for due in firings)
    following = min(next((each for each in dates if each >= on), on), _date_for(tx, compiled, run.due_at, on))
    if following <= on:
        return False
    close_day(tx, day, "its scheduler, which has no firing for it")
    open_day(tx, revision, batch, following, "its scheduler", is_passed_over=True)
    return True


def missed_night(tx: Transaction, compiled: Compiled) -> date | None:
    """The open day, if the scheduler has already fired for it."""
    cycle = cycle_of(compiled)
    assert cycle
    day, stored = (
        open_day_of(tx, cycle.batch),
        stored_plans(tx, [compiled.identifier]).get(compiled.identifier),
    )
    if not (day and stored and stored.plan.last_due and _is_daily(compiled)):
        return None
    # A firing that a person has skipped or moved counts only once its time has come.
    is_moved = select(deferrals.c.id).filter_by(identifier=compiled.identifier)
    last_due = (
        last_firing_by(tx, compiled.identifier, tx.second) if stored.plan.last_due > tx.second else stored.plan.last_due
    )
    if not last_due or tx.first(is_moved.filter_by(due=last_due)):
        return None
    on = date.fromisoformat(day.business_date)
    return on if _date_for(tx, compiled, instant_at(last_due), on) >= on else None
