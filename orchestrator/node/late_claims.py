"""Keeps a rate when the store is slow. A rate counts a run when it is claimed, but its call waits for the commit."""

from collections import defaultdict, deque
from datetime import datetime, timedelta
from typing import NamedTuple

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.runs.rates import margin_of


class Verdict(NamedTuple):
    allowed: int
    """How many of the claimed runs may be sent. The others go back to their queue."""
    needs_recount: bool
    """Whether the store has to count them from now, and not from their claim."""


class LateClaims:
    def __init__(self) -> None:
        self._sent: dict[str, deque[datetime]] = defaultdict(deque)
        """When this node sent each call of a group's current window."""
        self._very_late: set[str] = set()
        """The groups whose last claim took more than half their window."""

    def judge(self, group: ConcurrencyGroup, count: int, delay: timedelta, now: datetime) -> Verdict:
        assert group.rate
        (most, per), sent = group.rate, self._sent[group.name]
        if delay <= per / 2:
            self._very_late.discard(group.name)
        elif group.name not in self._very_late:
            # Another node may claim the next window before a recount. But if the store stays slow, that node is late
            # too, and giving these back each time would send nothing at all.
            self._very_late.add(group.name)
            return Verdict(0, needs_recount=False)
        # This node's own next claim may come before the recount too.
        while sent and not now - per < sent[0] <= now:
            sent.popleft()
        allowed = max(min(count, most - len(sent)), 0)
        sent.extend([now] * allowed)
        return Verdict(allowed, needs_recount=bool(allowed) and delay > margin_of(per))
