"""Finds runs that have not ended by their deadlines, and firings that have not even become runs."""

import logging
from itertools import islice

from sqlalchemy import bindparam, delete, insert, select

from orchestrator.compiler.revision import Revision
from orchestrator.model.alarms import Alarm, Incident
from orchestrator.model.runs import Origin, State
from orchestrator.runs.expiry import mark_overdue
from orchestrator.runs.firing_keys import firings_between
from orchestrator.runs.incidents import about_run, report
from orchestrator.runs.pauses import why_paused
from orchestrator.runs.records import find_run, runs
from orchestrator.schedule.local_time import instant_at, seconds_of, wall_time
from orchestrator.store.queries import among
from orchestrator.store.transaction import Transaction
from orchestrator.timers.plans import stored_plans
from orchestrator.timers.tables import deferrals, watches

_PORTION = 2000
_LACKING = select(watches.c.identifier, watches.c.lacking).where(among(watches.c.identifier))
_DUE_WATCHES = select(watches).where(watches.c.wake_at <= bindparam("now")).limit(_PORTION)


def check_deadlines(tx: Transaction, revision: Revision) -> None:
    if not revision.deadlines:
        return
    late = mark_overdue(tx, revision)
    told = {tuple(row) for row in tx.rows_among(_LACKING, {run.timer for run in late if run.timer})}
    for run in late:
        if run.origin == Origin.TIMED and not run.retried_by and (run.timer, seconds_of(run.due_at)) in told:
            continue  # Its firing was overdue before it became a run.
        how = "had not started" if run.state == State.QUEUED and not run.attempts else "had not ended"
        reason = f"run {run.id} {how} by {wall_time(run.overdue_at or tx.now, revision.zone)}"
        _report(tx, about_run(run, Alarm.OVERDUE, f"{reason} ({run.reason})" if run.reason else reason), run.id)
    for watch in tx.rows(_DUE_WATCHES, now=tx.second):
        _check_firing(tx, revision, watch.identifier, watch.due)


def _report(tx: Transaction, incident: Incident | None, run_id: int | None = None) -> None:
    if incident:
        tx.note("run.overdue", logging.WARNING, run=run_id, identifier=incident.subject, reason=incident.reason)
        report(tx, [incident])


def _check_firing(tx: Transaction, revision: Revision, name: str, due: int) -> None:
    if why := _why_unstarted(tx, revision, name, due):
        when = wall_time(instant_at(due), revision.timers[name].schedule.zone)
        _report(
            tx, Incident(Alarm.OVERDUE, name, f"its firing of {when} never started: {why}", f"orchestrations/{name}")
        )
    # After a long stop, the firings that are all overdue by now are one piece of news.
    after = max(due, tx.second - int(revision.deadlines[name].total_seconds())) if why else due
    _watch(tx, revision, name, _firing_after(tx, name, after), due if why else None)


def _firing_after(tx: Transaction, name: str, after: int) -> int | None:
    """It may have been sent, have been dropped unsent, or be still to come."""
    plan = stored_plans(tx, [name])[name].plan
    sent = firings_between(tx, name, after + 1, max(tx.second, plan.next_due or 0), most=1)
    found = [*sent, *islice(plan.firings_after(after), 1)]
    tallies = select(runs.c.missed_from, runs.c.due_at).where(
        runs.c.identifier == name, runs.c.due_at > instant_at(after), runs.c.missed > 0, runs.c.timer.is_not(None)
    )
    if found:
        tallies = tallies.where(runs.c.due_at <= instant_at(min(found)))
    dropped = map(seconds_of, tx.first(tallies.order_by(runs.c.due_at).limit(1)) or ())
    return min([*found, *(each for each in dropped if each > after)], default=None)


def _why_unstarted(tx: Transaction, revision: Revision, name: str, due: int) -> str | None:
    sent, timer = firings_between(tx, name, due, due), revision.timers[name]
    if run_id := sent.get(due):
        run = find_run(tx, run_id)
        return run.reason if run and run.state == State.SKIPPED and not run.user else None
    if tx.first(select(deferrals.c.id).filter_by(identifier=name, due=due)):
        return None
    is_made_up_for = (runs.c.missed > 0) | (runs.c.origin == Origin.ONLINE), runs.c.state + "" != State.SKIPPED
    if tx.first(select(runs.c.id).filter_by(identifier=name, due_at=instant_at(due)).where(*is_made_up_for)):
        return None  # It was missed, and a person has retried the run that counts it or started one for its time.
    if due not in sent:
        return why_paused(tx, revision, name) or "no AutoTrigger sent it"
    if not timer.is_external:
        return f"it is still on its way through the queue {timer.queue}"
    is_answered = has_run_since(tx, name, due) or not revision.orchestrations[name].settings.has_work
    return None if is_answered else f"the program that reads {timer.queue} has sent no Request"


def has_run_since(tx: Transaction, name: str, second: int) -> bool:
    since = runs.c.identifier == name, runs.c.due_at >= instant_at(second), runs.c.state + "" != State.SKIPPED
    return tx.first(select(runs.c.id).where(*since).limit(1)) is not None


def _watch(tx: Transaction, revision: Revision, name: str, due: int | None, lacking: int | None) -> None:
    tx.change(delete(watches).filter_by(identifier=name))
    wake_at = due and due + int(revision.deadlines[name].total_seconds())
    tx.change(insert(watches), identifier=name, due=due, wake_at=wake_at, lacking=lacking)


def watch_timers(tx: Transaction, revision: Revision) -> None:
    """Follows an edit. A firing that is past is still watched; otherwise the timer's new next firing is."""
    names = revision.deadlines.keys() & revision.timers.keys()
    known = {row.identifier: row for row in tx.rows(select(watches))}
    tx.change_among(delete(watches).where(among(watches.c.identifier)), known.keys() - names)
    for name, stored in stored_plans(tx, names).items():
        old = known.get(name)
        due = old.due if old and old.due and old.due <= tx.second else stored.plan.next_due
        if not old or (old.due, old.wake_at) != (due, due and due + int(revision.deadlines[name].total_seconds())):
            _watch(tx, revision, name, due, old.lacking if old else None)
