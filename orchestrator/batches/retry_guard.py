"""Keeps a plain `retry` from running a job that its batch has gone past."""

from collections.abc import Sequence

from orchestrator.batches.days import open_day_of
from orchestrator.batches.executions import execution_of, is_removed, jobs_of_trees, repeats
from orchestrator.batches.states import Phase
from orchestrator.model.runs import Origin
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.run import Run
from orchestrator.store.transaction import Row, Transaction


def why_not_retried(tx: Transaction, chosen: Sequence[Run]) -> dict[int, str]:
    """Returns the reason, by run, for those that may not be."""
    jobs = jobs_of_trees(tx, chosen)
    others = [run for run in chosen if run.id not in jobs]
    roots = runs_by_id(tx, {run.root_id for run in others if run.root_id})
    withdrawn = {root.id for root in roots if root.origin is Origin.SCHEDULED}
    reasons = {
        run.id: "it was withdrawn, and another run does its batch job" for run in others if run.root_id in withdrawn
    }
    return reasons | {run_id: why for run_id, job in jobs.items() if (why := _why_not(tx, job))}


def _why_not(tx: Transaction, job: Row) -> str | None:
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
