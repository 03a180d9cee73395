"""Starting work by hand."""

from dataclasses import dataclass
from datetime import datetime

from orchestrator.batches.configuration.plans import cycle_of
from orchestrator.batches.cycle_request import CycleRequest
from orchestrator.batches.operations.cycles import ask_for_cycle
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Compiled
from orchestrator.messaging.formats import firing_message
from orchestrator.messaging.posting import outgoing, post
from orchestrator.model.fields import Fields, to_json
from orchestrator.model.messages import Firing
from orchestrator.model.problems import Refusal, nearest
from orchestrator.model.runs import Origin, Step
from orchestrator.runs.enqueue import Check, enqueue_or_refuse
from orchestrator.runs.idempotency import find_keys, firing_key
from orchestrator.runs.new_run import NewRun
from orchestrator.schedule.local_time import seconds_of
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.store.transaction import Transaction
from orchestrator.timers.plans import stored_plans


@dataclass(frozen=True)
class Started:
    id: int | None
    warnings: list[str]
    queue: str | None = None
    """The queue that its TimeoutRequest went to, instead of a run, if the timer's work is another program's."""


def start(
    store: Store,
    catalog: Catalog,
    actor: Actor,
    identifier: str,
    fields: Fields | None,
    due_at: datetime | None,
    *,
    may_overlap: bool = False,
    traceparent: str | None = None,
) -> Started:
    """Does what the timer does or, given fields, what a Request does. It claims no key, and moves no timer."""
    with catalog.writing(store) as (tx, revision):
        compiled = revision.find_enabled(identifier)
        identifier = compiled.identifier
        if cycle := cycle_of(compiled):
            request = CycleRequest.from_json(to_json(fields or {}).decode())
            return Started(ask_for_cycle(tx, revision, actor, cycle, request, due_at), [])
        timer = compiled.timer if fields is None else None
        warnings = _about_fields(compiled, fields) if fields is not None else _about_due(tx, compiled, due_at)
        if timer and timer.is_external:
            message = firing_message(Firing(identifier, due_at or tx.now), timer.queue, compiled.zone)
            post(tx, [outgoing(message.but(user=actor.user))])
            record(tx, actor, "start", f"timer {identifier}")
            return Started(None, warnings, message.queue)
        step = compiled.step_of_firing if fields is None else compiled.step_of_request
        run = NewRun(identifier, step, Origin.ONLINE, due_at or tx.now, to_json(fields or {}).decode(), user=actor.user)
        run.timer, run.context = identifier if timer else None, {"traceparent": traceparent} if traceparent else None
        skip = (Check.SCHEMA if fields is None else Check.NONE) | (Check.OVERLAP if may_overlap else Check.NONE)
        enqueue_or_refuse(tx, revision, run, skip=skip)
        record(tx, actor, "start", f"run {run.id}")
        return Started(run.id, warnings)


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
    for name in unread:
        if meant := nearest(name, read - fields.keys()):
            raise Refusal(f'no parameter reads the field "{name}"; did you mean "{meant}"?')
    return [f'no parameter reads the field "{name}"' for name in unread]


def _about_due(tx: Transaction, compiled: Compiled, due_at: datetime | None) -> list[str]:
    if not due_at or not compiled.timer:
        return []
    if find_keys(tx, [firing_key(Firing(compiled.identifier, due_at))]):
        return ["the timer has already fired for that instant; this run comes on top of it"]
    plan = stored_plans(tx, [compiled.identifier])[compiled.identifier].plan
    is_planned = next(plan.firings_after(seconds_of(due_at) - 1), None) == seconds_of(due_at)
    return ["the timer will still fire at that instant; this run comes on top of it"] if is_planned else []
