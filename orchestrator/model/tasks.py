"""What the daemon and a worker say to each other: pickled values, each behind its length."""

import pickle
import struct
from dataclasses import dataclass
from typing import Protocol

from orchestrator.model.messages import Message
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Thread

LENGTH = struct.Struct(">I")
END_OF_LOG = b"\0end of log\0"
NOTED = "noted"


class Link(Protocol):
    """A task's way back to the daemon."""

    requests: int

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


class Task(Protocol):
    def perform(self, link: Link) -> Outcome: ...


def framed(value: object) -> bytes:
    content = pickle.dumps(value)
    return LENGTH.pack(len(content)) + content
