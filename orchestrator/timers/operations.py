"""Coming firings, and what a person can do to them."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice

from sqlalchemy import delete, insert, select

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Compiled, Revision, Timer
from orchestrator.model.messages import Firing
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Origin, State, Step
from orchestrator.runs.enqueue import record_unstarted
from orchestrator.runs.firing_keys import assign_firings, firings_between, prefetch_firings
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.pauses import why_paused
from orchestrator.schedule.local_time import instant_at, seconds_of
from orchestrator.schedule.plans import Plan, deploy
from orchestrator.schedule.plans import replan as planned_afresh
from orchestrator.schedule.words import describe, every, what_moved
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.store.transaction import Row, Topic, Transaction
from orchestrator.timers.deadlines import watch_timers
from orchestrator.timers.missed import already_fired
from orchestrator.timers.plans import advance_plans, plan_under, replace_plans, stored_plans
from orchestrator.timers.tables import deferrals, message_timers


@dataclass(frozen=True)
class Coming:
    identifier: str
    due_at: datetime
    """When it is due, in the timer's zone."""
    sends_at: datetime
    """When it is sent. That is later than `due_at` under jitter, or if it is deferred."""
    schedule: str
    notes: list[str]


def coming_firings(
    revision: Revision,
    store: Store | None,
    identifiers: Sequence[str],
    after: datetime,
    count: int,
    through: datetime | None = None,
) -> list[Coming]:
    """A timer that the store does not know is taken as deployed at that instant.

    Past `through`, only a timer's first firing is given.
    """
    names = list(dict.fromkeys(revision.find_enabled(name).identifier for name in identifiers))
    if store is None:
        plans = {
            name: deploy(timer_of(revision, name).schedule, seconds_of(after)) for name in names or revision.timers
        }
        coming = [
            each for name, plan in plans.items() for each in islice(_planned(name, plan, seconds_of(after)), count)
        ]
    else:
        with store.read() as tx:
            coming = list(_stored_firings(tx, revision, names, seconds_of(after), count, through))
    return sorted(coming, key=lambda each: each.due_at.timestamp())


def _stored_firings(
    tx: Transaction, revision: Revision, names: list[str], after: int, count: int, through: datetime | None
) -> Iterator[Coming]:
    set_by_message = {row.identifier: row for row in tx.rows(select(message_timers))}
    deferred = tx.rows(select(deferrals).where(deferrals.c.wake_at > after).order_by(deferrals.c.due))
    stored = stored_plans(tx, [*(names or revision.timers), *revision.renamed])
    found: dict[str, list[Coming]] = {}
    for name in names or dict.fromkeys([*revision.timers, *(set_by_message.keys() & revision.orchestrations.keys())]):
        compiled, sources = revision.orchestrations[name], []
        if name in set_by_message and compiled.settings.enabled:
            sources.append(_set_by_message(compiled, set_by_message[name], after))
        if name in revision.timers or name not in set_by_message:
            old = next((stored[each] for each in (name, *compiled.settings.former_names) if each in stored), None)
            plan = plan_under(timer_of(revision, name).schedule, old, tx.second if old else after)
            is_past = plan.last_due and after < min(plan.last_due, tx.second)
            sources.append(
                _planned(name, replace(plan, spent=frozenset()).from_instant(after) if is_past else plan, after)
            )
            sources.append(_deferred(name, plan, [row for row in deferred if row.identifier == name]))
        coming: list[Coming] = []
        for each in islice(heapq.merge(*sources, key=lambda each: each.due_at.timestamp()), count):
            if coming and through and each.due_at > through:
                break
            coming.append(each)
        if coming:
            found[name] = coming
            prefetch_firings(tx, name, tx.second + 1, seconds_of(coming[-1].due_at))
    for name, coming in found.items():
        paused = why_paused(tx, revision, name)
        fired = firings_between(tx, name, tx.second + 1, seconds_of(coming[-1].due_at))
        for each in coming:
            due = seconds_of(each.due_at)
            notes = [paused, f"will be skipped: {already_fired(fired[due])}" if due in fired else None]
            yield replace(each, notes=[*each.notes, *filter(None, notes)])


def _local(seconds: int, plan: Plan) -> datetime:
    return instant_at(seconds).astimezone(plan.schedule.zone)


def _planned(name: str, plan: Plan, after: int) -> Iterator[Coming]:
    words = describe(plan.schedule)
    for due in plan.firings_after(after):
        yield Coming(
            name, _local(due, plan), _local(due + plan.schedule.delay, plan), words, what_moved(plan.timeline, due)
        )


def _deferred(name: str, plan: Plan, rows: Sequence[Row]) -> Iterator[Coming]:
    for row in rows:
        until = _local(row.wake_at, plan)
        note = f"deferred until {until:%Y-%m-%d %H:%M:%S} by {row.deferred_by}"
        yield Coming(name, _local(row.due, plan), until, describe(plan.schedule), [note])


