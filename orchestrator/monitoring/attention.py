"""What needs a person."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, func, literal, select, update

from orchestrator.batches.executions import jobs_of_trees
from orchestrator.batches.operations.jobs import JobView, list_jobs
from orchestrator.batches.operations.overview import Overview, Progress, overviews
from orchestrator.batches.states import JobStatus
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.features import modules_named
from orchestrator.messaging.rejected import Rejection, open_rejections
from orchestrator.model.problems import Concern, NotFound
from orchestrator.model.runs import State
from orchestrator.monitoring.health import Kind, health_problems
from orchestrator.monitoring.workflows import IS_IN_A_RUNNING_WORKFLOW, IS_IN_NO_WORKFLOW, blocked_workflows
from orchestrator.runs.conditions import FAILED_UNSEEN, OVERDUE
from orchestrator.runs.reasons import Reasons
from orchestrator.runs.records import runs, runs_by_id
from orchestrator.runs.repairs import why_not_retried
from orchestrator.runs.run import Run
from orchestrator.schedule.local_time import instant_at, wall_time
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.store.nodes import Life, living_nodes
from orchestrator.store.queries import fixed
from orchestrator.store.tables import nodes, rejections
from orchestrator.store.transaction import Transaction
from orchestrator.timers.deadlines import has_run_since
from orchestrator.timers.tables import watches
from orchestrator.workflows.views import WaitingApproval, count_waiting_approvals, waiting_approvals

MOST_RUNS = 1000
"""How many of an orchestration's newest failed runs are looked at, among those that something else waits for."""
_MOST_SHOWN = 20

_COUNTS = select(runs.c.identifier, func.count(), func.max(runs.c.id)).group_by(runs.c.identifier)
_NEWEST_FIRST = func.row_number().over(partition_by=runs.c.identifier, order_by=runs.c.id.desc())


@dataclass(frozen=True)
class RunGroup:
    identifier: str
    count: int
    latest_id: int
    latest_attempts: int
    latest_due_at: datetime
    latest_reason: str


@dataclass(frozen=True)
class Attention:
    batches: list[Concern]
    batch_jobs: list[JobView]
    loads: list[Concern]
    approvals: list[WaitingApproval]
    """Those of the oldest runs."""
    waiting_approvals: int
    unknown: list[RunGroup]
    failed: list[RunGroup]
    overdue: list[RunGroup]
    is_cut: bool
    """Whether there are older failed runs of workflows, batches or loads than those that were counted."""
    never_started: list[Concern]
    rejections: list[Rejection]
    rejected: int
    refused_edits: list[str]
    dead_nodes: list[Concern]
    endpoints: list[Concern]
    unread_queues: list[Concern]
    others: list[Concern]

    @property
    def is_empty(self) -> bool:
        return not any(vars(self).values())


