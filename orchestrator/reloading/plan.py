"""What a revision would change. `plan` shows this, and a reload carries out and records the very same."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, select

from orchestrator.compiler.difference import Difference, compare
from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import counted
from orchestrator.model.runs import ACTIVE_STATES, State, Step
from orchestrator.runs.handlers import all_handlers
from orchestrator.runs.pauses import kept_on_hold
from orchestrator.runs.records import runs
from orchestrator.schedule.changes import FiringChanges, compare_plans
from orchestrator.schedule.local_time import DAY, DAY_SECONDS, day_at, instant_at, wall_day
from orchestrator.schedule.plans import Plan
from orchestrator.schedule.words import describe
from orchestrator.store.transaction import Transaction
from orchestrator.timers.night_order import night_passed
from orchestrator.timers.plans import Stored, in_words, passed_over, plan_under, stored_plans
from orchestrator.timers.tables import deferrals, message_timers, timers

USUAL_PERIOD = timedelta(days=7)
_FARTHEST = 400 * DAY_SECONDS


@dataclass(frozen=True)
class Change:
    identifier: str
    change: str
    """added, changed, renamed, removed; request; gained, lost, moved; firings (their totals); in_flight; paused;
    by_hand (a skip or a move that no longer covers a firing).
    """
    detail: str
    due_at: datetime | None = None
    was: datetime | None = None


@dataclass(frozen=True)
class ReloadPlan:
    revision: Revision
    difference: Difference
    renames: Mapping[str, str]
    """The new name, by the old, for those that the store has yet to follow."""
    stored: Mapping[str, Stored]
    """The stored plans, by the new names."""
    plans: Mapping[str, Plan | None]
    """The new plans of the timers that it touches. None stops a timer."""
    held: Sequence[tuple[str, str, str]]
    """Orchestrations that stay paused: each with its pause, and what that pause has to cover from now on."""


def plan_reload(tx: Transaction, live: Revision | None, revision: Revision) -> ReloadPlan:
    difference = compare(live, revision)
    if live:
        touched = {*difference.added, *difference.changed, *difference.renamed, *difference.removed}
    else:
        touched = {*revision.orchestrations, *(row.identifier for row in tx.rows(select(timers.c.identifier)))}
    known = live.renamed if live else {}
    renames = {former: name for former, name in revision.renamed.items() if known.get(former) != name}
    renames |= {former: name for name, former in difference.renamed.items()}
    touched |= {*renames, *renames.values()}
    stored = stored_plans(tx, touched)
    for former, name in renames.items():
        if former in stored and (name not in stored or stored[former].is_active > stored[name].is_active):
            stored[name] = stored.pop(former)
    plans: dict[str, Plan | None] = {}
    for name in sorted(touched):
        old, timer = stored.get(name), revision.timers.get(name)
        if timer and not (old and old.is_active and old.plan.schedule == timer.schedule):
            plans[name] = plan_under(timer.schedule, old, tx.second)
        elif old and old.is_active and not timer:
            plans[name] = None
    return ReloadPlan(
        revision, difference, renames, stored, plans, list(kept_on_hold(tx, live, revision) if live else ())
    )


def changes_in(tx: Transaction, reload_plan: ReloadPlan, period: timedelta = USUAL_PERIOD) -> list[Change]:
    difference, revision = reload_plan.difference, reload_plan.revision
    changes = [Change(name, "removed", "") for name in difference.removed]
    changes += [
        Change(name, "renamed", f"from {old}, with its phase, history and keys")
        for name, old in difference.renamed.items()
    ]
    for name in difference.added:
        changes.append(
            Change(name, "added", describe(revision.timers[name].schedule) if name in revision.timers else "")
        )
    for name, edits in difference.changed.items():
        changes.append(Change(name, "changed", "; ".join(str(edit) for edit in edits if not edit.is_in_request)))
        changes += [Change(name, "request", str(edit)) for edit in edits if edit.is_in_request]
    for name, plan in reload_plan.plans.items():
        old = reload_plan.stored.get(name)
        changes += _firings(name, old.plan if old and old.is_active else None, plan, tx.second, period)
        if old and old.is_active and (old.plan.next_due or 0) <= tx.second:
            for gap in passed_over(tx, name, old.plan, plan, ""):
                detail = f"{counted(gap.count, 'firing')} due and not yet sent, from {in_words(old.plan)}"
                changes.append(Change(name, "lost", detail, gap.first, gap.first))
    changes += [*_lost_outside_plans(tx, reload_plan), *_left_behind(tx, reload_plan), *_in_flight(tx, reload_plan)]
    changes += _nights_out_of_order(tx, reload_plan)
    for name, pause, subject in reload_plan.held:
        if name in revision.orchestrations:
            way_out = f"`orchestrator resume {subject.partition(' ')[2]}` releases it"
            changes.append(Change(name, "paused", f"it stays held by the pause of the {pause}; {way_out}"))
    return sorted(changes, key=lambda change: change.identifier)


def _firings(name: str, old: Plan | None, new: Plan | None, now: int, period: timedelta) -> Iterator[Change]:
    plans = [plan for plan in (old, new) if plan]
    zone = plans[-1].schedule.zone
    through = now + int(period.total_seconds())
    # The next firing of a rare timer counts too, however far off it is.
    nexts = [plan.next_due for plan in plans if plan.next_due]
    through = max([through, *nexts]) if max(nexts, default=0) < now + _FARTHEST else through
    if all(plan.schedule.is_once_a_day for plan in plans):
        # To the end of that day, or a firing that moves across the end of the period would seem lost.
        through = wall_day(day_at(through, zone) + DAY, zone).start - 1
    found = compare_plans(old, new, now, through)
    for shift in found.first:
        was, due = (each and instant_at(each).astimezone(zone) for each in (shift.was, shift.due))
        kind = "moved" if was and due else "gained" if due else "lost"
        detail = " -> ".join(f"{each:%a %Y-%m-%d %H:%M:%S %Z}" for each in (was, due) if each)
        yield Change(name, kind, detail, due or was or None, was or None)
    if found.gained + found.lost + found.moved > len(found.first):
        yield Change(name, "firings", f"in all: {_totals(found)}")


def _totals(found: FiringChanges) -> str:
    counts = {"gained": found.gained, "lost": found.lost, "moved": found.moved}
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)


def _lost_outside_plans(tx: Transaction, reload_plan: ReloadPlan) -> Iterator[Change]:
    revision, edited = reload_plan.revision, {*reload_plan.difference.removed, *reload_plan.difference.changed}
    for row in tx.rows(select(deferrals).where(deferrals.c.wake_at.is_not(None))):
        if row.identifier in edited and revision.current_name(row.identifier) not in revision.timers:
            due = instant_at(row.due).astimezone(revision.zone)
            yield Change(row.identifier, "lost", f"{due:%a %Y-%m-%d %H:%M:%S %Z}, which is deferred", due, due)
    for row in tx.rows(select(message_timers.c.identifier)):
        if row.identifier in edited and not _is_enabled(revision, row.identifier):
            yield Change(row.identifier, "lost", "the firings of the timer that a TimeoutRequest has set")


def _left_behind(tx: Transaction, reload_plan: ReloadPlan) -> Iterator[Change]:
    """A skip or a move whose firing the new schedule lacks keeps none of the new firings from being sent."""
    for name, plan in reload_plan.plans.items():
        for due in sorted(due for due in plan.taken if due > tx.second) if plan else ():
            if plan and not plan.with_restored(due, tx.second, None)[1]:
                local = instant_at(due).astimezone(plan.schedule.zone)
                harm = "and the new schedule has no such firing; skip any new one that must not be sent"
                yield Change(
                    name, "by_hand", f"{local:%a %Y-%m-%d %H:%M:%S %Z} was skipped or moved, {harm}", local, local
                )


def _nights_out_of_order(tx: Transaction, reload_plan: ReloadPlan) -> Iterator[Change]:
    for row in tx.rows(select(deferrals).where(deferrals.c.wake_at.is_not(None))):
        plan, compiled = reload_plan.plans.get(row.identifier), reload_plan.revision.orchestrations.get(row.identifier)
        step = compiled.waiting_step if compiled else None
        if plan and (which := night_passed(tx, row.identifier, step, plan, row.due, row.wake_at)):
            local = instant_at(row.due).astimezone(plan.schedule.zone)
            harm = f"and would go {which} and take that one's day; move it again"
            yield Change(row.identifier, "by_hand", f"{local:%a %Y-%m-%d %H:%M:%S %Z} was moved, {harm}", local, local)


def _in_flight(tx: Transaction, reload_plan: ReloadPlan) -> Iterator[Change]:
    difference = reload_plan.difference
    names = {name: name for name in (*difference.added, *difference.changed, *difference.removed)}
    names |= {old: name for name, old in difference.renamed.items()}
    held = {name for name, _, _ in reload_plan.held}
    groups = runs.c.identifier, runs.c.step, runs.c.state
    for identifier, step, state, count in tx.rows(
        select(*groups, func.count()).where(runs.c.state.in_(ACTIVE_STATES)).group_by(*groups)
    ):
        if name := names.get(identifier):
            if state != State.QUEUED:
                fate = "will finish under the revision that began them"
            elif reload_plan.revision.ready_queue(name, Step(step)):
                fate = "will go by the new settings" + (", once resumed" if name in held else "")
            else:
                fate = "will wait until it is back and enabled"
            yield Change(name, "in_flight", f"{counted(count, f'{state} run')} {fate}")
    gone = [name for name in (*difference.removed, *difference.changed) if not _is_enabled(reload_plan.revision, name)]
    for handlers in all_handlers() if gone else ():
        for name, count in handlers.runs_needing(tx, gone).items():
            harm = "may still start it as a step, and would wait until it is back and enabled; for a rename, use was"
            yield Change(name, "in_flight", f"{counted(count, 'running workflow')} {harm}")


def _is_enabled(revision: Revision, name: str) -> bool:
    compiled = revision.orchestrations.get(revision.current_name(name))
    return bool(compiled and compiled.settings.enabled)
