"""Applies a timer's `missed` and `overlap` to the runs of its firings."""

from collections.abc import Collection, Sequence

from sqlalchemy import update

from orchestrator.compiler.revision import Revision
from orchestrator.compiler.schedule_settings import Missed, Overlap
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Hold, Origin, State
from orchestrator.runs.cancelling import cancel_runs
from orchestrator.runs.endings import end_runs
from orchestrator.runs.overlap import (
    active_runs,
    an_active_run,
    busy_timers,
    has_an_active_firing,
    hold_for_overlap,
    release_firings,
)
from orchestrator.runs.records import RUNS, as_runs
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction

_UNTRIED = RUNS.where(
    among(runs.c.timer),
    runs.c.state == fixed(State.QUEUED),
    runs.c.origin == fixed(Origin.TIMED),
    runs.c.attempts == 0,
    runs.c.retried_by.is_(None),
).order_by(runs.c.due_at)
_HOLD = update(runs).where(among(runs.c.id)).values(wake_at=None)
EARLIER_FIRING = "the previous firing was still running"


def missed_policy(revision: Revision, identifier: str) -> Missed:
    timer = revision.timers.get(identifier)
    return timer.missed if timer else Missed.ALL


def keep_latest(tx: Transaction, revision: Revision, names: Collection[str]) -> None:
    """Of the firings of each timer that still wait, only the newest stays, if its policy is `latest`."""
    waiting = as_runs(
        tx.rows_among(_UNTRIED, [name for name in names if missed_policy(revision, name) is Missed.LATEST])
    )
    newest = {run.timer: run for run in waiting}
    endings = []
    for run in waiting:
        if run is not newest[run.timer]:
            cause = EARLIER_FIRING if run.hold is Hold.OVERLAP else run.reason
            reason = f"missed: a newer firing, run {newest[run.timer].id}, came while it waited"
            endings.append((run, Outcome(State.SKIPPED, f"{reason} ({cause})" if cause else reason)))
    end_runs(tx, revision, endings)


def apply_overlap(tx: Transaction, revision: Revision, firings: Sequence[Run]) -> None:
    """Decides for runs of firings that are due to go."""
    busy = busy_timers(tx, firings)
    free, held, skipped = [], [], []
    for run in sorted(firings, key=lambda each: each.due_at):
        name = run.timer or ""
        policy = revision.timers[name].overlap if name in revision.timers else Overlap.ALLOW
        if policy is Overlap.ALLOW or (policy is Overlap.SKIP and name not in busy):
            free.append(run.id)
            busy.add(name)
        elif policy is Overlap.SKIP and _is_overlapped(tx, revision, run, name):
            skipped.append(run)
        else:
            held.append(run)
            if policy is Overlap.CANCEL and name in busy and not run.retried_by:
                cancel_runs(tx, revision, active_runs(tx, name), f"run {run.id}, a newer firing", is_replaced=True)
    tx.change_among(_HOLD, free, hold=None)
    tx.change_among(_HOLD, [run.id for run in held], hold=Hold.OVERLAP)
    reasons = (f"overlapped: run {an_active_run(tx, run.timer)} was still running" for run in skipped)
    end_runs(tx, revision, [(run, Outcome(State.SKIPPED, why)) for run, why in zip(skipped, reasons, strict=True)])
    if held:
        release_firings(tx, {run.timer or "" for run in held})


def wait_for_turn(tx: Transaction, revision: Revision, queued: Sequence[Run]) -> None:
    """Makes retries and backfills go one firing at a time, unless their timer allows overlap."""
    timers = ((run, each.timer) for run in queued if (each := revision.orchestrations.get(run.timer or "")))
    hold_for_overlap(tx, [run for run, timer in timers if timer and timer.overlap is not Overlap.ALLOW])


def _is_overlapped(tx: Transaction, revision: Revision, run: Run, timer: str) -> bool:
    """A deferred firing waits its turn, as does one behind a backfill or behind others that are being made up for."""
    keeps_all = missed_policy(revision, timer) is Missed.ALL
    return not run.retried_by and has_an_active_firing(tx, timer, only_if_begun=keeps_all)
