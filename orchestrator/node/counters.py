"""What a node has counted since it started, for `/metrics`."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from orchestrator.model.events import Event
from orchestrator.model.runs import ACTIVE_STATES, Claim, Origin, State

LATENESS_BOUNDS = (0.01, 0.05, 0.25, 1, 5, 30, 300, 3600)
_ENDINGS = {f"run.{state}": state for state in State if state not in ACTIVE_STATES}
_ON_TIME = (Origin.TIMED, Origin.MESSAGE)


class Counters:
    def __init__(self) -> None:
        self.endings: Counter[tuple[object, State]] = Counter()
        self.lateness = {origin.value: [0] * (len(LATENESS_BOUNDS) + 1) for origin in _ON_TIME}
        self.seconds_late = dict.fromkeys(self.lateness, 0.0)

    def count_endings(self, events: Sequence[Event]) -> None:
        self.endings.update(
            (each.values["identifier"], _ENDINGS[each.name]) for each in events if each.name in _ENDINGS
        )

    def count_starts(self, claims: Sequence[Claim], now: datetime) -> None:
        """Retries, backfills and slices are due in the past on purpose, and do not count."""
        for claim in claims:
            if claim.attempt == 1 and claim.origin in self.lateness and "slice_end" not in (claim.context or ()):
                seconds = max((now - claim.due_at).total_seconds(), 0)
                self.lateness[claim.origin][bisect_left(LATENESS_BOUNDS, seconds)] += 1
                self.seconds_late[claim.origin] += seconds
