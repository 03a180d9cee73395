"""A run that has yet to be stored, and what it inherits from the run that causes it."""

from collections.abc import Mapping
from datetime import datetime
from enum import Enum, auto

import msgspec

from orchestrator.model.messages import Message
from orchestrator.model.runs import Hold, Origin, State, Step
from orchestrator.runs.run import SOMEONE, Run

URGENT, NORMAL, BULK = 0, 1, 2
"""The priorities: timers, people and alerts; what those start, and batches; and other Requests."""


class NewRun(msgspec.Struct):
    identifier: str
    step: Step
    origin: Origin
    due_at: datetime
    fields: str = "{}"
    id: int = 0
    """It is given when the run is stored."""
    state: State = State.QUEUED
    reason: str | None = None
    user: str | None = None
    parent_id: int | None = None
    depth: int = 0
    tree: str | None = None
    is_root: bool = False
    """Whether it starts a tree of its own, for which a batch, a load or a workflow waits."""
    workflow_id: int | None = None
    timer: str | None = None
    context: Mapping[str, str] | None = None
    is_alert: bool | None = None
    cause: str | None = None

    pool: str | None = None
    concurrency_key: str | None = None
    turn: int | None = None
    priority: int | None = None
    """By default it follows from the origin."""
    has_permit: bool | None = None
    hold: Hold | None = None
    is_patient: bool = False
    """Whether it waits for an earlier firing, even if the timer's `overlap` is `skip` or `cancel`."""
    is_continuation: bool = False
    """Whether it goes on with work that has begun, which `start_within` no longer concerns."""
    wake_at: datetime | None = None
    expires_at: datetime | None = None
    overdue_at: datetime | None = None
    overdue_since: datetime | None = None
    missed: int | None = None
    missed_from: datetime | None = None
    retried_by: str | None = None
    cancelled_by: str | None = None
    """Who has cancelled the run that causes it. It is then stored as `cancelled`."""

    message: Message | None = None
    """The Request that it comes from."""
    key: str | None = None
    """The key by which a repeat of that Request is recognised."""
    message_id: str | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    result_type: str | None = None


class Relation(Enum):
    """What a new run is to the run that causes it."""

    NEXT_STEP = auto()
    """The action after a `<before>`, or the `<after>` after an action."""
    CHILD = auto()
    """A Request that it has yielded, or one of its `<then>`."""
    SLICE = auto()
    """A slice that a run which catches up is waiting for."""
    BATCH_WORK = auto()
    """A job of its cycle, a callback, or a cycle that one of its jobs starts."""
    WORKFLOW_STEP = auto()
    """A step of its workflow, one item of such a step, or what undoes that."""


def inherit(run: NewRun, parent: Run, relation: Relation, now: datetime) -> None:
    """The one rule of inheritance. `docs/concepts.md` shows it as a table."""
    run.parent_id, run.user, run.is_alert = parent.id, run.user or parent.user, parent.is_alert
    if relation is Relation.WORKFLOW_STEP:
        # The workflow holds the throttle's permit and its timer's turn, and answers for how its steps end.
        run.due_at, run.context, run.is_root, run.workflow_id = parent.due_at, parent.context, True, parent.id
        run.priority = parent.priority if parent.is_alert else max(parent.priority, NORMAL)
        return
    if relation is not Relation.BATCH_WORK:
        run.pool = parent.pool
    if relation in (Relation.SLICE, Relation.BATCH_WORK):
        # Their values follow from the slice or the business date alone, whoever has asked for them.
        run.context, run.priority = {**trace_of(parent), **(run.context or {})}, NORMAL
        return

    run.due_at, run.timer, run.tree = parent.due_at, parent.timer, parent.tree
    run.context, run.cause, run.workflow_id = parent.context, parent.cause, parent.workflow_id
    run.cancelled_by = parent.cancelled_by or (SOMEONE if parent.was_cancelled else None)
    if parent.identifier == run.identifier and parent.step is not run.step:
        # The steps of one orchestration have one deadline between them, and pass it once.
        run.overdue_at, run.overdue_since = parent.overdue_at, parent.overdue_since
        run.is_continuation = relation is Relation.NEXT_STEP or parent.is_in_a_slice
    if relation is Relation.CHILD:
        run.depth = parent.depth + 1
        run.priority = parent.priority if parent.is_alert else max(parent.priority, NORMAL)
    else:
        run.depth, run.priority, run.has_permit = parent.depth, parent.priority, parent.holds_permit(now) or None
        run.concurrency_key, run.turn = parent.concurrency_key, parent.turn or parent.id
        run.message_id, run.correlation_id = parent.message_id, parent.correlation_id
        run.reply_to, run.result_type = parent.reply_to, parent.result_type


def trace_of(run: Run) -> dict[str, str]:
    return {name: value for name, value in (run.context or {}).items() if name == "traceparent"}
