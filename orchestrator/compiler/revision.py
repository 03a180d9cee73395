"""A configuration that has passed every check, ready to run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar
from zoneinfo import ZoneInfo

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.actions.http.servers import Server
from orchestrator.actions.parameters import Binding, field_read, fields_read_by
from orchestrator.actions.protocol import Action
from orchestrator.compiler.concurrency_settings import Concurrency
from orchestrator.compiler.schedule_settings import Missed, Overlap
from orchestrator.compiler.settings import Orchestration, Root
from orchestrator.config.sources import Snapshot
from orchestrator.config.values import listed
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.model.runs import Step
from orchestrator.schedule.schedules import Schedule
from orchestrator.secrets.vault import Reference

if TYPE_CHECKING:
    from orchestrator.compiler.request_schema import RequestSchema

_MOST_NAMES_COMPARED = 2000
_BRANCH = " | "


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
class ReadyQueue:
    """Where queued runs wait. Runs under a limit of their own have their own queue, so that they hold up no others."""

    name: str
    group: ConcurrencyGroup
    identifier: str | None = None
    """The orchestration whose limits apply to it, if any do."""
    step: Step | None = None
    limit: int | None = None
    pool: str | None = None
    limit_per_key: int | None = None

    def name_in(self, pool: str | None) -> str:
        """The name of the queue for those of its runs that are under this throttle."""
        return f"{self.name}{_BRANCH}{pool}" if pool and self.group.concurrency else self.name


def waiting_queue(step: Step) -> ReadyQueue:
    """The queue of runs that only wait for others. The dispatcher leaves those to their feature."""
    return ReadyQueue(name := f"{step} requests", ConcurrencyGroup(name, 0, timedelta()))


class Trigger:
    """What a feature adds to an orchestration to start its work, besides a timer and Requests. There is one at most."""

    waiting_step: ClassVar[Step | None] = None
    """If it is given, a firing or a Request starts this step, which waits for the runs that the feature starts."""
    needs_autotrigger: ClassVar[bool] = False
    """Whether it does nothing unless AutoTrigger keeps watch for it."""

    def in_words(self) -> str | None:
        """When it starts the work by itself, as in "when a file arrives"."""
        return None

    def outline(self) -> Iterable[tuple[str, str]]:
        """What an edit may change of it besides its orchestration's own settings, as names and texts."""
        return ()

    def sample_context(self, due_at: datetime) -> Mapping[str, str]:
        """The context values that `preview` uses for a run that is due then."""
        return {}


T = TypeVar("T", bound=Trigger)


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
    trigger: Trigger | None = None

    @property
    def identifier(self) -> str:
        return self.settings.identifier

    @cached_property
    def tags(self) -> tuple[str, ...]:
        return listed(self.settings.tags)

    @property
    def waiting_step(self) -> Step | None:
        """The step that a firing or a Request starts instead of the work, and that waits for other runs to do it."""
        return self.trigger.waiting_step if self.trigger else None

    def trigger_of(self, kind: type[T]) -> T | None:
        return self.trigger if isinstance(self.trigger, kind) else None

    @property
    def step_of_firing(self) -> Step:
        return self.waiting_step or self.work_of_firing

    @property
    def work_of_firing(self) -> Step:
        return self._step(Step.FLOW, Step.BEFORE, Step.ACTION)

    @cached_property
    def step_of_request(self) -> Step:
        return self.waiting_step or self.work_of_request

    @property
    def work_of_request(self) -> Step:
        return self._step(Step.BEFORE, Step.ACTION, Step.FLOW)

    @property
    def main_action(self) -> Action:
        """The action that reads a Request's fields."""
        return self.steps[self._step(Step.ACTION, Step.FLOW)]

    @cached_property
    def fields_of_request(self) -> list[Binding]:
        return self.fields_read_in(self._step(Step.ACTION, Step.FLOW)) if self.steps else []

    def fields_read_in(self, step: Step) -> list[Binding]:
        """Returns what reads a field in this step: its parameters, and `<concurrency per>`."""
        limit, read = self.settings.concurrency, fields_read_by(self.steps[step].bindings)
        if limit and limit.per and step in self.keyed_steps:
            return [*read, field_read("<concurrency per>", limit.at, limit.per)]
        return read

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
        """Where there is both a flow and an action, `<then>` follows the action. In a load, it follows each slice."""
        leads_to_action = step is Step.BEFORE or (step is Step.FLOW and Step.ACTION in self.steps)
        return () if leads_to_action or step is Step.CATCH_UP else tuple(self.followers)

    def with_what_follows(self, step: Step, outcome: Outcome) -> Outcome:
        """Adds what follows the step in this revision, which an edit may replace before the job ends."""
        return outcome.but(followers=self.followers_of(step), has_after=Step.AFTER in self.steps)

    @cached_property
    def ready_queues(self) -> Mapping[Step, ReadyQueue]:
        name, limit, written = self.identifier, self.limit, self.settings.concurrency
        queues = {self.waiting_step: waiting_queue(self.waiting_step)} if self.waiting_step else {}
        for step, action in self.steps.items():
            group = action.group
            if written:
                per_key = written.most if step in self.keyed_steps else None
                queues[step] = ReadyQueue(f"{group.name} {name}", group, name, step, limit, limit_per_key=per_key)
            elif step is Step.BEFORE:
                queues[step] = ReadyQueue(group.name, group, name, step)
            else:
                queues[step] = ReadyQueue(group.name, group)
        return queues

    @property
    def limit(self) -> int | None:
        """How many of its runs may be unfinished at once, whatever their fields."""
        written = self.settings.concurrency
        return written.most if written and not written.per else None

    @cached_property
    def keyed_steps(self) -> frozenset[Step]:
        """The steps that take turns under `<concurrency per>`: those that get a Request's fields."""
        if not (self.settings.concurrency and self.settings.concurrency.per):
            return frozenset()
        return frozenset(self.steps) - ({Step.FLOW} if Step.ACTION in self.steps else set())

    def check_has_work(self) -> None:
        if not (self.steps or self.waiting_step):
            raise Refusal(f'"{self.identifier}" has neither a flow nor an action, so there is nothing to start')

    def _step(self, *preferred: Step) -> Step:
        self.check_has_work()
        return next((step for step in preferred if step in self.steps), Step.ACTION)


