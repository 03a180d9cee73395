"""Starting work by hand."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from orchestrator.batches.configuration.plans import cycle_of
from orchestrator.batches.cycle_request import CycleRequest
from orchestrator.batches.operations.cycles import ask_for_cycle
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Compiled, Revision, Timer
from orchestrator.compiler.schedule_settings import Overlap
from orchestrator.messaging.formats import firing_message
from orchestrator.messaging.posting import outgoing, post
from orchestrator.model.fields import Fields, to_json
from orchestrator.model.messages import Firing
from orchestrator.model.problems import KnownNames, Refusal
from orchestrator.model.runs import Origin, Step
from orchestrator.runs.enqueue import Check, enqueue
from orchestrator.runs.idempotency import find_keys, firing_key
from orchestrator.runs.new_run import NewRun
from orchestrator.schedule.local_time import seconds_of
from orchestrator.store.audit import Actor, BulkEntry, Subject, record, record_each
from orchestrator.store.database import Store
from orchestrator.store.transaction import Transaction
from orchestrator.timers.plans import stored_plans

MOST_GROUPS = 32
"""Each group of starts takes several round trips while the store is locked."""


@dataclass(frozen=True)
class Start:
    """It does what the timer does or, given fields, what a Request does. It claims no key, and moves no timer."""

    actor: Actor
    identifier: str
    fields: Fields | None = None
    due_at: datetime | None = None
    may_overlap: bool = False
    traceparent: str | None = None


@dataclass(frozen=True)
class Started:
    id: int | None
    warnings: list[str]
    queue: str | None = None
    """The queue that its TimeoutRequest went to, instead of a run, if the timer's work is another program's."""


@dataclass(frozen=True)
class StartedRuns:
    runs: list[Started]


def start(store: Store, catalog: Catalog, asked: Start) -> Started:
    with catalog.writing(store) as (tx, revision):
        return start_all(tx, revision, [asked]).runs[0]


def start_all(tx: Transaction, revision: Revision, starts: Sequence[Start]) -> StartedRuns:
    """Starts all of them, or raises a refusal, after which the transaction must be rolled back."""
    results = _start(tx, revision, starts)
    for position, refusal in enumerate(results):
        if isinstance(refusal, Refusal):
            raise _with_position(refusal, position, starts)
    by_actor: dict[Actor, list[Subject]] = {}
    for actor, subject in _unrecorded(revision, starts, results):
        by_actor.setdefault(actor, []).append(subject)
    # An entry with many subjects costs a round trip.
    record_each(tx, "start", [(actor, subjects[0]) for actor, subjects in by_actor.items() if not subjects[1:]])
    for actor, subjects in by_actor.items():
        BulkEntry(actor, "start", "run").add(tx, subjects if subjects[1:] else ())
    return StartedRuns([each for each in results if isinstance(each, Started)])


def start_each(tx: Transaction, revision: Revision, starts: Sequence[Start]) -> list[Started | Refusal]:
    """One that is refused holds up no other. Only a cycle's refusal is raised, since it comes after changes."""
    results = _start(tx, revision, starts)
    record_each(tx, "start", _unrecorded(revision, starts, results))
    return results


def _unrecorded(
    revision: Revision, starts: Sequence[Start], results: Sequence[Started | Refusal]
) -> list[tuple[Actor, Subject]]:
    """A cycle and a firing for another program have written their own entries in the audit log."""
    return [
        (asked.actor, Subject.of_run(result.id))
        for asked, result in zip(starts, results, strict=True)
        if isinstance(result, Started) and result.id and not cycle_of(revision.find(asked.identifier))
    ]


def _start(tx: Transaction, revision: Revision, starts: Sequence[Start]) -> list[Started | Refusal]:
    firings = (Firing(revision.current_name(each.identifier), each.due_at) for each in starts if each.due_at)
    fired = find_keys(tx, set(map(firing_key, firings)))
    plans = dict(enumerate(_plan(tx, revision, each, fired) for each in starts))
    results: dict[int, Started | Refusal] = {at: each for at, each in plans.items() if isinstance(each, Refusal)}
    groups = _grouped({at: each for at, each in plans.items() if isinstance(each, _Plan)})
    if len(groups) > MOST_GROUPS:
        raise Refusal(
            f"nothing was started: these starts need {len(groups):,} separate writes, and one call may make "
            f"{MOST_GROUPS}; each cycle, firing for another program, or firing that may not overlap needs one, and so "
            "does each change between Requests and firings; sort them, or send them in several calls"
        )
    for group in groups:
        position, first = next(iter(group.items()))
        try:
            started = (
                _enqueue(tx, revision, list(group.values())) if first.is_plain else [_start_alone(tx, revision, first)]
            )
        except Refusal as refusal:
            raise _with_position(refusal, position, starts) from None
        results.update(zip(group, started, strict=True))
    return [results[position] for position in plans]


