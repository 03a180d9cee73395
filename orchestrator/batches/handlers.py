"""What batches do when runs end, a revision goes live, or history is pruned."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from sqlalchemy import select

from orchestrator.batches.configuration.plans import batch_plans
from orchestrator.batches.cycles import begin_cycles, finish_cycles
from orchestrator.batches.days import follow_edited_batches, follow_the_calendar, prune_a_day
from orchestrator.batches.executions import jobs_of_trees, stop_executions, subject_of
from orchestrator.batches.jobs import note_endings
from orchestrator.batches.retry_guard import why_not_retried
from orchestrator.batches.switches import apply_throttles, end_edited_switches, move_switches
from orchestrator.batches.tables import batch_days, batch_executions
from orchestrator.compiler.revision import Revision
from orchestrator.model.runs import Step
from orchestrator.runs.handlers import Handlers
from orchestrator.runs.run import Run
from orchestrator.store.queries import among, distinct_values
from orchestrator.store.transaction import Transaction

_REQUESTS = select(batch_executions.c.request_id).where(among(batch_executions.c.request_id))


class _Batches(Handlers):
    waits_for_trees = True

    def advance(self, tx: Transaction, revision: Revision) -> None:
        note_endings(tx, revision)
        follow_the_calendar(tx, revision)
        finish_cycles(tx, revision)
        while begin_cycles(tx, revision) and finish_cycles(tx, revision):
            pass

    def stop_waiting(self, tx: Transaction, waiting: Sequence[Run], is_replaced: bool) -> Collection[int]:
        return stop_executions(tx, [run.id for run in waiting if run.step is Step.CYCLE])

    def why_not_retried(self, tx: Transaction, runs: Sequence[Run]) -> Mapping[int, str]:
        return why_not_retried(tx, runs)

    def audit_subjects(self, tx: Transaction, runs: Sequence[Run]) -> Mapping[int, str]:
        cycles = {run.id: run.identifier for run in runs if run.step is Step.CYCLE}
        batches = [row.value for row in tx.rows(distinct_values(batch_days.c.batch))] if cycles else []
        of_cycles = {
            run_id: f"batch {batch}, cycle {name.removeprefix(f'{batch}.')}"
            for run_id, name in cycles.items()
            for batch in batches
            if name.startswith(f"{batch}.")
        }
        return {run_id: subject_of(job) for run_id, job in jobs_of_trees(tx, runs).items()} | of_cycles

    def revision_went_live(self, tx: Transaction, previous: Revision | None, revision: Revision) -> None:
        move_switches(tx, previous, revision)
        end_edited_switches(tx, revision)
        for batch in batch_plans(revision).values():
            apply_throttles(tx, batch)
        follow_edited_batches(tx, revision)

    def runs_in_use(self, tx: Transaction, old: Sequence[Run], cutoff: datetime) -> Collection[int]:
        """The statuses of a day are read from its runs, so those stay as long as the day does."""
        return {*jobs_of_trees(tx, old), *(row.request_id for row in tx.rows_among(_REQUESTS, [run.id for run in old]))}

    def prune(self, tx: Transaction, cutoff: datetime) -> bool:
        return prune_a_day(tx, cutoff)


HANDLERS = _Batches()
