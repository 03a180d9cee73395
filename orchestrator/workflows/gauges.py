"""The metrics of workflows."""

from sqlalchemy import func, select

from orchestrator.compiler.catalog import Catalog
from orchestrator.runs.records import runs
from orchestrator.store.database import Store
from orchestrator.workflows.configuration.action import workflow_of
from orchestrator.workflows.configuration.definitions import Kind
from orchestrator.workflows.running.records import AN_APPROVAL
from orchestrator.workflows.tables import steps, workflows

_WAITING = (
    select(runs.c.identifier, func.count().label("waiting"))
    .select_from(steps.join(workflows, workflows.c.execution_id == steps.c.execution_id))
    .where(steps.c.awaits == AN_APPROVAL, runs.c.id == workflows.c.run_id)
    .group_by(runs.c.identifier)
)


def gauges(store: Store, catalog: Catalog) -> list[tuple[str, str, dict[str, float]]]:
    """A workflow that has an approval counts 0 while none waits. One that an edit has removed counts while any does."""
    with store.read() as tx:
        counts: dict[str, float] = {
            name: 0
            for name, each in catalog.live(tx).orchestrations.items()
            if (action := workflow_of(each)) and any(step.kind is Kind.APPROVAL for step in action.definition.steps)
        }
        counts |= {row.identifier: row.waiting for row in tx.rows(_WAITING)}
    return [("waiting_approvals", "Approvals that wait for a person.", counts)]
