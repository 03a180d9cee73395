"""A day's jobs as a person sees them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from sqlalchemy import select

from orchestrator.batches.operations.board import Board
from orchestrator.batches.operations.causes import Causes
from orchestrator.batches.states import JobStatus
from orchestrator.model.problems import NotFound, hint, quoted
from orchestrator.runs.records import runs
from orchestrator.store.database import Store
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.engine import is_over, missing_events

_MOST_CAUSES = 50


@dataclass(frozen=True)
class JobView:
    id: int
    name: str
    batch: str
    business_date: str
    cycle: str
    flow: str
    application: str | None
    status: JobStatus
    reason: str
    root_cause: str | None
    """The most urgent, if it lies with another job."""
    failure: str | None
    """`job`, `connection` or `killed`."""
    run_id: int | None
    telling_run_id: int | None
    """The run that gives the job its status: its own, or one that its own has started."""
    rerun: int | None
    after: list[str]
    started_at: datetime | None
    """When its first attempt began."""
    ended_at: datetime | None
    awaited_events: list[str]
    pass_id: int


@dataclass(frozen=True)
class Cause:
    chain: list[str]
    """The jobs from the one that was asked about to the one at which the waiting ends."""
    status: JobStatus
    reason: str
    run_id: int | None
    batch: str
    cycle: str
    flow: str
    name: str


@dataclass(frozen=True)
class Explanation(JobView):
    causes: list[Cause]
    http_status: int | None
    reply: str | None
    log: str | None


def list_jobs(
    store: Store,
    batch: str,
    business_date: date | None = None,
    cycle: str | None = None,
    statuses: Sequence[JobStatus] = (),
    pass_id: int | None = None,
) -> list[JobView]:
    with store.read() as tx:
        board = Board(tx, pass_id)
        executions, causes = board.executions(batch, business_date), Causes(board)
        if cycle is not None and cycle not in (known := [each.cycle for each in executions]):
            raise NotFound(f"that day of {batch} has no cycle {quoted(cycle)}{hint(cycle, dict.fromkeys(known))}")
        rows = board.jobs(
            [each.id for each in executions if cycle in (None, each.cycle) and pass_id in (None, each.id)]
        )
        return [JobView(**_facts(board, causes, job)) for job in rows if not statuses or board.status(job) in statuses]


def explain(
    store: Store, batch: str, name: str, business_date: date | None = None, pass_id: int | None = None
) -> Explanation:
    with store.read() as tx:
        board = Board(tx, pass_id)
        return explanation_of(tx, board, board.find(batch, [name], business_date)[0])


def predecessors(jobs: Sequence[JobView]) -> dict[int, list[JobView]]:
    """Maps each job's id to its predecessors among these jobs."""
    by_path = {f"{job.batch}/{job.cycle}/{job.flow}/{job.name}": job for job in jobs}

    def paths(job: JobView) -> Iterator[str]:
        return (name if "/" in name else f"{job.batch}/{job.cycle}/{job.flow}/{name}" for name in job.after)

    return {job.id: [by_path[path] for path in paths(job) if path in by_path] for job in jobs}


def explanation_of(tx: Transaction, board: Board, job: Row) -> Explanation:
    causes, tree = Causes(board), board.tree(job)
    found = [
        Cause(
            [board.name_from(job, each) for each in chain],
            board.status(root),
            _own(board, root),
            root.run_id,
            root.batch,
            root.cycle,
            root.flow,
            root.name,
        )
        for chain in causes.chains(job, _MOST_CAUSES)
        for root in chain[-1:]
    ]
    texts = select(runs.c.status, runs.c.last_reply, runs.c.reply, runs.c.log)
    status, last_reply, reply, log = tx.rows(texts.where(runs.c.id == tree.run.id))[0] if tree else [None] * 4
    return Explanation(
        **_facts(board, causes, job),
        causes=found,
        http_status=status,
        reply=last_reply or reply,
        log=log,
    )


def _own(board: Board, job: Row) -> str:
    return board.obstacles(job).own or ""


def _facts(board: Board, causes: Causes, job: Row) -> dict[str, Any]:
    tree, root = board.tree(job), causes.worst(job)
    root_cause = None
    if root and root.id != job.id:
        root_cause = f"{board.name_from(job, root)} is {board.status(root)}: {_own(board, root)}"
    return {name: getattr(job, name) for name in ("id", "name", "batch", "business_date", "cycle", "flow")} | {
        "application": job.application,
        "status": board.status(job),
        "reason": board.reason(job),
        "root_cause": root_cause,
        "failure": board.failure(job),
        "run_id": job.run_id,
        "telling_run_id": tree and tree.run.id,
        "rerun": tree and max(tree.run.attempts - tree.run.resends - (not tree.is_unsent), 0),
        "after": [
            *(board.job(job.execution_id, job.execution_id + each).name for each in job.after),
            *(job.needs or ()),
        ],
        "awaited_events": [] if is_over(job) or job.run_id else missing_events(job),
        "pass_id": job.execution_id,
        "started_at": board.first_start(job),
        "ended_at": job.succeeded_at or (tree and tree.run.ended_at),
    }
