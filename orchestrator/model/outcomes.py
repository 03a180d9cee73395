"""What became of one attempt."""

from datetime import timedelta
from enum import Enum, auto

from orchestrator.model.fields import Fields
from orchestrator.model.messages import Message
from orchestrator.model.runs import State
from orchestrator.model.values import Value


class EndpointFault(Enum):
    """What an attempt found out about its endpoint as a whole."""

    UNAVAILABLE = auto()
    UNAUTHORISED = auto()
    SILENT = auto()


class Outcome(Value, frozen=True):
    """The state `queued` says that the job is known not to have started."""

    state: State
    reason: str
    status: int | None = None
    request: str | None = None
    reply: str | None = None
    job_id: str | None = None
    log: str | None = None
    requests: tuple[Message, ...] = ()
    fault: EndpointFault | None = None
    retry_after: float | None = None
    """The seconds for which the server has asked to be left alone."""
    again_in: float | None = None
    """The seconds until this run's next try, poll or lookup."""
    track_for: timedelta | None = None
    last_reply: str | None = None
    outputs: Fields | None = None
    followers: tuple[str, ...] | None = None
    """The `<then>` of the attempt's own revision, whose outputs these are."""
    has_after: bool = False
    """Whether the attempt's own revision has an `<after>`."""
    is_cut_off: bool = False
    """It was stopped or has died, so whatever it said does not count."""
    is_timed_out: bool = False
    """It was stopped at its timeout."""
    is_unsafe_to_repeat: bool = False
    """It may be partly done and is not idempotent, so only a retry policy that names timeouts repeats it."""
    is_undone: bool = False
    """A crash has rolled it back, so it is tried again whatever the retry policy says."""
    is_clean: bool = False
    """A data action has left nothing behind to clean up."""
    is_final: bool = False
    """No retry policy applies: a person has decided, or the same values would fail again."""


OUT_OF_TOUCH = Outcome(State.QUEUED, "its node had lost touch with the store")
