"""An action that a worker process of the node performs: a flow, a command, or a data action."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from orchestrator.actions.groups import WORKER_LIMIT, ConcurrencyGroup
from orchestrator.actions.parameters import Binding, Parameters, Place, Unmappable, check_parameters
from orchestrator.actions.place_settings import DataPlace
from orchestrator.actions.processes.workers import Order
from orchestrator.actions.protocol import SECRET_WAIT_SECONDS, Action, Tools
from orchestrator.actions.redaction import KEPT_LIMIT, redact
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Element, attribute
from orchestrator.config.values import DURATION, TRUTH, whole_number
from orchestrator.model.host import system_user
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Problems
from orchestrator.model.runs import ActionKind, Job, State, Thread, ThreadState
from orchestrator.model.tasks import Task
from orchestrator.secrets.vault import Reference, Unreadable

_USUAL_CONCURRENCY = 4


@dataclass(frozen=True, kw_only=True)
class InWorker(Element):
    timeout: timedelta = attribute(
        DURATION, "Then it is killed. Its run is `unknown`, unless it is idempotent or rolled back.", timedelta(hours=1)
    )
    idempotent: bool = attribute(TRUTH, "It is safe to repeat, so it is run again if it was interrupted.", False)
    concurrency: int = attribute(
        whole_number(1, WORKER_LIMIT), "How many of its runs may be running at once.", _USUAL_CONCURRENCY
    )


@dataclass(frozen=True, kw_only=True)
class Stoppable(InWorker):
    """Users' own code, which gets time to tidy up when it is stopped."""

    timeout: timedelta = attribute(DURATION, "Then it is stopped, and its run is `failed`.", timedelta(hours=1))
    grace: timedelta = attribute(
        DURATION, "When it is stopped, the time between `TERM` and `KILL`.", timedelta(seconds=10)
    )


def worker_group(
    name: str, kind: ActionKind, settings: InWorker, scope: Scope, account: str | None = None
) -> ConcurrencyGroup:
    at_once = max(settings.concurrency, 0 if "concurrency" in settings.written else scope.runs_at_once)
    return ConcurrencyGroup(name, at_once, settings.timeout, account=account or system_user(), kind=kind)


@dataclass(kw_only=True)
class LocalAction(Action):
    noun: str
    """What messages call it, as in "the command was stopped"."""
    settings: InWorker
    group: ConcurrencyGroup
    bindings: tuple[Binding, ...]
    task: Callable[[Job], Task]
    inherited_secrets: tuple[Reference, ...]
    reuse_key: Hashable = None
    """Actions with the same key may use the same worker, one after another."""
    secrets: tuple[Reference, ...] = ()
    """The secrets that it needs besides those of its parameters."""
    output_names: tuple[str, ...] = ()
    has_undeclared_outputs: bool = False
    can_fail_by_timeout: bool = True
    cleaning: Callable[[Job], Task] | None = None
    places: tuple[DataPlace, ...] = ()
    """Its database and its storage."""
    unlisted_parameters: Sequence[Parameters] = ()
    """Parameters that fill `{name}`, and so cannot form a list."""

    def __post_init__(self) -> None:
        self.is_idempotent = self.settings.idempotent

    @property
    def grace(self) -> timedelta:
        return self.settings.grace if isinstance(self.settings, Stoppable) else timedelta()

    @property
    def declarations(self) -> Mapping[str, Element]:
        return {type(place).__name__.lower(): place for place in self.places}

    def check(self, problems: Problems) -> None:
        check_parameters(self.unlisted_parameters, Place.PATH, problems)

    async def submit(self, job: Job, tools: Tools) -> Outcome:
        committing: set[int] = set()

        async def note(thread: Thread) -> bool:
            (committing.add if thread.state is ThreadState.COMMITTING else committing.discard)(thread.number)
            return bool(job.note and await job.note(replace(thread, name=tools.workers.scrubber.scrub(thread.name))))

        outcome = await self._perform(self.task, job, tools, run_id=job.run_id, note=note, may_send=job.may_send)
        if outcome.is_cut_off:
            outcome = self._after_interruption(outcome, is_rolled_back=bool(job.note) and not committing)
        if outcome.request:
            outcome = outcome.but(request=tools.workers.scrubber.scrub_and_cut(outcome.request, KEPT_LIMIT))
        texts = (f"{request.message_id} {request.body.decode()}" for request in outcome.requests)
        if any(map(tools.workers.scrubber.finds_in, texts)):
            leak = "the flow put a secret in a Request, where it would be stored; give the action a secret parameter"
            outcome = Outcome(State.FAILED, leak, log=outcome.log, is_final=True)
        return redact(outcome, tools.workers.scrubber)

    async def clean_up(self, job: Job, tools: Tools) -> Outcome:
        if not self.cleaning:
            return await super().clean_up(job, tools)
        return redact(await self._perform(self.cleaning, job, tools), tools.workers.scrubber)

    async def _perform(self, task_for: Callable[[Job], Task], job: Job, tools: Tools, **of_a_run: Any) -> Outcome:
        try:
            wanted = (*self.secrets, *(each for binding in self.bindings for each in binding.secrets))
            job = tools.with_secrets(job, wanted, self.inherited_secrets)
            task = task_for(job)
        except Unreadable as refusal:
            return Outcome(State.QUEUED, str(refusal), again_in=SECRET_WAIT_SECONDS)
        except Unmappable as refusal:
            return Outcome(State.FAILED, str(refusal), is_final=True, is_clean=True)
        # No run calls a server that has just refused one, or a backlog could lock the account. A new password may try.
        servers = self.places or self.group.name, tuple(job.secrets[each.name] for each in self.secrets)
        until, why = tools.workers.resting.get(servers, (0.0, ""))
        if (left := until - time.monotonic()) > 0:
            return Outcome(State.QUEUED, why, again_in=min(left, SECRET_WAIT_SECONDS))
        order = Order(task, self.group.timeout, self.noun, self.reuse_key, self.grace, **of_a_run)
        outcome = await tools.workers.run(order)
        if outcome.retry_after:
            tools.workers.resting[servers] = time.monotonic() + outcome.retry_after, outcome.reason
        return outcome

    def _after_interruption(self, outcome: Outcome, *, is_rolled_back: bool) -> Outcome:
        is_cancelled = outcome.state is State.CANCELLED
        if is_rolled_back:
            state = State.CANCELLED if is_cancelled else State.FAILED
            reason = f"{outcome.reason}; what it had not committed is rolled back"
            return outcome.but(state=state, reason=reason, is_final=False)
        if is_cancelled and self.group.kind is not ActionKind.TRANSACTION:
            return outcome
        outcome = outcome.but(state=State.UNKNOWN, reason=f"{outcome.reason}; it may be partly done")
        if (outcome.is_timed_out and self.grace) or (outcome.is_final and self.is_idempotent):
            # It would only run into its timeout again, unless a retry policy thinks otherwise.
            return outcome.but(state=State.FAILED, is_final=False, is_unsafe_to_repeat=not self.is_idempotent)
        return outcome
