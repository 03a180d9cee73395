"""Starting a cycle, and following the request."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from orchestrator.actions.paths import show_path
from orchestrator.batches.configuration.fields import fields_read_in
from orchestrator.batches.configuration.plans import CyclePlan, batch_plans, find_batch
from orchestrator.batches.cycle_request import OWN_FIELDS, CycleRequest
from orchestrator.batches.executions import EXECUTIONS
from orchestrator.batches.operations.board import Board
from orchestrator.batches.operations.overview import Progress, progress_of
from orchestrator.batches.states import CycleKind, JobStatus
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import FormField
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.model.runs import Origin, State, Step
from orchestrator.runs.advancing import advance
from orchestrator.runs.enqueue import enqueue_or_refuse
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.reasons import Reasons
from orchestrator.runs.records import runs, runs_by_id, runs_with_fields
from orchestrator.store.audit import Actor, Subject, record
from orchestrator.store.database import Store
from orchestrator.store.transaction import Transaction


@dataclass(frozen=True)
class CycleProgress:
    id: int
    """The id of the request's run."""
    batch: str
    cycle: str
    kind: CycleKind | None
    flows: list[str]
    parameters: str | None
    business_date: str | None
    status: Progress
    reason: str
    jobs: dict[str, int]


def start_cycle(
    store: Store, catalog: Catalog, actor: Actor, batch: str, cycle: str | None, request: CycleRequest
) -> int:
    """Starts a cycle, by default the nightly one. Returns the request's id."""
    with catalog.writing(store) as (tx, revision):
        plan = find_batch(revision, batch)
        found = plan.nightly if cycle is None else plan.cycles.get(cycle)
        if found is None:
            what = "nightly cycle" if cycle is None else f"cycle {quoted(cycle)}"
            raise NotFound(f"{batch} has no {what}{hint(cycle or '', plan.cycles)}")
        return ask_for_cycle(tx, revision, actor, found, request)


def ask_for_cycle(
    tx: Transaction,
    revision: Revision,
    actor: Actor,
    cycle: CyclePlan,
    request: CycleRequest,
    due_at: datetime | None = None,
) -> int:
    """It is judged as any run of a cycle is. One that is refused leaves no trace, since the person is told."""
    run = NewRun(cycle.identifier, Step.CYCLE, Origin.ONLINE, due_at or tx.now, request.as_json())
    run.user = actor.user
    enqueue_or_refuse(tx, revision, run)
    advance(tx, revision)
    if (judged := runs_by_id(tx, [run.id])[0]).state in (State.FAILED, State.SKIPPED):
        raise Refusal(f"{cycle.identifier} was {judged.reason}")
    record(
        tx,
        actor,
        "start",
        Subject(
            f"batch {cycle.batch}, cycle {'/'.join(filter(None, [cycle.name, request.flow]))}, run {run.id}", run.id
        ),
    )
    return run.id


def job_fields(revision: Revision, cycle: CyclePlan) -> list[FormField]:
    """What a request may give to the cycle's jobs. Which are required depends on the flow that it names."""
    reads = (each for each in fields_read_in(revision, list(cycle.flows.values())) if not each.givers)
    defaults = {
        show_path(each.binding.field or ()): each.binding.sample
        for each in reads
        if each.name not in (*OWN_FIELDS, "Arguments")
    }
    return [FormField(name, False, default) for name, default in defaults.items()]


def cycle_request(store: Store, catalog: Catalog, batch: str, request_id: int) -> CycleProgress:
    with store.read() as tx:
        plan = batch_plans(catalog.live(tx)).get(batch)
        run = next(iter(runs_with_fields(tx, runs.c.id == request_id, runs.c.step == Step.CYCLE, most=1)), None)
        if run is None or not run.identifier.startswith(f"{batch}."):
            raise NotFound(f"{batch} has no request {request_id}")
        board, executions = Board(tx), tx.rows(EXECUTIONS.filter_by(request_id=request_id))
        counts = Counter(map(board.status, board.jobs([each.id for each in executions])))
        reason = Reasons(tx).reason_of(run)
    cycle = run.identifier.removeprefix(f"{batch}.")
    statuses = {State.QUEUED: Progress.QUEUED, State.RUNNING: progress_of(counts), State.SUCCEEDED: Progress.COMPLETED}
    try:
        request = CycleRequest.from_json(run.fields)
    except Refusal:
        request = CycleRequest()  # The run's reason says what is wrong with its fields.
    known = plan.cycles.get(cycle) if plan else None
    return CycleProgress(
        run.id,
        batch,
        cycle,
        known.kind if known else None,
        [each.flow for each in executions] or ([request.flow] if request.flow else list(known.flows if known else ())),
        request.parameters,
        (run.context or {}).get("business_date"),
        statuses.get(run.state, Progress.ERROR),
        reason,
        {each.value: counts[each] for each in JobStatus if counts[each]},
    )
