"""When a running cycle should end, judged by how long its jobs took in its last passes."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from statistics import median

from sqlalchemy import select

from orchestrator.batches.executions import running_executions
from orchestrator.batches.operations.board import Board
from orchestrator.batches.operations.jobs import JobView, list_jobs, predecessors
from orchestrator.batches.states import JobStatus, Phase, pool_of
from orchestrator.batches.tables import batch_executions as executions
from orchestrator.runs.limits import throttle_sizes
from orchestrator.runs.records import runs, runs_by_id
from orchestrator.runs.reports import IS_MEASURED
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.database import Store
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.tables import steps

_PASSES = 7
_OVER = (JobStatus.COMPLETED, JobStatus.SKIPPED, JobStatus.DISABLED)
_STUCK = (JobStatus.FAILED, JobStatus.SYSTEM_HELD, JobStatus.HOLD)
_DURATIONS = (
    select(steps.c.name, runs.c.started_at, steps.c.succeeded_at)
    .where(among(steps.c.execution_id), runs.c.id == steps.c.run_id)
    .where(steps.c.succeeded_at.is_not(None), runs.c.started_at.is_not(None), IS_MEASURED)
)


@dataclass(frozen=True)
class Forecast:
    cycle: str
    ends_at: datetime
    deciding_job: str
    """The job with the most time left on the longest way to the end."""
    usual_seconds: float
    """How long that job usually takes."""
    passes: int
    """How many earlier passes it goes by."""
    overrunning: list[str]
    """The running jobs that have passed their usual length. They are taken to end now."""
    waiting: list[str]
    """The jobs that wait for a person, a pause, an event or another cycle. They are taken to go on when they may."""
    unmeasured: list[str]
    """The jobs that succeeded in none of those passes. They are taken to need no time."""

    def in_words(self, zone: tzinfo) -> str:
        bound = "not before" if self.overrunning or self.waiting or self.unmeasured else "at about"
        said = [f"{self.cycle} should end {bound} {wall_time(self.ends_at, zone)}, which {self.deciding_job} decides"]
        for names, why in (
            (self.overrunning, "slower than usual"),
            (self.waiting, "waiting for a person, a pause, an event or another cycle"),
            (self.unmeasured, "with no earlier success to go by"),
        ):
            said += (
                [f"{why}: {', '.join(names[:3])}{f' and {len(names) - 3:,} more' if names[3:] else ''}"]
                if names
                else []
            )
        return "; ".join(said)


def forecasts(store: Store, batch: str) -> list[Forecast]:
    """Returns one for each running cycle that has completed before."""
    found = []
    with store.read() as tx:
        running = running_executions(tx, batch)
        for cycle in dict.fromkeys(each.cycle for each in running):
            histories = {each.id: _history(tx, each) for each in running if each.cycle == cycle}
            if passes := max(count for count, _ in histories.values()):
                jobs = [job for job in list_jobs(store.joined_to(tx), batch, cycle=cycle) if job.pass_id in histories]
                usual = {job.id: took for job in jobs if (took := histories[job.pass_id][1].get(job.name)) is not None}
                found += (
                    [_forecast(tx, cycle, jobs, usual, passes)] if any(job.status not in _OVER for job in jobs) else []
                )
    return found


def _history(tx: Transaction, execution: Row) -> tuple[int, dict[str, timedelta]]:
    """Returns how many passes of its flow there are to go by, and the median length of each job in those."""
    same = {name: getattr(execution, name) for name in ("batch", "cycle", "flow")}
    earlier = select(executions.c.id).filter_by(**same).where(executions.c.phase + "" == Phase.COMPLETED)
    newest_first = earlier.order_by(executions.c.business_date.desc(), executions.c.id.desc())
    passes, seconds = [row.id for row in tx.rows(newest_first.limit(_PASSES))], defaultdict(list)
    for name, started_at, succeeded_at in tx.rows_among(_DURATIONS, passes):
        seconds[name].append(max((succeeded_at - started_at).total_seconds(), 0))
    return len(passes), {name: timedelta(seconds=median(each)) for name, each in seconds.items()}


def _forecast(
    tx: Transaction, cycle: str, jobs: Sequence[JobView], usual: Mapping[int, timedelta], passes: int
) -> Forecast:
    open_jobs = {job.id: job for job in jobs if job.status not in _OVER}
    roots = {job.run_id: job.id for job in open_jobs.values() if job.status not in _STUCK and job.run_id}
    # A run that waits for its next attempt has yet to begin, and so has less than no time behind it.
    elapsed = {roots[run.id]: tx.now - (run.started_at or run.wake_at or tx.now) for run in runs_by_id(tx, roots)}
    left = {key: usual.get(key, timedelta()) - elapsed.get(key, timedelta()) for key in open_jobs}
    overrunning = [open_jobs[key].name for key in elapsed if key in usual and -left[key] > usual[key] / 10]
    left = {job.id: max(left.get(job.id, timedelta()), timedelta()) for job in jobs}
    length, path = _play_out(jobs, left, throttle_sizes(tx))
    deciding = max((key for key in path if key in open_jobs), key=left.__getitem__, default=next(iter(open_jobs)))
    before = predecessors(jobs)
    held = {roots[root] for root, pauses in Board(tx).pauses_in(roots).items() if any(pauses)}
    held |= {job.id for job in open_jobs.values() if job.status in _STUCK or job.awaited_events}
    return Forecast(
        cycle,
        tx.now + length,
        open_jobs[deciding].name,
        usual.get(deciding, timedelta()).total_seconds(),
        passes,
        overrunning,
        [
            job.name
            for job in open_jobs.values()
            if job.id in held or (not job.run_id and len(before[job.id]) < len(job.after))
        ],
        [job.name for job in open_jobs.values() if job.id not in usual],
    )


def _play_out(
    jobs: Sequence[JobView], left: Mapping[int, timedelta], throttles: Mapping[str, int]
) -> tuple[timedelta, list[int]]:
    """Starts each job as soon as its predecessors and its throttle allow. Returns the length and the critical path."""
    by_id, before = {job.id: job for job in jobs}, predecessors(jobs)
    blockers = {key: 0 if by_id[key].status is JobStatus.RUNNING else len(each) for key, each in before.items()}
    followers: defaultdict[int, list[int]] = defaultdict(list)
    for key in (key for key in before if blockers[key]):
        for other in before[key]:
            followers[other.id].append(key)
    pools = {job.id: pool_of(job.batch, job.application) for job in jobs if job.application and job.status not in _OVER}
    queues: defaultdict[str, deque[int]] = defaultdict(deque)
    busy, causes, endings = Counter[str](), dict[int, int | None](), list[tuple[timedelta, int]]()

    def start(key: int, now: timedelta, cause: int | None) -> None:
        pool = pools.get(key, "")
        if by_id[key].status is not JobStatus.RUNNING and busy[pool] >= (throttles.get(pool) or len(jobs)):
            queues[pool].append(key)
        else:
            busy[pool], causes[key] = busy[pool] + 1, cause
            heapq.heappush(endings, (now + left[key], key))

    now, last = timedelta(), None
    for key in sorted(
        (key for key in by_id if not blockers[key]), key=lambda key: by_id[key].status != JobStatus.RUNNING
    ):
        start(key, now, None)
    while endings:
        now, last = heapq.heappop(endings)
        busy[pool := pools.get(last, "")] -= 1
        if queues[pool] and busy[pool] < throttles[pool]:
            start(queues[pool].popleft(), now, last)
        for key in followers[last]:
            blockers[key] -= 1
            if not blockers[key]:
                start(key, now, last)
    path = []
    while last is not None:
        path.append(last)
        last = causes[last]
    return now, path[::-1]
