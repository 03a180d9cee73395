"""Starts the steps whose turn has come."""

import logging
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import delete, select

from orchestrator.model.alarms import Alarm
from orchestrator.model.fields import Fields
from orchestrator.model.problems import Refusal, quoted
from orchestrator.runs.incidents import about_run, report
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.configuration.definitions import Kind, StepState
from orchestrator.workflows.configuration.expressions import compile_expression
from orchestrator.workflows.engine import Policy
from orchestrator.workflows.running.changes import Changes, OpenStep
from orchestrator.workflows.running.inputs import fields_and_items, fields_before, question_of, signal_key
from orchestrator.workflows.running.records import AN_APPROVAL, STEPS, Item, Phase, StepRecord, Workflow, as_records
from orchestrator.workflows.running.values import values_for
from orchestrator.workflows.tables import signals, steps

_KEPT_SIGNALS = select(signals).where(among(signals.c.run_id))
_FOR_THE_ENGINE = ("succeeded_at", "skipped_by", "disabled", "run_id", "held_by", "events")


def why_impossible(tx: Transaction, workflow: Workflow, error: Exception) -> str:
    """An unexpected error's text may hold a secret, so only its type is told."""
    if isinstance(error, Refusal):
        return str(error)
    tx.note("run.not_handled", logging.ERROR, run=workflow.run_id, exception=type(error).__name__)
    return f"an internal error ({type(error).__name__}) kept its values from being worked out"


class WorkflowSteps(Policy):
    """A step may be skipped, wait, or start many runs. After a failure, nothing new starts in any branch."""

    name = "workflow"
    rows = STEPS.add_columns(*(steps.c[each] for each in _FOR_THE_ENGINE))

    def __init__(self, changes: Changes) -> None:
        super().__init__(changes.tx, changes.revision)
        self._changes = changes

    def may_start(self, step: Row) -> bool:
        return bool(step.state == StepState.PENDING)

    def start(self, due: Sequence[Row]) -> None:
        changes = self._changes
        opened = [step for step in changes.open(as_records(StepRecord, due)) if step.workflow.phase is Phase.RUNNING]
        wanted = [(step.workflow, self._positions_read_by(step)) for step in opened]
        for step, values in zip(opened, values_for(changes, wanted), strict=True):
            if step.workflow.phase is Phase.RUNNING:
                try:
                    self._start(step, values)
                except Exception as error:  # It writes nothing, and one run's values must not stall all workflows.
                    changes.end_step(step, StepState.FAILED, why_impossible(self.tx, step.workflow, error))
        waiting = [step for step in opened if step.record.state is StepState.WAITING]
        waiting = [step for step in waiting if step.workflow.phase is Phase.RUNNING]
        self._ask([step for step in waiting if step.definition.kind is Kind.APPROVAL])
        self._hand_over_signals([step for step in waiting if step.definition.kind is Kind.SIGNAL])

    def _positions_read_by(self, step: OpenStep) -> set[int]:
        definition = self._changes.definition_of(step.workflow)
        return {
            *step.definition.after,
            *definition.positions_read_by(step.definition.expressions, step.record.position),
        }

    def _start(self, step: OpenStep, values: Fields) -> None:
        record, defined, definition = step.record, step.definition, self._changes.definition_of(step.workflow)
        if defined.when and not compile_expression(defined.when).holds_in(values):
            self._changes.end_step(step, StepState.SKIPPED, f"{quoted(defined.when)} is false")
            return
        # A wait for a time does not begin again when its workflow is retried.
        record.started_at = (defined.kind is Kind.DELAY and record.started_at) or self.tx.now
        if defined.kind is Kind.STEP:
            names = (self.revision.current_name(name) for name in (defined.starts, defined.undo) if name)
            targets = [self.revision.orchestrations.get(name) for name in names]
            step.shared_fields, own = fields_and_items(definition, defined, values, targets)
            step.new_items = [
                Item(record.id, position, record.execution_id, fields=fields) for position, fields in enumerate(own, 1)
            ]
            record.state, record.item_count = StepState.RUNNING, len(own)
            return
        if defined.kind is Kind.APPROVAL:
            record.question, record.awaits, what = question_of(definition, defined, values), AN_APPROVAL, "an approval"
        elif defined.match:
            value = fields_before(definition, defined, values, None).get(defined.match)
            record.awaits, what = record.awaits or signal_key(record.name, defined.match, value), "a Signal"
            if not record.awaits:
                raise Refusal(
                    f'no Signal could match, since the run has no single value in the field "{defined.match}"'
                )
        else:
            what = ""
        record.wake_at = record.started_at + timedelta(seconds=defined.seconds) if defined.seconds else None
        until = f"until {wall_time(record.wake_at, self.revision.zone)}" if record.wake_at else ""
        record.state, record.reason = (
            StepState.WAITING,
            " ".join(filter(None, ["waits", what and f"for {what}", until])),
        )

    def _ask(self, approvals: Sequence[OpenStep]) -> None:
        runs, incidents = self._changes.runs_of(step.workflow for step in approvals), []
        for step in approvals:
            run, record = runs[step.workflow.run_id], step.record
            self.tx.note("approval.waiting", run=run.id, identifier=run.identifier, step=record.name)
            asked = f'run {run.id}, step "{record.name}"{f": {record.question}" if record.question else ""}'
            incidents.append(about_run(run, Alarm.APPROVAL, asked))
        report(self.tx, incidents)

    def _hand_over_signals(self, waits: Sequence[OpenStep]) -> None:
        """A Signal that has come early ends its wait at once."""
        by_name = {(step.workflow.run_id, step.record.name): step for step in waits}
        for kept in self.tx.rows_among(_KEPT_SIGNALS, {step.workflow.run_id for step in waits}):
            if step := by_name.get((kept.run_id, kept.name)):
                self.tx.change(delete(signals).filter_by(run_id=kept.run_id, name=kept.name))
                came = f"its Signal had come at {wall_time(kept.received_at, self.revision.zone)}"
                self._changes.end_step(step, StepState.SUCCEEDED, came, kept.fields)
