"""A job on an HTTP server, whichever protocol carries it: submit, poll, cancel and look up."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from orchestrator.actions.action import ConcurrencyGroup, Tools
from orchestrator.actions.http.exchange import Exchange, Reply
from orchestrator.actions.http.selectors import Part, Selector, Test
from orchestrator.actions.http.servers import Call, Server
from orchestrator.actions.http.settings import HttpSettings, Lookup, Track
from orchestrator.actions.http.verdicts import lacks_envelope
from orchestrator.actions.keeping import fit_to_keep
from orchestrator.actions.parameters import Binding, Unmappable, fields_read_by
from orchestrator.model.outcomes import EndpointFault, Outcome
from orchestrator.model.runs import Job, State

_FIRST_POLL_SECONDS = 1.0
_LONGEST_JOB_ID = 2000


@dataclass(frozen=True)
class Tracking:
    settings: Track
    call: Call
    succeeded: Test
    failed: Test | None
    progress: Selector | None


@dataclass(frozen=True)
class LookingUp:
    settings: Lookup
    call: Call
    job_id: Selector
    not_found: Test | None

    def denies_the_job(self, exchange: Exchange) -> bool:
        """Whether `<not_found>` holds for a reply that is the service's own answer."""
        reply, refused = exchange.reply, exchange.objection
        if not (reply and self.not_found) or (refused and refused.state is not State.FAILED):
            return False
        return self.not_found.holds(reply) and not (
            self.not_found.part is Part.XML and lacks_envelope(reply, self.call)
        )


