"""Copies the jobs of a flow from the revision when its day opens or is refreshed, and again for each further pass."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import insert, select

from orchestrator.batches.configuration.plans import BatchPlan, CyclePlan, FlowPlan, JobPlan, batch_plans
from orchestrator.batches.executions import (
    CHANGE_EXECUTIONS,
    EARLY,
    EXECUTIONS,
    FORMER_PATHS,
    HAS_RUNS,
    REMOVED,
    flow_path,
    former_paths_of,
    is_gone,
    is_over_for_now,
    is_removed,
    jobs_in,
    latest_executions,
    path_of,
    recorded_executions,
    remove_executions,
    repeats,
    signal_of,
    with_running_jobs,
)
from orchestrator.batches.jobs import Jobs
from orchestrator.batches.moved_jobs import former_jobs, moved_jobs
from orchestrator.batches.states import Phase
from orchestrator.batches.switches import SWITCHED_OFF, Switches, is_switched_off
from orchestrator.batches.tables import batch_executions as executions
from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import to_json
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.engine import CHANGE_STEPS, add_graphs
from orchestrator.workflows.tables import GRAPH_COLUMNS
from orchestrator.workflows.tables import steps as jobs

_MARKS = ("held_by", "skipped_by", "arrived")
_PROGRESS = ("skipped_by", "arrived", "awaits", "run_id", "outputs", "succeeded_at", "passed_at", "announced_at")
_SETTINGS = ("name", "application", "starts", "arguments", "skip_on_error", "after", "needs", "events", "then")
_OF_FLOW = ("batch", "business_date", "cycle", "flow", "kind", "is_exclusive", "serves_nightly")


def load_executions(
    tx: Transaction, revision: Revision, day: Row, before: "Row | None", is_passed_over: bool = False
) -> list[int]:
    """Loads each flow of the day that has not begun, by this revision. Returns the jobs that follow no other.

    Holds, skips and events stay, and pass from the day before to the hourly and ad hoc flows that it did not run,
    or to all flows if it is only passed over. In those flows a hold outlasts any number of passes.
    """
    batch = batch_plans(revision)[day.batch]
    planned = _flows_of(batch)
    recorded = recorded_executions(tx, day)
    # A flow that is renamed back goes on with the pass in which a job that was run by hand is still running.
    back = with_running_jobs(tx, [each for each in recorded if is_gone(each) and flow_path(each) in planned])
    latest = [each for each in recorded if not is_gone(each) or each in back]
    fresh = _untouched(tx, latest)
    # Under another name, a nightly flow that has begun would be loaded as a new one, and run again.
    has_night_begun = any(not repeats(each) and each not in fresh for each in latest)
    fresh = [each for each in fresh if repeats(each) or not has_night_begun]
    earlier = latest_executions(tx, before) if before else []
    waiting = [each for each in _untouched(tx, earlier) if repeats(each) or is_passed_over]
    marks: dict[str, dict[str, Any]] = {
        path_of(job): {"arrived": early}
        for job in jobs_in(tx, [each.id for each in earlier if each.phase == Phase.COMPLETED and not repeats(each)])
        if (early := [name.removeprefix(EARLY) for name in job.arrived or () if name.startswith(EARLY)])
    }
    resting = [each.id for each in (*earlier, *latest) if repeats(each) and each.phase != Phase.RUNNING]
    marks |= {path_of(job): {"held_by": job.held_by} for job in jobs_in(tx, resting)}
    for job in jobs_in(tx, [each.id for each in (*waiting, *fresh)]):
        marks[path_of(job)] = {name: getattr(job, name) for name in _MARKS}
    found = jobs_in(tx, [each.id for each in latest or earlier])
    moved = moved_jobs(map(path_of, found), batch)
    marks |= _of_moved_jobs(marks, found, moved)
    _hand_marks_back(tx, planned, fresh, latest)
    remove_executions(tx, [each.id for each in fresh])
    _mark_removed_flows(tx, planned, day)
    begun = {flow_path(each) for each in latest if each not in fresh and not is_over_for_now(each)}
    loader = _Loader(tx, revision, batch, day.business_date, marks, _former_paths(batch, latest or earlier, moved))
    return [
        job_id
        for cycle, flow in planned.values()
        if flow.path not in begun and not (has_night_begun and cycle is batch.nightly)
        for job_id in loader.load(cycle, flow)
    ]


def _flows_of(batch: BatchPlan) -> dict[str, tuple[CyclePlan, FlowPlan]]:
    return {flow.path: (cycle, flow) for cycle in batch.cycles.values() for flow in cycle.flows.values()}


def _of_moved_jobs(
    marks: dict[str, dict[str, Any]], found: Sequence[Row], moved: Sequence[tuple[str, str]]
) -> dict[str, dict[str, Any]]:
    known = {path_of(job): {"held_by": job.held_by} for job in found if repeats(job)} | marks
    return {new: known[old] for old, new in moved if any(known.get(old, {}).values())}


def _hand_marks_back(tx: Transaction, planned: Collection[str], fresh: Sequence[Row], latest: Sequence[Row]) -> None:
    """Moves holds and skips to a flow that is renamed back. If that flow is running, a skip becomes a hold."""
    staying = [each for each in latest if flow_path(each) in planned]
    for execution in (each for each in fresh if flow_path(each) not in planned):
        successors = {job.name: job for job in jobs_in(tx, [execution.id])}
        for job in former_jobs(tx, execution, staying):
            marks = {name: value for name in _MARKS if (value := getattr(successors.get(job.name), name, None))}
            if job.phase == Phase.LOADED and marks and not job.run_id:
                tx.change_among(CHANGE_STEPS, [job.id], **marks)
            elif by := marks.get("held_by") or marks.get("skipped_by"):
                tx.change_among(CHANGE_STEPS, [job.id], held_by=by)


def _former_paths(batch: BatchPlan, loaded: Sequence[Row], moved: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    """Returns the former paths of the jobs, by flow."""
    by_job: dict[str, set[str]] = defaultdict(set)
    for execution in loaded:
        for path in former_paths_of(execution):
            by_job[f"{flow_path(execution)}/{path.rpartition('/')[2]}"].add(path)
    for old, new in moved:
        by_job[new] |= {old, *by_job[old]}
    present = {job.path for job in batch.jobs()}
    by_flow: dict[str, list[str]] = defaultdict(list)
    for path, former in by_job.items():
        by_flow[path.rpartition("/")[0]] += sorted(former - present)
    return by_flow


def _mark_removed_flows(tx: Transaction, planned: Collection[str], day: Row) -> None:
    """Marks the flows that an edit has removed, or the next pass would run a renamed flow under both names."""
    for each in filter(repeats, recorded_executions(tx, day)):
        if (mark := flow_path(each) not in planned) != is_removed(each):
            tx.change_among(CHANGE_EXECUTIONS, [each.id], parameters=(each.parameters or {}) | {REMOVED: mark})


def edited_flows(tx: Transaction, revision: Revision, day: Row) -> set[str]:
    """The paths of the flows that the revision adds to the day, removes from it, or would load differently."""
    batch, latest = batch_plans(revision)[day.batch], {flow_path(each): each for each in latest_executions(tx, day)}
    loader = _Loader(tx, revision, batch, day.business_date, {}, {})
    planned = _flows_of(batch)
    kept = {path for path in planned.keys() & latest.keys() if loader.is_loaded_as(latest[path], *planned[path])}
    return (planned.keys() | latest.keys()) - kept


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
        former_paths: Mapping[str, list[str]],
    ) -> None:
        self._tx = tx
        self._revision = revision
        self._batch = batch
        self._date = business_date
        self._marks = marks
        self._former_paths = former_paths
        self._switches = Switches(tx, batch)
        nightly = batch.nightly.flows.values() if batch.nightly else ()
        self._served = {path.rpartition("/")[0] for flow in nightly for job in flow.jobs for path in job.needs}

    def load(self, cycle: CyclePlan, flow: FlowPlan) -> list[int]:
        rows = [self._row(job) for job in flow.jobs]
        parameters = {SWITCHED_OFF: self._switches.switched_off(flow.jobs)}
        if former := self._former_paths.get(flow.path):
            parameters[FORMER_PATHS] = former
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
    [first] = add_graphs(tx, Jobs, [rows])
    tx.change(insert(executions), id=first, phase=Phase.LOADED, **about)
    return [job_id for job_id, row in enumerate(rows, first) if not row["after"]]


def load_again(tx: Transaction, execution: Row) -> tuple[Row, list[int]]:
    """Another pass through the same graph, in which holds stay. Returns it, and the jobs that follow no other."""
    kept = (column for column in GRAPH_COLUMNS if column.name not in _PROGRESS)
    rows = tx.rows(select(*kept).where(jobs.c.execution_id == execution.id).order_by(jobs.c.id))
    about = {name: getattr(execution, name) for name in _OF_FLOW}
    lasting = SWITCHED_OFF, FORMER_PATHS
    about["parameters"] = {name: value for name, value in (execution.parameters or {}).items() if name in lasting}
    firsts = _insert(tx, about, [row._asdict() for row in rows])
    return tx.rows(select(executions).order_by(executions.c.id.desc()).limit(1))[0], firsts
