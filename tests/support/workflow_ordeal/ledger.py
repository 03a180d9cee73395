"""The job server's own log: what was called, with what, and in which order the calls came and ended."""

from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import NamedTuple

from tests.support.workflow_ordeal.orders import failing_call_of, lines_of


class Name(NamedTuple):
    job: str
    number: int
    step: str
    item: str

    @property
    def token(self):
        return f"{self.step}-{self.number}-{self.item}"

    @property
    def fails(self):
        return self.job == "DO" and failing_call_of(self.number) == (self.step, self.item)


@dataclass
class Call:
    name: Name
    graph: str
    got: str
    came: int
    ended: float = inf
    keys: list = field(default_factory=list)
    """The idempotency key of each time that it came."""


class Ledger:
    def __init__(self):
        self.calls = {}
        self._ticks = count()

    def begin(self, received):
        body = received.json
        name = Name(body["job"], int(body["n"]), body["step"], body["item"])
        call = self.calls.setdefault(name, Call(name, body["graph"], body["got"], next(self._ticks)))
        call.keys.append(received.headers["Idempotency-Key"])
        return call

    def end(self, call):
        call.ended = min(call.ended, next(self._ticks))


def outputs_of(name):
    return {"Token": name.token, "Lines": lines_of(name.number)}
