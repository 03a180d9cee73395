"""Recognises the passes that a flow made before an edit renamed it. They are known by the names of their jobs."""

from collections.abc import Sequence

from orchestrator.rules.batches.executions import flow_path, is_removed, jobs_by_execution, jobs_in
from orchestrator.store.transaction import Row, Transaction


def under_former_names(tx: Transaction, execution: Row, others: Sequence[Row], latest: Sequence[Row]) -> list[Row]:
    """Those of the others whose flow is no longer among the day's latest, and has a job that this one has."""
    present = {flow_path(each) for each in latest if not is_removed(each)} | {flow_path(execution)}
    if not (former := [each for each in others if flow_path(each) not in present]):
        return []
    names = {job.name for job in jobs_in(tx, [execution.id])}
    return [each for each, jobs in jobs_by_execution(tx, former) if any(job.name in names for job in jobs)]
