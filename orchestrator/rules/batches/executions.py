"""An execution is one pass through a flow. Its jobs are copied from the revision when its day opens."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, delete, exists, func, insert, select, update

from orchestrator.model.batches import CycleKind, Phase
from orchestrator.model.fields import to_json
from orchestrator.revision.batch_plans import BatchPlan, CyclePlan, FlowPlan, JobPlan
from orchestrator.revision.revision import Revision
from orchestrator.rules.batches.moved_jobs import moved_jobs
from orchestrator.rules.batches.switches import SWITCHED_OFF, Switches, is_switched_off
from orchestrator.rules.families import families_of
from orchestrator.store.queries import among, fixed
from orchestrator.store.tables import batch_executions as executions
from orchestrator.store.tables import batch_jobs as jobs
from orchestrator.store.transaction import Row, Transaction

EARLY = "for the next day: "
"""Before an event that came once its nightly flow had completed."""
REPEATED = "taken as a repeat: "
"""Before an event that did not count, since it came so soon after the last pass."""
ARGUMENTS_OF = "jobParams."
REQUEST_FIELDS = "request fields"
"""Where an execution's parameters hold the fields for its jobs. No parameter's own name has a space."""
CAUSE_OF_PASS = "cause of the pass"
_REMOVED = "removed from the day"
_MARKS = ("held_by", "skipped_by", "arrived")
_PROGRESS = ("skipped_by", "arrived", "awaits", "run_id", "outputs", "succeeded_at", "passed_at", "announced_at")
_SETTINGS = ("name", "application", "starts", "arguments", "skip_on_error", "after", "needs", "events", "then")
_OF_FLOW = ("batch", "business_date", "cycle", "flow", "kind", "is_exclusive", "serves_nightly")
HAS_RUNS = exists().where(jobs.c.execution_id == executions.c.id, jobs.c.run_id.is_not(None))
EXECUTIONS = select(executions).order_by(executions.c.id)
JOBS = select(jobs, *(column for column in executions.c if column.name not in ("id", "parameters"))).join(
    executions, executions.c.id == jobs.c.execution_id
)
"""The rows that the rules take as jobs. A request's fields may be large, so `parameters_of` reads them once."""
CHANGE_JOBS = update(jobs).where(among(jobs.c.id))
CHANGE_EXECUTIONS = update(executions).where(among(executions.c.id))
_OF_DAY = executions.c.batch == bindparam("of_batch"), executions.c.business_date == bindparam("of_date")
_LATEST = EXECUTIONS.where(
    executions.c.id.in_(
        select(func.max(executions.c.id))
        .where(*_OF_DAY)
        .group_by(executions.c.cycle, executions.c.flow)
        .correlate(None)
    )
)
_RUNNING = EXECUTIONS.where(executions.c.phase == fixed(Phase.RUNNING), executions.c.batch == bindparam("of_batch"))
_RESTING = EXECUTIONS.where(*_OF_DAY, (executions.c.phase + "").in_([Phase.LOADED, Phase.ABANDONED]))
IS_THROUGH = ~exists().where(jobs.c.execution_id == executions.c.id, jobs.c.passed_at.is_(None))
_COMPLETE_IF_RUN_BY_HAND = CHANGE_EXECUTIONS.where(HAS_RUNS, IS_THROUGH).values(phase=Phase.COMPLETED)
_OPEN_JOBS = select(jobs.c.id, jobs.c.execution_id, jobs.c.run_id).where(
    among(jobs.c.execution_id), jobs.c.passed_at.is_(None), jobs.c.run_id.is_not(None)
)
_PARAMETERS = select(executions.c.id, executions.c.parameters).where(among(executions.c.id))


def signal_of(business_date: str, path: str) -> str:
    return f"{business_date} {path}"


def path_of(job: Row) -> str:
    return str(job.signal.partition(" ")[2])


def cause_of(job: Row, parameters: Mapping[str, Any]) -> str:
    """Names this pass of the job in a way that holds even if the store loses the pass's commits."""
    if job.kind == CycleKind.NIGHTLY:
        return str(job.signal)
    return f"{path_of(job)} {parameters.get(CAUSE_OF_PASS) or job.execution_id}"


def subject_of(job: Row) -> str:
    """For the audit log."""
    return f"batch {job.batch}, {job.business_date}, job {path_of(job).partition('/')[2]}"


