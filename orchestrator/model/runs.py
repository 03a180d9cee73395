"""A run, and the words for where it stands."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from orchestrator.model.fields import Fields, from_json
from orchestrator.model.values import Value


class State(StrEnum):
    QUEUED = "queued"
    SENDING = "sending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


ACTIVE_STATES = (State.QUEUED, State.SENDING, State.RUNNING)
UNSUCCESSFUL_STATES = (State.FAILED, State.CANCELLED, State.SKIPPED)
"""Those in which a run has certainly ended without succeeding, which leaves out `unknown`."""


class ActionKind(StrEnum):
    """Where an action does its work. It decides what a crash or a timeout means for a run."""

    REMOTE = "remote"
    """A server does the work. The node sends a call, and may poll the job afterwards."""
    PROCESS = "process"
    """A worker process of the node does the work, which may be partly done after a crash."""
    TRANSACTION = "transaction"
    """A worker process does the work, and records each commit first. So a crash is known to be rolled back."""
    WORKFLOW = "workflow"
    """Other runs do the work. No node owns the run, so a crash means nothing to it."""


def state_in_words(state: State, kind: ActionKind | None) -> State:
    """A command or a flow at work is stored as `sending`, but to a person it is running."""
    return State.RUNNING if state is State.SENDING and kind not in (ActionKind.REMOTE, None) else state


class Origin(StrEnum):
    TIMED = "timed"
    MESSAGE = "message"
    ONLINE = "online"
    GENERATED = "generated"
    SCHEDULED = "scheduled"


class Step(StrEnum):
    """The part of its orchestration that a run performs."""

    FLOW = "flow"
    ACTION = "action"
    BEFORE = "before"
    AFTER = "after"
    CYCLE = "cycle"
    CATCH_UP = "catch_up"


WAITING_STEPS = (Step.CYCLE, Step.CATCH_UP)
"""Their runs send nothing themselves. They let other runs start, and end when those have."""


class Hold(StrEnum):
    """What keeps a queued run from the dispatcher."""

    OVERLAP = "overlap"
    NEWER_FIRING = "newer_firing"
    DELAY = "delay"
    KEY = "key"
    """Earlier runs with the same concurrency key have yet to end."""


class ThreadState(StrEnum):
    RUNNING = "running"
    WRITTEN = "written"
    COMMITTING = "committing"
    """It is stored before the step that cannot be undone. An attempt that never got here has changed nothing."""
    DONE = "done"
    FAILED = "failed"
    STOPPED = "stopped"


@dataclass(frozen=True, slots=True)
class Thread:
    """One strand of a data action: a group of statements, a part of an extract, or a file of an import."""

    number: int
    name: str
    state: ThreadState
    records: int = 0


class Job(Value, frozen=True):
    """All that an action may know about the run that it works for."""

    run_id: int
    identifier: str
    due_at: datetime
    fields: Fields
    submission_key: str
    job_id: str | None = None
    may_send: Callable[[], bool] = lambda: True
    """The action calls this just before the first byte goes out, and sends nothing if it returns False."""
    secrets: Mapping[str, str] = {}
    token: str | None = None
    context: Mapping[str, str] = {}
    """What it has from its batch or its parent, such as `business_date`."""
    rerun: int = 0
    attempt: int = 0
    done: Mapping[str, Thread] = {}
    """The threads that its earlier attempts have committed, by name."""
    note: Callable[[Thread], Awaitable[bool]] | None = None

    def __repr__(self) -> str:
        """Leaves out the secrets."""
        return f"<Job of run {self.run_id}>"

    @property
    def mark(self) -> str:
        """A name for what this attempt alone may own, even among the runs of other stores."""
        return f"{self.run_id}_{self.attempt}_{self.submission_key[:8]}"


class Claim(Value, frozen=True):
    """One attempt, committed as `sending` and owned by a node."""

    run_id: int
    attempt: int
    owner: str
    identifier: str
    step: Step
    due_at: datetime
    fields_json: str
    submission_key: str
    context: Mapping[str, str] | None
    rerun: int
    origin: str
    is_alert: bool | None
    cause: str | None
    pinned_revision: int | None
    """The revision of the attempt that a poll or an automatic resend concerns."""
    message_key: str | None = None
    """The key by which its Request is recognised again."""
    parent_id: int | None = None
    message_id: str | None = None
    """This is given only for a child, whose key is not kept with its run."""

    def job(self, may_send: Callable[[], bool], job_id: str | None = None) -> Job:
        about = self.run_id, self.identifier, self.due_at, from_json(self.fields_json), self.submission_key
        return Job(*about, job_id, may_send, context=self.context or {}, rerun=self.rerun, attempt=self.attempt)


@dataclass(frozen=True, slots=True)
class Poll:
    """One question to a server about a job that is `running`, or that is `unknown` and can be looked up."""

    claim: Claim
    group: str
    state: State
    reason: str
    job_id: str | None
    status: int | None
    cancelled_by: str | None
    resends: int
    is_overdue: bool
    """Tracking has passed its timeout."""
    in_doubt_for: timedelta
