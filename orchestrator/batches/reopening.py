"""Puts skipped and disabled jobs back in the way of their dependants, unless one of those has gone ahead."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import select

from orchestrator.batches.executions import JOBS, jobs_in, signals_needed_by
from orchestrator.batches.states import Phase
from orchestrator.batches.tables import batch_executions
from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.runs.endings import end_runs
from orchestrator.runs.trees import RunTree, trees_of
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.engine import CHANGE_STEPS, take_back_passes
from orchestrator.workflows.tables import steps

_WITH_NEEDS = JOBS.where(among(batch_executions.c.business_date), steps.c.needs.is_not(None))
_PASSES = select(steps.c.id, steps.c.signal).where(among(steps.c.signal), steps.c.passed_at.is_not(None))


def withdraw(tx: Transaction, revision: Revision, queued: Sequence[tuple[Row, RunTree]], why: str) -> None:
    """Cancels the jobs' runs, which are only queued. A job gets another when it is due again."""
    outcome = Outcome(State.CANCELLED, f"withdrawn while it was queued: {why}")
    end_runs(tx, revision, [(tree.run, outcome) for _, tree in queued])
    tx.change_among(CHANGE_STEPS, [job.id for job, _ in queued], run_id=None)


class Reopening:
    """What has followed from letting some jobs pass without running."""

    def __init__(self, tx: Transaction, chosen: Sequence[Row]) -> None:
        self._tx = tx
        self._jobs = {job.id: job for job in chosen}
        self._loaded: set[int] = set()
        self._needing: dict[str, list[Row]] = defaultdict(list)
        self._dependants: dict[int, list[Row]] = {}
        """The dependants of each job that has passed: the chosen jobs, and those that passed because they did."""
        waiting = [job for job in chosen if job.passed_at]
        self._find_needs({job.business_date for job in waiting})
        while waiting:
            if (job := waiting.pop()).id not in self._dependants:
                self._dependants[job.id] = found = self._followers(job) + self._outside_dependants(job)
                waiting += [each for each in found if each.passed_at and not each.run_id]
        started = {each.run_id for found in self._dependants.values() for each in found if each.run_id}
        self._trees = trees_of(tx, started)
        self.too_late = self._find_too_late()
        """Why a job cannot be put back, by its id."""

    def put_back(self, revision: Revision, job_ids: Collection[int], why: str) -> list[int]:
        """Returns the jobs that the caller must consider again, once it has cleared the skip or the switch."""
        passed: dict[int, Row] = {}
        queued: dict[int, Row] = {}
        waiting = list(job_ids)
        while waiting:
            if (job_id := waiting.pop()) in self._dependants and job_id not in passed:
                passed[job_id] = self._jobs[job_id]
                queued |= {each.id: each for each in self._dependants[job_id] if each.run_id}
                waiting += [each.id for each in self._dependants[job_id]]
        withdraw(self._tx, revision, [(job, self._trees[job.run_id]) for job in queued.values()], why)
        take_back_passes(self._tx, list(passed.values()))
        return [*job_ids, *passed, *queued]

    def _followers(self, job: Row) -> list[Row]:
        if job.execution_id not in self._loaded:
            self._loaded.add(job.execution_id)
            self._jobs |= {each.id: each for each in jobs_in(self._tx, [job.execution_id])}
        return [self._jobs[job.execution_id + position] for position in job.followers]

    def _find_needs(self, business_dates: Collection[str]) -> None:
        # A skipped job has waived its needs, and a flow that is over cannot be opened again.
        for job in self._tx.rows_among(_WITH_NEEDS, business_dates):
            is_open = job.phase in (Phase.LOADED, Phase.RUNNING)
            if job.run_id or (job.passed_at and is_open and not job.skipped_by):
                self._jobs[job.id] = job
                for signal in signals_needed_by(job):
                    self._needing[signal].append(job)

    def _outside_dependants(self, job: Row) -> list[Row]:
        """There are none if an earlier pass of its flow had already freed them."""
        found = self._needing.get(job.signal, [])
        return found if found and len(self._tx.rows_among(_PASSES, [job.signal])) == 1 else []

    def _find_too_late(self) -> dict[int, str]:
        reasons: dict[int, str] = {}
        before: dict[int, list[int]] = defaultdict(list)
        for job_id, dependants in self._dependants.items():
            if (job := self._jobs[job_id]).then and job.announced_at:
                reasons[job_id] = f"{job.name} has started {job.then[0]}"
            for each in dependants:
                before[each.id].append(job_id)
                if each.run_id and not self._trees[each.run_id].can_be_withdrawn:
                    name = each.name if each.batch == job.batch else f"{each.batch}/{each.name}"
                    reasons.setdefault(job_id, f"{name} has gone ahead")
        waiting = list(reasons)
        while waiting:
            job_id = waiting.pop()
            earlier = [each for each in before[job_id] if each not in reasons]
            reasons |= dict.fromkeys(earlier, reasons[job_id])
            waiting += earlier
        return reasons