@dataclass(frozen=True)
class HttpAction:
    settings: HttpSettings
    call: Call
    job_id: Selector | None
    succeeded: Test | None
    failed: Test | None
    outputs: Mapping[str, Selector]
    tracking: Tracking | None
    cancel_call: Call | None
    cancel_refused: Test | None
    lookup: LookingUp | None

    @property
    def server(self) -> Server:
        return self.call.server

    @property
    def group(self) -> ConcurrencyGroup:
        return self.call.server.group

    @property
    def calls(self) -> list[Call]:
        later = self.tracking and self.tracking.call, self.cancel_call, self.lookup and self.lookup.call
        return [self.call, *(call for call in later if call)]

    @property
    def bindings(self) -> tuple[Binding, ...]:
        return tuple(binding for call in self.calls for binding in call.bindings)

    @cached_property
    def _later_fields(self) -> list[Binding]:
        return fields_read_by(self.bindings[len(self.call.bindings) :])

    @property
    def longest_run(self) -> timedelta:
        return self.tracking.settings.timeout if self.tracking else self.group.timeout

    @property
    def is_idempotent(self) -> bool:
        return self.settings.idempotent

    @property
    def can_settle_doubt(self) -> bool:
        return self.is_idempotent or self.lookup is not None

    @property
    def knows_the_end(self) -> bool:
        """Whether its success means that the job is done, and not only that it was accepted."""
        return bool(self.settings.track or self.succeeded or self.failed)

    def try_value(self, binding: Binding, text: str) -> None:
        self.call.payload.try_value(binding, text)

    async def submit(self, job: Job, tools: Tools) -> Outcome:
        session = tools.sessions.of(self.call.server)
        try:
            # What a later call will need has to be there before the job starts.
            for binding in self._later_fields:
                binding.read(job)
        except Unmappable as refusal:
            return Outcome(State.FAILED, str(refusal), is_final=True)
        exchange = await session.exchange(self.call, job, {"Idempotency-Key": job.submission_key})
        if exchange.reply and (not exchange.objection or _overrules(self.succeeded, exchange)):
            outcome = self._judge(exchange.reply)
        else:
            assert exchange.objection
            outcome = exchange.objection
        reason = exchange.masked(outcome.reason)
        if exchange.objection and outcome.state is State.UNKNOWN:
            reason += "; the job may have started"
        outcome = outcome.but(
            reason=reason, status=exchange.status, request=exchange.request, reply=exchange.reply_text
        )
        return fit_to_keep(outcome, session.scrubber)

    async def poll(self, job: Job, tools: Tools) -> Outcome:
        """Still `running` unless a good reply says otherwise."""
        assert self.tracking
        tracking = self.tracking
        exchange = await self._ask(tracking.call, job, tools)
        reply, refused = exchange.reply, exchange.objection
        if reply and refused and _overrules(tracking.succeeded, exchange):
            outcome = self._success("the job succeeded", reply)
        elif refused and _overrules(tracking.failed, exchange):
            outcome = Outcome(State.FAILED, f"the job failed: {refused.reason}")
        elif refused or not reply:
            outcome = _setback(State.RUNNING, "the last poll failed", exchange)
            if reply and reply.status >= 500 and not outcome.trouble:
                outcome = outcome.but(trouble=EndpointFault.SILENT)  # It says no more about the job than silence does.
        elif tracking.succeeded.holds(reply):
            outcome = self._success("the job succeeded", reply)
        elif tracking.failed and tracking.failed.holds(reply):
            outcome = Outcome(State.FAILED, f"the job failed{_progress(tracking, reply)}")
        elif tracking.succeeded.can_read(reply):
            outcome = Outcome(State.RUNNING, f"the job has not ended{_progress(tracking, reply)}")
        else:
            outcome = Outcome(
                State.RUNNING, f"the last poll failed: its reply is not {tracking.succeeded.part.upper()}"
            )
        return self._kept(outcome.but(again_in=tracking.settings.every.total_seconds()), exchange, tracking.call, tools)

    async def cancel(self, job: Job, tools: Tools) -> Outcome:
        """`cancelled` if the server agreed, `failed` if it refused, and `running` if neither is certain."""
        assert self.cancel_call
        exchange = await self._ask(self.cancel_call, job, tools)
        reply, refused, test = exchange.reply, exchange.objection, self.cancel_refused
        unconfirmed = "the cancellation was asked for, but is not confirmed"
        if reply and test and (_overrules(test, exchange) if refused else test.holds(reply)):
            outcome = Outcome(State.FAILED, f"the server refused to cancel it: {test.expression}")
        elif reply and test and not refused and not (reply.is_empty or test.can_read(reply)):
            outcome = Outcome(State.RUNNING, f"{unconfirmed}: its reply is not {test.part.upper()}")
        elif not refused:
            outcome = Outcome(State.CANCELLED, "the server accepted the cancellation")
        elif reply and reply.is_redirect and refused.state is State.FAILED:
            outcome = Outcome(State.RUNNING, f"{unconfirmed}: {reply.status_line}")
        elif refused.state is State.FAILED:
            outcome = Outcome(State.FAILED, f"the server refused to cancel it: {refused.reason}")
        else:
            outcome = _setback(State.RUNNING, "the cancellation has not got through yet", exchange)
        return self._kept(outcome, exchange, self.cancel_call, tools)

    async def look_up(self, job: Job, tools: Tools) -> Outcome:
        """`queued` if the server plainly has no such job, and `unknown` with no job id if nothing is proved."""
        assert self.lookup
        lookup = self.lookup
        exchange = await self._ask(lookup.call, job, tools)
        reply, refused = exchange.reply, exchange.objection
        if reply and not refused and (job_id := _job_id_in(reply, lookup.job_id)):
            outcome = self._found(job_id)
        elif lookup.denies_the_job(exchange):
            outcome = Outcome(State.QUEUED, "a lookup showed that it never arrived")
        elif refused or not reply:
            outcome = _setback(State.UNKNOWN, "the lookup failed", exchange)
        elif not lookup.not_found and lookup.job_id.is_plainly_absent(reply):
            outcome = Outcome(State.QUEUED, "a lookup showed that it never arrived")
        else:
            outcome = Outcome(
                State.UNKNOWN, f"the lookup's reply is unclear: no single id at {lookup.job_id.expression}"
            )
        return self._kept(outcome, exchange, lookup.call, tools)

    async def _ask(self, call: Call, job: Job, tools: Tools) -> Exchange:
        """Its reply may echo what the submission sent, and that may have been another process's."""
        session = tools.sessions.of(call.server)
        session.expect((*self.call.secrets, *self.server.secrets, *call.server.secrets))
        return await session.exchange(call, job, {})

    def _kept(self, outcome: Outcome, exchange: Exchange, call: Call, tools: Tools) -> Outcome:
        reply = exchange.reply_text
        if reply is not None and self.call.secrets:
            reply = "[not kept: it may echo a secret parameter, which may have been rotated since]"
        outcome = outcome.but(reason=exchange.masked(outcome.reason), last_reply=reply)
        return fit_to_keep(outcome, tools.sessions.of(call.server).scrubber)

    def _judge(self, reply: Reply) -> Outcome:
        job_id = _job_id_in(reply, self.job_id)
        if verdict := self._verdict(reply):
            return verdict.but(job_id=job_id)
        if self.tracking and self.job_id and not job_id:
            lack = f"accepted with {reply.status_line}, but the reply has no job id at {self.job_id.expression}"
            return Outcome(State.UNKNOWN, f"{lack}{_if_unreadable(reply, self.job_id)}, so the job cannot be followed")
        if self.tracking:
            return self._running(f"accepted with {reply.status_line}", job_id)
        if self.knows_the_end:
            return self._success(f"done, with {reply.status_line}", reply, job_id)
        return self._success(f"accepted with {reply.status_line}; the job itself is not tracked", reply, job_id)

    def _verdict(self, reply: Reply) -> Outcome | None:
        """What the action's own conditions hold against the submission's reply, if anything."""
        succeeded, failed = self.succeeded, self.failed
        if succeeded and succeeded.holds(reply):
            return None
        if failed and failed.holds(reply):
            return Outcome(State.FAILED, f"the reply says that it failed: {failed.expression}")
        if (test := succeeded or failed) and not test.can_read(reply) and (succeeded or not reply.is_empty):
            return Outcome(
                State.UNKNOWN, f"accepted with {reply.status_line}, but the reply is not {test.part.upper()}"
            )
        if succeeded and not failed:
            # Only the absence of success is known, which is no ground for a retry policy to send the job again.
            state = State.UNKNOWN if self.job_id and self.job_id.text_in(reply) and self.tracking else State.FAILED
            return Outcome(state, f"the reply does not say that it succeeded: {succeeded.expression}", is_final=True)
        if succeeded and not self.tracking:
            return Outcome(State.UNKNOWN, f"accepted with {reply.status_line}, but neither succeeded nor failed holds")
        return None

    def _found(self, job_id: str) -> Outcome:
        if self.tracking:
            return self._running("a lookup found the job", job_id)
        if self.knows_the_end or self.outputs:
            return Outcome(
                State.UNKNOWN, "a lookup found the job, but the reply with its result is lost", job_id=job_id
            )
        return Outcome(State.SUCCEEDED, "accepted, as a lookup showed; the job itself is not tracked", job_id=job_id)

    def _running(self, reason: str, job_id: str | None) -> Outcome:
        assert self.tracking
        track = self.tracking.settings
        first_poll = min(track.every.total_seconds(), _FIRST_POLL_SECONDS)
        return Outcome(State.RUNNING, reason, job_id=job_id, again_in=first_poll, track_for=track.timeout)

    def _success(self, reason: str, reply: Reply, job_id: str | None = None) -> Outcome:
        found = {name: selector.find(reply) for name, selector in self.outputs.items()}
        if lacking := [name for name, value in found.items() if value is None]:
            reason += (
                f"; the reply lacks the output {', '.join(lacking)}{_if_unreadable(reply, self.outputs[lacking[0]])}"
            )
        outputs = {name: value for name, value in found.items() if value is not None}
        return Outcome(State.SUCCEEDED, reason, job_id=job_id, outputs=outputs or None)


def _job_id_in(reply: Reply, selector: Selector | None) -> str | None:
    job_id = selector and selector.text_in(reply)
    return job_id if job_id and len(job_id) <= _LONGEST_JOB_ID else None


def _if_unreadable(reply: Reply, selector: Selector) -> str:
    return "" if selector.can_read(reply) else f" (it is not {selector.part.upper()}, or is past a limit)"


def _progress(tracking: Tracking, reply: Reply) -> str:
    said = tracking.progress.text_in(reply) if tracking.progress else None
    return f": {said}" if said else ""


def _setback(state: State, what: str, exchange: Exchange) -> Outcome:
    assert exchange.objection
    refused = exchange.objection
    return Outcome(state, f"{what}: {refused.reason}", trouble=refused.trouble, retry_after=refused.retry_after)


def _overrules(test: Test | None, exchange: Exchange) -> bool:
    """Whether an explicit condition gives its own meaning to a reply that would count as a refusal."""
    is_refusal = exchange.objection is not None and exchange.objection.state is State.FAILED
    return bool(test and exchange.reply and is_refusal and test.holds_of_error(exchange.reply))
