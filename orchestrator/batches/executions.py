"""An execution is one pass through a flow."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, cast

from sqlalchemy import bindparam, delete, exists, func, select, update

from orchestrator.batches.states import CycleKind, Phase
from orchestrator.batches.tables import batch_executions as executions
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.run import Run
from orchestrator.runs.trees import trees_of
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.engine import CHANGE_STEPS, remove_graphs
from orchestrator.workflows.tables import GRAPH_COLUMNS
from orchestrator.workflows.tables import steps as jobs

EARLY = "for the next day: "
"""The prefix of an event that came after its nightly flow had completed."""
REPEATED = "taken as a repeat: "
"""The prefix of an event that did not count, since it came so soon after the last pass."""
ARGUMENTS_OF = "jobParams."
REQUEST_FIELDS = "request fields"
"""Where an execution's parameters hold the fields for its jobs. No parameter's own name has a space."""
CAUSE_OF_PASS = "cause of the pass"
REMOVED = "removed from the day"
FORMER_PATHS = "former paths"
"""The key of the paths that a flow's jobs had before an edit renamed or moved them."""
HAS_RUNS = exists().where(jobs.c.execution_id == executions.c.id, jobs.c.run_id.is_not(None))
EXECUTIONS = select(executions).order_by(executions.c.id)
JOBS = select(*GRAPH_COLUMNS, *(column for column in executions.c if column.name not in ("id", "parameters"))).join(
    executions, executions.c.id == jobs.c.execution_id
)
"""The rows that the rules take as jobs. A request's fields may be large, so `parameters_of` reads them once."""
CHANGE_EXECUTIONS = update(executions).where(among(executions.c.id))
_OF_DAY = executions.c.batch == bindparam("of_batch"), executions.c.business_date == bindparam("of_date")
_HAS_BEGUN = executions.c.started_at.is_not(None) | HAS_RUNS
_LAST_OF_EACH_FLOW = select(func.max(executions.c.id)).where(*_OF_DAY).group_by(executions.c.cycle, executions.c.flow)
_LATEST, _LAST_BEGUN = (
    EXECUTIONS.where(executions.c.id.in_(each.correlate(None)))
    for each in (_LAST_OF_EACH_FLOW, _LAST_OF_EACH_FLOW.where(_HAS_BEGUN))
)
_RUNNING = EXECUTIONS.where(executions.c.phase == fixed(Phase.RUNNING), executions.c.batch == bindparam("of_batch"))
_RESTING = EXECUTIONS.where(*_OF_DAY, (executions.c.phase + "").in_([Phase.LOADED, Phase.ABANDONED]))
IS_THROUGH = ~exists().where(jobs.c.execution_id == executions.c.id, jobs.c.passed_at.is_(None))
_COMPLETE_IF_RUN_BY_HAND = CHANGE_EXECUTIONS.where(HAS_RUNS, IS_THROUGH).values(phase=Phase.COMPLETED)
_OPEN_JOBS = select(jobs.c.id, jobs.c.execution_id, jobs.c.run_id).where(
    among(jobs.c.execution_id), jobs.c.passed_at.is_(None), jobs.c.run_id.is_not(None)
)
_OF_RUNS = JOBS.where(among(jobs.c.run_id))
_PARAMETERS = select(executions.c.id, executions.c.parameters).where(among(executions.c.id))


def signal_of(business_date: str, path: str) -> str:
    return f"{business_date} {path}"


def signals_needed_by(job: Row) -> list[str]:
    return [signal_of(job.business_date, path) for path in job.needs or ()]


def path_of(job: Row) -> str:
    return str(job.signal.partition(" ")[2])


def cause_of(job: Row, parameters: Mapping[str, Any]) -> str:
    """Names this pass of the job in a way that holds even if the store loses the pass's commits."""
    if job.kind == CycleKind.NIGHTLY:
        return str(job.signal)
    return f"{path_of(job)} {parameters.get(CAUSE_OF_PASS) or job.execution_id}"


def subject_of(job: Row) -> str:
    """Returns the job's name for the audit log."""
    return f"batch {job.batch}, {job.business_date}, job {path_of(job).partition('/')[2]}"


def flow_path(execution: Row) -> str:
    return f"{execution.batch}/{execution.cycle}/{execution.flow}"


def execution_of(tx: Transaction, job: Row) -> Row:
    return tx.rows(EXECUTIONS.filter_by(id=job.execution_id))[0]


def recorded_executions(tx: Transaction, day: Row) -> list[Row]:
    """The latest of each flow that the day has had, even if a refresh has since removed it."""
    return list(tx.rows(_LATEST, of_batch=day.batch, of_date=day.business_date))


def latest_executions(tx: Transaction, day: Row) -> list[Row]:
    """One for each flow of the day. One that a refresh has removed stays only while it runs."""
    return [each for each in recorded_executions(tx, day) if not is_gone(each)]


