"""Shares a server's slots for polls, so that an orchestration whose polls get no answer starves no other."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator.model.outcomes import EndpointFault, Outcome
from orchestrator.node.node import Node
from orchestrator.runs.slots import share_of_files

PollTarget = tuple[str, str]
"""A group and a server's origin. A server that an endpoint has left may hang, so it has slots of its own."""

_REPORTED_FROM = 3
_OTHERS_TURN_SECONDS = 1.0
_REMEMBERED_SECONDS = 15.0


@dataclass(frozen=True)
class _Failing:
    count: int
    reason: str
    at: float
    next_poll_at: float


class PollSlots:
    def __init__(self, node: Node, files: int) -> None:
        self.taken: Counter[PollTarget] = Counter()
        self._node = node
        self._files = files
        self._taken_by_failing: Counter[PollTarget] = Counter()
        self._failing: dict[tuple[PollTarget, str], _Failing] = {}
        """The orchestrations whose latest polls got no answer."""

    def has_room(self, target: PollTarget, limit: int, identifier: str | None) -> bool:
        """Orchestrations that fail share half of the slots. Without an `identifier`, any slot may be used."""
        taken = self.taken[target]
        if taken >= limit or share_of_files(self._files - self.taken.total(), taken) <= 0:
            return False
        if not (identifier and (failing := self._failing.get((target, identifier)))):
            return True
        if limit == 1:
            return self._node.clock.monotonic() - failing.at >= _OTHERS_TURN_SECONDS
        return self._taken_by_failing[target] < limit // 2

    @contextmanager
    def slot(self, target: PollTarget, identifier: str) -> Iterator[None]:
        is_failing = (target, identifier) in self._failing
        self.taken[target] += 1
        self._taken_by_failing[target] += is_failing
        try:
            yield
        finally:
            self.taken[target] -= 1
            self._taken_by_failing[target] -= is_failing

    def learn(self, target: PollTarget, identifier: str, outcome: Outcome) -> None:
        if outcome.fault is EndpointFault.SILENT:
            earlier, now = self._failing.get((target, identifier)), self._node.clock.monotonic()
            count = earlier.count + 1 if earlier else 1
            self._failing[target, identifier] = _Failing(count, outcome.reason, now, now + (outcome.again_in or 0))
        elif outcome.last_reply is not None:
            self._failing.pop((target, identifier), None)

    def report(self) -> None:
        """An orchestration that is no longer polled is forgotten."""
        oldest = self._node.clock.monotonic() - _REMEMBERED_SECONDS
        self._failing = {
            key: each for key, each in self._failing.items() if each.next_poll_at > oldest or self._is_busy(key[0])
        }
        lasting = ((key, each) for key, each in self._failing.items() if each.count >= _REPORTED_FROM)
        self._node.tell(unanswered={f"{target[0]} {identifier}": each.reason for (target, identifier), each in lasting})

    def _is_busy(self, target: PollTarget) -> bool:
        return self._taken_by_failing[target] > 0
