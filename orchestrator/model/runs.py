"""A run, and the words for where it stands."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from orchestrator.model.fields import Fields


class State(StrEnum):
    QUEUED = "queued"
    SENDING = "sending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


UNDER_WAY = (State.QUEUED, State.SENDING, State.RUNNING)


class Origin(StrEnum):
    TIMED = "timed"
    MESSAGE = "message"
    ONLINE = "online"
    GENERATED = "generated"


class Step(StrEnum):
    """The half of its orchestration that a run performs."""

    FLOW = "flow"
    ACTION = "action"


class Hold(StrEnum):
    """What keeps a queued run from the dispatcher."""

    OVERLAP = "overlap"
    NEWER_FIRING = "newer_firing"
    DELAY = "delay"


@dataclass(frozen=True, slots=True)
class Job:
    """All that an action may know about the run that it works for."""

    run_id: int
    identifier: str
    due_at: datetime
    fields: Fields
    submission_key: str
    job_id: str | None = None


@dataclass(frozen=True, slots=True)
class Claim:
    """One attempt, committed as `sending` and owned by a node."""

    run_id: int
    attempt: int
    owner: str
    identifier: str
    step: Step
    due_at: datetime
    fields_json: str
    submission_key: str
