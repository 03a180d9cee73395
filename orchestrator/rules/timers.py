"""Sends a firing for each timer that is due. The firing and the timer's next plan share a commit."""

from dataclasses import replace
from datetime import datetime

from sqlalchemy import bindparam, func, select

from orchestrator.broker.formats import firing_message
from orchestrator.model.messages import Firing
from orchestrator.revision.revision import Revision, Timer
from orchestrator.revision.settings import Missed
from orchestrator.rules import outbox
from orchestrator.rules.firings import GRACE
from orchestrator.rules.keys import assign_firings, find_keys, firing_key
from orchestrator.rules.missed import Gap, count_missed
from orchestrator.rules.plans import plan_in, save_plans
from orchestrator.rules.posting import outgoing, post
from orchestrator.schedule.plans import Plan
from orchestrator.store.columns import Instant
from orchestrator.store.tables import timers
from orchestrator.store.transaction import Transaction

CATCH_UP_LIMIT = 10_000
"""The most firings that `missed` = `all` makes up for at once."""

_PORTION = 500
_DUE = (
    select(timers).where(timers.c.wake_at <= bindparam("now", type_=Instant)).order_by(timers.c.wake_at).limit(_PORTION)
)
_NEXT = select(func.min(timers.c.wake_at))


def fire_due_timers(tx: Transaction, revision: Revision) -> datetime | None:
    """Does a bounded portion of the work, and returns when there is more."""
    plans, gaps, firings = {}, [], []
    for row in tx.rows(_DUE, now=tx.now):
        plan, name = plan_in(row), row.identifier
        cadence = plan.cadence
        count = cadence.count_through(plan.next_due, tx.now)
        dropped = _how_many_dropped(revision.timers[name], plan, count, tx.now)
        if dropped:
            last = cadence.step(plan.next_due, dropped - 1)
            gaps.append(Gap(name, plan.next_due, last, dropped, "no AutoTrigger was running, or the clock jumped"))
        firings += [Firing(name, cadence.step(plan.next_due, number)) for number in range(dropped, count)]
        last_due = cadence.step(plan.next_due, count - 1)
        plans[name] = replace(plan, next_due=cadence.step(plan.next_due, count), last_due=last_due)
        if len(firings) >= _PORTION:
            break
    save_plans(tx, plans)
    outbox.withdraw_firings(tx, revision, [name for name in plans if revision.timers[name].missed is Missed.LATEST])
    count_missed(tx, revision, gaps)
    _send(tx, revision, firings)
    next_due: datetime | None = tx.scalar(_NEXT)
    return next_due


def _how_many_dropped(timer: Timer, plan: Plan, count: int, now: datetime) -> int:
    match timer.missed:
        case Missed.LATEST:
            return count - 1
        case Missed.ALL:
            return max(0, count - CATCH_UP_LIMIT)
        case Missed.NONE:
            return max(0, plan.cadence.count_through(plan.next_due, now - GRACE))


def _send(tx: Transaction, revision: Revision, firings: list[Firing]) -> None:
    sent_before = find_keys(tx, [firing_key(firing) for firing in firings])
    fresh = [firing for firing in firings if firing_key(firing) not in sent_before]
    assign_firings(tx, dict.fromkeys(fresh))
    messages = []
    for firing in fresh:
        timer = revision.timers[firing.identifier]
        zone = timer.schedule.zone
        expires_at = firing.due_at + GRACE if timer.missed is Missed.NONE else None
        messages.append(outgoing(firing_message(firing, timer.queue, zone), firing, expires_at))
        due = firing.due_at.astimezone(zone).isoformat()
        tx.note("timer.fired", identifier=firing.identifier, due=due, queue=timer.queue)
    post(tx, messages)
