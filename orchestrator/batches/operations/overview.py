"""Where each batch stands: its day, its flows and its applications."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum

from sqlalchemy import select

from orchestrator.batches.business_dates import missed_night
from orchestrator.batches.configuration.plans import BatchPlan, batch_plans, find_batch
from orchestrator.batches.days import latest_day_of
from orchestrator.batches.executions import begun_executions, is_gone
from orchestrator.batches.operations.board import Board
from orchestrator.batches.pending_switches import pending_among
from orchestrator.batches.states import CycleKind, JobStatus, Phase, pool_of
from orchestrator.batches.switches import ADHOC_MODE, Switch, Switches, configured, switches_of
from orchestrator.batches.tables import batch_days, batch_executions
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import counted
from orchestrator.runs.limits import throttle_sizes
from orchestrator.runs.reasons import Reasons
from orchestrator.store.database import Store
from orchestrator.store.queries import fixed
from orchestrator.store.transaction import Row, Transaction


class Progress(StrEnum):
    LOADED = "LOADED"
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    ERROR = "ERROR"
    COMPLETED = "COMPLETED"
    CANCELLED = "CANCELLED"


_REPAIRS = {
    JobStatus.FAILED: "retry or skip the jobs that are Failed",
    JobStatus.SYSTEM_HELD: "resolve the jobs that are System Held",
}
_RUNNING_BATCHES = select(batch_executions.c.batch).where(batch_executions.c.phase == fixed(Phase.RUNNING)).distinct()


@dataclass(frozen=True)
class Day:
    business_date: str
    opened_at: datetime
    opened_by: str
    closed_at: datetime | None
    closed_by: str | None
    had_failure: bool


@dataclass(frozen=True)
class Flow:
    cycle: str
    flow: str
    kind: CycleKind
    status: Progress
    request_id: int | None
    started_at: datetime | None
    ended_at: datetime | None
    jobs: dict[str, int]
    """How many jobs have each status."""
    pass_id: int
    is_exclusive: bool
    """Whether it runs only in ad hoc mode."""


@dataclass(frozen=True)
class ApplicationOverview:
    name: str
    enabled: bool
    throttle: int | None


@dataclass(frozen=True)
class Waiting:
    request_id: int
    cycle: str
    reason: str


@dataclass(frozen=True)
class Overview:
    name: str
    business_date: str
    day: Day
    adhoc_mode: bool
    advice: str | None
    """What a person has to do before the batch can go on."""
    flows: list[Flow]
    waiting: list[Waiting]
    applications: list[ApplicationOverview]
    disabled_jobs: list[str]
    waiting_switches: list[str]
    """The edits of `enabled` that wait with the batch's other edits, for the next day or a refresh."""

    @property
    def nightly(self) -> set[Progress]:
        return {flow.status for flow in self.flows if flow.kind is CycleKind.NIGHTLY}

    def may_start(self, flow: Flow) -> bool:
        """Whether a request for the flow would be accepted, as far as the day and the mode decide that."""
        if self.day.closed_at or flow.status in (Progress.RUNNING, Progress.ERROR):
            return False
        if flow.kind is not CycleKind.NIGHTLY:
            return self.adhoc_mode or not flow.is_exclusive
        is_asked_for = any(each.cycle == flow.cycle for each in self.waiting)
        return not (self.adhoc_mode or is_asked_for or flow.status is Progress.COMPLETED)


def overviews(store: Store, catalog: Catalog, name: str | None = None, on: date | None = None) -> list[Overview]:
    """A batch that is removed from the file is listed for as long as a flow of it is running."""
    with store.read() as tx:
        revision = catalog.live(tx)
        if name is None:
            names = list(
                dict.fromkeys([*batch_plans(revision), *sorted(row.batch for row in tx.rows(_RUNNING_BATCHES))])
            )
        else:
            names = [name if latest_day_of(tx, name) else find_batch(revision, name).name]
        return [overview_of(tx, revision, each, on) for each in names]


def latest_date(store: Store, batch: str) -> str:
    """Returns the date of the open day, or else of the day that was closed last."""
    with store.read() as tx:
        return str(Board(tx).day(batch).business_date)


def days_of(store: Store, batch: str, limit: int, before: date | None = None) -> list[Day]:
    query = select(batch_days).where(batch_days.c.business_date < (before or date.max).isoformat())
    with store.read() as tx:
        query = query.filter_by(batch=Board(tx).day(batch).batch).order_by(batch_days.c.business_date.desc())
        return [Day(*row[1:]) for row in tx.rows(query.limit(limit or None))]


def passes_of(store: Store, batch: str, on: date | None, limit: int, before: int | None = None) -> list[Flow]:
    """Lists every pass of the day in which something has happened, with its result, newest first."""
    with store.read() as tx:
        board = Board(tx)
        found = begun_executions(tx, board.day(batch, on), limit, before)
        counts: dict[int, Counter[JobStatus]] = {each.id: Counter() for each in found}
        for job in board.jobs(list(counts)):
            counts[job.execution_id][board.status(job)] += 1
        return [_flow(each, counts[each.id]) for each in found]