def begun_executions(tx: Transaction, day: Row, most: int, before: int | None = None) -> list[Row]:
    """Every pass of the day in which something has happened, newest first."""
    query = select(executions).where(*_OF_DAY, _HAS_BEGUN, *([executions.c.id < before] if before else []))
    query = query.order_by(executions.c.id.desc()).limit(most or None)
    return list(tx.rows(query, of_batch=day.batch, of_date=day.business_date))


def last_begun_executions(tx: Transaction, day: Row) -> list[Row]:
    return list(tx.rows(_LAST_BEGUN, of_batch=day.batch, of_date=day.business_date))


def running_executions(tx: Transaction, batch: str) -> list[Row]:
    return list(tx.rows(_RUNNING, of_batch=batch))


def resting_executions(tx: Transaction, day: Row) -> list[Row]:
    return list(tx.rows(_RESTING, of_batch=day.batch, of_date=day.business_date))


def complete_if_run_by_hand(tx: Transaction, passed: Sequence[Row]) -> None:
    """Completes a flow whose jobs were all run by hand, or its next request would find nothing left to run."""
    loaded = {job.execution_id for job in passed if job.phase == Phase.LOADED and repeats(job)}
    tx.change_among(_COMPLETE_IF_RUN_BY_HAND, loaded, ended_at=tx.now)


def jobs_in(tx: Transaction, execution_ids: Collection[int]) -> list[Row]:
    return tx.rows_among(JOBS.where(among(jobs.c.execution_id)).order_by(jobs.c.id), execution_ids)


def jobs_by_execution(tx: Transaction, chosen: Sequence[Row]) -> list[tuple[Row, list[Row]]]:
    found: dict[int, tuple[Row, list[Row]]] = {each.id: (each, []) for each in chosen}
    for job in jobs_in(tx, list(found)):
        found[job.execution_id][1].append(job)
    return list(found.values())


def parameters_of(tx: Transaction, chosen: Sequence[Row]) -> dict[int, dict[str, Any]]:
    """Returns the parameters that the requests for these jobs gave, by execution."""
    return {row.id: row.parameters or {} for row in tx.rows_among(_PARAMETERS, {job.execution_id for job in chosen})}


def with_running_jobs(tx: Transaction, chosen: Sequence[Row]) -> list[Row]:
    """Returns the executions that have a running job. A job may run alone, or still be stopping."""
    started = tx.rows_among(_OPEN_JOBS, [each.id for each in chosen])
    trees = trees_of(tx, [job.run_id for job in started])
    busy = {job.execution_id for job in started if trees[job.run_id].is_active}
    return [each for each in chosen if each.id in busy]


def former_paths_of(execution: Row) -> Sequence[str]:
    return cast(Sequence[str], (execution.parameters or {}).get(FORMER_PATHS, ()))


def is_removed(execution: Row) -> bool:
    return bool((execution.parameters or {}).get(REMOVED))


def is_gone(execution: Row) -> bool:
    """Whether its flow has been removed, and will start no more jobs."""
    return is_removed(execution) and execution.phase != Phase.RUNNING


def repeats(execution: Row) -> bool:
    return bool(execution.kind != CycleKind.NIGHTLY)


def is_over_for_now(execution: Row) -> bool:
    """Whether its flow can be run again on the same day, by another execution."""
    return repeats(execution) and execution.phase in (Phase.COMPLETED, Phase.ABANDONED)


def remove_executions(tx: Transaction, execution_ids: Collection[int]) -> None:
    remove_graphs(tx, execution_ids)
    tx.change_among(delete(executions).where(among(executions.c.id)), execution_ids)


def stop_executions(tx: Transaction, request_ids: Collection[int]) -> list[int]:
    """Returns the trees of their open jobs. A nightly flow goes on from there when it is next started."""
    stopped = tx.rows_among(
        EXECUTIONS.where(among(executions.c.request_id), executions.c.phase == Phase.RUNNING), request_ids
    )
    tx.change_among(CHANGE_EXECUTIONS, [each.id for each in stopped if not repeats(each)], phase=Phase.LOADED)
    abandoned = [each.id for each in stopped if repeats(each)]
    tx.change_among(CHANGE_EXECUTIONS, abandoned, phase=Phase.ABANDONED, ended_at=tx.now)
    started = tx.rows_among(_OPEN_JOBS, [each.id for each in stopped])
    trees = trees_of(tx, [job.run_id for job in started])
    tx.change_among(CHANGE_STEPS, [job.id for job in started if trees[job.run_id].can_be_withdrawn], run_id=None)
    return list(trees)


def jobs_of_trees(tx: Transaction, runs: Iterable[Run]) -> dict[int, Row]:
    """Returns the job that each of these runs belongs to, by run, for those that belong to one."""
    roots = {run.id: run.root_id for run in runs if run.root_id}
    found = {job.run_id: job for job in tx.rows_among(_OF_RUNS, set(roots.values()))}
    return {run_id: found[root_id] for run_id, root_id in roots.items() if root_id in found}


def requests_of(tx: Transaction, chosen: Sequence[Row]) -> dict[int, Run]:
    """Returns the runs that have asked for the flows of these jobs, by their ids."""
    return {run.id: run for run in runs_by_id(tx, {job.request_id for job in chosen if job.request_id})}
