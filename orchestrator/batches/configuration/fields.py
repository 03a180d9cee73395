"""The fields that a batch's jobs read, and where each comes from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.actions.parameters import Binding
from orchestrator.batches.configuration.plans import FlowPlan, JobPlan, batch_plans
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.compiler.timers import lacking_fields
from orchestrator.model.runs import Step

_OWN_FIELDS = ("JobName", "Identifier")


@dataclass(frozen=True)
class FieldRead:
    job: JobPlan
    binding: Binding
    name: str
    """The first step of the field's path."""
    givers: list[str]
    """The jobs before it that declare such an output."""
    may_be_returned: bool
    """A Python flow comes before it, and no file says what outputs that has."""

    @property
    def is_required_of_request(self) -> bool:
        return not (self.givers or self.may_be_returned or self.binding.has_default or self.name == "Arguments")


def fields_read_in(revision: Revision, flows: Sequence[FlowPlan]) -> Iterator[FieldRead]:
    for job, compiled, work in _with_predecessors(revision, flows):
        may_be_returned = any(each.has_undeclared_outputs for each in work.values())
        for binding in compiled.fields_of_request:
            if binding.field and (name := str(binding.field[0])) not in _OWN_FIELDS:
                givers = [giver for giver, each in work.items() if name in each.output_names]
                if name in work and work[name].output_names:
                    givers = givers or [name]  # As in JOB/Name.
                yield FieldRead(job, binding, name, givers, may_be_returned)


def required_of_request(revision: Revision, flows: Sequence[FlowPlan]) -> Iterator[tuple[JobPlan, str]]:
    """Yields each field that the schema of a job requires, and that only the cycle's request could give."""
    for job, compiled, work in _with_predecessors(revision, flows):
        if compiled.request_schema and not any(each.has_undeclared_outputs for each in work.values()):
            given = {*_OWN_FIELDS, *work, *(name for each in work.values() for name in each.output_names)}
            given |= {"Arguments"} if job.settings.arguments is not None else set()
            yield from ((job, name) for name in lacking_fields(compiled, given))


def _with_predecessors(
    revision: Revision, flows: Sequence[FlowPlan]
) -> Iterator[tuple[JobPlan, Compiled, dict[str, Compiled]]]:
    """Yields each job with its orchestration, and with those of the jobs that it follows, by the jobs' names."""
    needed = {path.partition("/")[0] for flow in flows for job in flow.jobs for path in job.needs}
    jobs = {job.path: job for name in needed for job in batch_plans(revision)[name].jobs()}
    for flow in flows:
        for job in flow.jobs:
            if compiled := _work_of(revision, job):
                before = [*(flow.jobs[position] for position in job.after), *(jobs[each] for each in job.needs)]
                yield (
                    job,
                    compiled,
                    {each.settings.name: found for each in before if (found := _work_of(revision, each))},
                )


def may_read_any_field(revision: Revision, flows: Sequence[FlowPlan]) -> bool:
    """Python code, and a parameter that takes the whole Request, do not name the fields that they read."""
    return any(
        compiled.step_of_request is not Step.ACTION
        or Step.AFTER in compiled.steps
        or any(binding.field == () for binding in compiled.fields_of_request)
        for flow in flows
        for job in flow.jobs
        if (compiled := _work_of(revision, job))
    )


def _work_of(revision: Revision, job: JobPlan) -> Compiled | None:
    compiled = revision.orchestrations.get(job.settings.starts)
    return compiled if compiled and compiled.steps else None
