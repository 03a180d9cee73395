"""What a node does when its store has gone back: it writes again what it remembers, and puts the store on hold."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Sequence
from datetime import datetime

from orchestrator.model.runs import Claim
from orchestrator.rules.catalog import Catalog
from orchestrator.rules.nodes import Life, end_life
from orchestrator.rules.reloading import apply_revision
from orchestrator.rules.restoring import put_on_hold, restore_attempts
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.rollbacks import LastSeen
from orchestrator.store.transaction import Transaction

_MOST_CLAIMS = 5000
_MOST_BYTES = 4 * 1024 * 1024


class RecentClaims:
    """The attempts that this node has begun last, each with the commit that began it."""

    def __init__(self) -> None:
        self._claims: OrderedDict[int, tuple[Claim, int, datetime]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, claims: Sequence[Claim], tx: Transaction) -> None:
        with self._lock:
            for claim in claims:
                self._remove(claim.run_id)
                self._claims[claim.run_id] = claim, tx.generation, tx.now
                self._bytes += len(claim.fields_json)
            while len(self._claims) > _MOST_CLAIMS or (self._bytes > _MOST_BYTES and len(self._claims) > len(claims)):
                self._remove(next(iter(self._claims)))

    def forget(self, claim: Claim) -> None:
        """For one that is known to have started nothing."""
        with self._lock:
            self._remove(claim.run_id)

    def after(self, generation: int) -> list[tuple[Claim, datetime]]:
        with self._lock:
            return [(claim, at) for claim, committed, at in self._claims.values() if committed > generation]

    def clear(self) -> None:
        with self._lock:
            self._claims.clear()
            self._bytes = 0

    def _remove(self, run_id: int) -> None:
        if entry := self._claims.pop(run_id, None):
            self._bytes -= len(entry[0].fields_json)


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
