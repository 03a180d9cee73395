"""Keeps a workflow's runs as long as the workflow, and removes its records with its own run."""

from collections.abc import Sequence

from sqlalchemy import delete, exists, select

from orchestrator.runs.records import runs
from orchestrator.runs.run import Run
from orchestrator.store.queries import among
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.running.beginning import remove_workflows
from orchestrator.workflows.running.records import workflows_of
from orchestrator.workflows.tables import definitions, signals, workflows

_KEPT = select(runs.c.id).where(among(runs.c.id))
_FORGET_SIGNALS = delete(signals).where(among(signals.c.run_id))
_FORGET_UNUSED = delete(definitions).where(
    among(definitions.c.digest), ~exists().where(workflows.c.digest == definitions.c.digest)
)


def runs_in_use(tx: Transaction, old: Sequence[Run]) -> set[int]:
    """A workflow has a lower id than its steps, so it is pruned first, and they go in a later step or round."""
    kept = {row.id for row in tx.rows_among(_KEPT, {run.workflow_id for run in old if run.workflow_id})}
    return {run.id for run in old if run.workflow_id in kept}


def forget_workflows_of(tx: Transaction, pruned: Sequence[Run]) -> None:
    found = list(workflows_of(tx, [run.id for run in pruned]).values())
    remove_workflows(tx, found)
    tx.change_among(_FORGET_SIGNALS, [run.id for run in pruned])
    tx.change_among(_FORGET_UNUSED, {each.digest for each in found})
