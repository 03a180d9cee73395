"""The request that a run would send, made by the code that would send it."""

from datetime import datetime

from orchestrator.actions.http.action import HttpAction
from orchestrator.actions.http.credentials import header_for, masked_security_header
from orchestrator.actions.http.endpoint_settings import Scheme
from orchestrator.actions.http.exchange import HttpRequest
from orchestrator.actions.parameters import Masked
from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import read_message
from orchestrator.model.fields import Fields
from orchestrator.model.messages import JobRequest, Message
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Job, Step
from orchestrator.secrets.scrubber import MASK

_NO_KEY = "00000000-0000-4000-a000-000000000000"


def preview(revision: Revision, identifier: str, fields: Fields, due_at: datetime) -> HttpRequest:
    compiled = revision.find(identifier)
    action = compiled.steps.get(Step.ACTION)
    if not isinstance(action, HttpAction):
        raise Refusal(f'"{identifier}" has no <rest> or <webservice>, so it sends nothing that could be shown')
    if compiled.request_schema and fields:
        compiled.request_schema.validate(JobRequest(identifier, fields))
    mask = Masked(MASK)
    secrets = {secret.name: mask for secret in action.call.secrets}
    headers, security = {"Idempotency-Key": _NO_KEY}, ""
    for auth in action.server.settings.auth:
        headers |= {"Authorization": f"Basic {MASK}"} if auth.type is Scheme.BASIC else header_for(auth, MASK)
        if auth.type is Scheme.WSSE:
            security = masked_security_header(auth, due_at)
    context = compiled.slicing.context_of(*compiled.slicing.around(due_at)) if compiled.slicing else {}
    job = Job(0, identifier, due_at, fields, _NO_KEY, secrets=secrets, token=mask, context=context)
    return action.call.render(job, headers, security)


def fields_for(revision: Revision, identifier: str, message: Message) -> Fields:
    settings = revision.find(identifier).settings
    names = settings.identifier, *settings.former_names
    request = read_message(message)
    if not isinstance(request, JobRequest):
        raise Refusal("this is a TimeoutRequest, which has no fields; give a Request")
    if request.identifier not in names:
        raise Refusal(f'this Request is for "{request.identifier}", not for "{identifier}"')
    return request.fields