def overview_of(tx: Transaction, revision: Revision, name: str, on: date | None = None) -> Overview:
    board, reasons, batch = Board(tx), Reasons(tx), batch_plans(revision).get(name)
    day, executions = Day(*board.day(name, on)[1:]), board.executions(name, on)
    executions = executions if day.closed_at else board.still_in_use(executions)
    jobs: dict[int, list[Row]] = {each.id: [] for each in executions}
    for job in board.jobs(list(jobs)):
        jobs[job.execution_id].append(job)
    flows = [_flow(each, Counter(map(board.status, jobs[each.id]))) for each in executions]
    if batch is None:
        return Overview(name, day.business_date, day, False, _about_removal(flows), flows, [], [], [], [])
    settings = configured(batch) | {key: row.value for key, row in switches_of(tx, name).items()}
    loaded = [] if day.closed_at else [(each, jobs[each.id]) for each in executions if not is_gone(each)]
    pending = {key: settings[key] for each in pending_among(Switches(tx, batch), loaded) for key in each.keys}
    settings |= {key: not is_on for key, is_on in pending.items()}
    limits = throttle_sizes(tx)
    waiting = [(cycle, run) for cycle in batch.cycles for run in ([] if on else board.waiting_requests(name, cycle))]
    return Overview(
        name,
        day.business_date,
        day,
        bool(settings[ADHOC_MODE]),
        _advice(day, flows)
        or _about_holds(board, jobs.values())
        or (_about_pauses(board, batch, jobs.values()) if tx.pauses else None)
        or _about_lag(tx, revision, batch, flows)
        if day.business_date == board.day(name).business_date
        else None,
        flows,
        [Waiting(run.id, cycle, reasons.reason_of(run)) for cycle, run in waiting],
        [
            ApplicationOverview(each, bool(settings[Switch.APPLICATION, each]), limits.get(pool_of(name, each)))
            for each in batch.applications
        ],
        [job.path.partition("/")[2] for job in batch.jobs() if not settings[Switch.JOB, job.path]],
        [
            f"{'enable' if is_on else 'disable'} the {kind} {subject.removeprefix(f'{name}/')}"
            for (kind, subject), is_on in pending.items()
        ],
    )


def progress_of(counts: Counter[JobStatus]) -> Progress:
    """Returns the progress of jobs whose flows are running."""
    return Progress.ERROR if counts[JobStatus.FAILED] or counts[JobStatus.SYSTEM_HELD] else Progress.RUNNING


def _flow(execution: Row, counts: Counter[JobStatus]) -> Flow:
    status = {
        Phase.LOADED: Progress.CANCELLED if execution.started_at else Progress.LOADED,
        Phase.RUNNING: progress_of(counts),
        Phase.COMPLETED: Progress.COMPLETED,
        Phase.ABANDONED: Progress.CANCELLED,
    }[execution.phase]
    jobs = {each.value: counts[each] for each in JobStatus if counts[each]}
    times = execution.started_at, execution.ended_at
    about = execution.cycle, execution.flow, CycleKind(execution.kind), status, execution.request_id
    return Flow(*about, *times, jobs, execution.id, execution.is_exclusive)


def _about_holds(board: Board, flows: Iterable[Sequence[Row]]) -> str | None:
    """A hold matters once its flow has nothing else to do."""
    for jobs in flows:
        held = [job for job in jobs if job.phase == Phase.RUNNING and job.held_by and not job.blockers]
        held = [job for job in held if board.status(job) is JobStatus.HOLD]
        if held and not any(tree and tree.is_active for tree in map(board.tree, jobs)):
            more = f" and {counted(len(held) - 1, 'more job')}" if held[1:] else ""
            return f"release or skip {held[0].name}{more}: {held[0].flow} stands still on the hold by {held[0].held_by}"
    return None


def _about_pauses(board: Board, batch: BatchPlan, flows: Iterable[Sequence[Row]]) -> str | None:
    """A pause matters once it keeps the night from beginning, or holds all that a flow has to do."""
    for request in board.waiting_requests(batch.name, batch.nightly.name) if batch.nightly else ():
        if pause := board.pause_on(request):
            return f"end the pause: the night cannot begin, since {pause}"
    for jobs in flows:
        active = [tree.root_id for tree in map(board.tree, jobs) if tree and tree.is_active]
        pauses = [pause for found in board.pauses_in(active).values() for pause in found]
        if pauses and all(pauses):
            return f"end the pause: {jobs[0].flow} stands still, since {pauses[0]}"
    return None


def _about_lag(tx: Transaction, revision: Revision, batch: BatchPlan, flows: list[Flow]) -> str | None:
    is_idle = all(flow.status is Progress.LOADED for flow in flows if flow.kind is CycleKind.NIGHTLY)
    missed = missed_night(tx, revision.orchestrations[batch.nightly.identifier]) if batch.nightly and is_idle else None
    return f"the night of {missed} is past, so the batch is behind; start it to catch up" if missed else None


def _about_removal(flows: list[Flow]) -> str:
    running = {flow.request_id for flow in flows if flow.status in (Progress.RUNNING, Progress.ERROR)}
    if not running:
        return "it is removed from the configuration; put it back to run it again"
    requests = ", ".join(sorted(f"run {each}" for each in running))
    return f"it is removed from the configuration, but its jobs go on; let them end, or cancel {requests}"


def _advice(day: Day, flows: list[Flow]) -> str | None:
    nightly = {flow.status for flow in flows if flow.kind is CycleKind.NIGHTLY}
    if day.closed_at:
        return "no day is open; open the next"
    if repairs := [repair for status, repair in _REPAIRS.items() if any(status in flow.jobs for flow in flows)]:
        return ", and ".join(repairs)
    if Progress.CANCELLED in nightly:
        return "the nightly cycle was cancelled; start it again to go on from there"
    return "the nightly cycle is through; close the day, and open the next" if nightly == {Progress.COMPLETED} else None
