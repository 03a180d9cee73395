"""A batch with every name in it resolved."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from orchestrator.batches.configuration.settings import Application, Batch, BatchJob, Cycle
from orchestrator.batches.states import CycleKind, cycle_identifier


@dataclass(frozen=True)
class JobPlan:
    settings: BatchJob
    path: str
    after: tuple[int, ...]
    """Positions in its own flow."""
    needs: tuple[str, ...]
    """Paths of jobs in other flows."""
    then: tuple[str, ...]
    """Paths of cycles, or of flows."""


@dataclass(frozen=True)
class FlowPlan:
    name: str
    path: str
    is_exclusive: bool
    jobs: tuple[JobPlan, ...]


@dataclass(frozen=True)
class CyclePlan:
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
