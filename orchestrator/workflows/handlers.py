"""Moves on through user exits in the very commit that ends a run, so that nothing can come between two steps."""

from collections.abc import Collection, Sequence
from datetime import datetime

from orchestrator.compiler.revision import Revision
from orchestrator.runs.handlers import Handlers
from orchestrator.runs.run import Ending, Run
from orchestrator.store.transaction import Transaction
from orchestrator.workflows import exits


class _Workflows(Handlers):
    def follow_successes(self, tx: Transaction, revision: Revision, successes: Sequence[Ending]) -> None:
        exits.follow_successes(tx, revision, successes)

    def trees_progressed(self, tx: Transaction, revision: Revision, runs: Sequence[Run]) -> None:
        exits.start_waiting_followers(tx, revision, runs)

    def release_runs(self, tx: Transaction, old: Sequence[Run], cutoff: datetime) -> Collection[int]:
        return exits.release_runs(tx, old, cutoff)


HANDLERS = _Workflows()