def flow_path(execution: Row) -> str:
    return f"{execution.batch}/{execution.cycle}/{execution.flow}"


def recorded_executions(tx: Transaction, day: Row) -> list[Row]:
    """The latest of each flow that the day has had, even if a refresh has since removed it."""
    return list(tx.rows(_LATEST, of_batch=day.batch, of_date=day.business_date))


def latest_executions(tx: Transaction, day: Row) -> list[Row]:
    """One for each flow of the day. One that a refresh has removed stays only while it runs."""
    return [each for each in recorded_executions(tx, day) if not is_gone(each)]


def running_executions(tx: Transaction, batch: str) -> list[Row]:
    return list(tx.rows(_RUNNING, of_batch=batch))


def resting_executions(tx: Transaction, day: Row) -> list[Row]:
    return list(tx.rows(_RESTING, of_batch=day.batch, of_date=day.business_date))


def complete_if_run_by_hand(tx: Transaction, passed: Sequence[Row]) -> None:
    """Or the next request for an hourly or ad hoc flow would find nothing left to run."""
    loaded = {job.execution_id for job in passed if job.phase == Phase.LOADED and _repeats(job)}
    tx.change_among(_COMPLETE_IF_RUN_BY_HAND, loaded, ended_at=tx.now)


def jobs_in(tx: Transaction, execution_ids: Collection[int]) -> list[Row]:
    return tx.rows_among(JOBS.where(among(jobs.c.execution_id)).order_by(jobs.c.id), execution_ids)


def jobs_by_execution(tx: Transaction, chosen: Sequence[Row]) -> list[tuple[Row, list[Row]]]:
    found: dict[int, tuple[Row, list[Row]]] = {each.id: (each, []) for each in chosen}
    for job in jobs_in(tx, list(found)):
        found[job.execution_id][1].append(job)
    return list(found.values())


def parameters_of(tx: Transaction, chosen: Sequence[Row]) -> dict[int, dict[str, Any]]:
    """What the requests for these jobs gave, by execution."""
    return {row.id: row.parameters or {} for row in tx.rows_among(_PARAMETERS, {job.execution_id for job in chosen})}


def with_jobs_at_work(tx: Transaction, chosen: Sequence[Row]) -> list[Row]:
    """A job may be at work though its flow is not: it was run alone, or is being cancelled."""
    started = tx.rows_among(_OPEN_JOBS, [each.id for each in chosen])
    families = families_of(tx, [job.run_id for job in started])
    busy = {job.execution_id for job in started if families[job.run_id].is_under_way}
    return [each for each in chosen if each.id in busy]


def load_executions(
    tx: Transaction, revision: Revision, day: Row, before: "Row | None", is_passed_over: bool = False
) -> list[int]:
    """Loads each flow of the day that has not begun, by this revision. Returns the jobs that follow no other.

    Holds, skips and events stay, and pass from the day before to the hourly and ad hoc flows that it did not run,
    or to all flows if it is only passed over. In those flows a hold outlasts any number of passes.
    """
    batch = revision.batches[day.batch]
    latest = latest_executions(tx, day)
    fresh = _untouched(tx, latest)
    # Under another name, a nightly flow that has begun would be loaded as a new one, and run again.
    has_night_begun = any(not _repeats(each) and each not in fresh for each in latest)
    fresh = [each for each in fresh if _repeats(each) or not has_night_begun]
    earlier = latest_executions(tx, before) if before else []
    waiting = [each for each in _untouched(tx, earlier) if _repeats(each) or is_passed_over]
    marks: dict[str, dict[str, Any]] = {
        path_of(job): {"arrived": early}
        for job in jobs_in(tx, [each.id for each in earlier if each.phase == Phase.COMPLETED and not _repeats(each)])
        if (early := [name.removeprefix(EARLY) for name in job.arrived or () if name.startswith(EARLY)])
    }
    resting = [each.id for each in (*earlier, *latest) if _repeats(each) and each.phase != Phase.RUNNING]
    marks |= {path_of(job): {"held_by": job.held_by} for job in jobs_in(tx, resting)}
    for job in jobs_in(tx, [each.id for each in (*waiting, *fresh)]):
        marks[path_of(job)] = {name: getattr(job, name) for name in _MARKS}
    marks |= _of_moved_jobs(tx, batch, marks, latest or earlier)
    remove_executions(tx, [each.id for each in fresh])
    _mark_removed_flows(tx, batch, day)
    begun = {flow_path(each) for each in latest if each not in fresh and not is_over_for_now(each)}
    loader = _Loader(tx, revision, batch, day.business_date, marks)
    return [
        job_id
        for cycle in batch.cycles.values()
        for flow in cycle.flows.values()
        if flow.path not in begun and not (has_night_begun and cycle is batch.nightly)
        for job_id in loader.load(cycle, flow)
    ]


