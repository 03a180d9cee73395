"""Moves on through user exits in the very commit that ends a run, so that nothing can come between two steps."""

from collections.abc import Collection, Sequence
from datetime import datetime

from orchestrator.compiler.revision import Revision
from orchestrator.runs.handlers import Handlers
from orchestrator.runs.run import Ending, Run
from orchestrator.store.transaction import Topic, Transaction
from orchestrator.workflows import exits, followers


class _Workflows(Handlers):
    def follow_successes(self, tx: Transaction, revision: Revision, successes: Sequence[Ending]) -> None:
        exits.follow_successes(tx, revision, successes)

    def trees_progressed(self, tx: Transaction, revision: Revision, runs: Sequence[Run]) -> None:
        followers.start_waiting(tx, revision, runs)

    def advance(self, tx: Transaction, revision: Revision) -> None:
        if Topic.REMOVED_STEP in tx.topics:
            tx.topics.remove(Topic.REMOVED_STEP)
            exits.pass_removed_exits(tx, revision)

    def revision_went_live(self, tx: Transaction, previous: Revision | None, revision: Revision) -> None:
        exits.pass_removed_exits(tx, revision)

    def runs_in_use(self, tx: Transaction, old: Sequence[Run], cutoff: datetime) -> Collection[int]:
        return followers.runs_in_use(tx, old, cutoff)

    def runs_pruned(self, tx: Transaction, pruned: Sequence[Run]) -> None:
        followers.forget_graphs_of(tx, pruned)

    def cancel_followers(
        self, tx: Transaction, revision: Revision, succeeded: Sequence[Run], by: str
    ) -> Collection[int]:
        return followers.cancel_waiting(tx, revision, succeeded, by)


HANDLERS = _Workflows()