def _set_by_message(compiled: Compiled, timer: Row, after: int) -> Iterator[Coming]:
    times = "with no end" if timer.remaining is None else f"{timer.remaining:,} more times"
    words = f"{f'{every(timer.interval)}, {times}' if timer.interval else 'once'}, set by a TimeoutRequest"
    step = timer.interval or 1
    instants = range(timer.wake_at, 2**37, step)[: timer.remaining]
    for due in instants[max(0, (after - timer.wake_at) // step + 1) :]:
        local = instant_at(due).astimezone(compiled.zone)
        yield Coming(compiled.identifier, local, local, words, [])


def replan(store: Store, catalog: Catalog, actor: Actor, identifier: str) -> tuple[datetime | None, datetime | None]:
    """Returns the next firing as it was, and as it is."""
    with catalog.writing(store) as (tx, revision):
        name = revision.find_enabled(identifier).identifier
        timer_of(revision, name)
        stored = stored_plans(tx, [name])
        old = stored[name].plan
        plan = planned_afresh(old, tx.second)
        replace_plans(tx, revision, {name: plan}, stored, f"{actor} planned the timer afresh")
        watch_timers(tx, revision)
        record(tx, actor, "replan", f"timer {name}")
        return _local(old.next_due, old) if old.next_due else None, _local(
            plan.next_due, plan
        ) if plan.next_due else None


def skip_next(store: Store, catalog: Catalog, actor: Actor, identifier: str) -> tuple[datetime, int]:
    """Returns its due instant, and the `skipped` run that records it."""
    with catalog.writing(store) as (tx, revision):
        compiled = revision.find_enabled(identifier)
        name, due_at = compiled.identifier, instant_at(_take_next(tx, revision, compiled.identifier)[0])
        step = compiled.step_of_firing if compiled.settings.has_work else Step.ACTION
        run = NewRun(name, step, Origin.TIMED, due_at, state=State.SKIPPED, user=actor.user, timer=name)
        run.reason = f"skipped by {actor}"
        record_unstarted(tx, revision, [run])
        assign_firings(tx, {Firing(name, due_at): run.id})
        record(tx, actor, "skip", f"run {run.id}")
        return due_at.astimezone(compiled.zone), run.id


def defer_next(
    store: Store, catalog: Catalog, actor: Actor, identifier: str, how_far: datetime | timedelta
) -> tuple[datetime, datetime]:
    """Returns its due instant, which it keeps, and when it will be sent. The firings after it do not move."""
    with catalog.writing(store) as (tx, revision):
        compiled = revision.find_enabled(identifier)
        due, sends = _take_next(tx, revision, compiled.identifier)
        due_at = instant_at(due).astimezone(compiled.zone)
        until = seconds_of(how_far if isinstance(how_far, datetime) else instant_at(max(sends, tx.second)) + how_far)
        if until < due:
            raise Refusal(f"the next firing is due at {due_at:%Y-%m-%d %H:%M:%S}, which is later; nothing was changed")
        tx.change(insert(deferrals), identifier=compiled.identifier, due=due, wake_at=until, deferred_by=str(actor))
        record(tx, actor, "defer", f"timer {compiled.identifier}")
        return due_at, instant_at(until).astimezone(compiled.zone)


def _take_next(tx: Transaction, revision: Revision, name: str) -> tuple[int, int]:
    """Takes the firing that would be sent next out of the timer's hands. Returns when it is due and to be sent."""
    if name not in revision.timers and tx.first(select(message_timers).where(message_timers.c.identifier == name)):
        raise Refusal(f'the timer of "{name}" was set by a TimeoutRequest; send another to SET or CANCEL it')
    timer_of(revision, name)
    plan = stored_plans(tx, [name])[name].plan
    waiting = deferrals.c.identifier == name, deferrals.c.wake_at.is_not(None)
    deferred = tx.first(select(deferrals).where(*waiting).order_by(deferrals.c.wake_at).limit(1))
    tx.topics.add(Topic.TIMERS)
    if deferred and (plan.next_due is None or deferred.wake_at <= plan.next_due):
        tx.change(delete(deferrals).where(deferrals.c.id == deferred.id))
        return deferred.due, deferred.wake_at
    if plan.next_due is None:
        raise Refusal(f'"{name}" has no more firings')
    if plan.overdue(tx.second - plan.schedule.delay, 1)[0] > 1:
        raise Refusal(f'several firings of "{name}" are overdue; start the daemon or resume it, or use `replan`')
    advance_plans(tx, {name: plan.with_next_taken(plan.next_due)})
    return plan.next_due, plan.next_due + plan.schedule.delay


def timer_of(revision: Revision, identifier: str) -> Timer:
    timer = revision.find_enabled(identifier).timer
    if timer is None:
        raise Refusal(f'"{identifier}" has no <scheduler>')
    return timer
