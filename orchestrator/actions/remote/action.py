"""A job on an HTTP server, whichever protocol carries it: submit, poll, cancel and look up."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from orchestrator.actions.http.credentials import header_for, masked_security_header
from orchestrator.actions.http.endpoint_settings import Scheme
from orchestrator.actions.http.exchange import Exchange, Reply
from orchestrator.actions.http.selectors import ReplyPart, Selector, Test
from orchestrator.actions.http.servers import HttpCall, Server
from orchestrator.actions.http.settings import HttpSettings, Lookup, Track
from orchestrator.actions.http.verdicts import lacks_envelope
from orchestrator.actions.parameters import Binding, Unmappable, fields_read_by
from orchestrator.actions.protocol import Action, LookupPolicy, Preview, Tools
from orchestrator.actions.redaction import redact
from orchestrator.actions.remote.ignored_settings import check_call, check_readings
from orchestrator.config.elements import Element
from orchestrator.config.ignored import warn_of_ignored
from orchestrator.model.outcomes import EndpointFault, Outcome
from orchestrator.model.problems import Problems
from orchestrator.model.runs import Job, State
from orchestrator.secrets.scrubber import MASK

_FIRST_POLL_SECONDS = 1.0
_LONGEST_JOB_ID = 2000


@dataclass(frozen=True)
class Tracking:
    settings: Track
    call: HttpCall
    succeeded: Test
    failed: Test | None
    progress: Selector | None


@dataclass(frozen=True)
class LookingUp:
    settings: Lookup
    call: HttpCall
    job_id: Selector
    not_found: Test | None

    def denies_the_job(self, exchange: Exchange) -> bool:
        """Whether `<not_found>` holds for a reply that is the service's own answer."""
        reply, refused = exchange.reply, exchange.objection
        if not (reply and self.not_found) or (refused and refused.state is not State.FAILED):
            return False
        return self.not_found.holds(reply) and not (
            self.not_found.part is ReplyPart.XML and lacks_envelope(reply, self.call)
        )


