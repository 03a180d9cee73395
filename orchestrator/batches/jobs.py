"""Moves through a flow's graph. Each job counts its blockers, so a step costs only what it touches."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import Integer, bindparam, select, update

from orchestrator.batches.announcing import announce_ends, announce_errors
from orchestrator.batches.executions import CHANGE_JOBS, JOBS, complete_if_run_by_hand, signal_of
from orchestrator.batches.launching import launch
from orchestrator.batches.states import CycleKind, Phase
from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import Fields
from orchestrator.model.runs import State
from orchestrator.runs.trees import trees_of
from orchestrator.store.queries import among
from orchestrator.store.tables import batch_days
from orchestrator.store.tables import batch_jobs as jobs
from orchestrator.store.transaction import Row, Transaction

ON_ERROR = "skip_on_error"
_UNBLOCKED = JOBS.where(among(jobs.c.id), jobs.c.blockers == 0, jobs.c.passed_at.is_(None))
_OF_RUNS = JOBS.where(among(jobs.c.run_id), jobs.c.succeeded_at.is_(None), jobs.c.skipped_by.is_(None))
_CHANGE_ONE = update(jobs).where(jobs.c.id == bindparam("job"))
_SHIFT_BLOCKERS = _CHANGE_ONE.values(blockers=jobs.c.blockers + bindparam("by", type_=Integer))
_WAKE = update(jobs).where(among(jobs.c.awaits)).values(awaits=None).returning(jobs.c.id)
_PASSED = select(jobs.c.signal).where(among(jobs.c.signal), jobs.c.passed_at.is_not(None))


def note_endings(tx: Transaction, revision: Revision, stirred: Mapping[int, Fields | None]) -> None:
    open_jobs = tx.rows_among(_OF_RUNS, stirred)
    trees = trees_of(tx, [job.run_id for job in open_jobs])
    tx.change_each(_CHANGE_ONE, [{"job": job.id, "outputs": out} for job in open_jobs if (out := stirred[job.run_id])])
    succeeded, skipped, failed = [], [], []
    for job in open_jobs:
        tree = trees[job.run_id]
        if tree.state is State.SUCCEEDED:
            succeeded.append(job.id)
        elif tree.state is State.FAILED and job.skip_on_error and not tree.run.cancelled_by:
            skipped.append(job.id)
        elif not tree.is_under_way:
            failed.append(job)
            tx.note("batch.job_failed", logging.WARNING, batch=job.batch, job=job.name, run=tree.run.id)
    tx.change_among(CHANGE_JOBS, succeeded, succeeded_at=tx.now)
    tx.change_among(CHANGE_JOBS, skipped, skipped_by=ON_ERROR)
    for batch, business_date in {(job.batch, job.business_date) for job in failed if job.kind == CycleKind.NIGHTLY}:
        tx.change(update(batch_days).filter_by(batch=batch, business_date=business_date), had_failure=True)
    announce_errors(tx, revision, failed)
    consider(tx, revision, [*succeeded, *skipped])


def consider(tx: Transaction, revision: Revision, job_ids: Collection[int]) -> None:
    """Starts those that may start, passes those that are over, and goes on to whatever that frees."""
    while found := sorted(tx.rows_among(_UNBLOCKED, job_ids), key=lambda job: job.id):
        launch(tx, revision, _with_needs_met(tx, [job for job in found if _is_due(job)]))
        # A person who skips a job waives what it needs from other flows. The calendar does not.
        disabled = _with_needs_met(tx, [job for job in found if job.disabled and not job.skipped_by])
        job_ids = _pass(tx, revision, [job for job in found if job.succeeded_at or job.skipped_by] + disabled)


def is_over(job: Row) -> bool:
    return bool(job.succeeded_at or job.skipped_by or job.disabled)


def missing_events(job: Row) -> list[str]:
    return [name for name in job.events or () if name not in (job.arrived or ())]


def signals_needed_by(job: Row) -> list[str]:
    return [signal_of(job.business_date, path) for path in job.needs or ()]


def signals_given(tx: Transaction, signals: Collection[str]) -> set[str]:
    return {row.signal for row in tx.rows_among(_PASSED, signals)}


def _is_due(job: Row) -> bool:
    return job.phase == Phase.RUNNING and not (is_over(job) or job.run_id or job.held_by or missing_events(job))


def _with_needs_met(tx: Transaction, due: Sequence[Row]) -> list[Row]:
    given = signals_given(tx, {signal for job in due for signal in signals_needed_by(job)})
    lacks = {job.id: signal for job in due for signal in signals_needed_by(job) if signal not in given}
    tx.change_each(_CHANGE_ONE, [{"job": job_id, "awaits": signal} for job_id, signal in lacks.items()])
    return [job for job in due if job.id not in lacks]


def _pass(tx: Transaction, revision: Revision, over: Sequence[Row]) -> set[int]:
    tx.change_among(CHANGE_JOBS, [job.id for job in over], passed_at=tx.now)
    announce_ends(tx, revision, over)
    complete_if_run_by_hand(tx, over)
    awake = {row.id for row in tx.rows_among(_WAKE, [job.signal for job in over])}
    return awake | _shift_blockers(tx, over, -1)


def _shift_blockers(tx: Transaction, before: Sequence[Row], direction: int) -> set[int]:
    counts = Counter(job.execution_id + position for job in before for position in job.followers)
    tx.change_each(_SHIFT_BLOCKERS, [{"job": job_id, "by": direction * count} for job_id, count in counts.items()])
    return set(counts)


def take_back_passes(tx: Transaction, passed: Sequence[Row]) -> None:
    tx.change_among(CHANGE_JOBS, [job.id for job in passed], passed_at=None, announced_at=None)
    _shift_blockers(tx, passed, 1)
