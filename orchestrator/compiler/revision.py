"""A configuration that has passed every check, ready to run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.actions.http.servers import Server
from orchestrator.actions.parameters import Binding, fields_read_by
from orchestrator.actions.protocol import Action
from orchestrator.actions.remote.action import HttpAction
from orchestrator.batches.configuration.plans import BatchPlan, CyclePlan
from orchestrator.batches.states import pool_of
from orchestrator.compiler.schedule_settings import Missed, Overlap
from orchestrator.compiler.settings import Orchestration, Root
from orchestrator.config.sources import Snapshot
from orchestrator.config.values import listed
from orchestrator.file_triggers.configuration import Arrivals
from orchestrator.loads.slicing import Slicing
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.model.runs import Step
from orchestrator.schedule.schedules import Schedule
from orchestrator.secrets.vault import Reference

if TYPE_CHECKING:
    from orchestrator.compiler.request_schema import RequestSchema

_MOST_NAMES_COMPARED = 2000
_BRANCH = " | "
CYCLES = ConcurrencyGroup("batch cycles", 0, timedelta())
CATCH_UPS = ConcurrencyGroup("catching up", 0, timedelta())
"""The dispatcher leaves the runs of these two to the rules of batches and of slices."""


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
    """Where queued runs wait: their group's own line or, if their orchestration has a limit, one of its own."""

    name: str
    group: ConcurrencyGroup
    identifier: str | None = None
    limit: int | None = None
    pool: str | None = None

    def name_in(self, pool: str | None) -> str:
        """Runs under a throttle have a branch of their own, so that they hold up no others."""
        return f"{self.name}{_BRANCH}{pool}" if pool and self.group.concurrency else self.name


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
    cycle: CyclePlan | None = None
    """Instead of steps, if it stands for a cycle of a batch."""
    slicing: Slicing | None = None
    arrivals: Arrivals | None = None

    @property
    def identifier(self) -> str:
        return self.settings.identifier

    @cached_property
    def tags(self) -> tuple[str, ...]:
        return listed(self.settings.tags)

    @property
    def step_of_firing(self) -> Step:
        return Step.CATCH_UP if self.slicing else self.work_of_firing

    @property
    def work_of_firing(self) -> Step:
        return self._step(Step.FLOW, Step.BEFORE, Step.ACTION)

    @property
    def step_of_request(self) -> Step:
        return Step.CATCH_UP if self.slicing else self.work_of_request

    @property
    def work_of_request(self) -> Step:
        return self._step(Step.BEFORE, Step.ACTION, Step.FLOW)

    @property
    def main_action(self) -> Action:
        """That which reads a Request's fields."""
        return self.steps[self._step(Step.ACTION, Step.FLOW)]

    @cached_property
    def next_steps(self) -> Mapping[Step, Step]:
        return dict(pairwise(step for step in (Step.BEFORE, Step.ACTION, Step.AFTER) if step in self.steps))

    @property
    def fields_of_request(self) -> list[Binding]:
        return fields_read_by(self.main_action.bindings) if self.steps else []

    @property
    def output_names(self) -> list[str]:
        return list(action.output_names) if (action := self.steps.get(Step.ACTION)) else []

    @property
    def has_undeclared_outputs(self) -> bool:
        """Whether a flow or an exit may return outputs besides `output_names`."""
        last = (Step.ACTION, Step.AFTER) if Step.ACTION in self.steps else (Step.FLOW,)
        return any(self.steps[step].has_undeclared_outputs for step in last if step in self.steps)

    @cached_property
    def followers(self) -> list[str]:
        return list(dict.fromkeys(name for then in self.settings.then for name in listed(then)))

    def followers_of(self, step: Step) -> tuple[str, ...]:
        is_last = self.followers and step is self._step(Step.AFTER, Step.ACTION, Step.FLOW)
        return tuple(self.followers) if is_last else ()

    @cached_property
    def lines(self) -> Mapping[Step, Line]:
        name, limit = self.identifier, self.settings.concurrency
        if self.cycle:
            return {Step.CYCLE: Line(CYCLES.name, CYCLES)}
        return {
            step: Line(f"{action.group.name} {name}", action.group, name, limit)
            if limit
            else Line(action.group.name, action.group)
            for step, action in self.steps.items()
        } | ({Step.CATCH_UP: Line(CATCH_UPS.name, CATCH_UPS)} if self.slicing else {})

    def _step(self, *preferred: Step) -> Step:
        if self.cycle:
            return Step.CYCLE
        if not self.steps:
            raise Refusal(f'"{self.identifier}" has neither a flow nor an action, so there is nothing to start')
        return next((step for step in preferred if step in self.steps), Step.ACTION)


