"""A batch with every name in it resolved."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from orchestrator.batches.configuration.settings import Application, Batch, BatchJob, Cycle
from orchestrator.batches.states import CycleKind, cycle_identifier
from orchestrator.compiler.difference import in_a_line
from orchestrator.compiler.revision import Compiled, Revision, Trigger
from orchestrator.model.problems import NotFound, hint, quoted
from orchestrator.model.runs import Step


@dataclass(frozen=True)
class JobPlan:
    settings: BatchJob
    path: str
    after: tuple[int, ...]
    """The positions of the jobs that it follows in its own flow."""
    needs: tuple[str, ...]
    """The paths of the jobs that it follows in other flows."""
    then: tuple[str, ...]
    """The paths of the cycles or flows that its end starts."""


@dataclass(frozen=True)
class FlowPlan:
    name: str
    path: str
    is_exclusive: bool
    jobs: tuple[JobPlan, ...]


@dataclass(frozen=True)
class CyclePlan(Trigger):
    waiting_step = Step.CYCLE

    batch: str
    settings: Cycle
    flows: Mapping[str, FlowPlan]
    applications: tuple[Application, ...]

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def kind(self) -> CycleKind:
        return self.settings.kind

    @property
    def identifier(self) -> str:
        return cycle_identifier(self.batch, self.name)

    @property
    def is_exclusive(self) -> bool:
        return any(flow.is_exclusive for flow in self.flows.values())

    def outline(self) -> Iterator[tuple[str, str]]:
        yield "kind", f"{self.kind}{', exclusive' if self.is_exclusive else ''}"
        for flow in self.flows.values():
            yield from ((f"job {flow.name}/{job.settings.name}", in_a_line(job.settings)) for job in flow.jobs)
        yield from ((f"application {each.name}", in_a_line(each) or "no throttle") for each in self.applications)


@dataclass(frozen=True)
class BatchPlan:
    settings: Batch
    zone: ZoneInfo
    cycles: Mapping[str, CyclePlan]
    applications: Mapping[str, Application]

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def nightly(self) -> CyclePlan | None:
        return next((cycle for cycle in self.cycles.values() if cycle.kind is CycleKind.NIGHTLY), None)

    @property
    def callback_identifier(self) -> str:
        return cycle_identifier(self.name, "callback")

    def jobs(self) -> Iterator[JobPlan]:
        return (job for cycle in self.cycles.values() for flow in cycle.flows.values() for job in flow.jobs)


def batch_plans(revision: Revision) -> Mapping[str, BatchPlan]:
    plans: Mapping[str, BatchPlan] = revision.plans["batches"]
    return plans


def find_batch(revision: Revision, name: str) -> BatchPlan:
    if name not in (batches := batch_plans(revision)):
        raise NotFound(f"there is no batch {quoted(name)}{hint(name, batches)}")
    return batches[name]


def cycle_of(compiled: Compiled) -> CyclePlan | None:
    return compiled.trigger_of(CyclePlan)
