"""A run that has yet to be stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from orchestrator.model.runs import Hold, Origin, State, Step
from orchestrator.store.transaction import Row


@dataclass
class NewRun:
    id: int
    identifier: str
    step: Step
    origin: Origin
    due_at: datetime
    fields: str = "{}"
    state: State = State.QUEUED
    reason: str | None = None
    user: str | None = None
    parent_id: int | None = None
    depth: int = 0
    timer: str | None = None
    hold: Hold | None = None
    wake_at: datetime | None = None
    expires_at: datetime | None = None
    missed: int | None = None
    missed_from: datetime | None = None
    message_id: str | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    result_type: str | None = None
    retried_by: str | None = None
    key: str | None = None
    context: Mapping[str, str] | None = None
    tree: int | None = None
    pool: str | None = None
    overdue_at: datetime | None = None
    overdue_since: datetime | None = None

    def share_deadline_of(self, parent: Row) -> None:
        """The steps of one orchestration have one deadline between them, and pass it once."""
        if parent.identifier == self.identifier and parent.step != self.step:
            self.overdue_at, self.overdue_since = parent.overdue_at, parent.overdue_since
