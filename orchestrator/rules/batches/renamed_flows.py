"""Recognises the passes that a flow's jobs had before an edit renamed or moved them."""

from collections.abc import Sequence

from orchestrator.rules.batches.executions import former_paths_of, jobs_in, path_of
from orchestrator.store.transaction import Row, Transaction


def former_jobs(tx: Transaction, execution: Row, others: Sequence[Row]) -> list[Row]:
    """The jobs of the other executions that have since become this one's."""
    if not (paths := set(former_paths_of(execution))):
        return []
    return [job for job in jobs_in(tx, [each.id for each in others]) if path_of(job) in paths]
