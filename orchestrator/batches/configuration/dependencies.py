"""What a batch's jobs and cycles start and wait for, for the check for loops."""

from collections.abc import Mapping
from functools import partial

from orchestrator.batches.configuration.plans import BatchPlan, CyclePlan, JobPlan, batch_plans
from orchestrator.batches.states import CycleKind
from orchestrator.compiler.loops import Dependencies
from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import Problems

_MOST_SHOWN = 12
_STARTS_ONLY = ", which starts only"


def add_batches(revision: Revision, dependencies: Dependencies, problems: Problems) -> None:
    for batch in batch_plans(revision).values():
        for cycle in batch.cycles.values():
            _add_cycle(batch, cycle, dependencies)
    jobs = {job.path: job for batch in batch_plans(revision).values() for job in batch.jobs()}
    dependencies.reporters.append(partial(_report, revision, jobs, problems))


def _add_cycle(batch: BatchPlan, cycle: CyclePlan, dependencies: Dependencies) -> None:
    starts, waits = dependencies.starts, dependencies.waits
    nightly_start = f"the nightly cycle of {batch.name}{_STARTS_ONLY}"
    nightly_jobs = [job for flow in batch.nightly.flows.values() for job in flow.jobs] if batch.nightly else []
    served = {path.rpartition("/")[0] for job in nightly_jobs for path in job.needs}
    starts[cycle.identifier] = starts[f"{batch.name}/{cycle.name}"] = [flow.path for flow in cycle.flows.values()]
    waits[cycle.identifier] = []
    for flow in cycle.flows.values():
        starts[flow.path] = [job.path for job in flow.jobs]
        waits[cycle.identifier] += starts[flow.path]
        if cycle.kind is CycleKind.HOURLY and flow.path not in served:
            # A request for it cannot begin while the nightly cycle is running.
            waits[cycle.identifier] += [job.path for job in nightly_jobs]
        for job in flow.jobs:
            starts[job.path] = [*job.then, job.settings.starts]
            waits[job.path] = [*(flow.jobs[position].path for position in job.after), *job.needs, job.settings.starts]
            if cycle.kind is CycleKind.NIGHTLY:
                waits[job.path].append(nightly_start)
            elif cycle.kind is CycleKind.HOURLY or flow.is_exclusive:
                waits.setdefault(nightly_start, []).append(job.path)


def _report(
    revision: Revision, jobs: Mapping[str, JobPlan], problems: Problems, loop: list[str], is_waiting: bool
) -> str | None:
    culprit = min((jobs[path] for path in loop if path in jobs), key=lambda job: job.settings.at, default=None)
    if culprit is None:
        return None
    start, own_flow = loop.index(culprit.path), culprit.path.removesuffix(culprit.settings.name)
    names = [path.removeprefix(own_flow) for path in (*loop[start:-1], *loop[: start + 1])]
    shown = names if len(names) <= _MOST_SHOWN else [*names[: _MOST_SHOWN - 3], "...", *names[-2:]]
    has_then = any(name in revision.orchestrations for name in loop)
    if not is_waiting:
        text = f"these would start each other without end: {' starts '.join(shown)}; break this cycle"
    elif has_then:
        chain = f"{shown[0]} waits for {', which waits for '.join(shown[1:])}".replace(_STARTS_ONLY, "")
        text = f'this job could never end: {chain}; instead of that <then>, give the job then="..."'
    else:
        text = f"these jobs wait for each other, so none could start: {' after '.join(shown)}; break this cycle"
    (problems.error_unless_stored if has_then else problems.error)(culprit.settings.at, text)
    return culprit.path
