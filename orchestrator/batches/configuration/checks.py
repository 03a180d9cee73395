"""Checks that a batch's jobs can start."""

from functools import cache

from orchestrator.actions.paths import show_path
from orchestrator.batches.configuration.fields import fields_read_in, required_of_request
from orchestrator.batches.configuration.plans import BatchPlan, CyclePlan, batch_plans, cycle_of
from orchestrator.compiler.chains import warn_if_untracked
from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import Problems


def check_batches(revision: Revision, problems: Problems) -> None:
    for batch in batch_plans(revision).values():
        _check_names(batch, revision, problems)
        _check_then(batch, problems)
        for cycle in batch.cycles.values():
            _check_fields(cycle, revision, problems)


def _check_names(batch: BatchPlan, revision: Revision, problems: Problems) -> None:
    hint_for = cache(lambda name: problems.hint(name, revision.orchestrations))
    seen = set()
    for job in (each.settings for each in batch.jobs()):
        if job.application and job.application not in batch.applications:
            fix = problems.hint(job.application, batch.applications)
            fix = fix or f'; declare <application name="{job.application}"/>'
            problems.error(job.at, f'application "{job.application}" is not declared{fix}')
        compiled = revision.orchestrations.get(job.starts)
        if compiled is None:
            problems.error(job.at, f'starts names "{job.starts}", which is no orchestration{hint_for(job.starts)}')
        elif cycle_of(compiled):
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
    for planned, name in required_of_request(revision, list(cycle.flows.values())):
        job = planned.settings
        lack = f'the request_schema of "{job.starts}" requires the field "{name}", which no job before this one gives'
        if cycle.settings.scheduler:
            problems.error_unless_stored(job.at, f"{lack}, and the cycle's scheduler gives no fields")
        else:
            problems.warn(job.at, f"{lack}, so each request for the cycle must give it")
