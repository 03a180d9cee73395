"""What needs a person."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from sqlalchemy import func, select, update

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
from orchestrator.runs.records import RUNS, read_runs, runs, runs_by_id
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
"""How many of the newest runs of each kind are looked at."""
_MOST_SHOWN = 20
_SEEN = RUNS.order_by(runs.c.id.desc()).limit(MOST_RUNS)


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
    """Whether there are older runs than those that were counted."""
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
    stuck = [Concern(each.name, advice) for each in overviews(store, catalog) if (advice := _advice(each))]
    jobs = [
        job
        for each in stuck
        for job in list_jobs(store, each.subject, statuses=(JobStatus.FAILED, JobStatus.SYSTEM_HELD))
    ]
    approvals = waiting_approvals(store, _MOST_SHOWN)
    with store.read() as tx:
        revision, alive = catalog.live(tx), living_nodes(tx)
        unknown, overdue = (
            read_runs(tx, _SEEN.where(condition)) for condition in (runs.c.state == fixed(State.UNKNOWN), OVERDUE)
        )
        # A workflow that has ended stands for its steps. Steps are read apart, or their items would crowd out the rest.
        alone, of_steps = (
            read_runs(tx, _SEEN.where(FAILED_UNSEEN, condition))
            for condition in (IS_IN_NO_WORKFLOW, IS_IN_A_RUNNING_WORKFLOW)
        )
        of_steps = _needing_repair(tx, of_steps)
        failed = sorted([*_needing_repair(tx, alone), *of_steps], key=lambda run: -run.id)
        shown = {job.run_id for job in jobs[:_MOST_SHOWN]}
        dead = select(nodes).where(nodes.c.state == fixed(Life.DEAD), nodes.c.heartbeat_at > tx.now - timedelta(days=7))
        by_kind: dict[Kind, list[Concern]] = {}
        for problem in health_problems(tx, alive):
            by_kind.setdefault(problem.kind, []).append(Concern(problem.subject, problem.reason))
        of_features = {
            name: module.stuck_work(tx, revision)[:_MOST_SHOWN] for name, module in modules_named("monitoring").items()
        }
        blocked = blocked_workflows(tx, {run.id for run in failed}, _MOST_SHOWN)
        return Attention(
            stuck,
            jobs[:_MOST_SHOWN],
            of_features.pop("loads", []),
            approvals,
            count_waiting_approvals(tx),
            _grouped(tx, [run for run in unknown if run.id not in shown]),
            _grouped(tx, failed),
            _grouped(tx, overdue),
            MOST_RUNS in map(len, (unknown, alone, of_steps, overdue)),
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


def _needing_repair(tx: Transaction, failed: Sequence[Run]) -> list[Run]:
    """Those of batches are shown as their jobs, and what a batch, a load or a workflow has gone past needs nobody."""
    of_batches = jobs_of_trees(tx, failed).keys()
    others = [run for run in failed if run.id not in of_batches]
    past = why_not_retried(tx, others)
    return [run for run in others if run.id not in past]


def _advice(batch: Overview) -> str | None:
    """A job that was run by hand can fail before its flow has begun."""
    has_failure = any(flow.status is Progress.LOADED and JobStatus.FAILED in flow.jobs for flow in batch.flows)
    return batch.advice or ("retry or skip the jobs that are Failed" if has_failure else None)


def _grouped(tx: Transaction, found: Sequence[Run]) -> list[RunGroup]:
    ids: dict[str, list[int]] = {}
    for run in found:
        ids.setdefault(run.identifier, []).append(run.id)
    reasons, latest = Reasons(tx), runs_by_id(tx, [each[0] for each in ids.values()])
    groups = (
        RunGroup(run.identifier, len(ids[run.identifier]), run.id, run.attempts, run.due_at, reasons.reason_of(run))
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
