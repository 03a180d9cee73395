"""`<rest>`: a job submitted as an HTTP request with a JSON body."""

from dataclasses import dataclass
from enum import StrEnum

from orchestrator.actions.http.action import HttpAction
from orchestrator.actions.http.endpoints import Endpoints
from orchestrator.actions.http.exchange import HttpRequest, Reply
from orchestrator.actions.http.selectors import Part, compile_selector
from orchestrator.actions.http.settings import HttpSettings
from orchestrator.actions.http.target import Target
from orchestrator.actions.parameters import Binding, Place, compile_parameters
from orchestrator.actions.paths import nest
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import child
from orchestrator.config.values import one_of
from orchestrator.model.fields import to_json
from orchestrator.model.runs import Job


class Method(StrEnum):
    POST = "POST"
    PUT = "PUT"
    PATCH = "PATCH"
    DELETE = "DELETE"
    GET = "GET"
    HEAD = "HEAD"


@dataclass(frozen=True, kw_only=True)
class Rest(HttpSettings):
    """Submits the job as an HTTP request with a JSON body."""

    tag = "rest"

    method: Method = child(one_of(Method), "", Method.POST)


class RestCall:
    def __init__(self, method: Method, target: Target, bindings: tuple[Binding, ...]) -> None:
        self.bindings = bindings
        self._method = method.value
        self._target = target
        self._body = [binding for binding in bindings if binding.place is Place.BODY]
        self._has_body = bool(self._body) or method in (Method.POST, Method.PUT, Method.PATCH)

    def render(self, job: Job, headers: dict[str, str]) -> HttpRequest:
        body = None
        if self._has_body:
            body = to_json(nest([(binding.path, binding.read(job)) for binding in self._body]))
            headers["Content-Type"] = "application/json"
        return HttpRequest(self._method, self._target.url(job), self._target.headers(job, headers), body)

    def fault_in(self, reply: Reply) -> str | None:
        return None


def compile_rest(rest: Rest, endpoints: Endpoints, scope: Scope) -> HttpAction | None:
    places = [Place.PATH, Place.QUERY, Place.HEADER]
    if rest.method in (Method.GET, Method.HEAD):
        bindings = compile_parameters(rest.parameters, scope, places, Place.QUERY)
    else:
        bindings = compile_parameters(rest.parameters, scope, [Place.BODY, *places])
    job_id = compile_selector(rest.job_id, Part.JSON, scope.problems) if rest.job_id else None
    if not (located := endpoints.locate_for(rest)):
        return None
    endpoint, url = located
    return HttpAction(
        endpoint, RestCall(rest.method, Target(url, rest.position("url"), bindings, scope), bindings), job_id
    )
