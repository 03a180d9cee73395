"""Stands between the node and a plugin's code, so that a mistake there can neither repeat a job nor leak a secret."""

import asyncio
import inspect
import socket
import traceback
from collections.abc import Collection, Iterable
from datetime import timedelta
from typing import Any

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.actions.parameters import Place, Unmappable, check_parameters
from orchestrator.actions.plugins.base import PluginAction, PluginSettings
from orchestrator.actions.protocol import SECRET_WAIT_SECONDS, Action, LookupPolicy, Preview, Tools
from orchestrator.actions.redaction import KEPT_LIMIT, redact
from orchestrator.actions.scope import Scope
from orchestrator.config.plugins import error_text
from orchestrator.model.fields import JSON_DEPTH_LIMIT, from_json, is_deeper_than, to_json
from orchestrator.model.outcomes import OUT_OF_TOUCH, Outcome
from orchestrator.model.problems import Problem, Problems, Refusal
from orchestrator.model.runs import ActionKind, Job, State
from orchestrator.secrets.vault import Unreadable

_AGAIN_SECONDS = 5.0
_FIRST_POLL_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 86_400.0
_LONGEST_JOB_ID = 2000
_ENDS = (State.SUCCEEDED, State.FAILED, State.UNKNOWN)


def plugin_group(tag: str, scope: Scope, concurrency: int, timeout: timedelta) -> ConcurrencyGroup:
    """Its name does not depend on the plugin's code, so a node without the plugin knows it too."""
    return ConcurrencyGroup(f"{tag} {scope.identifier}", concurrency, timeout, kind=ActionKind.REMOTE)


class GuardedAction(Action):
    def __init__(self, inner: PluginAction[Any], tag: str, package: str, scope: Scope) -> None:
        """What the node asks about an action is copied here, so that no plugin's code runs inside a transaction."""
        if not isinstance(inner, PluginAction):
            raise TypeError(f"its action is a {type(inner).__name__}, and has to be a PluginAction")
        if type(inner).submit is Action.submit or not all(
            map(inspect.iscoroutinefunction, (inner.submit, inner.poll, inner.cancel, inner.look_up))
        ):
            raise TypeError("its action needs `async def submit`, and poll, cancel and look_up have to be async too")
        self._inner, self._plugin = inner, f"the plugin {package}"
        self._settings: PluginSettings = inner.settings
        self.group = plugin_group(tag, scope, self._settings.concurrency, self._settings.timeout)
        self.bindings, self.output_names = tuple(inner.bindings), tuple(inner.output_names)
        self.is_idempotent, self.has_undeclared_outputs = inner.is_idempotent, inner.has_undeclared_outputs
        self.is_tracked, self.can_cancel = inner.is_tracked, inner.can_cancel
        self.knows_the_end, self.lookup_policy = inner.knows_the_end, inner.lookup_policy
        self._poll_seconds, self._track_for = inner.poll_every.total_seconds(), max(inner.track_for, inner.poll_every)
        self._secrets = (*inner.secrets, *(each for binding in self.bindings for each in binding.secrets))
        self._inherited_secrets = scope.inherited_secrets

    @property
    def longest_run(self) -> timedelta:
        return self._track_for if self.is_tracked else self.group.timeout

    def check(self, problems: Problems) -> None:
        check_parameters(self._settings.parameters, Place.BODY, problems)
        try:
            self._inner.check(problems)
        except (Exception, SystemExit) as error:
            problems.error_unless_stored(self._settings.at, self._failure("check", error))

    def check_host(self) -> Iterable[Problem]:
        try:
            return list(self._inner.check_host())
        except (Exception, SystemExit) as error:
            return [Problem(self._settings.at, self._failure("check_host", error), is_error=False)]

    def preview(self, job: Job) -> Preview:
        try:
            shown = self._inner.preview(job)
            body = (shown.body or b"").decode(errors="replace").encode()
            return Preview(str(shown.method), str(shown.url), dict(shown.headers), body)
        except Refusal:
            raise
        except (Exception, SystemExit) as error:
            raise Refusal(self._failure("preview", error)) from None

    async def submit(self, job: Job, tools: Tools) -> Outcome:
        try:
            job = tools.with_secrets(job, self._secrets, self._inherited_secrets)
            # A missing value is found here, where it is still certain that nothing was sent.
            for binding in self.bindings:
                binding.read(job)
        except Unreadable as refusal:
            return Outcome(State.QUEUED, str(refusal), again_in=SECRET_WAIT_SECONDS)
        except Unmappable as refusal:
            return redact(Outcome(State.FAILED, str(refusal), is_final=True), tools.workers.scrubber)
        if not job.may_send():
            return OUT_OF_TOUCH
        allowed = (*_ENDS, State.QUEUED, *([State.RUNNING] if self.is_tracked else []))
        outcome = await self._call("submit", job, tools, allowed, State.UNKNOWN, "; the job may have started")
        return self._timed(outcome, min(self._poll_seconds, _FIRST_POLL_SECONDS))

    async def poll(self, job: Job, tools: Tools) -> Outcome:
        # Not `queued`, which would have the job sent again.
        outcome = await self._call("poll", job, tools, (*_ENDS, State.RUNNING, State.CANCELLED), State.RUNNING)
        return self._timed(outcome, self._poll_seconds)

    async def cancel(self, job: Job, tools: Tools) -> Outcome:
        return await self._call("cancel", job, tools, (State.CANCELLED, State.FAILED, State.RUNNING), State.RUNNING)

    async def look_up(self, job: Job, tools: Tools) -> Outcome:
        allowed = (*_ENDS, State.QUEUED, *([State.RUNNING] if self.is_tracked else []))
        outcome = await self._call("look_up", job, tools, allowed, State.UNKNOWN)
        if not outcome.job_id and outcome.state not in (State.QUEUED, State.UNKNOWN):
            # Without an id, the tracker would take this for a job that was not found.
            return Outcome(State.UNKNOWN, f"{self._plugin} found the job, but gave no job_id")
        return self._timed(outcome, _FIRST_POLL_SECONDS)

    async def _call(
        self, method: str, job: Job, tools: Tools, allowed: Collection[State], otherwise: State, doubt: str = ""
    ) -> Outcome:
        """An exception, a timeout or an answer that is not allowed gives the state `otherwise`."""
        limit = asyncio.timeout(seconds := self.group.timeout.total_seconds())
        try:
            async with limit:
                if method != "submit":
                    job = tools.with_secrets(job, self._secrets, self._inherited_secrets)
                outcome = _checked(await getattr(self._inner, method)(job, tools), allowed)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise  # The node is stopping.
            late = f"{self._plugin} did not finish {method} within its timeout of {seconds:g} s"
            reason = late if limit.expired() else self._failure(method, error)
            outcome = Outcome(otherwise, _storable(reason) + doubt, log=_storable(traceback.format_exc()))
        scrubber = tools.workers.scrubber
        request = outcome.request and scrubber.scrub_and_cut(outcome.request, KEPT_LIMIT)
        return redact(outcome.but(request=request), scrubber)

    def _timed(self, outcome: Outcome, next_poll: float) -> Outcome:
        if outcome.state is State.RUNNING:
            return outcome.but(again_in=outcome.again_in or next_poll, track_for=self._track_for)
        return outcome.but(again_in=(outcome.again_in or _AGAIN_SECONDS) if outcome.state is State.QUEUED else None)

    def _failure(self, method: str, error: BaseException) -> str:
        return f"{self._plugin} failed in {method}: {error_text(error)}"