@dataclass(frozen=True)
class Revision:
    snapshot: Snapshot
    zone: ZoneInfo
    root: Root
    endpoints: Mapping[str, Server]
    secrets: Mapping[str, Reference]
    orchestrations: Mapping[str, Compiled]
    plans: Mapping[str, Any]
    """What each feature has compiled of its elements in the root, by feature."""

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
    def keyed(self) -> Mapping[str, Concurrency]:
        """Each `<concurrency per>`, by orchestration."""
        limits = ((name, each.settings.concurrency) for name, each in self.orchestrations.items() if each.keyed_steps)
        return {name: limit for name, limit in limits if limit}

    @cached_property
    def needs_order(self) -> bool:
        """Whether the request queue has to be read in order, which takes a single reader."""
        actions = (action for each in self.orchestrations.values() for action in each.steps.values())
        return bool(self.keyed) or any(action.match_fields for action in actions)

    @cached_property
    def timers(self) -> Mapping[str, Timer]:
        """The timers of the orchestrations that are enabled."""
        return {name: each.timer for name, each in self.orchestrations.items() if each.timer and each.settings.enabled}

    @cached_property
    def ready_queues(self) -> Mapping[str, ReadyQueue]:
        """The queues that the dispatcher serves. Every group has a plain one, for runs that have their permit."""
        queues = [queue for each in self.orchestrations.values() for queue in each.ready_queues.values()]
        plain = [ReadyQueue(queue.group.name, queue.group) for queue in queues if queue.limit or queue.limit_per_key]
        return {queue.name: queue for queue in (*plain, *queues) if queue.group.concurrency}

    @cached_property
    def urls(self) -> Mapping[str, Mapping[str, str]]:
        """For each endpoint, the URL to which each of its orchestrations submits."""
        urls: dict[str, dict[str, str]] = {}
        for name, each in self.orchestrations.items():
            if (action := each.steps.get(Step.ACTION)) and action.server and action.url is not None:
                urls.setdefault(action.server.name, {})[name] = action.url
        return urls

    @cached_property
    def _triggers(self) -> Mapping[type, Mapping[str, Any]]:
        found: dict[type, dict[str, Trigger]] = {}
        for name, each in self.orchestrations.items():
            if each.trigger:
                found.setdefault(type(each.trigger), {})[name] = each.trigger
        return found

    def triggers(self, kind: type[T]) -> Mapping[str, T]:
        """Returns the triggers of this kind, by orchestration."""
        return self._triggers.get(kind, {})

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
        _ = (
            self.timers,
            self.ready_queues,
            self.consumed_queues,
            self.external_queues,
            self.renamed,
            self.snapshot.digest,
        )
        _ = self.snapshot.fingerprint, self._triggers, self.deadlines, self.timer_queues, self.urls, self.needs_order

    def current_name(self, identifier: str) -> str:
        """Follows a rename. Any other name, known or not, stays as it is."""
        return self.renamed.get(identifier, identifier)

    def find(self, identifier: str) -> Compiled:
        if found := self.orchestrations.get(self.current_name(identifier)):
            return found
        # A flood of bad messages must not cost a search through every name for each.
        names = self.orchestrations if len(self.orchestrations) <= _MOST_NAMES_COMPARED else ()
        raise NotFound(f"no orchestration has the Identifier {quoted(identifier)}{hint(identifier, names)}")

    def tagged(self, tag: str) -> list[str]:
        if names := [name for name, each in self.orchestrations.items() if tag in each.tags]:
            return names
        known = {known for each in self.orchestrations.values() for known in each.tags}
        raise NotFound(f"no orchestration has the tag {quoted(tag)}{hint(tag, sorted(known))}")

    def find_enabled(self, identifier: str) -> Compiled:
        found = self.find(identifier)
        if not found.settings.enabled:
            raise Refusal(f'"{identifier}" is disabled')
        return found

    def action(self, identifier: str, step: Step) -> Action | None:
        found = self.orchestrations.get(identifier)
        return found.steps.get(step) if found else None

    def step_of_request(self, identifier: str) -> Step:
        """Takes any name, so that a run can be described before it is known whether it may start."""
        found = self.orchestrations.get(identifier)
        return found.step_of_request if found and (found.steps or found.settings.has_work) else Step.ACTION

    def ready_queue_named(self, name: str) -> ReadyQueue | None:
        trunk, _, pool = name.partition(_BRANCH)
        queue = self.ready_queues.get(trunk)
        return replace(queue, name=name, pool=pool) if queue and pool else queue

    def ready_queue(self, identifier: str, step: Step) -> ReadyQueue | None:
        """Returns None while the runs of this step have to wait, because it is removed or disabled."""
        found = self.orchestrations.get(identifier)
        return found.ready_queues.get(step) if found and found.settings.enabled else None
