"""Reads what expressions are evaluated on: the workflow's fields, and the states and outputs of its steps."""

from collections.abc import Collection, Sequence

from sqlalchemy import select

from orchestrator.model.fields import Fields, from_json
from orchestrator.runs.records import fields_of
from orchestrator.store.queries import among
from orchestrator.workflows.configuration.expressions import FIELDS, STATES
from orchestrator.workflows.running.changes import Changes, StepOutputs
from orchestrator.workflows.running.records import Workflow
from orchestrator.workflows.tables import steps

_RESULTS = select(steps.c.id, steps.c.state, steps.c.outputs).where(among(steps.c.id))


def values_for(changes: Changes, wanted: Sequence[tuple[Workflow, Collection[int]]]) -> list[Fields]:
    """Each workflow comes with the positions of the steps to read."""
    step_ids = {workflow.execution_id + position for workflow, positions in wanted for position in positions}
    results: dict[int, tuple[str, StepOutputs]] = {
        step_id: (step.record.state.value, step.outputs)
        for step_id in step_ids
        if (step := changes.finished.get(step_id))
    }
    results |= {row.id: (row.state, row.outputs) for row in changes.tx.rows_among(_RESULTS, step_ids - results.keys())}
    stored = fields_of(changes.tx, {workflow.run_id for workflow, _ in wanted})
    fields = {run_id: from_json(document) for run_id, document in stored.items()}
    found = []
    for workflow, positions in wanted:
        defined = changes.definition_of(workflow).steps
        own = {defined[position].name: results[workflow.execution_id + position] for position in sorted(positions)}
        states = {name: state for name, (state, _) in own.items()}
        found.append(
            {name: outputs for name, (_, outputs) in own.items()} | {FIELDS: fields[workflow.run_id], STATES: states}
        )
    return found
