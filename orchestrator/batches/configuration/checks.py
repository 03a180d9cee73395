"""Checks that a batch's jobs can start, and that nothing in it waits for ever."""

from collections.abc import Mapping
from functools import cache

from orchestrator.actions.paths import show_path
from orchestrator.batches.configuration.fields import fields_read_in
from orchestrator.batches.configuration.plans import BatchPlan, CyclePlan, JobPlan
from orchestrator.batches.states import CycleKind
from orchestrator.compiler.chains import a_loop, warn_if_untracked
from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import Problems, hint

_MOST_LOOPS = 10
_MOST_SHOWN = 12


def check_batches(revision: Revision, problems: Problems) -> None:
    jobs = {job.path: job for batch in revision.batches.values() for job in batch.jobs()}
    for batch in revision.batches.values():
        _check_names(batch, revision, problems)
        _check_then(batch, problems)
        for cycle in batch.cycles.values():
            _check_fields(cycle, revision, problems)
    waits, starts = _graphs(revision)
    _report_loops(waits, jobs, "these jobs wait for each other, so none could start", " after ", problems)
    _report_loops(starts, jobs, "these would start each other without end", " starts ", problems)


def _check_names(batch: BatchPlan, revision: Revision, problems: Problems) -> None:
    hint_for = cache(lambda name: hint(name, revision.orchestrations))
    seen = set()
    for job in (each.settings for each in batch.jobs()):
        if job.application and job.application not in batch.applications:
            fix = hint(job.application, batch.applications) or f'; declare <application name="{job.application}"/>'
            problems.error(job.at, f'application "{job.application}" is not declared{fix}')
        compiled = revision.orchestrations.get(job.starts)
        if compiled is None:
            problems.error(job.at, f'starts names "{job.starts}", which is no orchestration{hint_for(job.starts)}')
        elif compiled.cycle:
            problems.error(job.at, f'"{job.starts}" is a cycle, which a job starts by then="..."')
        elif not compiled.settings.has_work:
            problems.error(job.at, f'starts names "{job.starts}", which has neither a flow nor an action')
        elif job.starts not in seen:
            seen.add(job.starts)
            warn_if_untracked(compiled, "the batch", job.at, problems)
            if not compiled.settings.enabled:
                problems.warn(job.at, f'"{job.starts}" is disabled, so the jobs that start it will wait')


def _check_then(batch: BatchPlan, problems: Problems) -> None:
    exclusive = {flow.path for cycle in batch.cycles.values() for flow in cycle.flows.values() if flow.is_exclusive}
    exclusive |= {path.rpartition("/")[0] for path in exclusive}
    flows = batch.nightly.flows.values() if batch.nightly else ()
    for job in (each for flow in flows for each in flow.jobs):
        for path in exclusive.intersection(job.then):
            way_out = 'which is never on at night; give it exclusive="false"'
            problems.error(job.settings.at, f"{path} runs only in ad hoc mode, {way_out}")


def _check_fields(cycle: CyclePlan, revision: Revision, problems: Problems) -> None:
    for read in fields_read_in(revision, list(cycle.flows.values())):
        job = read.job.settings
        lack = f'"{job.starts}" needs the field "{show_path(read.binding.field or ())}"'
        if read.name == "Arguments":
            if job.arguments is None and not read.binding.has_default:
                problems.warn(job.at, f"{lack}, so this job fails unless its request has jobParams")
        elif read.givers[1:]:
            problems.error(job.at, f"{lack}, which several jobs before it give; read {read.givers[0]}/{read.name}")
        elif read.is_required_of_request:
            lack += ", which no job that this one follows gives as an <output>"
            if cycle.settings.scheduler:
                problems.error(job.at, f"{lack}, and the cycle's scheduler gives no fields")
            else:
                problems.warn(job.at, f"{lack}, so each request for the cycle must give it")


def _graphs(revision: Revision) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """What each waits for, and what each starts."""
    waits: dict[str, list[str]] = {}
    starts: dict[str, list[str]] = {}
    for batch in revision.batches.values():
        gate = f"the nightly cycle of {batch.name}, which starts only"
        for cycle in batch.cycles.values():
            starts[f"{batch.name}/{cycle.name}"] = [flow.path for flow in cycle.flows.values()]
            for flow in cycle.flows.values():
                starts[flow.path] = [job.path for job in flow.jobs if job.then]
                for job in flow.jobs:
                    waits[job.path] = [*(flow.jobs[position].path for position in job.after), *job.needs]
                    if job.then:
                        starts[job.path] = list(job.then)
                    if cycle.kind is CycleKind.NIGHTLY:
                        waits[job.path].append(gate)
                    elif cycle.kind is CycleKind.HOURLY or flow.is_exclusive:
                        waits.setdefault(gate, []).append(job.path)
    return waits, starts


def _report_loops(
    graph: dict[str, list[str]], jobs: Mapping[str, JobPlan], what: str, link: str, problems: Problems
) -> None:
    for _ in range(_MOST_LOOPS):
        if not (loop := a_loop(graph)):
            return
        culprit = min((jobs[path] for path in loop if path in jobs), key=lambda job: job.settings.at)
        start = loop.index(culprit.path)
        own_flow = culprit.path.removesuffix(culprit.settings.name)
        names = [path.removeprefix(own_flow) for path in (*loop[start:-1], *loop[: start + 1])]
        shown = names if len(names) <= _MOST_SHOWN else [*names[: _MOST_SHOWN - 3], "...", *names[-2:]]
        problems.error(culprit.settings.at, f"{what}: {link.join(shown)}; break this cycle")
        del graph[culprit.path]
