"""A configuration that has passed every check, ready to run."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from orchestrator.actions.action import Action, Lane
from orchestrator.actions.http.servers import Server
from orchestrator.config.sources import Snapshot
from orchestrator.model.problems import Refusal, hint, quoted
from orchestrator.model.runs import Step
from orchestrator.revision.schedule_settings import Missed, Overlap
from orchestrator.revision.settings import Orchestration
from orchestrator.schedule.schedules import Schedule
from orchestrator.secrets.vault import Reference

if TYPE_CHECKING:
    from orchestrator.revision.request_schema import RequestSchema

_MOST_NAMES_COMPARED = 2000


@dataclass(frozen=True)
class Timer:
    schedule: Schedule
    queue: str
    is_external: bool
    missed: Missed
    overlap: Overlap

    @property
    def delay(self) -> timedelta:
        return timedelta(seconds=self.schedule.delay)


@dataclass(frozen=True)
class Line:
    """Where queued runs wait: their lane's own line or, if their orchestration has a limit, one of its own."""

    name: str
    lane: Lane
    identifier: str | None = None
    limit: int | None = None


@dataclass(frozen=True)
class Compiled:
    """An orchestration."""

    settings: Orchestration
    zone: ZoneInfo
    timer: Timer | None
    steps: Mapping[Step, Action]
    request_schema: "RequestSchema | None"
    files: frozenset[bytes]
    """The digests of the files that it names."""

    @property
    def identifier(self) -> str:
        return self.settings.identifier

    @property
    def step_of_firing(self) -> Step:
        return self._step(Step.FLOW, Step.ACTION)

    @property
    def step_of_request(self) -> Step:
        return self._step(Step.ACTION, Step.FLOW)

    @cached_property
    def followers(self) -> list[str]:
        return list(dict.fromkeys(name for then in self.settings.then for name in then.replace(",", " ").split()))

    def followers_of(self, step: Step) -> tuple[str, ...]:
        return tuple(self.followers) if self.followers and step is self.step_of_request else ()

    @cached_property
    def lines(self) -> Mapping[Step, Line]:
        name, limit = self.identifier, self.settings.concurrency
        return {
            step: Line(f"{action.lane.name} {name}", action.lane, name, limit)
            if limit
            else Line(action.lane.name, action.lane)
            for step, action in self.steps.items()
        }

    def _step(self, preferred: Step, other: Step) -> Step:
        if not self.steps:
            raise Refusal(f'"{self.identifier}" has neither a flow nor an action, so there is nothing to start')
        return preferred if preferred in self.steps else other


@dataclass(frozen=True)
class Revision:
    snapshot: Snapshot
    zone: ZoneInfo
    request_queue: str
    keep_history: timedelta
    endpoints: Mapping[str, Server]
    secrets: Mapping[str, Reference]
    orchestrations: Mapping[str, Compiled]

    @cached_property
    def timers(self) -> Mapping[str, Timer]:
        """Those that fire."""
        return {name: each.timer for name, each in self.orchestrations.items() if each.timer and each.settings.enabled}

    @cached_property
    def lines(self) -> Mapping[str, Line]:
        return {line.name: line for each in self.orchestrations.values() for line in each.lines.values()}

    @cached_property
    def renamed(self) -> Mapping[str, str]:
        """The current name, by each former one."""
        named = (each for each in self.orchestrations.values() if each.settings.name.was)
        return {former: each.identifier for each in named for former in each.settings.former_names}

    @cached_property
    def consumed_queues(self) -> frozenset[str]:
        return self._queues(external=False) | {self.request_queue}

    @cached_property
    def external_queues(self) -> frozenset[str]:
        return self._queues(external=True)

    def _queues(self, *, external: bool) -> frozenset[str]:
        timers = (each.timer for each in self.orchestrations.values())
        return frozenset(timer.queue for timer in timers if timer and timer.is_external == external)

    def warm_up(self) -> None:
        """Works out what is otherwise worked out on first use, which would be inside a transaction."""
        _ = self.timers, self.lines, self.consumed_queues, self.external_queues, self.renamed, self.snapshot.digest
        _ = self.snapshot.fingerprint

    def find(self, identifier: str) -> Compiled:
        if found := self.orchestrations.get(self.renamed.get(identifier, identifier)):
            return found
        # A flood of bad messages must not cost a search through every name for each.
        names = self.orchestrations if len(self.orchestrations) <= _MOST_NAMES_COMPARED else ()
        raise Refusal(f"no orchestration has the Identifier {quoted(identifier)}{hint(identifier, names)}")

    def find_enabled(self, identifier: str) -> Compiled:
        found = self.find(identifier)
        if not found.settings.enabled:
            raise Refusal(f'"{identifier}" is disabled')
        return found

    def action(self, identifier: str, step: Step) -> Action | None:
        found = self.orchestrations.get(identifier)
        return found.steps.get(step) if found else None

    def line(self, identifier: str, step: Step) -> Line | None:
        """None while the runs of this step have to wait: it is removed or disabled."""
        found = self.orchestrations.get(identifier)
        return found.lines.get(step) if found and found.settings.enabled else None
