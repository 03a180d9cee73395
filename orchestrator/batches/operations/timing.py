"""When a cycle's jobs ran and waited, and which of them decided its length."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from operator import itemgetter

from orchestrator.batches.operations.jobs import JobView, predecessors
from orchestrator.batches.states import JobStatus, pool_of
from orchestrator.model.runs import State
from orchestrator.runs.limits import throttle_sizes
from orchestrator.runs.records import attempt_times, runs_by_id
from orchestrator.store.database import Store

# Where no throttle is set now, a shorter wait is taken for the dispatcher's own.
_NOTABLE_WAIT = timedelta(seconds=1)


@dataclass(frozen=True)
class Period:
    state: State
    """How an attempt has ended, or `queued` for the wait before the first."""
    start: datetime
    end: datetime


@dataclass(frozen=True)
class JobTimes:
    job: JobView
    periods: list[Period]
    is_critical: bool = False
    waited_for: str | None = None
    """The job whose end gave it a place under its throttle."""

    @property
    def queued_at(self) -> datetime:
        return self.periods[0].start

    @property
    def start(self) -> datetime:
        return self.periods[0].end

    @property
    def end(self) -> datetime:
        return max(each.end for each in self.periods)


def job_times(store: Store, jobs: Sequence[JobView]) -> list[JobTimes]:
    """Returns those that have a run, in the order in which they began."""
    with store.read() as tx:
        roots = {run.id: run for run in runs_by_id(tx, [job.run_id for job in jobs if job.run_id])}
        attempts = attempt_times(tx, {*roots, *(job.telling_run_id for job in jobs if job.telling_run_id)})
        throttled = {pool for pool, size in throttle_sizes(tx).items() if size}
    found = {}
    for job, root in ((job, roots[job.run_id]) for job in jobs if job.run_id in roots):
        made = [each for run_id in {root.id, job.telling_run_id or root.id} for each in attempts[run_id]]
        periods = sorted((Period(each.state, each.started_at, each.ended_at or tx.now) for each in made), key=_start)
        if periods and job.status is JobStatus.COMPLETED and job.ended_at:
            periods = _until(periods, job.ended_at)
        wait = Period(State.QUEUED, root.created_at, periods[0].start if periods else job.ended_at or tx.now)
        found[job.id] = JobTimes(job, [wait, *periods])
    freed_by = _freed_by(found, throttled)
    critical = _critical_path(jobs, found, freed_by)
    marked = (
        replace(each, is_critical=key in critical, waited_for=freed_by[key].name if key in freed_by else None)
        for key, each in found.items()
    )
    return sorted(marked, key=lambda each: (each.start, each.job.id))


def _start(period: Period) -> datetime:
    return period.start


def _until(periods: list[Period], end: datetime) -> list[Period]:
    """A job lasts until all that its run has started is done."""
    last = periods[-1]
    return [*periods[:-1], replace(last, end=max(last.end, end))] if last.state is State.SUCCEEDED else periods


def _freed_by(found: Mapping[int, JobTimes], throttled: set[str]) -> dict[int, JobView]:
    """Finds, for each job that has waited, the job of its application whose attempt ended last before it began."""
    endings: dict[str, list[tuple[datetime, int]]] = {}
    for key, each in found.items():
        if each.job.application:
            endings.setdefault(each.job.application, []).extend((period.end, key) for period in each.periods[1:])
    for some in endings.values():
        some.sort()
    freed_by = {}
    for key, each in found.items():
        job = each.job
        if job.application and (
            pool_of(job.batch, job.application) in throttled or each.start - each.queued_at > _NOTABLE_WAIT
        ):
            others = endings[job.application]
            position = bisect_right(others, each.start, key=itemgetter(0))
            earlier = next((others[at] for at in range(position - 1, -1, -1) if others[at][1] != key), None)
            if earlier and earlier[0] > each.queued_at:
                freed_by[key] = found[earlier[1]].job
    return freed_by


def _critical_path(jobs: Sequence[JobView], found: Mapping[int, JobTimes], freed_by: Mapping[int, JobView]) -> set[int]:
    """It leads back from the job that ended last, always to what that job waited for last."""
    before, critical, seen = predecessors(jobs), set[int](), set[int]()
    candidates = [job for job in jobs if job.id in found]
    while candidates:
        # A job that never ran, such as a disabled one, is replaced by its predecessors.
        for job in candidates:
            if job.id not in found and job.id not in seen:
                seen.add(job.id)
                candidates += before[job.id]
        ran = [job.id for job in candidates if job.id in found and job.id not in critical]
        if not ran:
            break
        critical.add(last := max(ran, key=lambda key: (found[key].end, found[key].start, key)))
        candidates = [freed_by[last]] if last in freed_by else list(before[last])
    return critical
