"""Telling a batch of an outside event, and deciding which business date it counts for."""

from dataclasses import dataclass
from datetime import date

from sqlalchemy import select

from orchestrator.batches.cycles import ready_for_use
from orchestrator.batches.days import day_after
from orchestrator.batches.executions import EARLY, REPEATED, is_gone, is_over_for_now, jobs_in, running_executions
from orchestrator.batches.jobs import consider
from orchestrator.batches.moved_jobs import former_jobs
from orchestrator.batches.operations.board import Board
from orchestrator.batches.operations.repeated_events import (
    date_of_id,
    repeats_last_night,
    repeats_last_pass,
    subject_of_event,
)
from orchestrator.batches.states import CycleKind, Phase
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.runs.advancing import advance
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.engine import CHANGE_STEPS
from orchestrator.workflows.tables import steps

_LONGEST_ID = 255
_LISTENERS = select(steps.c.execution_id, steps.c.events).where(
    steps.c.events.is_not(None), among(steps.c.execution_id)
)


@dataclass(frozen=True)
class Told:
    business_date: str
    """The day that it counts for."""
    jobs: list[str]
    """The jobs that were waiting for the event. There are none if the event was known already."""
    not_counted_for: list[str]
    """The jobs that still wait for it, since it was taken as a repeat of the one that their last pass had."""


def tell_of_event(
    store: Store,
    catalog: Catalog,
    actor: Actor,
    batch: str,
    event: str,
    *,
    on: date | None = None,
    event_id: str | None = None,
    job_id: int | None = None,
    is_new: bool = False,
) -> Told:
    """One that comes when its nightly flow is through is kept for the next day, unless it is taken as a repeat.

    It is known to be new by an id that is new, by its date for a night, or by the job that a person saw waiting.
    `is_new` is for a caller that tells repeats apart by itself.
    """
    if event_id is not None and not (0 < len(event_id) <= _LONGEST_ID and event_id.isprintable()):
        raise Refusal(f"an event's id must be one line of 1 to {_LONGEST_ID} characters")
    with catalog.writing(store) as (tx, revision):
        advance(tx, revision)
        if event_id and (counted_for := date_of_id(tx, batch, event, event_id)):
            if on and on.isoformat() != counted_for:
                raise Refusal(f"the id {quoted(event_id)} has already counted for {counted_for}; nothing was changed")
            return Told(counted_for, [], [])
        listening = _listening_on(tx, batch, event, on)
        seen = _execution_seen(tx, listening, event, job_id) if job_id else None
        doubtful = [] if event_id or is_new else [each for each in listening if each != seen]
        repeats = [each for each in doubtful if _is_repeat(tx, each, event, on)]
        new = [each for each in listening if each not in repeats]
        not_told = _mark(tx, revision, repeats, event, is_repeat=True)
        told = _mark(tx, revision, new, event, is_repeat=False)
        if (event_id or is_new) and not told:
            raise Refusal(
                f"{event} did not count, since every job that listens for it already has an earlier one; "
                "send it again with the same id or key when their present pass is over"
            )
        consider(tx, revision, [job.id for job in told])
        counts_for = min(map(_date_for, new if told else repeats or new))
        is_refused = bool(not_told and not told)
        subject = subject_of_event(batch, counts_for, event, event_id)
        record(tx, actor, "repeated event" if is_refused else "event", subject)
    # After the commit, so that the jobs which go on waiting can say why.
    if is_refused:
        is_night = all(job.kind == CycleKind.NIGHTLY for job in not_told)
        last, also = ("night", f", or with --date {counts_for}") if is_night else ("pass", "")
        raise Refusal(
            f"{event} was taken as a repeat of the last {last}'s event, and did not count; "
            f"if it is a new one, send it with an --id of its own{also}"
        )
    return Told(counts_for, [job.name for job in told], [job.name for job in not_told])


def _listening_on(tx: Transaction, batch: str, event: str, on: date | None) -> list[Row]:
    listening, day = _listening(tx, batch, event), Board(tx).day(batch)
    if day.closed_at and not all(map(_is_through, listening)):
        raise Refusal(f"{batch} has no open day; {day.business_date} was closed by {day.closed_by}")
    if not (chosen := [each for each in listening if not on or _date_for(each) == on.isoformat()]):
        usual = min(map(_date_for, listening))
        raise Refusal(f"the event was meant for {on}, and would now count for {usual}; nothing was changed")
    return chosen


def _execution_seen(tx: Transaction, listening: list[Row], event: str, job_id: int) -> Row:
    """Checked under the lock, since two presses may both have found the job waiting."""
    present = {each.id: each for each in listening if not (_is_through(each) or is_over_for_now(each))}
    for job in jobs_in(tx, present):
        if job.id == job_id and event not in (job.arrived or ()):
            return present[job.execution_id]
    raise Refusal(f"that job no longer waits for {event}; look at it again")


def _is_repeat(tx: Transaction, execution: Row, event: str, on: date | None) -> bool:
    """A date names one night, but any number of passes of another flow."""
    if execution.kind == CycleKind.NIGHTLY:
        return not on and repeats_last_night(tx, execution.batch, event, _date_for(execution))
    return repeats_last_pass(tx, execution, event)


def _mark(tx: Transaction, revision: Revision, executions: list[Row], event: str, *, is_repeat: bool) -> list[Row]:
    """Returns the jobs that lacked the event."""
    early, lacking = {each.id for each in executions if _is_through(each)}, []
    ready = [ready_for_use(tx, revision, each) for each in executions]
    left_out = _listening_under_former_names(tx, ready, event) if ready else set()
    for job in jobs_in(tx, [each.id for each in ready]):
        prefix, arrived = EARLY if job.execution_id in early else "", job.arrived or []
        is_listening = event in (job.events or ()) and (job.execution_id, job.name) not in left_out
        if is_listening and prefix + event not in arrived:
            mark = prefix + (REPEATED if is_repeat else "") + event
            tx.change_among(CHANGE_STEPS, [job.id], arrived=list(dict.fromkeys([*arrived, mark])))
            lacking.append(job)
    return lacking


def _listening(tx: Transaction, batch: str, event: str) -> list[Row]:
    """The executions in which a job waits for it."""
    executions = {each.id: each for each in Board(tx).executions(batch) if not is_gone(each)}
    listeners = tx.rows_among(_LISTENERS, executions)
    if not (concerned := {each.execution_id for each in listeners if event in each.events}):
        known = dict.fromkeys(name for each in listeners for name in each.events)
        raise NotFound(f"no job of {batch} waits for the event {quoted(event)}{hint(event, known)}")
    return [executions[each] for each in sorted(concerned)]


def _listening_under_former_names(tx: Transaction, executions: list[Row], event: str) -> set[tuple[int, str]]:
    """Their jobs for which the event goes to a pass that still runs under another name, and not to the next one too."""
    running = running_executions(tx, executions[0].batch)
    return {
        (each.id, job.name)
        for each in executions
        for job in former_jobs(tx, each, running)
        if event in (job.events or ())
    }


def _is_through(execution: Row) -> bool:
    return bool(execution.kind == CycleKind.NIGHTLY and execution.phase == Phase.COMPLETED)


def _date_for(execution: Row) -> str:
    return day_after(execution).isoformat() if _is_through(execution) else str(execution.business_date)
