"""Pausing and resuming. Nothing is dropped by a pause itself: runs wait, and firings pile up as `missed` says."""

from collections.abc import Iterable

from orchestrator.compiler.revision import Revision
from orchestrator.runs.routing import reroute_queued
from orchestrator.store.transaction import Topic, Transaction
from orchestrator.timers.plans import advance_plans, plan_in
from orchestrator.timers.tables import timers

_PARKED = timers.select().where(timers.c.wake_at.is_(None), timers.c.is_active, timers.c.next_due.is_not(None))


def pause(tx: Transaction, revision: Revision, subject: str, by: str, until: int | None) -> None:
    tx.pauses = tx.pauses | {subject: tx.pauses.get(subject, {}) | {"by": by, "until": until, "since": tx.second}}
    _apply(tx, revision)


def extend_pause(tx: Transaction, name: str, subjects: Iterable[str]) -> None:
    also = tx.pauses[name].get("also", {}) | dict.fromkeys(subjects, True)
    tx.pauses = tx.pauses | {name: tx.pauses[name] | {"also": also}}


def resume(tx: Transaction, revision: Revision, subject: str) -> None:
    """A new name of a tag or an endpoint ends its whole pause. One orchestration is only released from it."""
    remaining = {}
    for name, each in tx.pauses.items():
        also = each.get("also", {})
        if subject in also and subject.startswith("orchestration "):
            remaining[name] = each | {"also": {other: True for other in also if other != subject}}
        elif subject != name and subject not in also:
            remaining[name] = each
    tx.pauses = remaining
    _apply(tx, revision)


def end_timed_pauses(tx: Transaction, revision: Revision) -> None:
    for subject, each in tx.pauses.items():
        if each["until"] and each["until"] <= tx.second:
            tx.note("pause.ended", subject=subject)
            resume(tx, revision, subject)


def wake_parked_timers(tx: Transaction) -> None:
    """Wakes the timers that a pause has stopped. Those that are still paused stop again."""
    advance_plans(tx, {row.identifier: plan_in(row) for row in tx.rows(_PARKED)})
    tx.topics.add(Topic.TIMERS)


def _apply(tx: Transaction, revision: Revision) -> None:
    tx.has_changes = True
    reroute_queued(tx, revision)
    wake_parked_timers(tx)
