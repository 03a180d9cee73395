"""What the daemon and a worker say to each other: pickled values, each behind its length.

A worker that only runs a command does not import the rest of the model, which would make its start a third longer.
"""

from __future__ import annotations

import pickle
import struct
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from orchestrator.model.messages import Message
    from orchestrator.model.outcomes import Outcome
    from orchestrator.model.runs import Thread

LENGTH = struct.Struct(">I")
NOTED = "noted"
BEGUN = "begun"
KILL_SECONDS = 5
"""How long a process may take to die of SIGKILL before it counts as a survivor."""


class Instruction(Enum):
    """What the daemon tells a worker's supervisor, in one byte. Only the first counts."""

    STOP = b"s"
    """Send TERM to every process, and KILL after the grace."""
    KILL = b"k"
    """The worker is idle, and no longer needed."""
    RELEASE = b"r"
    """Leave alone what the task has left running."""


class Link(Protocol):
    """A task's way back to the daemon."""

    grace: float
    """The seconds between TERM and KILL."""

    @property
    def is_stopping(self) -> bool:
        """If this is false, a process that has already been started is sure to get the TERM of a later stop."""

    def log(self, line: str) -> None: ...

    def request(self, message: Message) -> None:
        """Hands over a Request, which is committed only with the task's success."""

    def note(self, thread: Thread) -> None:
        """Returns once it is stored. If the run is no longer this node's, the worker is killed instead."""

    def settle(self, outcome: Outcome) -> None:
        """The work is over, so this is the outcome even if the tidying that follows is cut off."""


class EarlyOutcome(NamedTuple):
    outcome: Outcome


class Exit(NamedTuple):
    """How a command has ended. The daemon makes the outcome of it."""

    command_line: str
    status: int | None = None
    """Negative for a signal, and None if it has not started."""
    is_success: bool = False
    fault: str | None = None
    """Why the command has not started."""

    @property
    def is_cut_off(self) -> bool:
        return self.status is not None and self.status < 0


class Finished(NamedTuple):
    result: Outcome | Exit
    is_cut_off: bool = False
    """It was being stopped, or has ended in a way that calls for a stop of its other processes."""
    has_left_processes: bool = False


class Ended(NamedTuple):
    """A supervisor's report of a stop."""

    status: int | None
    """The worker's exit status."""
    was_killed: bool
    """Some process was still there after the grace."""
    survivors: str | None
    """Names what even KILL did not end."""


class Task(Protocol):
    """Work for a worker process. A task with `uses_logging = False` spares its worker the import of `logging`."""

    def perform(self, link: Link) -> Outcome | Exit: ...


def framed(value: object) -> bytes:
    content = pickle.dumps(value)
    return LENGTH.pack(len(content)) + content


def end_of_log(mark: str) -> bytes:
    """Parts one task's output from the next one's. Each worker has a random mark, so that no output holds this."""
    return f"\0end of log {mark}\0".encode()