def _of_moved_jobs(
    tx: Transaction, batch: BatchPlan, marks: dict[str, dict[str, Any]], loaded: Sequence[Row]
) -> dict[str, dict[str, Any]]:
    found = jobs_in(tx, [each.id for each in loaded])
    known = {path_of(job): {"held_by": job.held_by} for job in found if _repeats(job)} | marks
    pairs = moved_jobs(map(path_of, found), batch)
    return {new: known[old] for old, new in pairs if any(known.get(old, {}).values())}


def _mark_removed_flows(tx: Transaction, batch: BatchPlan, day: Row) -> None:
    """Or the next pass of the cycle would run a renamed flow under both its names."""
    planned = {flow.path for cycle in batch.cycles.values() for flow in cycle.flows.values()}
    for each in filter(_repeats, recorded_executions(tx, day)):
        if (mark := flow_path(each) not in planned) != is_removed(each):
            tx.change_among(CHANGE_EXECUTIONS, [each.id], parameters=(each.parameters or {}) | {_REMOVED: mark})


def is_removed(execution: Row) -> bool:
    return bool((execution.parameters or {}).get(_REMOVED))


def is_gone(execution: Row) -> bool:
    """Whether its flow has been removed, and will start no more jobs."""
    return is_removed(execution) and execution.phase != Phase.RUNNING


def edited_flows(tx: Transaction, revision: Revision, day: Row) -> set[str]:
    """The paths of the flows that the revision adds to the day, removes from it, or would load differently."""
    batch, latest = revision.batches[day.batch], {flow_path(each): each for each in latest_executions(tx, day)}
    loader = _Loader(tx, revision, batch, day.business_date, {})
    planned = {flow.path: (cycle, flow) for cycle in batch.cycles.values() for flow in cycle.flows.values()}
    kept = {path for path in planned.keys() & latest.keys() if loader.is_loaded_as(latest[path], *planned[path])}
    return (planned.keys() | latest.keys()) - kept


def _repeats(execution: Row) -> bool:
    return bool(execution.kind != CycleKind.NIGHTLY)


def is_over_for_now(execution: Row) -> bool:
    """Whether its flow can be run again on the same day, by another execution."""
    return _repeats(execution) and execution.phase in (Phase.COMPLETED, Phase.ABANDONED)


def _untouched(tx: Transaction, chosen: Sequence[Row]) -> list[Row]:
    query = EXECUTIONS.where(among(executions.c.id), ~HAS_RUNS, executions.c.started_at.is_(None))
    return tx.rows_among(query, [each.id for each in chosen])


