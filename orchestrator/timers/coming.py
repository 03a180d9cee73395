"""The firings that are to come, as they will really happen."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from itertools import islice

from sqlalchemy import select

from orchestrator.compiler.revision import Compiled, Revision, Timer
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import State
from orchestrator.runs.firing_keys import firings_between, prefetch_firings
from orchestrator.runs.pauses import paused_until, why_work_is_paused
from orchestrator.runs.records import runs
from orchestrator.schedule.local_time import instant_at, seconds_of, wall_time
from orchestrator.schedule.plans import Plan, deploy
from orchestrator.schedule.words import describe, every, what_moved
from orchestrator.store.database import Store
from orchestrator.store.transaction import Row, Transaction
from orchestrator.timers.missed import already_fired
from orchestrator.timers.plans import plan_under, stored_plans
from orchestrator.timers.tables import deferrals, message_timers


class FiringChange(StrEnum):
    """What a person has done to one firing."""

    SKIPPED = "skipped"
    DEFERRED = "deferred"
    BROUGHT_FORWARD = "brought forward"


@dataclass(frozen=True)
class Coming:
    identifier: str
    due_at: datetime
    """When it is due, in the timer's zone."""
    sends_at: datetime
    """When it is sent. That differs from `due_at` under jitter, or if a person has moved it."""
    schedule: str
    notes: list[str]
    change: FiringChange | None = None
    is_paused: bool = False

    @property
    def expected_at(self) -> datetime:
        """When a person should expect it. Jitter is left out, as it is everywhere."""
        return self.due_at if self.change in (None, FiringChange.SKIPPED) else self.sends_at


def _soonest(firing: Coming) -> float:
    return firing.expected_at.timestamp()


def coming_firings(
    revision: Revision,
    store: Store | None,
    identifiers: Sequence[str],
    after: datetime,
    count: int,
    through: datetime | None = None,
    *,
    with_skipped: bool = False,
) -> list[Coming]:
    """A timer that the store does not know is taken as deployed at that instant.

    Past `through`, only a timer's first firing is given. Skipped ones come on top of the count.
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
            coming += _skipped(tx, revision, names, max(seconds_of(after), tx.second)) if with_skipped else []
    return sorted(coming, key=_soonest)


def changeable_firings(store: Store, revision: Revision, name: str, after: datetime, count: int) -> list[Coming]:
    """The scheduler's next few firings, and all that a person has skipped or moved, however far off."""
    with store.read() as tx:
        plan, second = stored_plans(tx, [name])[name].plan, seconds_of(after)
        moved = tx.rows(select(deferrals).filter_by(identifier=name).where(deferrals.c.wake_at.is_not(None)))
        found = [*islice(_planned(name, plan, _unsent_after(tx, plan, second)), count), *_deferred(name, plan, moved)]
        until = paused_until(tx, revision, name)
        found = [replace(each, is_paused=each.sends_at.timestamp() < until) for each in found]
        return sorted([*found, *_skipped(tx, revision, [name], tx.second - plan.schedule.delay)], key=_soonest)


def next_firing(tx: Transaction, name: str) -> Coming | None:
    """The first that its scheduler has yet to send, which may be one that a person has moved."""
    if not ((stored := stored_plans(tx, [name]).get(name)) and stored.is_active):
        return None
    moved = tx.rows(select(deferrals).filter_by(identifier=name).where(deferrals.c.wake_at.is_not(None)))
    found = *islice(_planned(name, stored.plan, 0), 1), *_deferred(name, stored.plan, moved)
    return min(found, key=_soonest, default=None)


def may_be_undone(store: Store, name: str, firings: Sequence[Coming]) -> list[Coming]:
    """Returns those that a person has changed, and that the schedule could still take back."""
    with store.read() as tx:
        plan = stored_plans(tx, [name])[name].plan
    return [each for each in firings if each.change and plan.with_restored(seconds_of(each.due_at), tx.second, None)[1]]