def _grouped(plans: Mapping[int, "_Plan"]) -> list[dict[int, "_Plan"]]:
    """Joins the neighbours that can be enqueued together."""
    groups: list[dict[int, _Plan]] = []
    shared: Check | None = None
    for position, plan in plans.items():
        skip = plan.skip if plan.is_plain else None
        if skip is None or skip != shared:
            groups.append({})
        groups[-1][position], shared = plan, skip
    return groups


def _with_position(refusal: Refusal, position: int, starts: Sequence[Start]) -> Refusal:
    return type(refusal)(f"nothing was started: runs[{position}]: {refusal}") if starts[1:] else refusal


class _Plan(NamedTuple):
    asked: Start
    compiled: Compiled
    warnings: list[str]

    @property
    def timer(self) -> Timer | None:
        return self.compiled.timer if self.asked.fields is None else None

    @property
    def is_plain(self) -> bool:
        """Whether it can be enqueued together with others, since nothing about it depends on them."""
        timer = self.timer
        is_free_of_its_timer = not timer or (
            not timer.is_external and (self.asked.may_overlap or timer.overlap is Overlap.ALLOW)
        )
        return is_free_of_its_timer and not cycle_of(self.compiled)

    @property
    def skip(self) -> Check:
        schema = Check.SCHEMA if self.asked.fields is None else Check.NONE
        return schema | Check.OVERLAP if self.asked.may_overlap else schema


def _plan(tx: Transaction, revision: Revision, asked: Start, fired: Collection[str]) -> _Plan | Refusal:
    try:
        compiled = revision.find_enabled(asked.identifier)
        if cycle_of(compiled):
            return _Plan(asked, compiled, [])
        if asked.fields is None:
            return _Plan(asked, compiled, _about_due(tx, compiled, asked.due_at, fired))
        return _Plan(asked, compiled, _about_fields(compiled, asked.fields))
    except Refusal as refusal:
        return refusal


def _start_alone(tx: Transaction, revision: Revision, plan: _Plan) -> Started | Refusal:
    asked, compiled, timer = plan.asked, plan.compiled, plan.timer
    if cycle := cycle_of(compiled):
        request = CycleRequest.from_json(to_json(asked.fields or {}).decode())
        return Started(ask_for_cycle(tx, revision, asked.actor, cycle, request, asked.due_at), [])
    if timer and timer.is_external:
        message = firing_message(Firing(compiled.identifier, asked.due_at or tx.now), timer.queue, compiled.zone)
        post(tx, [outgoing(message.but(user=asked.actor.user))])
        record(tx, asked.actor, "start", f"timer {compiled.identifier}")
        return Started(None, plan.warnings, message.queue)
    return _enqueue(tx, revision, [plan])[0]


def _enqueue(tx: Transaction, revision: Revision, plans: Sequence[_Plan]) -> list[Started | Refusal]:
    new = [_new_run(tx, plan) for plan in plans]
    return [
        result if isinstance(result, Refusal) else Started(run.id, plan.warnings)
        for plan, run, result in zip(plans, new, enqueue(tx, revision, new, skip=plans[0].skip), strict=True)
    ]


def _new_run(tx: Transaction, plan: _Plan) -> NewRun:
    asked, compiled = plan.asked, plan.compiled
    step = compiled.step_of_firing if asked.fields is None else compiled.step_of_request
    run = NewRun(compiled.identifier, step, Origin.ONLINE, asked.due_at or tx.now, to_json(asked.fields or {}).decode())
    run.user, run.timer = asked.actor.user, compiled.identifier if plan.timer else None
    run.context = {"traceparent": asked.traceparent} if asked.traceparent else None
    return run


def _about_fields(compiled: Compiled, fields: Fields) -> list[str]:
    """A misspelt field is refused, since its parameter would silently take its default."""
    if compiled.waiting_step is Step.CATCH_UP and fields:
        raise Refusal(
            f"{compiled.identifier} is sliced, and takes no fields; `orchestrator slices reload` takes a range"
        )
    if compiled.steps.keys() & {Step.BEFORE, Step.AFTER} or compiled.step_of_request is not Step.ACTION:
        return []
    paths = [binding.field for binding in compiled.fields_of_request]
    read = {str(path[0]) for path in paths if path}
    unread = [name for name in fields if name not in read and () not in paths]
    lacking = KnownNames(read - fields.keys())
    for name in unread:
        if meant := lacking.nearest(name):
            raise Refusal(f'no parameter reads the field "{name}"; did you mean "{meant}"?')
    return [f'no parameter reads the field "{name}"' for name in unread]


def _about_due(tx: Transaction, compiled: Compiled, due_at: datetime | None, fired: Collection[str]) -> list[str]:
    if not due_at or not compiled.timer:
        return []
    if firing_key(Firing(compiled.identifier, due_at)) in fired:
        return ["the timer has already fired for that instant; this run comes on top of it"]
    plan = stored_plans(tx, [compiled.identifier])[compiled.identifier].plan
    is_planned = next(plan.firings_after(seconds_of(due_at) - 1), None) == seconds_of(due_at)
    return ["the timer will still fire at that instant; this run comes on top of it"] if is_planned else []
