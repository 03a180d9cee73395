"""Notices that the store has lost commits, as after a failover to a standby that lagged, or a restore."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from orchestrator.store.transaction import Row, Transaction

MOST_WRITERS = 100
"""The control row keeps the last commit of this many writers, besides the latest writer's."""


@dataclass(frozen=True, slots=True)
class LastSeen:
    """The control row, as this process last saw it committed."""

    at: datetime
    generation: int
    commits: Mapping[str, int]
    last_run_id: int
    revision_id: int | None
    revision_digest: str | None
    pauses: dict[str, dict[str, Any]]


class RollbackWatch:
    def __init__(self, recover: Callable[[Transaction, LastSeen], None]) -> None:
        """`recover` gets the first transaction after a rollback, before anything else is written."""
        self.recover = recover
        self.has_missed_tables = False
        """Then the store is being restored, even if the dump is as new as what was seen."""
        self._seen: LastSeen | None = None
        self._lock = threading.Lock()

    def remember(self, tx: Transaction) -> None:
        about = tx.generation, tx.commits, tx.last_run_id, tx.revision_id, tx.revision_digest, tx.pauses
        with self._lock:
            if not self._seen:
                self.has_missed_tables = False
            if not self._seen or tx.generation >= self._seen.generation:
                self._seen = LastSeen(tx.now, *about)

    def lost_in(self, control: Row) -> LastSeen | None:
        """Returns what was last seen, if the control row lacks some of it."""
        seen = self._seen
        if seen is None or self.has_missed_tables or control.generation < seen.generation:
            return seen
        if control.commits == seen.commits:
            return None
        # Other nodes may have written past the lost generation since, but not under the names of its writers.
        is_complete = len(control.commits) <= MOST_WRITERS
        kept = ((control.commits.get(name, 0 if is_complete else last), last) for name, last in seen.commits.items())
        return seen if any(now < last for now, last in kept) else None