def _stored_firings(
    tx: Transaction, revision: Revision, names: list[str], after: int, count: int, through: datetime | None
) -> Iterator[Coming]:
    set_by_message = {row.identifier: row for row in tx.rows(select(message_timers))}
    deferred = tx.rows(select(deferrals).where(deferrals.c.wake_at > after).order_by(deferrals.c.wake_at))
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
                _planned(
                    name,
                    plan.without_spent_days().from_instant(after) if is_past else plan,
                    _unsent_after(tx, plan, after),
                )
            )
            sources.append(_deferred(name, plan, [row for row in deferred if row.identifier == name]))
        coming: list[Coming] = []
        for each in islice(heapq.merge(*sources, key=_soonest), count):
            if coming and through and each.expected_at > through:
                break
            coming.append(each)
        if coming:
            found[name] = coming
            prefetch_firings(tx, name, tx.second + 1, seconds_of(coming[-1].due_at))
    for name, coming in found.items():
        why, until = why_work_is_paused(tx, revision, name), paused_until(tx, revision, name)
        fired = firings_between(tx, name, tx.second + 1, seconds_of(coming[-1].due_at))
        for each in coming:
            due, paused = seconds_of(each.due_at), why if each.sends_at.timestamp() < until else None
            notes = [paused, f"will be skipped: {already_fired(fired[due])}" if due in fired else None]
            yield replace(each, notes=[*each.notes, *filter(None, notes)], is_paused=bool(paused))


def _skipped(tx: Transaction, revision: Revision, names: list[str], after: int) -> list[Coming]:
    """Each has its `skipped` run already, which is due in the future."""
    query = select(runs.c.timer, runs.c.due_at, runs.c.reason).where(
        runs.c.due_at > instant_at(after), runs.c.state + "" == State.SKIPPED, runs.c.user.is_not(None)
    )
    found = []
    for name, due_at, reason in tx.rows(query.where(runs.c.missed.is_(None)).order_by(runs.c.due_at)):
        if (timer := revision.timers.get(name)) and (not names or name in names):
            local = due_at.astimezone(timer.schedule.zone)
            found.append(Coming(name, local, local, describe(timer.schedule), [reason], FiringChange.SKIPPED))
    return found


def _local(seconds: int, plan: Plan) -> datetime:
    return instant_at(seconds).astimezone(plan.schedule.zone)


def _unsent_after(tx: Transaction, plan: Plan, after: int) -> int:
    """Under jitter, a firing that is already due may still be to come."""
    is_waiting = (
        plan.next_due and plan.next_due <= min(tx.second, after) and after < plan.next_due + plan.schedule.delay
    )
    return plan.next_due - 1 if is_waiting and plan.next_due else after


def _planned(name: str, plan: Plan, after: int) -> Iterator[Coming]:
    words = describe(plan.schedule)
    for due in plan.firings_after(after):
        yield Coming(
            name, _local(due, plan), _local(due + plan.schedule.delay, plan), words, what_moved(plan.timeline, due)
        )


def _deferred(name: str, plan: Plan, rows: Sequence[Row]) -> Iterator[Coming]:
    for row in rows:
        until = _local(row.wake_at, plan)
        is_later = row.wake_at >= row.due
        note = f"{'deferred until' if is_later else 'brought forward to'} {wall_time(until, until.tzinfo)}"
        change = FiringChange.DEFERRED if is_later else FiringChange.BROUGHT_FORWARD
        yield Coming(
            name, _local(row.due, plan), until, describe(plan.schedule), [f"{note} by {row.deferred_by}"], change
        )


def _set_by_message(compiled: Compiled, timer: Row, after: int) -> Iterator[Coming]:
    times = "with no end" if timer.remaining is None else f"{timer.remaining:,} more times"
    words = f"{f'{every(timer.interval)}, {times}' if timer.interval else 'once'}, set by a TimeoutRequest"
    step = timer.interval or 1
    instants = range(timer.wake_at, 2**37, step)[: timer.remaining]
    for due in instants[max(0, (after - timer.wake_at) // step + 1) :]:
        local = instant_at(due).astimezone(compiled.zone)
        yield Coming(compiled.identifier, local, local, words, [])


def timer_of(revision: Revision, identifier: str) -> Timer:
    timer = revision.find_enabled(identifier).timer
    if timer is None:
        raise Refusal(f'"{identifier}" has no <scheduler>')
    return timer
