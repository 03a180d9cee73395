"""Begins the cycles that have been asked for, and ends those whose jobs are all over."""

import logging
from typing import Any

from sqlalchemy import bindparam, select, update

from orchestrator.batches.admission import AdmissionCheck, Admitted
from orchestrator.batches.announcing import announce_ends
from orchestrator.batches.business_dates import pass_closed_days
from orchestrator.batches.days import close_day, day_after, open_day, open_day_of
from orchestrator.batches.enabling import apply_switches_to
from orchestrator.batches.executions import (
    CAUSE_OF_PASS,
    CHANGE_EXECUTIONS,
    EXECUTIONS,
    IS_THROUGH,
    JOBS,
    REQUEST_FIELDS,
    is_over_for_now,
    latest_executions,
)
from orchestrator.batches.jobs import consider
from orchestrator.batches.loading import load_again
from orchestrator.batches.states import CycleKind, Phase
from orchestrator.compiler.revision import CYCLES, Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Origin, State
from orchestrator.runs.endings import end_runs, runs_by_id
from orchestrator.runs.idempotency import digest_of
from orchestrator.runs.orphans import CAUSE
from orchestrator.store.queries import among, fixed
from orchestrator.store.records import RUNS
from orchestrator.store.tables import READY, runs
from orchestrator.store.tables import batch_executions as executions
from orchestrator.store.tables import batch_jobs as jobs
from orchestrator.store.transaction import Row, Transaction

WAITING_LIMIT = 1000
"""How many runs of cycles are looked at. Any beyond them wait their turn."""
_ASKED_FOR = (
    RUNS.add_columns(runs.c.fields, runs.c.key)
    .where(READY, runs.c.line == CYCLES.name)
    .order_by(runs.c.priority, runs.c.id)
    .limit(WAITING_LIMIT)
)
_CHANGE_RUN = update(runs).where(runs.c.id == bindparam("run"))
_IS_RUNNING = executions.c.phase == fixed(Phase.RUNNING)
_THROUGH = EXECUTIONS.where(_IS_RUNNING, IS_THROUGH)
_STILL_RUNNING = select(executions.c.request_id).where(among(executions.c.request_id), _IS_RUNNING)


def begin_cycles(tx: Transaction, revision: Revision) -> bool:
    """Returns whether any began."""
    admissions: dict[str, AdmissionCheck] = {}
    has_begun = False
    for run in sorted(tx.rows(_ASKED_FOR), key=lambda each: each.id):
        compiled = revision.orchestrations[run.identifier]
        assert compiled.cycle
        batch = compiled.cycle.batch
        if pass_closed_days(tx, revision, run, compiled):
            admissions.pop(batch, None)
        admissions[batch] = admissions.get(batch) or AdmissionCheck(tx, batch)
        verdict = admissions[batch].judge(run, revision)
        if isinstance(verdict, Admitted):
            _begin(tx, revision, run, verdict)
            del admissions[batch]
            has_begun = True
        elif verdict.state is not State.QUEUED:
            end_runs(tx, revision, [(run, verdict)])
        elif verdict.reason != run.reason:
            tx.change(_CHANGE_RUN, run=run.id, reason=verdict.reason)
    return has_begun


def ready_for_use(tx: Transaction, revision: Revision, execution: Row) -> Row:
    """Itself or, if it is over and its flow may run again, the next pass through that flow."""
    if is_over_for_now(execution):
        execution, firsts = load_again(tx, execution)
        apply_switches_to(tx, revision, execution.batch, [execution])
        consider(tx, revision, firsts)
    return execution


def _begin(tx: Transaction, revision: Revision, run: Row, admitted: Admitted) -> None:
    begun = [ready_for_use(tx, revision, each) for each in admitted.executions]
    ids, on = [each.id for each in begun], begun[0].business_date
    request = {"request_id": run.id, "is_timed": run.origin == Origin.TIMED, "requested_by": run.user}
    asked_by = run.key or run.message_id or (run.context or {}).get(CAUSE) or run.due_at.isoformat()
    cause = digest_of(f"{asked_by} {run.fields}".encode()).hex()
    for each in begun:
        # A nightly flow that goes on after a cancellation keeps the arguments and fields that it was given.
        parameters: dict[str, Any] = (each.parameters or {}) | admitted.parameters | {CAUSE_OF_PASS: cause}
        if admitted.fields:
            parameters[REQUEST_FIELDS] = parameters.get(REQUEST_FIELDS, {}) | admitted.fields
        values = request | {"parameters": parameters, "due_at": run.due_at}
        tx.change_among(CHANGE_EXECUTIONS, [each.id], phase=Phase.RUNNING, started_at=tx.now, **values)
    reason = f"under way for {on}; `orchestrator batch jobs {begun[0].batch}` shows its jobs"
    attempt = {"attempts": run.attempts + 1, "started_at": tx.now, "revision_id": tx.revision_id, "expires_at": None}
    tx.change(_CHANGE_RUN, run=run.id, state=State.RUNNING, reason=reason, context={"business_date": on}, **attempt)
    tx.note_run(run.id, run.identifier, State.RUNNING, reason)
    in_them = among(jobs.c.execution_id)
    announce_ends(tx, revision, tx.rows_among(JOBS.where(in_them, jobs.c.passed_at.is_not(None)), ids))
    consider(
        tx, revision, [job.id for job in tx.rows_among(select(jobs.c.id).where(in_them, jobs.c.blockers == 0), ids)]
    )


def finish_cycles(tx: Transaction, revision: Revision) -> bool:
    """Returns whether any flow was completed."""
    through = tx.rows(_THROUGH)
    tx.change_among(CHANGE_EXECUTIONS, [each.id for each in through], phase=Phase.COMPLETED, ended_at=tx.now)
    remarks = {each.request_id: f"completed for {each.business_date}" for each in through}
    for batch, last in {each.batch: each for each in through if each.kind == CycleKind.NIGHTLY}.items():
        remarks[last.request_id] += _turn_the_day(tx, revision, batch)
    ended = remarks.keys() - {row.request_id for row in tx.rows_among(_STILL_RUNNING, remarks)}
    end_runs(tx, revision, [(run, Outcome(State.SUCCEEDED, remarks[run.id])) for run in runs_by_id(tx, ended)])
    return bool(through)


def _turn_the_day(tx: Transaction, revision: Revision, name: str) -> str:
    day, batch = open_day_of(tx, name), revision.batches.get(name)
    if not day or not batch:
        return ""
    if any(each.kind == CycleKind.NIGHTLY and each.phase != Phase.COMPLETED for each in latest_executions(tx, day)):
        return "; the day stays open for the other flows of its nightly cycle"
    if day.had_failure and not batch.settings.advance_once_repaired:
        tx.note("batch.day_left_open", logging.WARNING, batch=name, business_date=day.business_date)
        return "; it was repaired, so the day stays open for `orchestrator batch close` and `batch open`"
    close_day(tx, day, "its nightly cycle")
    open_day(tx, revision, name, day_after(day), "the nightly cycle before it")
    return f"; {day_after(day)} is open"
