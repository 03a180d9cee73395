"""Moves workflows on from whatever has happened to them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime

import isodate
from sqlalchemy import bindparam, literal, update

from orchestrator.compiler.revision import Revision
from orchestrator.runs.completion_events import WORKFLOWS, News, take_completion_events
from orchestrator.runs.records import runs_by_id
from orchestrator.store.columns import Instant
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.configuration.definitions import Kind, StepState
from orchestrator.workflows.engine import consider_steps
from orchestrator.workflows.running.beginning import begin_attempts
from orchestrator.workflows.running.changes import Changes, OpenStep
from orchestrator.workflows.running.ending import review, withdraw_steps
from orchestrator.workflows.running.item_endings import note_item_endings
from orchestrator.workflows.running.records import AN_APPROVAL, STEPS, StepRecord, as_records
from orchestrator.workflows.running.starting import WorkflowSteps
from orchestrator.workflows.running.step_endings import move_steps_on
from orchestrator.workflows.tables import steps

_PORTION = 1000
_DUE = STEPS.where(steps.c.wake_at <= bindparam("now", type_=Instant)).order_by(steps.c.wake_at).limit(_PORTION)
_A_DUE_WAIT = _DUE.limit(1)


def advance_workflows(tx: Transaction, revision: Revision) -> None:
    with changing(tx, revision):
        pass


@contextmanager
def changing(tx: Transaction, revision: Revision) -> Iterator[Changes]:
    """Brings the workflows up to date, lets the caller change steps, and then starts whatever follows from that."""
    changes, events = Changes(tx, revision), take_completion_events(tx, WORKFLOWS)
    begin_attempts(changes, {event.root_id for event in events if event.news == News.BEGUN})
    _cancel(changes, {event.root_id for event in events if event.news == News.CANCELLED})
    note_item_endings(changes, [event for event in events if event.news in (None, News.SUCCEEDED)])
    _move_on(changes)
    yield changes
    _move_on(changes)


def _move_on(changes: Changes) -> None:
    while changes.steps or changes.unblocked or changes.to_review:
        if changes.steps:
            move_steps_on(changes)
        elif changes.to_withdraw:
            stopping, changes.to_withdraw = [changes.to_review[run_id] for run_id in changes.to_withdraw], set()
            withdraw_steps(changes, stopping)
        elif changes.unblocked:
            step_ids, changes.unblocked = changes.unblocked, set()
            consider_steps(WorkflowSteps(changes), step_ids)
        else:
            chosen, changes.to_review = list(changes.to_review.values()), {}
            review(changes, chosen)
    changes.save_workflows()


def _cancel(changes: Changes, run_ids: Collection[int]) -> None:
    found = changes.workflows_of(run_ids)
    for run in (each for each in runs_by_id(changes.tx, found) if each.is_active and each.cancelled_by):
        found[run.id].cancelled_by = run.cancelled_by
        changes.stop(found[run.id])


def end_due_waits(tx: Transaction, revision: Revision) -> None:
    if tx.first(_A_DUE_WAIT, now=tx.now):
        with changing(tx, revision) as changes:
            for step in changes.open(as_records(StepRecord, tx.rows(_DUE, now=tx.now))):
                end_if_due(changes, step)


def end_if_due(changes: Changes, step: OpenStep) -> None:
    record, defined = step.record, step.definition
    if not (record.started_at and record.wake_at) or record.wake_at > changes.tx.now:
        return
    length = isodate.duration_isoformat(record.wake_at - record.started_at)
    if defined.kind is Kind.DELAY:
        changes.end_step(step, StepState.SUCCEEDED, f"it waited for {length}")
    else:
        lack = "nobody answered" if record.awaits == AN_APPROVAL else "no Signal came"
        changes.end_step(step, StepState.FAILED, f"{lack} within {length}")


def restart_waits_set_ahead(tx: Transaction, ahead: datetime) -> None:
    """A wait that began while the clock was ahead counts from now."""
    from_now = literal(tx.now, Instant) + (steps.c.wake_at - steps.c.started_at)
    is_ahead = steps.c.wake_at > ahead, steps.c.started_at > ahead
    tx.change(update(steps).where(*is_ahead).values(wake_at=from_now, started_at=tx.now))
