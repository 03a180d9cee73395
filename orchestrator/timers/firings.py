"""Turns firings into runs, by their timers' policies for `missed` and `overlap`."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from sqlalchemy import delete, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.compiler.schedule_settings import Missed, Overlap
from orchestrator.model.messages import Firing
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Hold, Origin, State
from orchestrator.runs.cancelling import cancel_runs
from orchestrator.runs.endings import end_runs, runs_by_id
from orchestrator.runs.enqueue import create_runs
from orchestrator.runs.idempotency import assign_firings, find_keys, firing_key, has_overtaken
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.overlap import (
    a_run_under_way,
    busy_timers,
    has_a_firing_under_way,
    release_firings,
    runs_under_way,
)
from orchestrator.schedule.local_time import instant_at, seconds_of
from orchestrator.store.queries import among, fixed
from orchestrator.store.records import RUNS
from orchestrator.store.tables import deferrals, runs, timers
from orchestrator.store.transaction import Row, Transaction
from orchestrator.timers.missed import drop_firings

GRACE = timedelta(minutes=1)
"""How late a firing may be under `missed` = `none`."""

# A pile of firings arrives in portions. One waits this long for others that are known to be sent.
_WAIT_FOR_NEWER = timedelta(seconds=5)

_LAST_SENT = select(timers.c.identifier, timers.c.last_due).where(among(timers.c.identifier))
_UNTRIED = RUNS.where(
    among(runs.c.timer),
    runs.c.state == fixed(State.QUEUED),
    runs.c.origin == fixed(Origin.TIMED),
    runs.c.attempts == 0,
    runs.c.retried_by.is_(None),
).order_by(runs.c.due_at)
_WAITING = select(runs.c.timer, runs.c.wake_at).where(
    among(runs.c.timer),
    runs.c.state == fixed(State.QUEUED),
    runs.c.hold == fixed(Hold.NEWER_FIRING),
    runs.c.wake_at.is_not(None),
)
_SENT_DEFERRED = select(deferrals).where(deferrals.c.wake_at.is_(None))
_FORGET_DEFERRED = delete(deferrals).where(among(deferrals.c.id))
_HOLD = update(runs).where(among(runs.c.id)).values(wake_at=None)


def admit_firings(tx: Transaction, revision: Revision, firings: Sequence[Firing]) -> dict[Firing, int | Refusal]:
    """For each, the run that answers for it, new or old, or else why there is none."""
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
    """Those that a person has deferred, and who. Such a firing is neither late nor outdated."""
    sent = {Firing(row.identifier, instant_at(row.due)): row for row in tx.rows(_SENT_DEFERRED)}
    taken = {firing: sent[firing] for firing in firings if firing in sent}
    tx.change_among(_FORGET_DEFERRED, [row.id for row in taken.values()])
    return {firing: row.deferred_by for firing, row in taken.items()}


def _last_moment(revision: Revision, firing: Firing) -> datetime:
    return firing.due_at + revision.timers[firing.identifier].delay + GRACE


def _is_missed(tx: Transaction, revision: Revision, firing: Firing, newest: Firing) -> bool:
    policy = _missed(revision, firing.identifier)
    return (policy is Missed.LATEST and firing != newest) or (
        policy is Missed.NONE and tx.now > _last_moment(revision, firing)
    )


def _missed(revision: Revision, identifier: str) -> Missed:
    timer = revision.timers.get(identifier)
    return timer.missed if timer else Missed.ALL


def _goes_in_order(revision: Revision, identifier: str) -> bool:
    timer = revision.timers.get(identifier)
    return bool(timer and timer.missed is Missed.ALL and timer.overlap is not Overlap.ALLOW)


def _create(
    tx: Transaction, revision: Revision, firings: Sequence[Firing], deferred: dict[Firing, str]
) -> dict[Firing, int]:
    names = {firing.identifier for firing in firings if _missed(revision, firing.identifier) is Missed.LATEST}
    last_sent = {row.identifier: row.last_due for row in tx.rows_among(_LAST_SENT, names)}
    in_order = {firing.identifier for firing in firings if _goes_in_order(revision, firing.identifier)}
    waits_since: dict[str, datetime] = {run.timer: run.wake_at for run in tx.rows_among(_WAITING, names | in_order)}
    arrived = {firing_key(firing) for firing in firings if firing.identifier in in_order}
    new = {}
    for firing in firings:
        name = firing.identifier
        run = NewRun(
            tx.next_run_id(), name, revision.find(name).step_of_firing, Origin.TIMED, firing.due_at, timer=name
        )
        run.hold = Hold.NEWER_FIRING
        if firing in deferred:
            run.retried_by = deferred[firing]
        elif seconds_of(firing.due_at) < (last_sent.get(name) or 0) <= tx.second:
            # The wait is inherited, or a queue that always lags would starve its timer.
            run.wake_at = waits_since.get(name, tx.now + _WAIT_FOR_NEWER)
        elif name in in_order and (name in waits_since or has_overtaken(tx, firing, arrived)):
            run.wake_at = waits_since.setdefault(name, tx.now + _WAIT_FOR_NEWER)
        if _missed(revision, name) is Missed.NONE and firing not in deferred:
            run.expires_at = _last_moment(revision, firing)
        new[firing] = run
    create_runs(tx, revision, list(new.values()))
    run_ids = {firing: run.id for firing, run in new.items()}
    assign_firings(tx, run_ids)
    keep_latest(tx, revision, names)
    due_now = runs_by_id(tx, [run.id for run in new.values() if run.wake_at is None])
    apply_overlap(tx, revision, [run for run in due_now if run.state == State.QUEUED])
    return run_ids


def keep_latest(tx: Transaction, revision: Revision, names: Collection[str]) -> None:
    """Of the firings of each timer that still wait, only the newest stays, if its policy is `latest`."""
    waiting = tx.rows_among(_UNTRIED, [name for name in names if _missed(revision, name) is Missed.LATEST])
    newest = {run.timer: run for run in waiting}
    endings = []
    for run in waiting:
        if run is not newest[run.timer]:
            cause = "the previous firing was still under way" if run.hold == Hold.OVERLAP else run.reason
            reason = f"missed: a newer firing, run {newest[run.timer].id}, came while it waited"
            endings.append((run, Outcome(State.SKIPPED, f"{reason} ({cause})" if cause else reason)))
    end_runs(tx, revision, endings)


def _is_overlapped(tx: Transaction, revision: Revision, run: Row) -> bool:
    """A deferred firing waits its turn, as does one behind a backfill or behind others that are being made up for."""
    keeps_all = _missed(revision, run.timer) is Missed.ALL
    return not run.retried_by and has_a_firing_under_way(tx, run.timer, only_if_begun=keeps_all)


def apply_overlap(tx: Transaction, revision: Revision, firings: Sequence[Row]) -> None:
    """Decides for runs of firings that are due to go."""
    busy = busy_timers(tx, {run.timer for run in firings})
    free, held, skipped = [], [], []
    for run in sorted(firings, key=lambda each: each.due_at):
        timer = revision.timers.get(run.timer)
        policy = timer.overlap if timer else Overlap.ALLOW
        if policy is Overlap.ALLOW or (policy is Overlap.SKIP and run.timer not in busy):
            free.append(run.id)
            busy.add(run.timer)
        elif policy is Overlap.SKIP and _is_overlapped(tx, revision, run):
            skipped.append(run)
        else:
            held.append(run)
            if policy is Overlap.CANCEL and run.timer in busy and not run.retried_by:
                cancel_runs(
                    tx, revision, runs_by_id(tx, runs_under_way(tx, run.timer)), f"run {run.id}, a newer firing"
                )
    tx.change_among(_HOLD, free, hold=None)
    tx.change_among(_HOLD, [run.id for run in held], hold=Hold.OVERLAP)
    overlapped = "overlapped: run {} was still under way"
    end_runs(
        tx,
        revision,
        [(run, Outcome(State.SKIPPED, overlapped.format(a_run_under_way(tx, run.timer)))) for run in skipped],
    )
    if held:
        release_firings(tx, {run.timer for run in held})
