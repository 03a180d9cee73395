"""Keeps each timer's plan in the store, in step with the live revision."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import bindparam, func, insert, select, update

from orchestrator.revision.revision import Revision
from orchestrator.rules.missed import Gap, count_missed
from orchestrator.schedule.plans import Plan, Schedule, deploy, edit
from orchestrator.store.tables import revisions, runs, timers
from orchestrator.store.transaction import Row, Topic, Transaction

# A clock set back by less is simply waited for.
SETBACK = timedelta(minutes=5)

_ALL = select(timers)
_INSERT = insert(timers)
_UPDATE = update(timers).where(timers.c.identifier == bindparam("name"))


@dataclass(frozen=True)
class Stored:
    plan: Plan
    is_active: bool


def plan_in(row: Row) -> Plan:
    return Plan(Schedule.from_stored(row.schedule), row.anchor, row.next_due, row.last_due)


def stored_plans(tx: Transaction) -> dict[str, Stored]:
    return {row.identifier: Stored(plan_in(row), row.wake_at is not None) for row in tx.rows(_ALL)}


def plan_under(schedule: Schedule, stored: Stored | None, now: datetime) -> Plan:
    """What a reload at this instant makes of a timer."""
    if stored is None:
        return deploy(schedule, now)
    plan = edit(stored.plan, schedule, now)
    return plan if stored.is_active else plan.moved_past(now)


def save_plans(tx: Transaction, plans: Mapping[str, Plan]) -> None:
    tx.change_each(_UPDATE, [{"name": name} | _columns(tx, plan) for name, plan in plans.items()])


def _columns(tx: Transaction, plan: Plan) -> dict[str, object]:
    return {
        "schedule": plan.schedule.stored(),
        "anchor": plan.anchor,
        "next_due": plan.next_due,
        "last_due": plan.last_due,
        "wake_at": plan.next_due,
        "touched_at": tx.now,
    }


def plan_timers(tx: Transaction, revision: Revision, added: Collection[str]) -> None:
    """Touches only the timers that the revision adds, changes, enables, disables or removes."""
    stored = stored_plans(tx)
    changed = {}
    for name, timer in revision.timers.items():
        old = stored.get(name)
        if old is None or not old.is_active or old.plan.schedule != timer.schedule:
            changed[name] = plan_under(timer.schedule, old, tx.now)
    tx.change_each(_INSERT, [{"identifier": name} | _columns(tx, changed[name]) for name in changed.keys() - stored])
    replace_plans(tx, revision, changed, stored, "the timer was edited before they were sent")
    # One that comes back catches nothing up, but its absence may have been an accident, so it is shown.
    returned = {name: replace(stored[name], is_active=True) for name in added if name in stored and name in changed}
    gaps = [_overdue(tx, name, old, "the orchestration was not in the configuration") for name, old in returned.items()]
    count_missed(tx, revision, [gap for gap in gaps if gap and not stored[gap.identifier].is_active])
    stopped = {name: old for name, old in stored.items() if old.is_active and name not in revision.timers}
    overdue = [_overdue(tx, name, old, "the timer was disabled or removed first") for name, old in stopped.items()]
    count_missed(tx, revision, [gap for gap in overdue if gap])
    passed = [
        {"name": name, "wake_at": None, "next_due": old.plan.moved_past(tx.now).next_due}
        for name, old in stopped.items()
    ]
    tx.change_each(_UPDATE, passed)
    for name, old in stopped.items():
        tx.note("timer.stopped", identifier=name, was=_local(old.plan))


def replace_plans(
    tx: Transaction, revision: Revision, plans: Mapping[str, Plan], stored: Mapping[str, Stored], cause: str
) -> None:
    """A firing that was already due and that the new plan passes over is counted as missed."""
    gaps = []
    for name, plan in plans.items():
        old = stored.get(name)
        if old and plan.next_due > tx.now and (gap := _overdue(tx, name, old, cause)):
            gaps.append(gap)
        was = _local(old.plan) if old and old.is_active else None
        tx.note("timer.replanned" if old else "timer.planned", identifier=name, was=was, next=_local(plan))
    save_plans(tx, {name: plan for name, plan in plans.items() if name in stored})
    count_missed(tx, revision, gaps)
    tx.topics.add(Topic.TIMERS)


def rewind_timers(tx: Transaction) -> None:
    """After the clock was far ahead and has been put right. The keys keep any firing from happening twice."""
    began = tx.scalar(select(func.min(revisions.c.loaded_at)))
    if began is None or tx.now < began:
        return  # It is the present reading that is wrong.
    # What was put off by the wrong clock is due at once. A poll that is merely early does no harm.
    tx.change(update(runs).where(runs.c.errand_at > tx.now + SETBACK).values(errand_at=tx.now))
    tx.change(
        update(runs).where(runs.c.wake_at.is_not(None), runs.c.created_at > tx.now + SETBACK).values(wake_at=tx.now)
    )
    ahead = select(timers).where(timers.c.touched_at > tx.now + SETBACK, timers.c.wake_at.is_not(None))
    plans = {}
    for row in tx.rows(ahead):
        old = plan_in(row)
        plans[row.identifier] = old.rewound_to(tx.now) if old.last_due else deploy(old.schedule, tx.now)
        tx.note("timer.rewound", identifier=row.identifier, was=_local(old), next=_local(plans[row.identifier]))
    save_plans(tx, plans)


def _overdue(tx: Transaction, name: str, old: Stored, cause: str) -> Gap | None:
    plan = old.plan
    if not old.is_active or plan.next_due > tx.now:
        return None
    count = plan.cadence.count_through(plan.next_due, tx.now)
    return Gap(name, plan.next_due, plan.cadence.step(plan.next_due, count - 1), count, cause)


def _local(plan: Plan) -> str:
    return plan.next_due.astimezone(plan.schedule.zone).isoformat()
