"""What the daemon and a worker say to each other: pickled values, each behind its length."""

import pickle
import struct
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from orchestrator.model.messages import Message
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Thread

LENGTH = struct.Struct(">I")
END_OF_LOG = b"\0end of log\0"
NOTED = "noted"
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
        """It is committed with the task's success."""

    def note(self, thread: Thread) -> None:
        """Returns once it is stored. If the run is no longer this node's, the worker is killed instead."""

    def settle(self, outcome: Outcome) -> None:
        """The work is over, so this is the outcome even if the tidying that follows is cut off."""


@dataclass(frozen=True)
class Settled:
    outcome: Outcome


@dataclass(frozen=True)
class Finished:
    outcome: Outcome
    has_left_processes: bool = False


@dataclass(frozen=True)
class Ended:
    """A supervisor's report of a stop."""

    status: int | None
    """The worker's exit status."""
    was_killed: bool
    """Some process was still there after the grace."""
    survivors: str | None
    """Names what even KILL did not end."""


class Task(Protocol):
    def perform(self, link: Link) -> Outcome: ...


def framed(value: object) -> bytes:
    content = pickle.dumps(value)
    return LENGTH.pack(len(content)) + content