@dataclass
class HttpAction(Action):
    settings: HttpSettings
    call: HttpCall
    job_id: Selector | None
    succeeded: Test | None
    failed: Test | None
    outputs: Mapping[str, Selector]
    tracking: Tracking | None
    cancel_call: HttpCall | None
    cancel_refused: Test | None
    lookup: LookingUp | None

    def __post_init__(self) -> None:
        settings, lookup = self.settings, self.lookup
        self.server: Server = self.call.server
        self.group, self.url = self.server.group, self.call.target.template.partition("?")[0]
        later = self.tracking and self.tracking.call, self.cancel_call, lookup and lookup.call
        self.calls = [self.call, *(call for call in later if call)]
        self.bindings = tuple(binding for call in self.calls for binding in call.bindings)
        self._later_fields = fields_read_by(self.bindings[len(self.call.bindings) :])
        self.is_idempotent, self.output_names = settings.idempotent, tuple(each.name for each in settings.outputs)
        self.knows_the_end = bool(settings.track or self.succeeded or self.failed)
        self.is_tracked, self.can_cancel = self.tracking is not None, self.cancel_call is not None
        if lookup:
            uses_key = "submission_key" in lookup.call.meanings
            self.lookup_policy = LookupPolicy(lookup.settings.settle, lookup.settings.timeout, uses_key)

    @property
    def longest_run(self) -> timedelta:
        return self.tracking.settings.timeout if self.tracking else self.group.timeout

    @property
    def declarations(self) -> Mapping[str, Element]:
        return {"endpoint": self.server.settings} if self.server.is_declared else {}

    def check(self, problems: Problems) -> None:
        settings, tracking, lookup = self.settings, self.tracking, self.lookup
        check_call(settings, self.call, problems)
        on_submission = {"job_id": self.job_id, "succeeded": self.succeeded, "failed": self.failed}
        check_readings(settings, on_submission, self.call, problems)
        for output in self.outputs.values():
            check_readings(settings, {"outputs": output}, tracking.call if tracking else self.call, problems)
        if tracking:
            track = tracking.settings
            check_call(track, tracking.call, problems)
            on_poll = {"succeeded": tracking.succeeded, "failed": tracking.failed, "progress": tracking.progress}
            check_readings(track, on_poll, tracking.call, problems)
            if track.every > track.timeout:
                warn_of_ignored(
                    track, ["every"], "the timeout comes before that poll", "lengthen the timeout", problems
                )
        elif settings.track:
            because = '<track> has enabled="false"'
            warn_of_ignored(settings.track, settings.track.written.keys() - {"enabled"}, because, "", problems)
            warn_of_ignored(settings, ["cancel"], f"{because}, and only a tracked job can be cancelled", "", problems)
        if settings.cancel and self.cancel_call:
            check_call(settings.cancel, self.cancel_call, problems)
            check_readings(settings.cancel, {"failed": self.cancel_refused}, self.cancel_call, problems)
        if lookup:
            check_call(lookup.settings, lookup.call, problems)
            check_readings(lookup.settings, {"not_found": lookup.not_found}, lookup.call, problems)

    def try_value(self, binding: Binding, text: str) -> None:
        self.call.payload.try_value(binding, text)

    def preview(self, job: Job) -> Preview:
        headers, security = {"Idempotency-Key": job.submission_key}, ""
        for auth in self.server.settings.auth:
            headers |= {"Authorization": f"Basic {MASK}"} if auth.type is Scheme.BASIC else header_for(auth, MASK)
            if auth.type is Scheme.WSSE:
                security = masked_security_header(auth, job.due_at)
        request = self.call.render(job, headers, security)
        return Preview(request.method, request.url, request.headers, request.body)

    def was_accepted(self, status: int | None) -> bool:
        return status is not None and status < 300

    def get_ready(self, tools: Tools) -> None:
        tools.sessions.of(self.call.server).connect_early(self.call.target.origin)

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
        return redact(outcome, session.scrubber)

    async def poll(self, job: Job, tools: Tools) -> Outcome:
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
            if reply and reply.status >= 500 and not outcome.fault:
                outcome = outcome.but(fault=EndpointFault.SILENT)  # It says no more about the job than silence does.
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
        return self._redacted(
            outcome.but(again_in=tracking.settings.every.total_seconds()), exchange, tracking.call, tools
        )

    async def cancel(self, job: Job, tools: Tools) -> Outcome:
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
        return self._redacted(outcome, exchange, self.cancel_call, tools)

    async def look_up(self, job: Job, tools: Tools) -> Outcome:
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
        return self._redacted(outcome, exchange, lookup.call, tools)

    async def _ask(self, call: HttpCall, job: Job, tools: Tools) -> Exchange:
        """The reply may echo the submission's secrets, which this process has not seen if another node sent it."""
        session = tools.sessions.of(call.server)
        session.expect((*self.call.secrets, *self.server.secrets, *call.server.secrets))
        return await session.exchange(call, job, {})

    def _redacted(self, outcome: Outcome, exchange: Exchange, call: HttpCall, tools: Tools) -> Outcome:
        reply = exchange.reply_text
        if reply is not None and self.call.secrets:
            reply = "[not kept: it may echo a secret parameter, which may have been rotated since]"
        outcome = outcome.but(reason=exchange.masked(outcome.reason), last_reply=reply)
        return redact(outcome, tools.sessions.of(call.server).scrubber)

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
    return Outcome(state, f"{what}: {refused.reason}", fault=refused.fault, retry_after=refused.retry_after)


def _overrules(test: Test | None, exchange: Exchange) -> bool:
    """Whether an explicit condition gives its own meaning to a reply that would count as a refusal."""
    is_refusal = exchange.objection is not None and exchange.objection.state is State.FAILED
    return bool(test and exchange.reply and is_refusal and test.holds_of_error(exchange.reply))
