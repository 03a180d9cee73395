"""Finds the settings of batches that have no effect where they stand."""

from orchestrator.batches.configuration.plans import BatchPlan, batch_plans
from orchestrator.batches.states import CycleKind
from orchestrator.compiler.ignored_settings import check_ignored_in_orchestration
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.config.ignored import warn_of_ignored
from orchestrator.model.problems import Problems
from orchestrator.model.runs import Step


def check_ignored_in_batches(revision: Revision, problems: Problems) -> None:
    for batch in batch_plans(revision).values():
        _check_cycles(batch, revision, problems)
        _check_jobs(batch, revision, problems)


def _check_cycles(batch: BatchPlan, revision: Revision, problems: Problems) -> None:
    if not batch.nightly:
        warn_of_ignored(batch.settings, ["advance_once_repaired"], "this batch has no nightly cycle", "", problems)
    if batch.settings.callback and (callback := revision.orchestrations.get(batch.callback_identifier)):
        check_ignored_in_orchestration(callback, problems)
    for cycle in batch.cycles.values():
        compiled = revision.orchestrations[cycle.identifier]
        check_ignored_in_orchestration(compiled, problems)
        if not (cycle.kind is CycleKind.NIGHTLY and compiled.timer and compiled.timer.schedule.is_once_a_day):
            because = "it is only for a nightly cycle whose scheduler fires at most once a day"
            warn_of_ignored(cycle.settings, ["for_day"], because, "", problems)


def _check_jobs(batch: BatchPlan, revision: Revision, problems: Problems) -> None:
    jobs = [each.settings for each in batch.jobs()]
    for name in batch.applications.keys() - {job.application for job in jobs}:
        because = f'no job has application="{name}"'
        warn_of_ignored(batch.applications[name], ("throttle", "enabled"), because, "give it its jobs", problems)
    for job in jobs:
        if job.arguments and not _may_read_arguments(revision.orchestrations[job.starts]):
            because = f'"{job.starts}" does not read the field Arguments'
            warn_of_ignored(job, ["arguments"], because, "give its action a dynamic parameter for that", problems)


def _may_read_arguments(compiled: Compiled) -> bool:
    """Python code does not name the fields that it reads, and a slice gets no fields."""
    if compiled.waiting_step:
        return False
    runs_python = compiled.step_of_request is not Step.ACTION or Step.AFTER in compiled.steps
    return runs_python or any(each.field in ((), ("Arguments",)) for each in compiled.fields_of_request)
