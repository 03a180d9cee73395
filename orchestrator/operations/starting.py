"""Starting work by hand."""

from dataclasses import dataclass, replace
from datetime import datetime

from orchestrator.broker.formats import firing_message
from orchestrator.model.fields import Fields, to_json
from orchestrator.model.messages import Firing
from orchestrator.model.runs import Origin
from orchestrator.operations.audit import Actor, record
from orchestrator.rules import outbox
from orchestrator.rules.catalog import Catalog
from orchestrator.rules.runs import NewRun, create_runs
from orchestrator.store.database import Store


@dataclass(frozen=True)
class Started:
    run_id: int | None
    queue: str | None = None
    """Instead of a run, if the timer's work is another program's: where its TimeoutRequest went."""


def start(
    store: Store, catalog: Catalog, actor: Actor, identifier: str, fields: Fields | None, due_at: datetime | None
) -> Started:
    """Does what the timer does or, given fields, what a Request does. It claims no key, and moves no timer."""
    with catalog.writing(store) as (tx, revision):
        compiled = revision.find_enabled(identifier)
        if fields is None and compiled.timer and compiled.timer.is_external:
            message = firing_message(Firing(identifier, due_at or tx.now), compiled.timer.queue, compiled.zone)
            outbox.post(tx, [outbox.outgoing(replace(message, user=actor.user))])
            record(tx, actor, "start", f"timer {identifier}")
            return Started(None, message.queue)
        step = compiled.step_of_firing if fields is None else compiled.step_of_request
        run = NewRun(tx.next_run_id(), identifier, step, Origin.ONLINE, due_at or tx.now, user=actor.user)
        run.fields = to_json(fields or {}).decode()
        create_runs(tx, revision, [run])
        record(tx, actor, "start", f"run {run.id}")
        return Started(run.id)
