"""Gives jobs their runs. From there on the dispatcher has them, and counts their throttles."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, select, update

from orchestrator.batches.executions import ARGUMENTS_OF, REQUEST_FIELDS, cause_of, parameters_of, signal_of
from orchestrator.batches.states import Phase, pool_of
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.model.fields import Fields, to_json
from orchestrator.model.runs import Origin, Step
from orchestrator.runs.enqueue import create_runs
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.orphans import CAUSE
from orchestrator.store.queries import among
from orchestrator.store.tables import batch_jobs as jobs
from orchestrator.store.transaction import Row, Transaction

_OUTPUTS = (
    select(jobs.c.id, jobs.c.signal, jobs.c.name, jobs.c.outputs)
    .where(jobs.c.outputs.is_not(None), jobs.c.succeeded_at.is_not(None))
    .order_by(jobs.c.id)
)
_OUTPUTS_BY_ID = _OUTPUTS.where(among(jobs.c.id))
_OUTPUTS_BY_SIGNAL = _OUTPUTS.where(among(jobs.c.signal))
_LINK = update(jobs).where(jobs.c.id == bindparam("job"))


def launch(tx: Transaction, revision: Revision, chosen: Sequence[Row], user: str | None = None) -> None:
    """`user` is a person who starts them by hand."""
    outputs, parameters = _outputs_before(tx, chosen), parameters_of(tx, chosen)
    new = []
    for job in chosen:
        identifier = revision.renamed.get(job.starts, job.starts)
        compiled = revision.orchestrations.get(identifier)
        step = compiled.step_of_request if compiled and compiled.steps else Step(job.step)
        run = NewRun(tx.next_run_id(), identifier, step, Origin.SCHEDULED, tx.now, user=user or job.requested_by)
        if job.phase == Phase.RUNNING:
            run.parent_id, run.due_at = job.request_id, job.due_at
        given = parameters[job.execution_id]
        fields = given.get(REQUEST_FIELDS, {}) | _passed_on(outputs[job.id], compiled) | _own_fields(job, given)
        run.fields = to_json(fields).decode()
        run.context = {"business_date": job.business_date, CAUSE: cause_of(job, given)}
        run.tree, run.pool = run.id, job.application and pool_of(job.batch, job.application)
        new.append(run)
    create_runs(tx, revision, new)
    tx.change_each(_LINK, [{"job": job.id, "run_id": run.id} for job, run in zip(chosen, new, strict=True)])


def _own_fields(job: Row, parameters: Mapping[str, Any]) -> Fields:
    arguments = parameters.get(ARGUMENTS_OF + job.name, job.arguments)
    return {"JobName": job.name} | ({} if arguments is None else {"Arguments": arguments})


def _outputs_before(tx: Transaction, chosen: Sequence[Row]) -> dict[int, dict[str, Fields]]:
    before = {
        job.id: (
            [job.execution_id + each for each in job.after],
            [signal_of(job.business_date, each) for each in job.needs or ()],
        )
        for job in chosen
    }
    found: dict[int | str, Row] = {
        row.id: row for row in tx.rows_among(_OUTPUTS_BY_ID, {each for ids, _ in before.values() for each in ids})
    }
    signals = {each for _, needed in before.values() for each in needed}
    found |= {row.signal: row for row in tx.rows_among(_OUTPUTS_BY_SIGNAL, signals)}
    return {
        job_id: {found[each].name: found[each].outputs for each in (*ids, *needed) if each in found}
        for job_id, (ids, needed) in before.items()
    }


def _passed_on(outputs: Mapping[str, Fields], compiled: Compiled | None) -> Fields:
    """An output that several jobs give stands only under each job's name, so that none is taken for another's."""
    if not outputs:
        return {}
    givers = Counter(name for each in outputs.values() for name in each)
    read = {binding.field[0] for binding in compiled.fields_of_request if binding.field} if compiled else set()
    by_job = {job: each for job, each in outputs.items() if job in read or any(givers[name] > 1 for name in each)}
    return {name: value for each in outputs.values() for name, value in each.items() if givers[name] == 1} | by_job
