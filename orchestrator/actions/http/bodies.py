"""The body of a REST call: JSON, a form or XML."""

from collections.abc import Iterator, Sequence

from orchestrator.actions.http.exchange import Reply
from orchestrator.actions.http.settings import Format, Method
from orchestrator.actions.http.target import form_encoded
from orchestrator.actions.parameters import Binding, Place, Unmappable
from orchestrator.actions.paths import nest
from orchestrator.model.fields import to_json
from orchestrator.model.problems import Problems
from orchestrator.model.runs import Job
from orchestrator.model.xml_text import xml_of

_CONTENT_TYPES = {
    Format.JSON: "application/json",
    Format.FORM: "application/x-www-form-urlencoded",
    Format.XML: "application/xml; charset=utf-8",
}


class RestPayload:
    def __init__(self, method: Method, layout: Format, bindings: Sequence[Binding]) -> None:
        self._layout = layout
        self._body = [binding for binding in bindings if binding.place is Place.BODY]
        self._has_body = bool(self._body) or (
            layout is Format.JSON and method in (Method.POST, Method.PUT, Method.PATCH)
        )
        self.method = method.value
        self.headers = {"Content-Type": _CONTENT_TYPES[layout]} if self._has_body else {}

    def check(self, problems: Problems) -> None:
        if self._layout is not Format.XML:
            return
        for binding in self._body:
            try:
                if binding.path[:1] != self._body[0].path[:1] or not isinstance(next(iter(binding.path), 0), str):
                    raise ValueError("an XML body has one root element; start every name with it, as in job/name")
                shape = tuple(1 if isinstance(step, int) else step for step in binding.path)
                xml_of(nest([(shape, "" if binding.source else binding.constant)]))
            except ValueError as error:
                problems.error(binding.at, str(binding.refusal(str(error))))

    def write(self, job: Job, url: str, security: str) -> bytes | None:
        if not self._has_body:
            return None
        if self._layout is Format.FORM:
            return form_encoded(self._body, job).encode()
        tree = nest([(binding.path, binding.read(job)) for binding in self._body])
        if self._layout is Format.JSON:
            return to_json(tree)
        try:
            return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml_of(tree)}'.encode()
        except ValueError as error:
            raise Unmappable(str(error)) from None

    def fault_in(self, reply: Reply) -> str | None:
        return None

    def unknown_names(self, xpath: str) -> Iterator[str]:
        return iter(())

    def try_value(self, binding: Binding, text: str) -> None:
        """A REST body has no types beyond those of `<as>`."""
