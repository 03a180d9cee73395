"""What sliced loads do when runs end, time passes, a revision goes live, or history is pruned."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from sqlalchemy import func, select

from orchestrator.compiler.revision import Revision
from orchestrator.loads.coverage import follow_edited_loads, forget_slices_after
from orchestrator.loads.loading import advance_loads, end_needless_catch_ups, note_loaded, slices_to_cancel
from orchestrator.loads.slicing import sliced
from orchestrator.loads.tables import loads, slices
from orchestrator.model.runs import Step
from orchestrator.runs.handlers import Handlers
from orchestrator.runs.run import Run
from orchestrator.store.queries import among
from orchestrator.store.records import rename_unless_taken
from orchestrator.store.transaction import Transaction

_NEXT_WAKING = select(func.min(loads.c.wake_at))
_OF_RUNS = select(slices.c.run_id, slices.c.loaded_at).where(among(slices.c.run_id))


class _Loads(Handlers):
    waits_for_trees = True

    def advance(self, tx: Transaction, revision: Revision) -> None:
        note_loaded(tx)
        advance_loads(tx, revision)

    def stop_waiting(self, tx: Transaction, waiting: Sequence[Run], is_replaced: bool) -> Collection[int]:
        return () if is_replaced else slices_to_cancel(tx, [run for run in waiting if run.step is Step.CATCH_UP])

    def why_not_retried(self, tx: Transaction, runs: Sequence[Run]) -> Mapping[int, str]:
        of_slices = [run for run in runs if run.is_in_a_slice and not run.workflow_id]
        current = {row.run_id for row in tx.rows_among(_OF_RUNS, {run.root_id for run in of_slices})}
        return {
            run.id: "it was withdrawn, and another run does its slice"
            for run in of_slices
            if run.root_id not in current
        }

    def next_waking(self, tx: Transaction) -> int | None:
        second: int | None = tx.scalar(_NEXT_WAKING)
        return second

    def wake(self, tx: Transaction, revision: Revision) -> None:
        self.advance(tx, revision)

    def clock_went_back(self, tx: Transaction, ahead: datetime) -> None:
        forget_slices_after(tx, ahead)

    def renamed(self, tx: Transaction, old: str, new: str) -> None:
        rename_unless_taken(tx, slices, old, new)

    def revision_went_live(self, tx: Transaction, previous: Revision | None, revision: Revision) -> None:
        follow_edited_loads(tx, sliced(revision))
        end_needless_catch_ups(tx, revision)

    def runs_in_use(self, tx: Transaction, old: Sequence[Run], cutoff: datetime) -> Collection[int]:
        """The state of a slice that is not loaded is read from its runs."""
        found = tx.rows_among(_OF_RUNS, {run.root_id for run in old if run.root_id})
        unloaded = {row.run_id for row in found if not row.loaded_at}
        return [run.id for run in old if run.root_id in unloaded]


HANDLERS = _Loads()
