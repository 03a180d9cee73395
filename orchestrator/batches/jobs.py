"""A batch's jobs as steps of the dependency engine."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import update

from orchestrator.batches.announcing import announce_ends, announce_errors
from orchestrator.batches.executions import (
    ARGUMENTS_OF,
    JOBS,
    REQUEST_FIELDS,
    cause_of,
    complete_if_run_by_hand,
    parameters_of,
    requests_of,
    signals_needed_by,
)
from orchestrator.batches.states import CycleKind, Phase, pool_of
from orchestrator.batches.tables import batch_days
from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import Fields, to_json
from orchestrator.model.runs import Origin, Step
from orchestrator.runs.completion_events import outputs_by_root, take_completion_events
from orchestrator.runs.enqueue import Check, enqueue_or_fail
from orchestrator.runs.new_run import NORMAL, NewRun, Relation, inherit
from orchestrator.runs.trees import RunTree
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.engine import Policy, consider_steps, follow_trees, keep_outputs, passed_on, steps_to_follow


class Jobs(Policy):
    """A job waits for all that its run starts. Other branches go on after a failure. Edges may cross batches."""

    name = "batch"
    rows = JOBS

    def __init__(self, tx: Transaction, revision: Revision, user: str | None = None) -> None:
        """`user` is a person who starts jobs by hand."""
        super().__init__(tx, revision)
        self._user = user

    def may_start(self, step: Row) -> bool:
        return bool(step.phase == Phase.RUNNING)

    def signals_needed_by(self, step: Row) -> Sequence[str]:
        return signals_needed_by(step)

    def enqueue(self, chosen: Sequence[Row], inputs: Mapping[int, Mapping[str, Fields]]) -> Sequence[NewRun]:
        parameters, requests = parameters_of(self.tx, chosen), requests_of(self.tx, chosen)
        new = [self._run_for(job, inputs[job.id], parameters[job.execution_id]) for job in chosen]
        for job, run in zip(chosen, new, strict=True):
            if job.phase == Phase.RUNNING:
                inherit(run, requests[job.request_id], Relation.BATCH_WORK, self.tx.now)
                run.due_at = job.due_at
        enqueue_or_fail(self.tx, self.revision, new, skip=Check.ENABLED | Check.UNDECLARED_FIELDS)
        return new

    def on_passed(self, passed: Sequence[Row]) -> None:
        announce_ends(self.tx, self.revision, passed)
        complete_if_run_by_hand(self.tx, passed)

    def on_failed(self, failed: Sequence[tuple[Row, RunTree]]) -> None:
        for job, tree in failed:
            self.tx.note("batch.job_failed", logging.WARNING, batch=job.batch, job=job.name, run=tree.run.id)
        for batch, on in {(job.batch, job.business_date) for job, _ in failed if job.kind == CycleKind.NIGHTLY}:
            self.tx.change(update(batch_days).filter_by(batch=batch, business_date=on), had_failure=True)
        announce_errors(self.tx, self.revision, [job for job, _ in failed])

    def _run_for(self, job: Row, inputs: Mapping[str, Fields], parameters: Mapping[str, Any]) -> NewRun:
        identifier = self.revision.current_name(job.starts)
        compiled = self.revision.orchestrations.get(identifier)
        fields = parameters.get(REQUEST_FIELDS, {}) | passed_on(inputs, compiled) | _own_fields(job, parameters)
        return NewRun(
            identifier,
            compiled.step_of_request if compiled and compiled.steps else Step(job.step),
            Origin.SCHEDULED,
            self.tx.now,
            to_json(fields).decode(),
            user=self._user,
            is_root=True,
            context={"business_date": job.business_date},
            cause=cause_of(job, parameters),
            pool=job.application and pool_of(job.batch, job.application),
            priority=NORMAL,
        )


def consider(tx: Transaction, revision: Revision, job_ids: Collection[int]) -> None:
    consider_steps(Jobs(tx, revision), job_ids)


def note_endings(tx: Transaction, revision: Revision) -> None:
    outputs, policy = outputs_by_root(take_completion_events(tx, "batches")), Jobs(tx, revision)
    if open_jobs := steps_to_follow(policy, outputs):
        keep_outputs(tx, {job.id: outputs[job.run_id] for job in open_jobs})
        follow_trees(policy, open_jobs)


def _own_fields(job: Row, parameters: Mapping[str, Any]) -> Fields:
    arguments = parameters.get(ARGUMENTS_OF + job.name, job.arguments)
    return {"JobName": job.name} | ({} if arguments is None else {"Arguments": arguments})
