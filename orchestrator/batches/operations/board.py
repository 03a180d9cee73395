"""The jobs of batches as one transaction sees them: each one's status, and what it waits for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime

from sqlalchemy import select

from orchestrator.batches.admission import AdmissionCheck
from orchestrator.batches.days import day_of, latest_day_of
from orchestrator.batches.executions import (
    EXECUTIONS,
    JOBS,
    REPEATED,
    execution_of,
    flow_path,
    is_gone,
    jobs_in,
    last_begun_executions,
    path_of,
    recorded_executions,
    running_executions,
    signals_needed_by,
    with_running_jobs,
)
from orchestrator.batches.states import JobStatus, Phase, cycle_identifier, paths_named
from orchestrator.model.problems import NotFound, Refusal, counted, hint, quoted
from orchestrator.model.runs import ACTIVE_STATES, ActionKind, State
from orchestrator.runs.limits import pool_members
from orchestrator.runs.pauses import pause_covering
from orchestrator.runs.reasons import Reasons
from orchestrator.runs.records import RUNS, attempt_times, runs, runs_by_id, runs_with_fields
from orchestrator.runs.run import Run, RunWithFields
from orchestrator.runs.trees import RunTree, active_leaves, trees_of
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.timers.coming import next_firing
from orchestrator.workflows.engine import ON_ERROR, missing_events
from orchestrator.workflows.tables import steps

_MOST_NAMED = 3


@dataclass(frozen=True)
class Obstacles:
    own: str | None
    """What stands in its way, or what became of it, apart from other jobs."""
    jobs: list[Row]


class Board:
    def __init__(self, tx: Transaction, pass_id: int | None = None) -> None:
        """With `pass_id`, that pass stands for its flow instead of the latest."""
        self._tx = tx
        self._pass_id = pass_id
        self._reasons = Reasons(tx)
        self._jobs: dict[int, Row] = {}
        self._trees: dict[int, RunTree] = {}
        self._first_starts: dict[int, datetime] = {}
        self._by_signal: dict[str, Row | None] = {}
        self._in_pool: dict[str, list[Row]] = {}
        self._unstarted: dict[int, str] = {}
        self._blocking: dict[int, list[Row]] = {}

    def day(self, batch: str, business_date: date | None = None) -> Row:
        latest = latest_day_of(self._tx, batch)
        if latest is None:
            raise NotFound(f"there is no batch {quoted(batch)}; `orchestrator batch status` lists them")
        day = day_of(self._tx, batch, business_date.isoformat()) if business_date else latest
        if day is None:
            raise NotFound(f"{batch} has no day {business_date}; its latest is {latest.business_date}")
        return day

    def executions(self, batch: str, business_date: date | None = None) -> list[Row]:
        """The latest of each flow. Without a date, one that is still running from an earlier day comes first."""
        found = recorded_executions(self._tx, day := self.day(batch, business_date))
        if not business_date:
            found += running_executions(self._tx, batch)
        elif day.closed_at:
            found += last_begun_executions(self._tx, day)  # A pass that was only loaded says nothing of that day.
        if self._pass_id:
            if not (chosen := self._tx.first(EXECUTIONS.filter_by(id=self._pass_id, batch=batch))):
                raise NotFound(f"{batch} has no pass {self._pass_id}")
            found.append(chosen)
        return list({flow_path(each): each for each in found}.values())

    def jobs(self, execution_ids: Sequence[int]) -> list[Row]:
        loaded = jobs_in(self._tx, [each for each in execution_ids if each not in self._jobs])
        self._jobs |= {job.id: job for job in loaded}
        self._trees |= (trees := trees_of(self._tx, [job.run_id for job in loaded if job.run_id]))
        longer = [
            root for root, tree in trees.items() if tree.run.id != root or tree.run.attempts > bool(tree.run.started_at)
        ]
        self._first_starts |= {
            root: each[0].started_at for root, each in attempt_times(self._tx, longer).items() if each
        }
        wanted = set(execution_ids)
        return [job for job in self._jobs.values() if job.execution_id in wanted]

    def still_in_use(self, executions: Sequence[Row]) -> list[Row]:
        """Leaves out the removed flows in which no job is running."""
        running_now = with_running_jobs(self._tx, [each for each in executions if is_gone(each)])
        return [each for each in executions if not is_gone(each) or each in running_now]

    def find(self, batch: str, names: Sequence[str], business_date: date | None = None) -> list[Row]:
        """A name means a job of a removed flow only if that flow is still running, or if it means no other job."""
        executions = self.executions(batch, business_date)
        jobs = {path_of(job): job for job in self.jobs([each.id for each in executions])}
        in_use = {each.id for each in self.still_in_use(executions)}
        likely = [path for path, job in jobs.items() if job.execution_id in in_use]
        paths = (one_path(name, paths_named(name, likely) or list(jobs), f"the day of {batch}") for name in names)
        return [jobs[path] for path in dict.fromkeys(paths)]

    def job(self, execution_id: int, job_id: int) -> Row:
        if job_id not in self._jobs:
            self.jobs([execution_id])
        return self._jobs[job_id]

    def tree(self, job: Row) -> RunTree | None:
        return self._trees.get(job.run_id)

    def first_start(self, job: Row) -> datetime | None:
        """When its first attempt began, which is not the one that its run holds if it was retried."""
        tree = self.tree(job)
        return self._first_starts.get(job.run_id) or (tree.run.started_at if tree else None)

    def status(self, job: Row) -> JobStatus:
        tree = self.tree(job)
        if job.disabled or job.skipped_by:
            return JobStatus.DISABLED if job.disabled else JobStatus.SKIPPED
        if tree is None or tree.is_unsent:
            return JobStatus.HOLD if job.held_by else JobStatus.PENDING
        if tree.state in ACTIVE_STATES:
            return JobStatus.RUNNING
        endings = {State.SUCCEEDED: JobStatus.COMPLETED, State.UNKNOWN: JobStatus.SYSTEM_HELD}
        return endings.get(tree.state, JobStatus.FAILED)

    def failure(self, job: Row) -> str | None:
        """`job`, `connection` or `killed`."""
        tree = self.tree(job)
        if tree is None or tree.state in (*ACTIVE_STATES, State.SUCCEEDED):
            return None
        if tree.run.cancelled_by:
            return "killed"
        has_verdict = tree.state is State.FAILED or tree.run.action_kind not in (ActionKind.REMOTE, None)
        return "job" if has_verdict else "connection"

    def reason(self, job: Row) -> str:
        obstacles = self.obstacles(job)
        names = [self.name_from(job, other) for other in obstacles.jobs[:_MOST_NAMED]]
        more = len(obstacles.jobs) - len(names)
        others = f"waiting for {', '.join(names)}{f' and {more:,} more' if more else ''}" if names else None
        return "; ".join(filter(None, [obstacles.own, others]))

    @staticmethod
    def name_from(viewpoint: Row, job: Row) -> str:
        if job.batch != viewpoint.batch:
            return f"{job.batch}/{job.name}"
        return str(job.name if job.execution_id == viewpoint.execution_id else f"{job.cycle}/{job.name}")

    def obstacles(self, job: Row) -> Obstacles:
        tree = self.tree(job)
        if job.disabled:
            return Obstacles(job.disabled, self._before(job) + self._outside(job))
        if job.skipped_by:
            is_on_error = tree and job.skipped_by == ON_ERROR
            said = (
                f"skipped on error: {self._ending(job, tree)}"
                if tree and is_on_error
                else f"skipped by {job.skipped_by}"
            )
            return Obstacles(said, self._before(job))
        if tree and tree.is_unsent and tree.run.pool and self._reasons.is_throttled(tree.run):
            return Obstacles(f"the throttle of {job.application} is reached", self._in_slots(tree.run.pool))
        if tree:
            return Obstacles(self._ending(job, tree), self._before(job) if tree.state is State.SUCCEEDED else [])
        own = [f"held by {job.held_by}"] if job.held_by else []
        if job.phase != Phase.RUNNING:
            return Obstacles("; ".join([*own, self._why_unstarted(job)]), self._in_the_way(job))
        own += [_waiting_for_event(job, name) for name in missing_events(job)]
        needed = {signal: self._signalled_by(signal) for signal in signals_needed_by(job)}
        for business_date, path in (signal.split() for signal, other in needed.items() if other is None):
            batch = path.partition("/")[0]
            latest = latest_day_of(self._tx, batch)
            state = f"whose latest day is {latest.business_date}" if latest else "which is removed"
            own.append(f"waiting for {path} of {business_date}, which is not loaded in {batch}, {state}")
        return Obstacles("; ".join(own) or None, self._before(job) + self._outside(job))

    def _ending(self, job: Row, tree: RunTree) -> str:
        if tree.rejection:
            return f"a Request that it made was rejected; replay or discard rejection {tree.rejection}"
        what = {"job": "the job failed: ", "connection": "the connection failed: ", "killed": "killed: "}
        child = "" if tree.run.id == job.run_id else f"run {tree.run.id} of {tree.run.identifier}, "
        said = what.get(self.failure(job) or "", "") + child + self._reasons.reason_of(tree.run)
        said = said.replace("the job failed: the job failed", "the job failed")
        if tree.state is State.UNKNOWN and not tree.is_active:
            return f"{said}; find out, then `orchestrator resolve {tree.run.id} --as ...`"
        return said

    def _before(self, job: Row) -> list[Row]:
        before = (self._jobs[job.execution_id + position] for position in job.after) if job.blockers else ()
        return [other for other in before if not other.passed_at]

    def _outside(self, job: Row) -> list[Row]:
        return [other for other in map(self._signalled_by, signals_needed_by(job)) if other and not other.passed_at]

    def _in_the_way(self, job: Row) -> list[Row]:
        """The open jobs of the flows that a request for its own is waiting for."""
        if job.execution_id not in self._blocking:
            is_asked_for = self.waiting_requests(job.batch, job.cycle)
            others = (
                AdmissionCheck(self._tx, job.batch).in_the_way_of(execution_of(self._tx, job)) if is_asked_for else []
            )
            found = self.jobs([each.id for each in others if each.id != job.execution_id])
            self._blocking[job.execution_id] = [each for each in found if not each.passed_at and not each.blockers]
        return self._blocking[job.execution_id]

    def _signalled_by(self, signal: str) -> "Row | None":
        if signal not in self._by_signal:
            query = select(steps.c.execution_id, steps.c.id).where(steps.c.signal == signal)
            found = self._tx.first(query.order_by(steps.c.passed_at.is_(None), steps.c.id.desc()).limit(1))
            self._by_signal[signal] = found and self.job(*found)
        return self._by_signal[signal]

    def _in_slots(self, pool: str) -> list[Row]:
        if pool not in self._in_pool:
            # The slices of a load are trees of their own, whose parent is the job's run.
            members = runs_by_id(self._tx, {roots[0] for roots in pool_members(self._tx, pool) if roots})
            trees = {each for run in members for each in (run.id, run.parent_id)}
            query = JOBS.with_only_columns(steps.c.execution_id, steps.c.id).where(among(steps.c.run_id))
            self._in_pool[pool] = [self.job(*row) for row in self._tx.rows_among(query, trees)]
        return self._in_pool[pool]

    def waiting_requests(self, batch: str, cycle: str) -> list[RunWithFields]:
        is_waiting = runs.c.identifier == cycle_identifier(batch, cycle), runs.c.state + "" == State.QUEUED
        return runs_with_fields(self._tx, *is_waiting, most=100)

    def _why_unstarted(self, job: Row) -> str:
        if job.execution_id not in self._unstarted:
            self._unstarted[job.execution_id] = self._look_for_a_start(job)
        return self._unstarted[job.execution_id]

    def _look_for_a_start(self, job: Row) -> str:
        if job.phase == Phase.ABANDONED:
            return "its flow was cancelled"
        if is_gone(execution_of(self._tx, job)):
            return "its flow was removed from the day"
        if closed_by := self.day(job.batch, date.fromisoformat(job.business_date)).closed_by:
            return f"its day was closed by {closed_by}"
        if waiting := self.waiting_requests(job.batch, job.cycle):
            asked = f"its cycle has {counted(len(waiting), 'request')}"
            return f"{asked}; run {waiting[0].id} is {self._reasons.reason_of(waiting[0])}"
        name = cycle_identifier(job.batch, job.cycle)
        what = "its cycle was cancelled" if job.started_at else f"{self._unbegun(job)} has not been started"
        latest = RUNS.where(runs.c.identifier == name).order_by(runs.c.id.desc())
        if (last := self._tx.first(latest.limit(1))) and last.state in (State.FAILED, State.SKIPPED):
            what += f" (run {last.id} was {last.reason})"
        if firing := next_firing(self._tx, name):
            what += f"; its scheduler next fires at {wall_time(firing.expected_at, firing.expected_at.tzinfo)}"
            what += f" ({firing.change})" if firing.change else ""
        return f"{what}; it is paused" if pause_covering(self._tx, f"orchestration {name}") else what

    def _unbegun(self, job: Row) -> str:
        passes = last_begun_executions(self._tx, self.day(job.batch, date.fromisoformat(job.business_date)))
        is_repeat = any(flow_path(each) == flow_path(job) and each.id != job.execution_id for each in passes)
        return "its next pass" if is_repeat else "its cycle"

    def pause_on(self, run: Run) -> str | None:
        """Says who has paused what, if that is why the run waits."""
        reason = self._reasons.reason_of(run) if run.state is State.QUEUED and self._tx.pauses else ""
        return reason.removeprefix("paused: ") if reason.startswith("paused: ") else None

    def pauses_in(self, root_ids: Collection[int]) -> dict[int, list[str | None]]:
        """Gives `pause_on` for each run that each tree is waiting for, or nothing while nothing is paused."""
        leaves = active_leaves(self._tx, root_ids) if self._tx.pauses else {}
        return {root_id: [self.pause_on(run) for run in found] for root_id, found in leaves.items()}


def _waiting_for_event(job: Row, name: str) -> str:
    said = f"waiting for the outside event {name}"
    if REPEATED + name in (job.arrived or ()):
        return f"{said} (one was taken as a repeat; if it was new, send it again with an --id of its own)"
    return said


def check_date(business_date: str, expected: date | None) -> None:
    """The day may have turned since a person looked, or since a call was first sent."""
    if expected and expected.isoformat() != business_date:
        raise Refusal(f"that was meant for {expected}, and the day is now {business_date}; nothing was changed")


def one_path(name: str, paths: Sequence[str], where: str) -> str:
    found = paths_named(name, paths)
    if not found:
        raise NotFound(f"{where} has no job {quoted(name)}{hint(name, (path.rpartition('/')[2] for path in paths))}")
    if len(found) > 1:
        raise Refusal(f"{quoted(name)} is in several flows; write as in {found[0].partition('/')[2]}")
    return found[0]