class _Loader:
    def __init__(
        self,
        tx: Transaction,
        revision: Revision,
        batch: BatchPlan,
        business_date: str,
        marks: dict[str, dict[str, Any]],
    ) -> None:
        self._tx = tx
        self._revision = revision
        self._batch = batch
        self._date = business_date
        self._marks = marks
        self._switches = Switches(tx, batch)
        nightly = batch.nightly.flows.values() if batch.nightly else ()
        self._served = {path.rpartition("/")[0] for flow in nightly for job in flow.jobs for path in job.needs}

    def load(self, cycle: CyclePlan, flow: FlowPlan) -> list[int]:
        followers: list[list[int]] = [[] for _ in flow.jobs]
        for position, job in enumerate(flow.jobs):
            for earlier in job.after:
                followers[earlier].append(position)
        rows = [self._row(job) | {"followers": each} for job, each in zip(flow.jobs, followers, strict=True)]
        parameters = {SWITCHED_OFF: self._switches.switched_off(flow.jobs)}
        return _insert(self._tx, self._about(cycle, flow) | {"parameters": parameters}, rows)

    def is_loaded_as(self, execution: Row, cycle: CyclePlan, flow: FlowPlan) -> bool:
        def settings(row: dict[str, Any]) -> bytes:
            return to_json([row[name] for name in _SETTINGS])

        def has_same_days(*reasons: str | None) -> bool:
            return any(map(is_switched_off, reasons)) or len(set(reasons)) == 1

        loaded, planned = jobs_in(self._tx, [execution.id]), list(map(self._row, flow.jobs))
        return (
            all(getattr(execution, name) == value for name, value in self._about(cycle, flow).items())
            and [settings(job._asdict()) for job in loaded] == list(map(settings, planned))
            and all(has_same_days(job.disabled, row["disabled"]) for job, row in zip(loaded, planned, strict=True))
        )

    def _about(self, cycle: CyclePlan, flow: FlowPlan) -> dict[str, Any]:
        serves_nightly = flow.path in self._served
        values = cycle.batch, self._date, cycle.name, flow.name, cycle.kind, flow.is_exclusive, serves_nightly
        return dict(zip(_OF_FLOW, values, strict=True))

    def _row(self, job: JobPlan) -> dict[str, Any]:
        settings, marked = job.settings, self._marks.get(job.path, {})
        return {
            "name": settings.name,
            "signal": signal_of(self._date, job.path),
            "application": settings.application,
            "starts": settings.starts,
            "step": self._revision.orchestrations[settings.starts].step_of_request,
            "arguments": settings.arguments,
            "skip_on_error": settings.skip_on_error,
            "disabled": self._switches.why_disabled(job, self._date),
            "after": job.after,
            "needs": job.needs or None,
            "events": settings.external or None,
            "then": job.then or None,
        } | {name: marked.get(name) for name in _MARKS}


def _insert(tx: Transaction, about: dict[str, Any], rows: Sequence[dict[str, Any]]) -> list[int]:
    first = (tx.scalar(select(func.max(jobs.c.id))) or 0) + 1
    tx.change(insert(executions), id=first, phase=Phase.LOADED, **about)
    placed = [
        row | {"id": job_id, "execution_id": first, "blockers": len(row["after"])}
        for job_id, row in enumerate(rows, first)
    ]
    tx.change_each(insert(jobs), placed)
    return [row["id"] for row in placed if not row["after"]]


def load_again(tx: Transaction, execution: Row) -> tuple[Row, list[int]]:
    """Another pass through the same graph, in which holds stay. Returns it, and the jobs that follow no other."""
    kept = (column for column in jobs.c if column.name not in _PROGRESS)
    rows = tx.rows(select(*kept).where(jobs.c.execution_id == execution.id).order_by(jobs.c.id))
    about = {name: getattr(execution, name) for name in _OF_FLOW}
    about["parameters"] = {name: value for name, value in (execution.parameters or {}).items() if name == SWITCHED_OFF}
    firsts = _insert(tx, about, [row._asdict() for row in rows])
    return tx.rows(select(executions).order_by(executions.c.id.desc()).limit(1))[0], firsts


def remove_executions(tx: Transaction, execution_ids: Collection[int]) -> None:
    tx.change_among(delete(jobs).where(among(jobs.c.execution_id)), execution_ids)
    tx.change_among(delete(executions).where(among(executions.c.id)), execution_ids)


def stop_executions(tx: Transaction, request_ids: Collection[int]) -> list[int]:
    """Returns the families of their open jobs. A nightly flow goes on from there when it is next started."""
    stopped = tx.rows_among(
        EXECUTIONS.where(among(executions.c.request_id), executions.c.phase == Phase.RUNNING), request_ids
    )
    tx.change_among(CHANGE_EXECUTIONS, [each.id for each in stopped if not _repeats(each)], phase=Phase.LOADED)
    abandoned = [each.id for each in stopped if _repeats(each)]
    tx.change_among(CHANGE_EXECUTIONS, abandoned, phase=Phase.ABANDONED, ended_at=tx.now)
    started = tx.rows_among(_OPEN_JOBS, [each.id for each in stopped])
    families = families_of(tx, [job.run_id for job in started])
    tx.change_among(CHANGE_JOBS, [job.id for job in started if families[job.run_id].can_be_withdrawn], run_id=None)
    return list(families)
