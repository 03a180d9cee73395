"""Turns firings into runs, unless they have been seen before or are missed."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import delete, select

from orchestrator.compiler.revision import Revision
from orchestrator.compiler.schedule_settings import Missed, Overlap
from orchestrator.model.messages import Firing
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Hold, Origin, State
from orchestrator.runs.enqueue import Check, enqueue_or_fail
from orchestrator.runs.firing_keys import assign_firings, has_overtaken
from orchestrator.runs.firing_policies import missed_policy
from orchestrator.runs.idempotency import find_keys, firing_key
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.records import runs
from orchestrator.schedule.local_time import instant_at, seconds_of
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction
from orchestrator.timers.missed import drop_firings
from orchestrator.timers.tables import deferrals, timers

GRACE = timedelta(minutes=1)
"""How late a firing may be under `missed` = `none`."""

# A pile of firings arrives in portions. One waits this long for others that are known to be sent.
_WAIT_FOR_NEWER = timedelta(seconds=5)

_LAST_SENT = select(timers.c.identifier, timers.c.last_due).where(among(timers.c.identifier))
_WAITING = select(runs.c.timer, runs.c.wake_at).where(
    among(runs.c.timer),
    runs.c.state == fixed(State.QUEUED),
    runs.c.hold == fixed(Hold.NEWER_FIRING),
    runs.c.wake_at.is_not(None),
)
_SENT_DEFERRED = select(deferrals).where(deferrals.c.wake_at.is_(None))
_FORGET_DEFERRED = delete(deferrals).where(among(deferrals.c.id))


def current_firing(revision: Revision, firing: Firing) -> Firing:
    return Firing(revision.current_name(firing.identifier), firing.due_at)


def admit_firings(tx: Transaction, revision: Revision, firings: Sequence[Firing]) -> dict[Firing, int | Refusal]:
    """Returns for each firing the run that answers for it, new or old, or else why there is none."""
    known = find_keys(tx, [firing_key(firing) for firing in firings])
    results: dict[Firing, int | Refusal] = {}
    fresh = []
    for firing in sorted(set(firings), key=lambda each: (each.due_at, each.identifier)):
        try:
            if (seen := known.get(firing_key(firing))) and seen.run_id is not None:
                results[firing] = seen.run_id
            elif revision.find_enabled(firing.identifier).step_of_firing:
                fresh.append(firing)
        except Refusal as refusal:
            results[firing] = refusal
    deferred = _take_deferred(tx, fresh)
    usual = [firing for firing in fresh if firing not in deferred]
    newest = {firing.identifier: firing for firing in usual}
    dropped = {firing for firing in usual if _is_missed(tx, revision, firing, newest[firing.identifier])}
    results |= drop_firings(tx, revision, list(dropped), "they waited too long in their queue")
    results |= _create(tx, revision, [firing for firing in fresh if firing not in dropped], deferred)
    return results


def _take_deferred(tx: Transaction, firings: Sequence[Firing]) -> dict[Firing, str]:
    """Returns who has deferred each deferred firing. Such a firing is neither late nor outdated."""
    sent = {Firing(row.identifier, instant_at(row.due)): row for row in tx.rows(_SENT_DEFERRED)}
    taken = {firing: sent[firing] for firing in firings if firing in sent}
    tx.change_among(_FORGET_DEFERRED, [row.id for row in taken.values()])
    return {firing: row.deferred_by for firing, row in taken.items()}


def _last_moment(revision: Revision, firing: Firing) -> datetime:
    return firing.due_at + revision.timers[firing.identifier].delay + GRACE


def _is_missed(tx: Transaction, revision: Revision, firing: Firing, newest: Firing) -> bool:
    policy = missed_policy(revision, firing.identifier)
    return (policy is Missed.LATEST and firing != newest) or (
        policy is Missed.NONE and tx.now > _last_moment(revision, firing)
    )


def _goes_in_order(revision: Revision, identifier: str) -> bool:
    timer = revision.timers.get(identifier)
    return bool(timer and timer.missed is Missed.ALL and timer.overlap is not Overlap.ALLOW)


def _create(
    tx: Transaction, revision: Revision, firings: Sequence[Firing], deferred: dict[Firing, str]
) -> dict[Firing, int]:
    names = {firing.identifier for firing in firings if missed_policy(revision, firing.identifier) is Missed.LATEST}
    last_sent = {row.identifier: row.last_due for row in tx.rows_among(_LAST_SENT, names)}
    in_order = {firing.identifier for firing in firings if _goes_in_order(revision, firing.identifier)}
    waits_since: dict[str, datetime] = {run.timer: run.wake_at for run in tx.rows_among(_WAITING, names | in_order)}
    arrived = {firing_key(firing) for firing in firings if firing.identifier in in_order}
    new = {}
    for firing in firings:
        name = firing.identifier
        run = NewRun(name, revision.find(name).step_of_firing, Origin.TIMED, firing.due_at, timer=name)
        run.hold = Hold.NEWER_FIRING
        if firing in deferred:
            run.retried_by = deferred[firing]
        elif seconds_of(firing.due_at) < (last_sent.get(name) or 0) <= tx.second:
            # The wait is inherited, or a queue that always lags would starve its timer.
            run.wake_at = waits_since.get(name, tx.now + _WAIT_FOR_NEWER)
        elif name in in_order and (name in waits_since or has_overtaken(tx, firing, arrived)):
            run.wake_at = waits_since.setdefault(name, tx.now + _WAIT_FOR_NEWER)
        if missed_policy(revision, name) is Missed.NONE and firing not in deferred:
            run.expires_at = _last_moment(revision, firing)
        new[firing] = run
    enqueue_or_fail(tx, revision, list(new.values()), skip=Check.SCHEMA)
    run_ids = {firing: run.id for firing, run in new.items()}
    assign_firings(tx, run_ids)
    return run_ids