def attention(store: Store, catalog: Catalog) -> Attention:
    batches = [(each, each.advice) for each in overviews(store, catalog) if each.advice]
    stuck = [Concern(each.name, advice) for each, advice in batches]
    jobs = [job for each, _ in batches for job in _jobs_in_the_way(store, each)]
    approvals = waiting_approvals(store, _MOST_SHOWN)
    with store.read() as tx:
        revision, alive = catalog.live(tx), living_nodes(tx)
        shown = [job.run_id for job in jobs[:_MOST_SHOWN] if job.run_id]
        unknown = tx.rows(_COUNTS.where(runs.c.state == fixed(State.UNKNOWN), runs.c.id.not_in(shown)))
        # A workflow that has ended stands for its steps. Steps are read apart, or their items would crowd out the rest.
        in_trees = [_newest_failed(tx, condition) for condition in (IS_IN_NO_WORKFLOW, IS_IN_A_RUNNING_WORKFLOW)]
        needing = [run for some in in_trees for run in _needing_repair(tx, some)]
        failed = [
            *tx.rows(_COUNTS.where(FAILED_UNSEEN, runs.c.tree.is_(None))),
            *((run.identifier, 1, run.id) for run in needing),
        ]
        counts = (count for some in in_trees for count in Counter(run.identifier for run in some).values())
        dead = select(nodes).where(nodes.c.state == fixed(Life.DEAD), nodes.c.heartbeat_at > tx.now - timedelta(days=7))
        by_kind: dict[Kind, list[Concern]] = {}
        for problem in health_problems(tx, alive):
            by_kind.setdefault(problem.kind, []).append(Concern(problem.subject, problem.reason))
        of_features = {
            name: module.stuck_work(tx, revision)[:_MOST_SHOWN] for name, module in modules_named("monitoring").items()
        }
        blocked = blocked_workflows(tx, {run.id for run in needing}, _MOST_SHOWN)
        return Attention(
            stuck,
            jobs[:_MOST_SHOWN],
            of_features.pop("loads", []),
            approvals,
            count_waiting_approvals(tx),
            _grouped(tx, unknown),
            _grouped(tx, failed),
            _grouped(tx, tx.rows(select(runs.c.identifier, literal(1), runs.c.id).where(OVERDUE))),
            MOST_RUNS in counts,
            _never_started(tx, revision),
            list(islice(open_rejections(store), _MOST_SHOWN)),
            tx.scalar(select(func.count()).where(rejections.c.settled_at.is_(None))),
            list(
                dict.fromkeys(
                    line for node in alive for line in (node.report.config_error or "").splitlines()[:_MOST_SHOWN]
                )
            ),
            [
                Concern(row.id, f"last heard of at {wall_time(row.heartbeat_at, revision.zone)}")
                for row in tx.rows(dead.limit(_MOST_SHOWN))
            ],
            by_kind.pop(Kind.ENDPOINT, []),
            by_kind.pop(Kind.UNREAD_QUEUE, []),
            [each for others in (*by_kind.values(), *of_features.values(), blocked) for each in others],
        )


def _jobs_in_the_way(store: Store, batch: Overview) -> list[JobView]:
    running = {flow.pass_id for flow in batch.flows if flow.status in (Progress.RUNNING, Progress.ERROR)}
    found = list_jobs(store, batch.name, statuses=(JobStatus.FAILED, JobStatus.SYSTEM_HELD, JobStatus.HOLD))
    held = [job for job in found if job.status is JobStatus.HOLD and job.pass_id in running]
    return [job for job in found if job.status is not JobStatus.HOLD] + held


def _newest_failed(tx: Transaction, condition: ColumnElement[bool]) -> list[Run]:
    ranked = (
        select(runs.c.id, _NEWEST_FIRST.label("place")).where(FAILED_UNSEEN, runs.c.tree > "", condition).subquery()
    )
    return runs_by_id(tx, [row.id for row in tx.rows(select(ranked.c.id).where(ranked.c.place <= MOST_RUNS))])


def _needing_repair(tx: Transaction, failed: Sequence[Run]) -> list[Run]:
    """Those of batches are shown as their jobs, and what a batch, a load or a workflow has gone past needs nobody."""
    of_batches = jobs_of_trees(tx, failed).keys()
    others = [run for run in failed if run.id not in of_batches]
    past = why_not_retried(tx, others)
    return [run for run in others if run.id not in past]


def _grouped(tx: Transaction, found: Iterable[Sequence[Any]]) -> list[RunGroup]:
    """Each comes as an orchestration, a count of its runs, and the newest of those."""
    counts, newest = Counter[str](), dict[str, int]()
    for identifier, count, run_id in found:
        counts[identifier] += count
        newest[identifier] = max(newest.get(identifier, 0), run_id)
    reasons, latest = Reasons(tx), runs_by_id(tx, list(newest.values()))
    groups = (
        RunGroup(run.identifier, counts[run.identifier], run.id, run.attempts, run.due_at, reasons.reason_of(run))
        for run in latest
    )
    return sorted(groups, key=lambda group: -group.latest_id)


def _never_started(tx: Transaction, revision: Revision) -> list[Concern]:
    return [
        Concern(row.identifier, f"its firing of {wall_time(instant_at(row.lacking), revision.zone)} never started")
        for row in tx.rows(select(watches).where(watches.c.lacking.is_not(None)))
        if not has_run_since(tx, row.identifier, row.lacking)
    ]


def forget_node(store: Store, actor: Actor, node: str) -> None:
    with store.write() as tx:
        if not tx.count_changed(update(nodes).filter_by(id=node, state=Life.DEAD).values(state=Life.STOPPED)):
            raise NotFound("no such node is dead")
        record(tx, actor, "dismiss", f"node {node}")
