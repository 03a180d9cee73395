"""Brings the jobs that have not begun in line with the switches, whether a person or an edit has set them."""

from collections.abc import Sequence

from sqlalchemy import bindparam, update

from orchestrator.batches.announcing import announce_ends
from orchestrator.batches.configuration.plans import batch_plans
from orchestrator.batches.executions import (
    JOBS,
    jobs_by_execution,
    path_of,
    resting_executions,
    running_executions,
)
from orchestrator.batches.jobs import consider
from orchestrator.batches.reopening import Reopening, withdraw
from orchestrator.batches.states import Phase
from orchestrator.batches.switches import Switches, is_switched_off, switched_off_in
from orchestrator.compiler.revision import Revision
from orchestrator.runs.trees import trees_of
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.tables import steps as jobs

_CHANGE_ONE = update(jobs).where(jobs.c.id == bindparam("job"))
_SKIPPED_AND_PASSED = JOBS.where(among(jobs.c.id), jobs.c.skipped_by.is_not(None), jobs.c.passed_at.is_not(None))


def apply_switches(tx: Transaction, revision: Revision, batch: str, day: "Row | None") -> list[Row]:
    """Applies the switches to the open day and to flows that are still running. Returns the jobs that changed."""
    loaded = [each for each in resting_executions(tx, day) if each.phase == Phase.LOADED] if day else []
    return apply_switches_to(tx, revision, batch, [*loaded, *running_executions(tx, batch)])


def apply_switches_to(tx: Transaction, revision: Revision, batch: str, executions: Sequence[Row]) -> list[Row]:
    if batch not in batch_plans(revision):
        return []
    switches = Switches(tx, batch_plans(revision)[batch])
    found: list[Row] = []
    reasons: dict[int, str | None] = {}
    for execution, its_jobs in jobs_by_execution(tx, sorted(executions, key=lambda each: each.id)):
        switched_off = switched_off_in(execution, its_jobs)
        reasons |= {job.id: switches.why_disabled_now(path_of(job), job, switched_off) for job in its_jobs}
        found += its_jobs
    changing = [job for job in found if reasons[job.id] != job.disabled]
    trees = trees_of(tx, [job.run_id for job in changing if job.run_id])
    unsent = {first for first, tree in trees.items() if tree.can_be_withdrawn and not tree.run.attempts}
    changing = [job for job in changing if not job.run_id or job.run_id in unsent]
    queued = [(job, trees[job.run_id]) for job in changing if job.run_id]
    withdraw(tx, revision, queued, "its job was disabled")

    # A job that is also skipped keeps its pass.
    returning = [job for job in changing if is_switched_off(job.disabled) and not (reasons[job.id] or job.skipped_by)]
    reopening = Reopening(tx, returning)
    for job in returning:
        if why := reopening.too_late.get(job.id):
            reasons[job.id] = f"it was enabled too late for this pass: {why}"
    in_time = [job.id for job in returning if not reasons[job.id]]
    affected = reopening.put_back(revision, in_time, "a job before it was enabled")

    tx.change_each(_CHANGE_ONE, [{"job": job.id, "disabled": reasons[job.id]} for job in changing])
    changed = [job for job in changing if bool(reasons[job.id]) != bool(job.disabled)]
    announce_ends(tx, revision, tx.rows_among(_SKIPPED_AND_PASSED, [job.id for job in changed]))
    consider(tx, revision, {*affected, *(job.id for job in changed)})
    return changed
