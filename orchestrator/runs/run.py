"""A stored run, as the rules see it."""

from datetime import datetime
from typing import Any, Self

import msgspec

from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import ACTIVE_STATES, ActionKind, Hold, Origin, State, Step

SOMEONE = "someone"
"""Stands for whoever asked for a cancellation that the server then refused."""


class Run(msgspec.Struct, frozen=True, array_like=True):
    """All of a run but its large texts. `tables.py` explains the fields."""

    id: int
    identifier: str
    known_as: str | None
    step: Step
    state: State
    reason: str | None
    origin: Origin
    user: str | None
    parent_id: int | None
    depth: int
    tree: str | None
    workflow_id: int | None
    timer: str | None
    context: dict[str, str] | None
    """The values that its parameters can read, such as `business_date` and `slice_start`, and its `traceparent`."""
    is_alert: bool | None
    cause: str | None

    group: str | None
    ready_queue: str | None
    action_kind: ActionKind | None
    pool: str | None
    concurrency_key: str | None
    turn: int | None
    priority: int
    has_permit: bool | None
    hold: Hold | None

    due_at: datetime
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    wake_at: datetime | None
    expires_at: datetime | None
    timeout_at: datetime | None
    overdue_at: datetime | None
    overdue_since: datetime | None
    poll_at: datetime | None
    poll_owner: str | None

    attempts: int
    resends: int
    in_doubt: bool | None
    submission_key: str
    owner: str | None
    account: str | None
    revision_id: int | None
    pinned_revision: int | None
    job_id: str | None
    missed: int | None

    retried_by: str | None
    cancelled_by: str | None
    is_cancel_refused: bool | None
    dismissed_by: str | None

    message_id: str | None
    correlation_id: str | None
    reply_to: str | None
    result_type: str | None

    def but(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    @property
    def root_ids(self) -> list[int]:
        """The roots of the trees that it is in, outermost first."""
        return root_ids_in(self.tree)

    @property
    def root_id(self) -> int | None:
        """The root of the outermost tree that it is in, such as the run of a batch job or of a slice."""
        return int(self.tree.partition("/")[0]) if self.tree else None

    @property
    def is_active(self) -> bool:
        """An `unknown` run counts while it is being looked up, since it may turn out to be a running job."""
        return self.state in ACTIVE_STATES or self.poll_at is not None

    @property
    def is_skipped_by_hand(self) -> bool:
        return bool(self.state is State.SKIPPED and self.user and not self.retried_by)

    @property
    def is_workflow(self) -> bool:
        return self.action_kind is ActionKind.WORKFLOW

    @property
    def was_cancelled(self) -> bool:
        """Whether someone has wanted it stopped, however it has ended."""
        return bool(self.cancelled_by or self.is_cancel_refused)

    @property
    def is_in_a_slice(self) -> bool:
        return "slice_start" in (self.context or ())

    def holds_permit(self, now: datetime) -> bool:
        """Whether it counts against its orchestration's concurrency and its throttle. `limits.py` has this in SQL."""
        if self.state is State.UNKNOWN:
            return self.is_active or bool(self.timeout_at and self.timeout_at > now)
        return self.state in (State.SENDING, State.RUNNING) or bool(self.has_permit)


class RunWithFields(Run, frozen=True, array_like=True):
    fields: str
    """The run's fields, as JSON."""
    key: str | None


class Ending(msgspec.Struct):
    """A run that is ending. `run` is how it stood just before. A feature may add to the outcome's reason or outputs."""

    run: Run
    outcome: Outcome
    is_continued: bool = False
    """Whether a further step of its orchestration takes over, so that its Request has no result yet."""
    has_children: bool = False
    """Whether its success has yielded Requests, or has followers."""


def root_ids_in(tree: str | None) -> list[int]:
    return [int(each) for each in tree.split("/")[:-1]] if tree else []
