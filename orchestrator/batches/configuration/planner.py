"""Resolves the names by which a batch's jobs refer to each other, and to other batches."""

from collections.abc import Iterable, Sequence
from zoneinfo import ZoneInfo

from orchestrator.batches.configuration.plans import BatchPlan, CyclePlan, FlowPlan, JobPlan
from orchestrator.batches.configuration.settings import Batch, BatchJob, Cycle, JobFlow
from orchestrator.batches.states import CycleKind, paths_named
from orchestrator.config.elements import by_name
from orchestrator.model.problems import Problems, hint

# Each is a search through every name, so a file in which thousands are wrong gets only this many.
_MOST_HINTS = 20


def plan_batches(declared: Sequence[Batch], zone: ZoneInfo, problems: Problems) -> dict[str, BatchPlan]:
    planner = _Planner(by_name(declared, "batch", problems), problems)
    return {name: planner.batch(batch, batch.timezone or zone) for name, batch in planner.batches.items()}


class _Planner:
    def __init__(self, batches: dict[str, Batch], problems: Problems) -> None:
        self.batches = batches
        self._problems = problems
        self._hints = 0
        self._job_paths: dict[str, dict[str, None]] = {}
        self._under: dict[tuple[str, str], dict[str, None]] = {}
        """The paths of jobs, by a batch, cycle or flow that they are in, and their name."""
        self._startable: dict[str, str] = {}
        for batch in batches.values():
            for cycle in batch.cycles:
                path = f"{batch.name}/{cycle.name}"
                self._startable[path] = path
                if cycle.kind is CycleKind.NIGHTLY:
                    self._startable[batch.name] = path
                for flow in (*cycle.flows, *cycle.processes):
                    self._startable[f"{path}/{flow.name}"] = f"{path}/{flow.name}"
                    for job in flow.jobs:
                        self._job_paths.setdefault(job.name, {})[whole := f"{path}/{flow.name}/{job.name}"] = None
                        for part in (batch.name, cycle.name, flow.name):
                            self._under.setdefault((part, job.name), {})[whole] = None

    def batch(self, batch: Batch, zone: ZoneInfo) -> BatchPlan:
        if not batch.cycles and "cycles" not in batch.written:
            self._problems.error(batch.at, f'batch "{batch.name}" has no <cycle>; add one')
        for second in [cycle for cycle in batch.cycles if cycle.kind is CycleKind.NIGHTLY][1:]:
            self._problems.error(second.at, "a batch has one nightly cycle; make this a further <job_flow> of that")
        cycles = by_name(batch.cycles, "cycle", self._problems)
        plans = {name: self._cycle(batch, cycle) for name, cycle in cycles.items()}
        return BatchPlan(batch, zone, plans, by_name(batch.applications, "application", self._problems))

    def _cycle(self, batch: Batch, cycle: Cycle) -> CyclePlan:
        is_adhoc = cycle.kind is CycleKind.ADHOC
        right, wrong = ("process", cycle.flows) if is_adhoc else ("job_flow", cycle.processes)
        for flow in wrong:
            self._problems.error(flow.at, f'a cycle of the kind "{cycle.kind}" holds <{right}>; write that here')
        if not cycle.written.keys() & {"flows", "processes"}:
            self._problems.error(cycle.at, f'cycle "{cycle.name}" has no <{right}>; add one')
        for element in (cycle, *cycle.flows):
            if "exclusive" in element.written and not is_adhoc:
                self._problems.error(element.at, "exclusive is for ad hoc cycles and their processes; remove it")
        flows = by_name((*cycle.flows, *cycle.processes), right, self._problems)
        plans = {name: self._flow(batch, cycle, flow) for name, flow in flows.items()}
        return CyclePlan(batch.name, cycle, plans, batch.applications)

    def _flow(self, batch: Batch, cycle: Cycle, flow: JobFlow) -> FlowPlan:
        if "jobs" not in flow.written:
            self._problems.error(flow.at, f'"{flow.name}" has no <job>; add one')
        path = f"{batch.name}/{cycle.name}/{flow.name}"
        jobs = by_name(flow.jobs, "job", self._problems)
        positions = {name: position for position, name in enumerate(jobs)}
        plans = tuple(self._job(batch, path, job, positions) for job in jobs.values())
        is_exclusive = cycle.exclusive if flow.exclusive is None else flow.exclusive
        return FlowPlan(flow.name, path, is_exclusive and cycle.kind is CycleKind.ADHOC, plans)

    def _job(self, batch: Batch, flow_path: str, job: BatchJob, positions: dict[str, int]) -> JobPlan:
        if job.days == ():
            self._problems.error(job.at, "days is empty; name some, as in MON THU, or remove it")
        after, needs = {positions[name] for name in job.after if name in positions}, []
        for path in filter(None, (self._find(name, batch, job) for name in job.after if name not in positions)):
            where, _, name = path.rpartition("/")
            if where == flow_path:
                after.add(positions[name])
            else:
                needs.append(path)
        for name in job.then:
            if name not in self._startable:
                lack = f'then names "{name}", which is no cycle, flow or batch with a nightly cycle'
                self._problems.error(job.at, lack + self._hint(name, self._startable))
        then = tuple(dict.fromkeys(self._startable[name] for name in job.then if name in self._startable))
        return JobPlan(job, f"{flow_path}/{job.name}", tuple(sorted(after)), tuple(dict.fromkeys(needs)), then)

    def _find(self, written: str, batch: Batch, job: BatchJob) -> str | None:
        first, name = written.partition("/")[0], written.rpartition("/")[2]
        within = first if "/" in written and first in self.batches else batch.name
        nearest = self._under.get((written.split("/")[-2].strip() if "/" in written else within, name), ())
        found = [path for path in paths_named(written, nearest) if path.startswith(f"{within}/")]
        if len(found) == 1:
            return found[0]
        if found:
            self._problems.error(job.at, f'after names "{written}", which is in several flows; write as in {found[0]}')
        else:
            anywhere = next(iter(self._job_paths.get(name, ())), None)
            fix = f'; did you mean "{anywhere}"?' if anywhere else self._hint(name, self._job_paths)
            self._problems.error(job.at, f'after names "{written}", which is no job of {within}{fix}')
        return None

    def _hint(self, name: str, known: Iterable[str]) -> str:
        self._hints += 1
        return hint(name, known) if self._hints <= _MOST_HINTS else ""
