"""Moves workflows and user exits on in the very commit that ends a run, so that nothing can come between two steps."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import Fields
from orchestrator.model.messages import Delivery
from orchestrator.model.problems import Refusal
from orchestrator.runs.handlers import Handlers
from orchestrator.runs.run import Ending, Run
from orchestrator.store.transaction import Topic, Transaction
from orchestrator.workflows import exits, followers, given_outputs, reasons, retention, retrying, signals
from orchestrator.workflows.running import item_endings, progress, records


class _Workflows(Handlers):
    advances_on = (Topic.PROGRESS, Topic.WORKFLOWS)

    def follow_successes(self, tx: Transaction, revision: Revision, successes: Sequence[Ending]) -> None:
        exits.follow_successes(tx, revision, successes)

    def trees_progressed(self, tx: Transaction, revision: Revision, runs: Sequence[Run]) -> None:
        followers.start_waiting(tx, revision, runs)

    def runs_ended(self, tx: Transaction, endings: Sequence[Ending]) -> None:
        item_endings.note_unrepeatable(tx, endings)

    def advance(self, tx: Transaction, revision: Revision) -> None:
        if Topic.REMOVED_STEP in tx.topics:
            tx.topics.remove(Topic.REMOVED_STEP)
            exits.pass_removed_exits(tx, revision)
        progress.advance_workflows(tx, revision)

    def cancel_followers(
        self, tx: Transaction, revision: Revision, succeeded: Sequence[Run], by: str
    ) -> Collection[int]:
        return followers.cancel_waiting(tx, revision, succeeded, by)

    def why_not_retried(self, tx: Transaction, runs: Sequence[Run]) -> Mapping[int, str]:
        return retrying.why_not_retried(tx, runs)

    def redirect_retries(self, tx: Transaction, revision: Revision, runs: Sequence[Run]) -> Sequence[Run]:
        return retrying.redirect_retries(tx, revision, runs)

    def check_outputs(self, tx: Transaction, revision: Revision, runs: Sequence[Run], outputs: Fields) -> None:
        given_outputs.check_for_runs(tx, revision, runs, outputs)

    def explain(self, tx: Transaction, workflows: Sequence[Run]) -> Mapping[int, str]:
        return reasons.explain(tx, workflows)

    def admit_messages(
        self, tx: Transaction, revision: Revision, deliveries: Mapping[int, Delivery], is_replay: bool
    ) -> Mapping[int, int | str | Refusal]:
        return signals.admit_signals(tx, revision, deliveries, is_replay)

    def time_passed(self, tx: Transaction, revision: Revision) -> None:
        progress.end_due_waits(tx, revision)

    def clock_went_back(self, tx: Transaction, ahead: datetime) -> None:
        progress.restart_waits_set_ahead(tx, ahead)

    def renamed(self, tx: Transaction, old: str, new: str) -> None:
        records.rename_in_definitions(tx, old, new)

    def runs_needing(self, tx: Transaction, identifiers: Collection[str]) -> Mapping[str, int]:
        return reasons.count_runs_needing(tx, identifiers)

    def revision_went_live(self, tx: Transaction, previous: Revision | None, revision: Revision) -> None:
        exits.pass_removed_exits(tx, revision)

    def runs_in_use(self, tx: Transaction, old: Sequence[Run], cutoff: datetime) -> Collection[int]:
        return followers.runs_in_use(tx, old, cutoff) | retention.runs_in_use(tx, old)

    def runs_pruned(self, tx: Transaction, pruned: Sequence[Run]) -> None:
        followers.forget_graphs_of(tx, pruned)
        retention.forget_workflows_of(tx, pruned)


HANDLERS = _Workflows()
