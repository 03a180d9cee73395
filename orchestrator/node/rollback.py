"""What a node does when its store has gone back: it writes again what it remembers, and puts the store on hold."""

import logging
import threading
from collections import deque
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from orchestrator.compiler.catalog import Catalog
from orchestrator.model.runs import Claim
from orchestrator.operations.holding import put_on_hold
from orchestrator.reloading.applying import apply_revision
from orchestrator.runs.restoring import restore_attempts
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.nodes import Life, end_life
from orchestrator.store.rollbacks import LastSeen
from orchestrator.store.transaction import Transaction

_MOST_CLAIMS = 2000
_MOST_BYTES = 2 * 1024 * 1024


class _Commit(NamedTuple):
    generation: int
    at: datetime
    claims: list[Claim]
    size: int


class RecentClaims:
    """The attempts that this node has begun last, by the commit that began them."""

    def __init__(self) -> None:
        self._commits: deque[_Commit] = deque()
        self._count = self._size = 0
        self._lock = threading.Lock()

    def add(self, claims: Sequence[Claim], tx: Transaction) -> None:
        size = sum([len(claim.fields_json) for claim in claims])
        with self._lock:
            while self._commits and (
                self._count - len(self._commits[0].claims) > _MOST_CLAIMS or self._size > _MOST_BYTES
            ):
                oldest = self._commits.popleft()
                self._count, self._size = self._count - len(oldest.claims), self._size - oldest.size
            if claims:
                self._commits.append(_Commit(tx.generation, tx.now, list(claims), size))
                self._count, self._size = self._count + len(claims), self._size + size

    def forget(self, claim: Claim) -> None:
        """Forgets an attempt that is known to have started nothing."""
        with self._lock:
            if commit := next((each for each in reversed(self._commits) if claim in each.claims), None):
                commit.claims.remove(claim)
                self._count -= 1
                if not commit.claims:
                    self._commits.remove(commit)
                    self._size -= commit.size

    def after(self, generation: int) -> list[tuple[Claim, datetime]]:
        """The latest attempt of each run."""
        with self._lock:
            lost = (commit for commit in self._commits if commit.generation > generation)
            return list({claim.run_id: (claim, commit.at) for commit in lost for claim in commit.claims}.values())

    def clear(self) -> None:
        with self._lock:
            self._commits.clear()
            self._count = self._size = 0


def recover(
    tx: Transaction, seen: LastSeen, catalog: Catalog, node: str, lost_claims: Sequence[tuple[Claim, datetime]]
) -> None:
    lost_runs = range(tx.last_run_id + 1, seen.last_run_id + 1)
    tx.last_run_id = max(tx.last_run_id, seen.last_run_id)
    was_live = catalog.held(seen.revision_digest)
    if was_live and (seen.revision_id or 0) > (tx.revision_id or 0):
        apply_revision(tx, catalog, was_live, node)
    tx.pauses = tx.pauses | seen.pauses
    revision = catalog.live(tx)
    cause = f"it lost commits that node {node} had seen by {wall_time(seen.at, revision.zone)}"
    if lost_runs:
        cause += (
            f", with the runs {lost_runs[0]} to {lost_runs[-1]}. Those that a node remembers having sent are back "
            "as unknown; have their publishers send the Requests again, with the same ids"
        )
    tx.note("store.went_back", logging.ERROR, cause=cause, way_out="see `orchestrator status`")
    put_on_hold(tx, revision, cause)
    restore_attempts(tx, revision, lost_claims)
    # It rejoins under a new id, so that no new attempt can be taken for one from before.
    end_life(tx, node, Life.STOPPED)
