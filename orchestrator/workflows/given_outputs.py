"""Checks the outputs that a person gives for a step. Once the step has passed, a lack could no longer be mended."""

from collections.abc import Sequence

from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import Fields
from orchestrator.model.problems import Refusal, hint, quoted
from orchestrator.model.runs import Step
from orchestrator.runs.run import Run
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.configuration.definitions import APPROVAL_OUTPUTS, Definition, Kind
from orchestrator.workflows.running.records import definition_of, items_of_runs, workflows_of


def check_for_runs(tx: Transaction, revision: Revision, resolved: Sequence[Run], outputs: Fields) -> None:
    own = {run.root_id: run for run in resolved if run.workflow_id and not run.depth and run.step is Step.ACTION}
    found = workflows_of(tx, {run.workflow_id for run in own.values() if run.workflow_id})
    for item in (each for each in items_of_runs(tx, [each for each in own if each]) if not each.is_undo):
        run = own[item.run_id]
        workflow = found[run.workflow_id or 0]
        definition, position = definition_of(tx, workflow), item.step_id - workflow.execution_id
        check_for_step(revision, definition, position, outputs, f"run {run.id}", is_undoable=True)


def check_for_step(
    revision: Revision, definition: Definition, position: int, outputs: Fields, subject: str, *, is_undoable: bool
) -> None:
    step = definition.steps[position]
    target, needed = revision.orchestrations.get(step.starts), _read_of(revision, definition, position, is_undoable)
    if step.kind is Kind.SIGNAL or (target and target.has_undeclared_outputs):
        known = needed.intersection(target.output_names if target else ())
        expected = sorted(map(str, known | _read_by_expressions(definition, step.name)))
    else:
        declared = target.output_names if target else APPROVAL_OUTPUTS * (step.kind is Kind.APPROVAL)
        for name in (each for each in outputs if each not in declared and (target or not step.starts)):
            raise Refusal(
                f'the step "{step.name}" has no output {quoted(name)}{hint(name, declared)}; nothing was changed'
            )
        expected = [name for name in declared if name in needed]
    if lacking := [name for name in expected if name not in outputs]:
        way_out = f"give --output {lacking[0]}=VALUE, or null in --outputs-json if there is none"
        raise Refusal(f"the workflow of {subject} goes on with its output {' and '.join(lacking)}; {way_out}")


def _read_by_expressions(definition: Definition, step: str) -> set[str]:
    expressions = [*definition.output_expressions, *(each for other in definition.steps for each in other.expressions)]
    return {read[1] for each in expressions for read in each.reads if read[0] == step and read[1:]}


def _read_of(revision: Revision, definition: Definition, position: int, is_undoable: bool) -> set[object]:
    """Returns the names by which expressions, later steps and its undo read the outputs of this step."""
    step = definition.steps[position]
    names: set[object] = {other.match for other in definition.steps if position in other.after}
    names |= _read_by_expressions(definition, step.name)
    readers = [(other.starts, dict(other.fields)) for other in definition.steps if position in other.after]
    for identifier, set_otherwise in [*readers, *([(step.undo, {})] if step.undo and is_undoable else [])]:
        compiled = revision.orchestrations.get(identifier)
        paths = (each.field for each in compiled.fields_of_request if not each.has_default) if compiled else ()
        names |= {
            path[path[0] == step.name and len(path) > 1] for path in paths if path and path[0] not in set_otherwise
        }
    return names
