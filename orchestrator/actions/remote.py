"""Compiles `<rest>` and `<webservice>`, with the calls that follow their submission."""

from dataclasses import replace

from orchestrator.actions.calls import compile_call, is_soap, usual_part
from orchestrator.actions.http.action import HttpAction, LookingUp, Tracking
from orchestrator.actions.http.endpoints import Endpoints
from orchestrator.actions.http.selectors import Selector, compile_selector, compile_test
from orchestrator.actions.http.servers import Call, Server
from orchestrator.actions.http.settings import FollowUp, HttpSettings, Lookup, Method, SoapSettings, Track
from orchestrator.actions.parameters import Binding, Place
from orchestrator.actions.scope import Scope

# These describe one body, or one submission.
_NOT_INHERITED = ("content-type", "soapaction", "idempotency-key")


def compile_http_action(settings: HttpSettings, endpoints: Endpoints, scope: Scope) -> HttpAction | None:
    problems, part = scope.problems, usual_part(settings)
    located = endpoints.locate(settings)
    call = compile_call(settings, located, scope)
    follower = _Follower(settings, located, call, endpoints, scope)
    track = settings.track if settings.track and settings.track.enabled else None
    if settings.cancel and "track" not in settings.written:
        problems.error(settings.cancel.at, "only a tracked job can be cancelled; add <track>")
    parts = (
        compile_selector(settings.job_id, part, problems),
        compile_test(settings.succeeded, part, problems),
        compile_test(settings.failed, part, problems),
        _outputs(settings, track, scope),
        follower.tracking(track) if track else None,
        follower.call(settings.cancel, Method.POST, has_job_id=True) if settings.cancel and track else None,
        follower.looking_up(settings.lookup) if settings.lookup else None,
    )
    return HttpAction(settings, call, *parts) if call else None


def _outputs(settings: HttpSettings, track: Track | None, scope: Scope) -> dict[str, Selector]:
    outputs: dict[str, Selector] = {}
    for output in settings.outputs:
        if (
            output.name in (*outputs, "Identifier")
            or not output.name.replace("-", "_").replace(".", "_").isidentifier()
        ):
            scope.problems.error(output.at, f'the name "{output.name}" is taken, or cannot be a field; choose another')
        if selector := compile_selector(output, usual_part(track or settings), scope.problems):
            outputs[output.name] = selector
    return outputs


class _Follower:
    """Follow-up calls take what they do not say from the submission: server, WSDL, headers and path parameters."""

    def __init__(
        self,
        action: HttpSettings,
        located: tuple[Server, str] | None,
        call: Call | None,
        endpoints: Endpoints,
        scope: Scope,
    ) -> None:
        self._action = action
        self._located = located
        self._submission = call
        self._endpoints = endpoints
        self._scope = scope

    def tracking(self, track: Track) -> Tracking | None:
        problems, part = self._scope.problems, usual_part(track)
        if "succeeded" not in track.written:
            problems.error(track.at, '<track> lacks <succeeded>; add it, or write <track enabled="false"/>')
        call = self.call(track, Method.GET, has_job_id=True)
        succeeded, failed = compile_test(track.succeeded, part, problems), compile_test(track.failed, part, problems)
        progress = compile_selector(track.progress, part, problems)
        return Tracking(track, call, succeeded, failed, progress) if call and succeeded else None

    def looking_up(self, lookup: Lookup) -> LookingUp | None:
        problems, part = self._scope.problems, usual_part(lookup)
        call = self.call(lookup, Method.GET, has_job_id=False)
        job_id, not_found = (
            compile_selector(lookup.job_id, part, problems),
            compile_test(lookup.not_found, part, problems),
        )
        if call and not call.target.is_variable and all(binding.source is None for binding in call.bindings):
            problems.error(
                lookup.at, "<lookup> asks the same for every run; send {submission_key} in it, and with the job"
            )
        return LookingUp(lookup, call, job_id, not_found) if call and job_id else None

    def call(self, settings: FollowUp, usual_method: Method, *, has_job_id: bool) -> Call | None:
        action, scope = self._action, self._scope
        if not is_soap(settings) and "url" not in settings.written:
            # It must never fall back on the submission's own URL, where it could start the job again.
            scope.problems.error(settings.at, "this call lacks a <url> or an <operation>; add one")
            return None
        if not self._submission or not self._located:
            return None
        located: tuple[Server, str] | None = self._located
        if settings.written.keys() & {"url", "endpoint"}:
            located = self._endpoints.locate(settings, self._located[0])
        if is_soap(settings) and isinstance(action, SoapSettings) and not settings.wsdl:
            where = {"wsdl": action.position("wsdl")} | dict(settings.written)
            same_port = {} if settings.service or settings.port else {"service": action.service, "port": action.port}
            settings = replace(settings, wsdl=action.wsdl, written=where, **same_port)  # type: ignore[arg-type]
        inherited = [each for each in self._submission.bindings if located and self._is_inherited(each, *located)]
        scope = replace(scope, has_job_id=has_job_id and "job_id" in action.written)
        return compile_call(settings, located, scope, usual_method, inherited)

    def _is_inherited(self, binding: Binding, server: Server, url: str) -> bool:
        if binding.place is Place.PATH:
            return f"{{{binding.name}}}" in url
        is_header = binding.place is Place.HEADER or binding.namespace is not None
        is_same_server = bool(self._located and self._located[0] is server)
        return is_header and is_same_server and binding.name.lower() not in _NOT_INHERITED
