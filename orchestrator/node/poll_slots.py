"""Shares a server's slots for polls, so that an orchestration whose polls get no answer starves no other."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator.model.outcomes import EndpointFault, Outcome
from orchestrator.node.node import Node
from orchestrator.runs.claims import share_of_files

Place = tuple[str, str]
"""A group and a server. One that an endpoint has left may hang, and must not take the slots of the next."""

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
        self.taken: Counter[Place] = Counter()
        self._node = node
        self._files = files
        self._taken_by_failing: Counter[Place] = Counter()
        self._failing: dict[tuple[Place, str], _Failing] = {}
        """The orchestrations whose latest polls got no answer."""

    def has_room(self, place: Place, limit: int, identifier: str | None) -> bool:
        """Orchestrations that fail share half of the slots. Without an `identifier`, any slot may be used."""
        taken = self.taken[place]
        if taken >= limit or share_of_files(self._files - self.taken.total(), taken) <= 0:
            return False
        if not (identifier and (failing := self._failing.get((place, identifier)))):
            return True
        if limit == 1:
            return self._node.clock.monotonic() - failing.at >= _OTHERS_TURN_SECONDS
        return self._taken_by_failing[place] < limit // 2

    @contextmanager
    def slot(self, place: Place, identifier: str) -> Iterator[None]:
        is_failing = (place, identifier) in self._failing
        self.taken[place] += 1
        self._taken_by_failing[place] += is_failing
        try:
            yield
        finally:
            self.taken[place] -= 1
            self._taken_by_failing[place] -= is_failing

    def learn(self, place: Place, identifier: str, outcome: Outcome) -> None:
        if outcome.trouble is EndpointFault.SILENT:
            earlier, now = self._failing.get((place, identifier)), self._node.clock.monotonic()
            count = earlier.count + 1 if earlier else 1
            self._failing[place, identifier] = _Failing(count, outcome.reason, now, now + (outcome.again_in or 0))
        elif outcome.last_reply is not None:
            self._failing.pop((place, identifier), None)

    def report(self) -> None:
        """An orchestration that is no longer polled is forgotten."""
        oldest = self._node.clock.monotonic() - _REMEMBERED_SECONDS
        self._failing = {
            key: each for key, each in self._failing.items() if each.next_poll_at > oldest or self._is_busy(key[0])
        }
        lasting = ((key, each) for key, each in self._failing.items() if each.count >= _REPORTED_FROM)
        self._node.tell(unanswered={f"{place[0]} {identifier}": each.reason for (place, identifier), each in lasting})

    def _is_busy(self, place: Place) -> bool:
        return self._taken_by_failing[place] > 0
