"""What a job's end sets off outside its flow: a callback, and the cycles that it starts."""

from collections.abc import Sequence

from orchestrator.batches.configuration.orchestrations import CALLBACK_FIELDS
from orchestrator.batches.configuration.plans import batch_plans
from orchestrator.batches.configuration.settings import CallbackMode
from orchestrator.batches.cycle_request import CycleRequest
from orchestrator.batches.executions import cause_of, parameters_of
from orchestrator.batches.states import Phase, cycle_identifier
from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import to_json
from orchestrator.model.runs import Origin, Step
from orchestrator.runs.enqueue import Check, enqueue_or_fail
from orchestrator.runs.new_run import NORMAL, NewRun, Relation, inherit
from orchestrator.runs.records import find_run
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.engine import CHANGE_STEPS


def announce_ends(tx: Transaction, revision: Revision, passed: Sequence[Row]) -> None:
    """A job that is skipped ahead of time is announced once its flow is started."""
    due = [
        job for job in passed if not (job.disabled or job.announced_at) and (job.run_id or job.phase == Phase.RUNNING)
    ]
    tx.change_among(CHANGE_STEPS, [job.id for job in due], announced_at=tx.now)
    new = []
    for job in due:
        status = "COMPLETED" if job.succeeded_at else "SKIPPED_ON_ERROR" if job.run_id else "SKIPPED"
        new += _callback(tx, revision, job, status)
        for path in job.then or ():
            batch, cycle, *flow = path.split("/")
            request = CycleRequest(flow[0] if flow else None, business_date=job.business_date)
            new.append(_run(tx, job, cycle_identifier(batch, cycle), Step.CYCLE, request.as_json()))
    _enqueue(tx, revision, new)


def announce_errors(tx: Transaction, revision: Revision, failed: Sequence[Row]) -> None:
    _enqueue(tx, revision, [run for job in failed for run in _callback(tx, revision, job, "ERROR")])


def _callback(tx: Transaction, revision: Revision, job: Row, status: str) -> list[NewRun]:
    batch = batch_plans(revision).get(job.batch)
    mode = batch.settings.callback.mode if batch and batch.settings.callback else CallbackMode.NONE
    if not batch or not (mode is CallbackMode.ALL or (mode is CallbackMode.FAILED and status.endswith("ERROR"))):
        return []
    parameters = parameters_of(tx, [job])[job.execution_id]
    values = (
        parameters.get("callerId"),
        parameters.get("correlationId"),
        f"{job.batch}_{job.flow}",
        job.request_id and str(job.request_id),
        job.name,
        job.run_id and str(job.run_id),
        status,
        "ACTIVITY_FAILED" if status == "ERROR" else "ACTIVITY_COMPLETED",
    )
    fields = to_json(dict(zip(CALLBACK_FIELDS, values, strict=True))).decode()
    return [_run(tx, job, batch.callback_identifier, Step.ACTION, fields)]


def _run(tx: Transaction, job: Row, identifier: str, step: Step, fields: str) -> NewRun:
    run = NewRun(identifier, step, Origin.GENERATED, tx.now, fields, user=job.requested_by, priority=NORMAL)
    run.context = {"business_date": job.business_date}
    run.cause = cause_of(job, parameters_of(tx, [job])[job.execution_id])
    if parent := find_run(tx, job.run_id or job.request_id):
        inherit(run, parent, Relation.BATCH_WORK, tx.now)
    return run


def _enqueue(tx: Transaction, revision: Revision, new: Sequence[NewRun]) -> None:
    enqueue_or_fail(tx, revision, new, skip=Check.ENABLED)
