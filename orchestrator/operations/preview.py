"""The request that a run would send, made by the code that would send it."""

from datetime import datetime

from orchestrator.actions.parameters import Masked
from orchestrator.actions.protocol import Preview
from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import read_message
from orchestrator.model.fields import Fields
from orchestrator.model.messages import JobRequest, Message
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Job, Step
from orchestrator.secrets.scrubber import MASK

_NO_KEY = "00000000-0000-4000-a000-000000000000"


def preview(revision: Revision, identifier: str, fields: Fields, due_at: datetime) -> Preview:
    compiled = revision.find(identifier)
    if not (action := compiled.steps.get(Step.ACTION)):
        raise Refusal(f'"{identifier}" has no <rest> or <webservice>, so it sends nothing that could be shown')
    if compiled.request_schema and fields:
        compiled.request_schema.validate(JobRequest(identifier, fields))
    mask = Masked(MASK)
    secrets = dict.fromkeys(revision.secrets, mask)
    context = compiled.trigger.sample_context(due_at) if compiled.trigger else {}
    return action.preview(Job(0, identifier, due_at, fields, _NO_KEY, secrets=secrets, token=mask, context=context))


def fields_for(revision: Revision, identifier: str, message: Message) -> Fields:
    settings = revision.find(identifier).settings
    names = settings.identifier, *settings.former_names
    request = read_message(message)
    if not isinstance(request, JobRequest):
        raise Refusal("this is a TimeoutRequest or a Signal, which starts no run with its fields; give a Request")
    if request.identifier not in names:
        raise Refusal(f'this Request is for "{request.identifier}", not for "{identifier}"')
    return request.fields
