"""Begins the cycles that have been asked for, and ends those whose jobs are all over."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from orchestrator.batches.admission import AdmissionCheck, Admitted
from orchestrator.batches.announcing import announce_ends
from orchestrator.batches.business_dates import pass_closed_days
from orchestrator.batches.configuration.plans import batch_plans, cycle_of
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
from orchestrator.batches.tables import batch_executions as executions
from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Origin, State, Step
from orchestrator.runs.amending import set_reasons
from orchestrator.runs.claims import begin_waiting, ready_to_wait
from orchestrator.runs.endings import end_runs
from orchestrator.runs.idempotency import digest_of
from orchestrator.runs.new_run import trace_of
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.run import RunWithFields
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.tables import steps as jobs

_IS_RUNNING = executions.c.phase == fixed(Phase.RUNNING)
_THROUGH = EXECUTIONS.where(_IS_RUNNING, IS_THROUGH)
_STILL_RUNNING = select(executions.c.request_id).where(among(executions.c.request_id), _IS_RUNNING)


def begin_cycles(tx: Transaction, revision: Revision) -> bool:
    """Returns whether any began."""
    admissions: dict[str, AdmissionCheck] = {}
    has_begun = False
    for run in _in_turn(ready_to_wait(tx, Step.CYCLE)):
        compiled = revision.orchestrations[run.identifier]
        cycle = cycle_of(compiled)
        assert cycle
        batch = cycle.batch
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
        else:
            set_reasons(tx, [(run, verdict.reason)])
    return has_begun


def _in_turn(waiting: Sequence[RunWithFields]) -> list[RunWithFields]:
    """The firings of one cycle take their places in the order of their due times, which a retry may have upset."""
    firings = defaultdict(list)
    for run in sorted(waiting, key=lambda run: (run.due_at, run.id), reverse=True):
        if run.origin == Origin.TIMED:
            firings[run.identifier].append(run)
    return [firings[run.identifier].pop() if run.origin == Origin.TIMED else run for run in waiting]


def ready_for_use(tx: Transaction, revision: Revision, execution: Row) -> Row:
    """Returns the execution or, if it is over and its flow may run again, the next pass through that flow."""
    if is_over_for_now(execution):
        execution, firsts = load_again(tx, execution)
        apply_switches_to(tx, revision, execution.batch, [execution])
        consider(tx, revision, firsts)
    return execution


def _begin(tx: Transaction, revision: Revision, run: RunWithFields, admitted: Admitted) -> None:
    begun = [ready_for_use(tx, revision, each) for each in admitted.executions]
    ids, on = [each.id for each in begun], begun[0].business_date
    request = {"request_id": run.id, "is_timed": run.origin == Origin.TIMED, "requested_by": run.user}
    asked_by = run.key or run.message_id or run.cause or run.due_at.isoformat()
    cause = digest_of(f"{asked_by} {run.fields}".encode()).hex()
    for each in begun:
        # A nightly flow that goes on after a cancellation keeps the arguments and fields that it was given.
        parameters: dict[str, Any] = (each.parameters or {}) | admitted.parameters | {CAUSE_OF_PASS: cause}
        if admitted.fields:
            parameters[REQUEST_FIELDS] = parameters.get(REQUEST_FIELDS, {}) | admitted.fields
        values = request | {"parameters": parameters, "due_at": run.due_at}
        tx.change_among(
            CHANGE_EXECUTIONS, [each.id], phase=Phase.RUNNING, started_at=each.started_at or tx.now, **values
        )
    reason = f"running for {on}; `orchestrator batch jobs {begun[0].batch}` shows its jobs"
    begin_waiting(tx, [run], reason=reason, context=trace_of(run) | {"business_date": on})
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
    day, batch = open_day_of(tx, name), batch_plans(revision).get(name)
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
