"""Keeps a plain `retry` from running a job that its batch has gone past, or a slice that has another run."""

from collections.abc import Collection, Sequence

from sqlalchemy import select

from orchestrator.batches.days import open_day_of
from orchestrator.batches.executions import JOBS, execution_of, is_removed, repeats
from orchestrator.batches.states import Phase
from orchestrator.store.queries import among
from orchestrator.store.tables import batch_jobs, slices
from orchestrator.store.transaction import Row, Transaction

_OF_SLICES = select(slices.c.run_id).where(among(slices.c.run_id))
_OF_RUNS = JOBS.where(among(batch_jobs.c.run_id))


def jobs_of_trees(tx: Transaction, trees: Collection[int]) -> dict[int, Row]:
    return {job.run_id: job for job in tx.rows_among(_OF_RUNS, trees)}


def why_not_retried(tx: Transaction, chosen: Sequence[Row]) -> dict[int, str]:
    """By run, for those that may not be."""
    jobs = jobs_of_trees(tx, {run.tree for run in chosen if run.tree})
    sliced = {row.run_id for row in tx.rows_among(_OF_SLICES, {run.tree for run in chosen if run.tree})}
    reasons = {run.id: _why_not(tx, jobs.get(run.tree)) for run in chosen if run.tree and run.tree not in sliced}
    return {run_id: why for run_id, why in reasons.items() if why}


def _why_not(tx: Transaction, job: "Row | None") -> str | None:
    if job is None:
        return "it was withdrawn, and another run does its batch job or its slice"
    if job.skipped_by:
        return f"its job {job.name} is skipped; `orchestrator batch release-skip {job.batch} {job.name}` comes first"
    return why_out_of_reach(tx, job)


def why_out_of_reach(tx: Transaction, job: Row) -> str | None:
    if job.phase == Phase.RUNNING:
        return None
    if job.phase != Phase.LOADED:
        return f"the flow of {job.name} is {job.phase}"
    if repeats(job) and is_removed(execution_of(tx, job)):
        return f"the flow of {job.name} was removed from the day"
    day = open_day_of(tx, job.batch)
    return None if day and day.business_date == job.business_date else f"the day {job.business_date} is closed"
