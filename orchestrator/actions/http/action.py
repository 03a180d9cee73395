"""A job on an HTTP server, whichever protocol carries it."""

from dataclasses import dataclass, replace
from typing import Protocol

from orchestrator.actions.action import Lane, Tools
from orchestrator.actions.http.endpoints import Endpoint
from orchestrator.actions.http.exchange import HttpRequest, NoAnswer, NotSent, Reply
from orchestrator.actions.http.selectors import Selector
from orchestrator.actions.http.verdicts import objection
from orchestrator.actions.parameters import Binding
from orchestrator.model.outcomes import Outcome, Trouble
from orchestrator.model.runs import Job, State


class Call(Protocol):
    """One kind of request, in SOAP or in REST."""

    bindings: tuple[Binding, ...]

    def render(self, job: Job, headers: dict[str, str]) -> HttpRequest: ...

    def fault_in(self, reply: Reply) -> str | None: ...


@dataclass(frozen=True)
class HttpAction:
    endpoint: Endpoint
    call: Call
    job_id: Selector | None

    @property
    def lane(self) -> Lane:
        return self.endpoint.lane

    @property
    def bindings(self) -> tuple[Binding, ...]:
        return self.call.bindings

    def render(self, job: Job) -> HttpRequest:
        return self.call.render(job, {"Idempotency-Key": job.submission_key})

    async def submit(self, job: Job, tools: Tools) -> Outcome:
        request = self.render(job)
        try:
            reply = await tools.http.send(request, self.endpoint.timeout)
        except NotSent as error:
            return Outcome(State.QUEUED, str(error), trouble=Trouble.UNAVAILABLE)
        except NoAnswer as error:
            reason = f"{error}; the job may have started"
            return Outcome(State.UNKNOWN, reason, request=request.kept(), trouble=Trouble.SILENT)
        if refused := objection(reply, self.call.fault_in(reply), self.endpoint):
            return replace(refused, status=reply.status, request=request.kept(), reply=reply.kept())
        job_id = self.job_id.text_in(reply) if self.job_id else None
        reason = f"accepted with {reply.status_line}; the job itself is not tracked"
        return Outcome(State.SUCCEEDED, reason, reply.status, request.kept(), reply.kept(), job_id)
