"""A SOAP envelope for one job, and the Fault in its reply."""

import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.actions.http.exchange import Reply
from orchestrator.actions.http.servers import Server
from orchestrator.actions.http.settings import SoapSettings
from orchestrator.actions.parameters import Binding, Place, Unmappable
from orchestrator.actions.paths import leaves
from orchestrator.actions.scope import Scope
from orchestrator.actions.soap.operation import Operation
from orchestrator.actions.soap.rendering import XSI_TYPE
from orchestrator.actions.soap.template import EnvelopeTemplate
from orchestrator.actions.soap.wsdl import find_operation, load_wsdl
from orchestrator.model.problems import Hints
from orchestrator.model.runs import Job
from orchestrator.model.xml_text import escape_text, xml_of

_OF_SOAP = (
    "Envelope",
    "Header",
    "Body",
    "Fault",
    "faultcode",
    "faultstring",
    "detail",
    "Code",
    "Reason",
    "Text",
    "Value",
)


class SoapPayload:
    method = "POST"

    def __init__(self, operation: Operation, bindings: Sequence[Binding]) -> None:
        self.headers = operation.headers
        self._operation = operation
        self.described = [
            each for each in bindings if each.place in (Place.BODY, Place.SOAP_HEADER) and not each.namespace
        ]
        self._undescribed = [each for each in bindings if each.namespace]
        self._has_usual_shape = not any(each.source and XSI_TYPE in each.path for each in bindings)
        self._usual: dict[bool, EnvelopeTemplate] = {}
        self._has_fixed_headers = not any(each.source for each in self._undescribed)
        self._headers: str | None = None
        self._hints = Hints()

    def write(self, job: Job, url: str, security: str) -> bytes:
        extras = {"headers": security + self._undescribed_headers(job)}
        if self._operation.is_addressed:
            extras |= {"address": escape_text(url), "uuid": str(uuid.uuid4())}
        has_headers = bool(extras["headers"])
        values = [binding.read(job) for binding in self.described]
        # With one text for each parameter the shape is the usual one, and need not be worked out.
        is_usual = self._has_usual_shape and set(map(type, values)) <= {str}
        if is_usual and (template := self._usual.get(has_headers)):
            return template.fill(self.described, values, extras)
        found = [
            (each, *leaf)
            for each, value in zip(self.described, values, strict=True)
            for leaf in leaves(each.path, value)
        ]
        template = self._operation.template_for(found, has_more_headers=has_headers)
        if is_usual:
            self._usual[has_headers] = template
        return template.fill([leaf[0] for leaf in found], [leaf[2] for leaf in found], extras)

    def _undescribed_headers(self, job: Job) -> str:
        if (headers := self._headers) is None:
            headers = "".join([_header(each, job) for each in self._undescribed])
            self._headers = headers if self._has_fixed_headers else None
        return headers

    def fault_in(self, reply: Reply) -> str | None:
        fault = None if (body := reply.soap_body) is None else next(body.iterchildren("Fault"), None)
        if fault is None:
            return "its text is not readable" if reply.xml is None and b"faultcode" in reply.body else None
        said = fault.findtext("faultstring") or fault.findtext("Reason/Text") or "no text"
        code = fault.findtext("faultcode") or fault.findtext("Code/Value") or "no code"
        return f"{said.strip()} ({code.strip()})"

    def unknown_names(self, xpath: str) -> Iterator[str]:
        known = self._operation.known_names
        if "/" not in xpath:
            yield f"{xpath} is looked for directly under the Envelope; start it with //"
        for name in re.findall(r"/@?([A-Za-z_][\w.-]*)(?![\w.(:-])", re.sub(r"'[^']*'|\"[^\"]*\"", "", xpath)):
            if name not in known and name not in _OF_SOAP:
                yield f'the WSDL has no "{name}"{self._hints.did_you_mean(name, known)}'

    def try_value(self, binding: Binding, text: str) -> None:
        tried = [replace(each, source=None, constant=text) if each is binding else each for each in self.described]
        for at, problem in self._operation.problems_of(tried):
            if at == binding.at:
                raise Unmappable(problem)


def _header(binding: Binding, job: Job) -> str:
    try:
        return xml_of({binding.name: {"@xmlns": binding.namespace, "#text": binding.read(job)}})
    except ValueError as error:
        raise binding.refusal(str(error)) from None


def compile_payload(
    settings: SoapSettings, bindings: Sequence[Binding], server: Server | None, scope: Scope
) -> SoapPayload | None:
    for setting in ("wsdl", "operation"):
        if setting not in settings.written:
            scope.problems.error(settings.at, f"this SOAP call lacks <{setting}>; add it")
    wsdl = load_wsdl(settings.wsdl, settings.position("wsdl"), scope, server) if settings.wsdl else None
    operation = find_operation(wsdl, settings, scope.problems) if wsdl and settings.operation else None
    if not operation:
        return None
    payload = SoapPayload(operation, bindings)
    for at, problem in operation.problems_of(payload.described):
        scope.problems.error(at or settings.at, problem)
    for binding in bindings:
        if binding.place is Place.HEADER and binding.name.partition("/")[0] in operation.header_names:
            scope.problems.error(binding.at, f'"{binding.name}" is a SOAP header; write <in>soap_header</in>')
    return payload