def _checked(outcome: object, allowed: Collection[State]) -> Outcome:
    """A copy with only the fields that plugins may set, in forms that the store takes."""
    if not isinstance(outcome, Outcome):
        raise TypeError(f"it returned {type(outcome).__name__}, and has to return an Outcome")
    if (state := State(outcome.state)) not in allowed:
        raise ValueError(f"it returned the state {state}, and may return only {', '.join(allowed)}")
    texts: dict[str, Any] = {
        name: _storable(text)
        for name in ("job_id", "request", "reply", "last_reply", "log")
        if (text := getattr(outcome, name)) is not None
    }
    if len(texts.get("job_id", "")) > _LONGEST_JOB_ID:
        raise ValueError(f"its job_id has more than {_LONGEST_JOB_ID:,} characters")
    if state is State.QUEUED and outcome.job_id:
        raise ValueError("it returned a job_id with the state queued, which says that no job has started")
    outputs = from_json(to_json(dict(outcome.outputs))) if outcome.outputs else None
    if is_deeper_than(JSON_DEPTH_LIMIT, outputs):
        raise ValueError(f"its outputs are nested more than {JSON_DEPTH_LIMIT} deep")
    again_in = min(outcome.again_in, _LONGEST_WAIT_SECONDS) if outcome.again_in and outcome.again_in > 0 else None
    reason, is_final = _storable(outcome.reason), bool(outcome.is_final) and state in _ENDS
    return Outcome(state, reason, outputs=outputs, again_in=again_in, is_final=is_final, **texts)


def _storable(text: object) -> str:
    return str(text).encode(errors="replace").decode().replace("\0", "\ufffd")


class UnavailableAction(Action):
    """Stands in for an action on a node that cannot load its plugin. Its runs wait for a node that can."""

    has_undeclared_outputs = True
    # So that a cancellation or a doubt is left for another node too, and is not given up here.
    can_cancel = True
    lookup_policy = LookupPolicy(uses_submission_key=True)

    def __init__(self, tag: str, why: str, scope: Scope) -> None:
        self.group = plugin_group(tag, scope, 1, timedelta(minutes=1))
        self._reason = f"{why}; install or repair the plugin on {socket.gethostname()}, and restart its node"

    def preview(self, job: Job) -> Preview:
        raise Refusal(self._reason)

    async def submit(self, job: Job, tools: Tools) -> Outcome:
        return Outcome(State.QUEUED, self._reason, again_in=_AGAIN_SECONDS)

    async def poll(self, job: Job, tools: Tools) -> Outcome:
        return Outcome(State.RUNNING, self._reason, again_in=_AGAIN_SECONDS)

    cancel = poll

    async def look_up(self, job: Job, tools: Tools) -> Outcome:
        return Outcome(State.UNKNOWN, self._reason)
