"""An action that a worker process of the node performs: a flow, a command, or a data action."""

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from orchestrator.actions.action import ConcurrencyGroup, Tools
from orchestrator.actions.keeping import KEPT_LIMIT, fit_to_keep
from orchestrator.actions.parameters import Binding, Unmappable
from orchestrator.actions.processes.workers import Order
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Element, attribute
from orchestrator.config.values import DURATION, TRUTH, whole_number
from orchestrator.model.host import system_user
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import DATA_GROUP, ActionKind, Job, State, Thread, ThreadState
from orchestrator.model.tasks import Task
from orchestrator.secrets.vault import Reference, Unreadable

WORKER_LIMIT = 64
"""How many workers one node runs at once."""
_USUAL_CONCURRENCY = 4
_SECRET_WAIT_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class InWorker(Element):
    timeout: timedelta = attribute(
        DURATION, "Then it is killed. Its run is `unknown`, unless it is idempotent or rolled back.", timedelta(hours=1)
    )
    idempotent: bool = attribute(TRUTH, "It is safe to repeat, so it is run again if it was interrupted.", False)
    concurrency: int = attribute(
        whole_number(1, WORKER_LIMIT), "How many of its runs may be under way at once.", _USUAL_CONCURRENCY
    )


@dataclass(frozen=True, kw_only=True)
class Stoppable(InWorker):
    """Users' own code, which gets time to tidy up when it is stopped."""

    timeout: timedelta = attribute(DURATION, "Then it is stopped, and its run is `failed`.", timedelta(hours=1))
    grace: timedelta = attribute(
        DURATION, "When it is stopped, the time between `TERM` and `KILL`.", timedelta(seconds=10)
    )


def worker_group(name: str, settings: InWorker, scope: Scope, account: str | None = None) -> ConcurrencyGroup:
    at_once = max(settings.concurrency, 0 if "concurrency" in settings.written else scope.slices_at_once)
    kind = ActionKind.TRANSACTION if name.startswith(DATA_GROUP) else ActionKind.PROCESS
    return ConcurrencyGroup(name, at_once, settings.timeout, account=account or system_user(), kind=kind)


@dataclass(frozen=True)
class LocalAction:
    noun: str
    group: ConcurrencyGroup
    bindings: tuple[Binding, ...]
    task: Callable[[Job], Task]
    is_idempotent: bool
    inherited_secrets: tuple[Reference, ...]
    kinship: Hashable = None
    secrets: tuple[Reference, ...] = ()
    """Besides those of its parameters."""
    outputs: tuple[str, ...] = ()
    cleaning: Callable[[Job], Task] | None = None
    places: tuple[Element, ...] = ()
    """Its database and its storage."""
    grace: timedelta = timedelta()
    """Only a command or a flow has any."""
    has_undeclared_outputs: bool = False
    """It may return outputs, whose names only a run shows."""

    @property
    def longest_run(self) -> timedelta:
        return self.group.timeout

    @property
    def can_settle_doubt(self) -> bool:
        return self.is_idempotent

    def try_value(self, binding: Binding, text: str) -> None:
        """Its parameters have no types beyond those of `<as>`."""

    async def submit(self, job: Job, tools: Tools) -> Outcome:
        committing: set[int] = set()

        async def note(thread: Thread) -> bool:
            (committing.add if thread.state is ThreadState.COMMITTING else committing.discard)(thread.number)
            return bool(job.note and await job.note(replace(thread, name=tools.workers.scrubber.scrub(thread.name))))

        outcome = await self._perform(self.task, job, tools, run_id=job.run_id, note=note, may_send=job.may_send)
        if outcome.is_cut_off:
            outcome = self._after_a_cut(outcome, is_rolled_back=bool(job.note) and not committing)
        if outcome.request:
            outcome = outcome.but(request=tools.workers.scrubber.scrub_and_cut(outcome.request, KEPT_LIMIT))
        texts = (f"{request.message_id} {request.body.decode()}" for request in outcome.requests)
        if any(map(tools.workers.scrubber.finds_in, texts)):
            leak = "the flow put a secret in a Request, where it would be stored; give the action a secret parameter"
            outcome = Outcome(State.FAILED, leak, log=outcome.log, is_final=True)
        return fit_to_keep(outcome, tools.workers.scrubber)

    async def clean_up(self, job: Job, tools: Tools) -> Outcome:
        if not self.cleaning:
            return Outcome(State.SUCCEEDED, "it leaves nothing behind")
        return fit_to_keep(await self._perform(self.cleaning, job, tools), tools.workers.scrubber)

    async def _perform(self, task_for: Callable[[Job], Task], job: Job, tools: Tools, **of_a_run: Any) -> Outcome:
        for secret in self.inherited_secrets:
            with suppress(Unreadable):
                tools.workers.scrubber.learn(tools.vault.read(secret))
        try:
            wanted = (*self.secrets, *(each for binding in self.bindings for each in binding.secrets))
            secrets = {each.name: tools.vault.read(each) for each in wanted}
            for value in secrets.values():
                tools.workers.scrubber.learn(value)
            task = task_for(job.but(secrets=secrets))
        except Unreadable as refusal:
            return Outcome(State.QUEUED, str(refusal), again_in=_SECRET_WAIT_SECONDS)
        except Unmappable as refusal:
            return Outcome(State.FAILED, str(refusal), is_final=True, is_clean=True)
        # All runs spare a server that refuses, or a backlog could lock the account. A new password ends that.
        servers = self.places or self.group.name, tuple(secrets[each.name] for each in self.secrets)
        until, why = tools.workers.resting.get(servers, (0.0, ""))
        if (left := until - time.monotonic()) > 0:
            return Outcome(State.QUEUED, why, again_in=min(left, _SECRET_WAIT_SECONDS))
        order = Order(task, self.group.timeout, self.noun, self.kinship, self.grace, **of_a_run)
        outcome = await tools.workers.run(order)
        if outcome.retry_after:
            tools.workers.resting[servers] = time.monotonic() + outcome.retry_after, outcome.reason
        return outcome

    def _after_a_cut(self, outcome: Outcome, *, is_rolled_back: bool) -> Outcome:
        is_cancelled = outcome.state is State.CANCELLED
        if is_rolled_back:
            state = State.CANCELLED if is_cancelled else State.FAILED
            reason = f"{outcome.reason}; what it had not committed is rolled back"
            return outcome.but(state=state, reason=reason, is_final=False)
        if is_cancelled and not self.group.name.startswith(DATA_GROUP):
            return outcome
        outcome = outcome.but(state=State.UNKNOWN, reason=f"{outcome.reason}; it may be partly done")
        if (outcome.is_timed_out and self.grace) or (outcome.is_final and self.is_idempotent):
            # It would only run into its timeout again, unless a retry policy thinks otherwise.
            return outcome.but(state=State.FAILED, is_final=False, is_unsafe_to_repeat=not self.is_idempotent)
        return outcome
