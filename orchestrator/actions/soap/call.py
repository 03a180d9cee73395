"""A SOAP request for one job, and the Fault in its reply."""

import uuid

from orchestrator.actions.http.exchange import HttpRequest, Reply
from orchestrator.actions.http.target import Target
from orchestrator.actions.parameters import Binding
from orchestrator.actions.paths import leaves
from orchestrator.actions.soap.operation import Leaf, Operation, in_envelope
from orchestrator.actions.xml_text import escape_text
from orchestrator.model.runs import Job


class SoapCall:
    def __init__(self, operation: Operation, target: Target, bindings: tuple[Binding, ...]) -> None:
        self.bindings = bindings
        self._operation = operation
        self._target = target
        self._in_envelope = in_envelope(bindings)

    def render(self, job: Job, headers: dict[str, str]) -> HttpRequest:
        url = self._target.url(job)
        values: list[Leaf] = []
        for binding in self._in_envelope:
            value = binding.read(job)
            if isinstance(value, str):
                values.append((binding, binding.path, value))
            else:
                values += [(binding, path, leaf) for path, leaf in leaves(binding.path, value)]
        extras = {"address": escape_text(url), "uuid": str(uuid.uuid4())} if self._operation.is_addressed else {}
        body = self._operation.render(values, extras)
        return HttpRequest("POST", url, self._target.headers(job, headers | self._operation.headers), body)

    def fault_in(self, reply: Reply) -> str | None:
        fault = None if reply.xml is None else reply.xml.find("Body/Fault")
        if fault is None:
            return None
        said = fault.findtext("faultstring") or fault.findtext("Reason/Text") or "no text"
        code = fault.findtext("faultcode") or fault.findtext("Code/Value") or "no code"
        return f"{' '.join(said.split())[:500]} ({code.strip()[:100]})"
