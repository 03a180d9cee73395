"""Starting a cycle, and following the request."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from orchestrator.actions.paths import show_path
from orchestrator.model.batches import CycleKind, JobStatus
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.model.runs import Origin, State, Step
from orchestrator.operations.audit import Actor, record
from orchestrator.operations.batches.board import Board
from orchestrator.operations.batches.overview import Progress, progress_of
from orchestrator.operations.history import Viewer
from orchestrator.operations.schedules import FormField
from orchestrator.revision.batch_fields import fields_read_in
from orchestrator.revision.batch_plans import CyclePlan
from orchestrator.revision.revision import Revision
from orchestrator.rules.advancing import advance
from orchestrator.rules.batches.asks import OWN_FIELDS, Ask
from orchestrator.rules.batches.executions import EXECUTIONS
from orchestrator.rules.catalog import Catalog
from orchestrator.rules.endings import standing_of
from orchestrator.rules.new_run import NewRun
from orchestrator.rules.runs import create_runs
from orchestrator.store.database import Store
from orchestrator.store.records import STANDING
from orchestrator.store.tables import runs
from orchestrator.store.transaction import Transaction


@dataclass(frozen=True)
class CycleRequest:
    id: int
    """That of its run."""
    batch: str
    cycle: str
    kind: CycleKind | None
    flows: list[str]
    parameters: str | None
    business_date: str | None
    status: Progress
    reason: str
    jobs: dict[str, int]


def start_cycle(store: Store, catalog: Catalog, actor: Actor, batch: str, cycle: str | None, ask: Ask) -> int:
    """By default the nightly one. Returns the request's id."""
    with catalog.writing(store) as (tx, revision):
        plan = revision.find_batch(batch)
        found = plan.nightly if cycle is None else plan.cycles.get(cycle)
        if found is None:
            what = "nightly cycle" if cycle is None else f"cycle {quoted(cycle)}"
            raise NotFound(f"{batch} has no {what}{hint(cycle or '', plan.cycles)}")
        return ask_for_cycle(tx, revision, actor, found, ask)


def ask_for_cycle(
    tx: Transaction, revision: Revision, actor: Actor, cycle: CyclePlan, ask: Ask, due_at: datetime | None = None
) -> int:
    """It is judged as any run of a cycle is. One that is refused leaves no trace, since the person is told."""
    run = NewRun(tx.next_run_id(), cycle.identifier, Step.CYCLE, Origin.ONLINE, due_at or tx.now, ask.as_json())
    run.user = actor.user
    create_runs(tx, revision, [run])
    advance(tx, revision)
    if (judged := standing_of(tx, [run.id])[0]).state in (State.FAILED, State.SKIPPED):
        raise Refusal(f"{cycle.identifier} was {judged.reason}")
    record(
        tx, actor, "start", f"batch {cycle.batch}, cycle {'/'.join(filter(None, [cycle.name, ask.flow]))}, run {run.id}"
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


def cycle_request(store: Store, catalog: Catalog, batch: str, request_id: int) -> CycleRequest:
    with store.read() as tx:
        plan = catalog.live(tx).batches.get(batch)
        run = tx.first(STANDING.add_columns(runs.c.fields).where(runs.c.id == request_id, runs.c.step == Step.CYCLE))
        if run is None or not run.identifier.startswith(f"{batch}."):
            raise NotFound(f"{batch} has no request {request_id}")
        board, executions = Board(tx), tx.rows(EXECUTIONS.filter_by(request_id=request_id))
        counts = Counter(map(board.status, board.jobs([each.id for each in executions])))
        reason = Viewer(tx).reason_of(run)
    cycle = run.identifier.removeprefix(f"{batch}.")
    statuses = {State.QUEUED: Progress.QUEUED, State.RUNNING: progress_of(counts), State.SUCCEEDED: Progress.COMPLETED}
    try:
        ask = Ask.from_json(run.fields)
    except Refusal:
        ask = Ask()  # The run's reason says what is wrong with its fields.
    known = plan.cycles.get(cycle) if plan else None
    return CycleRequest(
        run.id,
        batch,
        cycle,
        known.kind if known else None,
        [each.flow for each in executions] or ([ask.flow] if ask.flow else list(known.flows if known else ())),
        ask.parameters,
        (run.context or {}).get("business_date"),
        statuses.get(run.state, Progress.ERROR),
        reason,
        {each.value: counts[each] for each in JobStatus if counts[each]},
    )
