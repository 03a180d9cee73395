"""The workflows and steps that one transaction changes. It reads each once, and writes them in groups."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
from sqlalchemy import bindparam, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import Fields
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.run import Run
from orchestrator.store.queries import among
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.configuration.definitions import Definition, StepDefinition, StepState
from orchestrator.workflows.engine import unblock_followers
from orchestrator.workflows.running.records import (
    WORKFLOWS,
    Item,
    Phase,
    StepRecord,
    Workflow,
    as_records,
    definition_of,
    steps_by_id,
    workflows_of,
)
from orchestrator.workflows.tables import items, steps, workflows

_BY_EXECUTION = WORKFLOWS.where(among(workflows.c.execution_id))
_SAVE_WORKFLOW = update(workflows).where(workflows.c.run_id == bindparam("run"))
_SAVE_STEP = update(steps).where(steps.c.id == bindparam("step"))
_SAVE_ITEM = update(items).where(items.c.step_id == bindparam("step"), items.c.position == bindparam("item"))
_CHANGING = StepRecord.__struct_fields__[StepRecord.__struct_fields__.index("state") :]

StepOutputs = Fields | list[Fields | None] | None


@dataclass(slots=True)
class OpenStep:
    """A step that is being changed. One that has passed is never opened again."""

    record: StepRecord
    workflow: Workflow
    definition: StepDefinition
    new_items: list[Item] = field(default_factory=list)
    """It has just begun, and these are not stored yet."""
    shared_fields: Fields | None = None
    """They are given with `new_items`."""
    outputs: StepOutputs = None


class Changes:
    def __init__(self, tx: Transaction, revision: Revision) -> None:
        self.tx = tx
        self.revision = revision
        self.steps: dict[int, OpenStep] = {}
        self.unblocked: set[int] = set()
        """Steps that may be able to start."""
        self.to_review: dict[int, Workflow] = {}
        """Workflows that may have to stop, to undo or to end, by run."""
        self.to_withdraw: set[int] = set()
        """The runs of those whose unfinished steps have yet to be withdrawn or cancelled."""
        self.finished: dict[int, OpenStep] = {}
        """The steps that have passed in this transaction, whose outputs need not be read again."""
        self._workflows: dict[int, Workflow] = {}
        self._as_stored: dict[int, tuple[object, ...]] = {}
        self._runs: dict[int, Run] = {}

    # Reading

    def workflows_of(self, run_ids: Collection[int]) -> dict[int, Workflow]:
        return {run_id: self.take(each) for run_id, each in workflows_of(self.tx, run_ids).items()}

    def take(self, workflow: Workflow) -> Workflow:
        """Takes a workflow as it is stored. Returns the one copy of it that is changed and saved."""
        if workflow.execution_id not in self._workflows:
            self._workflows[workflow.execution_id] = workflow
            self._as_stored[workflow.execution_id] = msgspec.structs.astuple(workflow)
        return self._workflows[workflow.execution_id]

    def forget(self, workflow: Workflow) -> None:
        """Its graph has been removed, and the ids of its steps may be given out again."""
        del self._workflows[workflow.execution_id]
        self.finished = {key: step for key, step in self.finished.items() if step.workflow is not workflow}

    def workflows_with(self, execution_ids: set[int]) -> list[Workflow]:
        for workflow in as_records(Workflow, self.tx.rows_among(_BY_EXECUTION, execution_ids - self._workflows.keys())):
            self.take(workflow)
        return [self._workflows[each] for each in execution_ids if each in self._workflows]

    def open(self, records: Sequence[StepRecord]) -> list[OpenStep]:
        self.workflows_with({record.execution_id for record in records})
        for record in (each for each in records if each.id not in self.steps):
            workflow = self._workflows[record.execution_id]
            self.steps[record.id] = OpenStep(record, workflow, self.definition_of(workflow).steps[record.position])
        return [self.steps[record.id] for record in records]

    def open_by_id(self, step_ids: Collection[int]) -> dict[int, OpenStep]:
        self.open(steps_by_id(self.tx, set(step_ids) - self.steps.keys()))
        return {step_id: self.steps[step_id] for step_id in step_ids}

    def definition_of(self, workflow: Workflow) -> Definition:
        return definition_of(self.tx, workflow)

    def know_runs(self, found: Sequence[Run]) -> None:
        self._runs |= {run.id: run for run in found}

    def runs_of(self, chosen: Iterable[Workflow]) -> dict[int, Run]:
        """Returns at least their runs, as they were when first asked for."""
        missing = {each.run_id for each in chosen} - self._runs.keys()
        self.know_runs(runs_by_id(self.tx, missing))
        return self._runs

    # Changing

    def review(self, workflow: Workflow) -> None:
        self.to_review[workflow.run_id] = workflow

    def stop(self, workflow: Workflow, failure: str | None = None) -> None:
        """From now on nothing new starts in it. Its first failure is the one that it reports."""
        workflow.failure = workflow.failure or failure
        if workflow.phase is Phase.RUNNING or (workflow.phase is Phase.STOPPING and workflow.cancelled_by):
            workflow.phase = Phase.STOPPING
            self.to_withdraw.add(workflow.run_id)
            self.review(workflow)

    def end_step(self, step: OpenStep, state: StepState, reason: str | None, outputs: StepOutputs = None) -> None:
        record, may_fail = step.record, step.definition.may_fail
        record.state, record.reason, record.ended_at, record.wake_at = state, reason, self.tx.now, None
        record.stop_asking()
        if state in (StepState.SUCCEEDED, StepState.SKIPPED) or (state is StepState.FAILED and may_fail):
            record.passed_at = self.tx.now
        elif state is StepState.FAILED:
            self.stop(step.workflow, f'step "{record.name}" failed: {reason}')
        step.outputs = outputs

    # Writing

    def save_items(self, changed: Sequence[Item]) -> None:
        rows = [
            {"step": each.step_id, "item": each.position, "state": each.state.value, "reason": each.reason}
            | {"run_id": each.run_id, "outputs": each.outputs, "undo_order": each.undo_order}
            for each in changed
        ]
        self.tx.change_each(_SAVE_ITEM, rows)

    def save_steps(self) -> None:
        """Writes the open steps, and notes what follows from those that have passed."""
        opened, self.steps = list(self.steps.values()), {}
        rows = [
            {"step": step.record.id, "outputs": step.outputs} | {name: getattr(step.record, name) for name in _CHANGING}
            for step in opened
        ]
        self.tx.change_each(_SAVE_STEP, rows)
        passed = [step for step in opened if step.record.passed_at]
        self.finished |= {step.record.id: step for step in passed}
        self.unblocked |= unblock_followers(self.tx, [step.record for step in passed])
        for step in opened:
            if step.workflow.phase is not Phase.RUNNING or (step.record.passed_at and not step.record.followers):
                self.review(step.workflow)

    def save_workflows(self) -> None:
        changed = [
            each for key, each in self._workflows.items() if msgspec.structs.astuple(each) != self._as_stored[key]
        ]
        rows = [
            {"run": each.run_id} | {name: getattr(each, name) for name in each.__struct_fields__[2:]}
            for each in changed
        ]
        self.tx.change_each(_SAVE_WORKFLOW, rows)
        self._as_stored |= {each.execution_id: msgspec.structs.astuple(each) for each in changed}
