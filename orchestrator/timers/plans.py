"""Each timer's plan in the store."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache

from sqlalchemy import bindparam, delete, func, insert, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.runs.amending import wake_runs_put_off_beyond
from orchestrator.runs.handlers import all_handlers
from orchestrator.schedule.local_time import instant_at, seconds_of
from orchestrator.schedule.plans import Plan, counterpart, deploy, edit
from orchestrator.schedule.schedules import Schedule
from orchestrator.store.queries import among
from orchestrator.store.tables import revisions
from orchestrator.store.transaction import Row, Topic, Transaction
from orchestrator.timers.missed import Gap, count_missed
from orchestrator.timers.tables import timers, watches

# A clock set back by less is simply waited for.
SETBACK = timedelta(minutes=5)
# How far ahead a person may skip or move a firing.
FARTHEST = timedelta(days=400)

_NAMED = select(timers).where(among(timers.c.identifier))
_UPDATE = update(timers).where(timers.c.identifier == bindparam("name"))
_next_due = bindparam("next_due", type_=watches.c.due.type)
_REWIND_WATCH = (
    update(watches)
    .where(watches.c.identifier == bindparam("name"))
    .values(due=_next_due, wake_at=watches.c.wake_at - watches.c.due + _next_due, lacking=None)
)
_from_stored = lru_cache(maxsize=1024)(Schedule.from_stored)


@dataclass(frozen=True)
class Stored:
    plan: Plan
    is_active: bool
    """This is False while the timer is disabled or removed. Its phase is kept."""


def plan_in(row: Row, schedule: Schedule | None = None) -> Plan:
    return Plan(
        schedule or _from_stored(row.schedule), row.anchor, row.next_due, row.last_due, frozenset(row.spent.split())
    )


def stored_plans(tx: Transaction, names: Collection[str]) -> dict[str, Stored]:
    return {row.identifier: Stored(plan_in(row), row.is_active) for row in tx.rows_among(_NAMED, names)}


def plan_under(schedule: Schedule, stored: Stored | None, now: int) -> Plan:
    """Returns the plan that a reload at this instant gives a timer."""
    if stored is None:
        return deploy(schedule, now)
    plan = edit(stored.plan, schedule, now)
    return plan if stored.is_active else plan.moved_past(now)


def advance_plans(tx: Transaction, plans: Mapping[str, Plan]) -> None:
    """Stores the progress of plans whose schedules and phases have not changed."""
    tx.change_each(_UPDATE, [{"name": name} | _progress(tx, plan) for name, plan in plans.items()])


def _progress(tx: Transaction, plan: Plan) -> dict[str, object]:
    wake_at = plan.next_due and plan.next_due + plan.schedule.delay
    past = {"last_due": plan.last_due, "spent": " ".join(sorted(plan.spent))}
    return {"next_due": plan.next_due, "wake_at": wake_at, "touched_at": tx.second, **past}


def replace_plans(
    tx: Transaction, revision: Revision, plans: Mapping[str, Plan | None], stored: Mapping[str, Stored], cause: str
) -> None:
    """A plan of None stops its timer. A firing that the new plan passes over is counted as missed."""
    rows, gaps = [], []
    for name, plan in plans.items():
        old = stored.get(name)
        was = in_words(old.plan) if old and old.is_active else None
        if old and old.is_active:
            gaps += passed_over(tx, name, old.plan, plan, cause)
        if plan:
            tx.note("timer.replanned" if old else "timer.planned", identifier=name, was=was, next=in_words(plan))
            rows.append(_row(tx, name, plan))
        elif old:
            tx.note("timer.stopped", identifier=name, was=was)
            rows.append(_row(tx, name, old.plan.moved_past(tx.second)) | {"is_active": False, "wake_at": None})
    tx.change_among(delete(timers).where(among(timers.c.identifier)), plans)
    tx.change_each(insert(timers), rows)
    count_missed(tx, revision, gaps)
    tx.topics.add(Topic.TIMERS)


def _row(tx: Transaction, name: str, plan: Plan) -> dict[str, object]:
    return {
        "identifier": name,
        "schedule": plan.schedule.stored(),
        "anchor": plan.anchor,
        "is_active": True,
    } | _progress(tx, plan)


def passed_over(tx: Transaction, name: str, old: Plan, new: Plan | None, cause: str) -> list[Gap]:
    """Firings that were due and not yet sent, or the planned one if the change puts it in the past."""
    if new and new.next_due == old.next_due:
        return []
    owed = new and counterpart(old, new)
    if new and owed and owed == new.next_due:
        return []
    if owed and owed <= tx.second < (old.next_due or 0):
        return [Gap(name, instant_at(owed), instant_at(owed), 1, "an edit moved it into the past")]
    return overdue_gap(tx, name, old, cause)


def overdue_gap(tx: Transaction, name: str, plan: Plan, cause: str) -> list[Gap]:
    count, last = plan.overdue(tx.second, 1)
    return [Gap(name, instant_at(plan.next_due), instant_at(last[0]), count, cause)] if count and plan.next_due else []


def rewind_timers(tx: Transaction) -> list[str]:
    """After the clock was far ahead and has been put right. Returns the timers that it has rewound.

    The keys keep any firing from happening twice.
    """
    began = tx.scalar(select(func.min(revisions.c.loaded_at)))
    if began is None or tx.now < began:
        return []  # It is the present reading that is wrong.
    ahead = tx.now + SETBACK
    for handlers in all_handlers():
        handlers.clock_went_back(tx, max(ahead, (tx.history_time or tx.now) + SETBACK))
    wake_runs_put_off_beyond(tx, ahead)
    rewound = tx.rows(select(timers).where(timers.c.touched_at > seconds_of(ahead), timers.c.is_active))
    for row in rewound:
        old = plan_in(row).without_spent_days()
        plan = (
            replace(old.from_instant(tx.second), last_due=tx.second)
            if old.last_due
            else deploy(old.schedule, tx.second)
        )
        tx.change(_UPDATE, name=row.identifier, anchor=plan.anchor, **_progress(tx, plan))
        if plan.next_due:
            tx.change(_REWIND_WATCH, name=row.identifier, next_due=plan.next_due)
        tx.note("timer.rewound", identifier=row.identifier, was=in_words(old), next=in_words(plan))
    return [row.identifier for row in rewound]


def in_words(plan: Plan) -> str:
    return instant_at(plan.next_due).astimezone(plan.schedule.zone).isoformat() if plan.next_due else "never"