@dataclass(frozen=True)
class Revision:
    snapshot: Snapshot
    zone: ZoneInfo
    root: Root
    endpoints: Mapping[str, Server]
    secrets: Mapping[str, Reference]
    orchestrations: Mapping[str, Compiled]
    batches: Mapping[str, BatchPlan]

    @property
    def request_queue(self) -> str:
        return self.root.request_queue

    @property
    def keep_history(self) -> timedelta:
        return self.root.keep_history

    @cached_property
    def deadlines(self) -> Mapping[str, timedelta]:
        return {name: each.settings.deadline for name, each in self.orchestrations.items() if each.settings.deadline}

    @cached_property
    def timers(self) -> Mapping[str, Timer]:
        """Those that fire."""
        return {name: each.timer for name, each in self.orchestrations.items() if each.timer and each.settings.enabled}

    @cached_property
    def lines(self) -> Mapping[str, Line]:
        return {
            line.name: line
            for each in self.orchestrations.values()
            for line in each.lines.values()
            if line.group.concurrency
        }

    @cached_property
    def urls(self) -> Mapping[str, Mapping[str, str]]:
        """For each endpoint, the URL to which each of its orchestrations submits."""
        urls: dict[str, dict[str, str]] = {}
        for name, each in self.orchestrations.items():
            if isinstance(action := each.steps.get(Step.ACTION), HttpAction):
                urls.setdefault(action.server.name, {})[name] = action.call.target.template.partition("?")[0]
        return urls

    @cached_property
    def sliced(self) -> Mapping[str, Slicing]:
        return {name: each.slicing for name, each in self.orchestrations.items() if each.slicing}

    @cached_property
    def throttles(self) -> Mapping[str, int]:
        """By pool, with 0 for none."""
        applications = ((name, each) for name, batch in self.batches.items() for each in batch.applications.values())
        return {pool_of(name, each.name): each.throttle or 0 for name, each in applications}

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

    @cached_property
    def timer_queues(self) -> frozenset[str]:
        return self._queues(external=False) | self.external_queues

    def _queues(self, *, external: bool) -> frozenset[str]:
        timers = (each.timer for each in self.orchestrations.values())
        return frozenset(timer.queue for timer in timers if timer and timer.is_external == external)

    def warm_up(self) -> None:
        """Works out what is otherwise worked out on first use, which would be inside a transaction."""
        _ = self.timers, self.lines, self.consumed_queues, self.external_queues, self.renamed, self.snapshot.digest
        _ = self.snapshot.fingerprint, self.sliced, self.deadlines, self.timer_queues, self.urls

    def find(self, identifier: str) -> Compiled:
        if found := self.orchestrations.get(self.renamed.get(identifier, identifier)):
            return found
        # A flood of bad messages must not cost a search through every name for each.
        names = self.orchestrations if len(self.orchestrations) <= _MOST_NAMES_COMPARED else ()
        raise NotFound(f"no orchestration has the Identifier {quoted(identifier)}{hint(identifier, names)}")

    def find_enabled(self, identifier: str) -> Compiled:
        found = self.find(identifier)
        if not found.settings.enabled:
            raise Refusal(f'"{identifier}" is disabled')
        return found

    def action(self, identifier: str, step: Step) -> Action | None:
        found = self.orchestrations.get(identifier)
        return found.steps.get(step) if found else None

    def find_batch(self, name: str) -> BatchPlan:
        if name not in self.batches:
            raise NotFound(f"there is no batch {quoted(name)}{hint(name, self.batches)}")
        return self.batches[name]

    def line_named(self, name: str) -> Line | None:
        trunk, _, pool = name.partition(_BRANCH)
        line = self.lines.get(trunk)
        return replace(line, name=name, pool=pool) if line and pool else line

    def line(self, identifier: str, step: Step) -> Line | None:
        """None while the runs of this step have to wait: it is removed or disabled."""
        found = self.orchestrations.get(identifier)
        return found.lines.get(step) if found and found.settings.enabled else None
