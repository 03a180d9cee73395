"""Compiles `<rest>` and `<webservice>`, with the calls that follow their submission."""

from dataclasses import replace
from functools import partial
from typing import TypeVar

from orchestrator.actions.http.selectors import ReplyPart, Selector, compile_selector, compile_test
from orchestrator.actions.http.servers import HttpCall, Server
from orchestrator.actions.http.settings import (
    FollowUp,
    HttpSettings,
    Lookup,
    Method,
    Rest,
    SoapSettings,
    Track,
    Webservice,
)
from orchestrator.actions.parameters import Binding, Place
from orchestrator.actions.presets.merging import apply_preset
from orchestrator.actions.protocol import ActionType
from orchestrator.actions.remote.action import HttpAction, LookingUp, Tracking
from orchestrator.actions.remote.calls import compile_call, is_soap, usual_part
from orchestrator.actions.remote.endpoints import Endpoints
from orchestrator.actions.scope import Scope
from orchestrator.model.fields import can_name_an_output
from orchestrator.model.problems import Problems

# These describe one body, or one submission.
_NOT_INHERITED = ("content-type", "soapaction", "idempotency-key")

S = TypeVar("S", bound=HttpSettings)


def compile_http_action(settings: HttpSettings, scope: Scope) -> HttpAction | None:
    problems, part, endpoints = scope.problems, usual_part(settings), scope.find_shared(Endpoints)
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
        compile_test(settings.cancel.failed, usual_part(settings.cancel), problems) if settings.cancel else None,
        follower.looking_up(settings.lookup) if settings.lookup else None,
    )
    if not call:
        return None
    action = HttpAction(settings, call, *parts)
    _check_names(action, problems)
    return action


def _action_type(settings: type[S], doc: str) -> ActionType[S]:
    sent = "(?!track|cancel|lookup|output|job_id|succeeded|failed)"
    prepare = partial(apply_preset, settings)
    return ActionType(settings.tag, settings, compile_http_action, doc, prepare=prepare, request_settings=sent)


WEBSERVICE = _action_type(Webservice, "The action, if it is SOAP.")
REST = _action_type(Rest, "The action, if it is REST.")


def _check_names(action: HttpAction, problems: Problems) -> None:
    """A misspelt name in an XPath finds nothing, and would otherwise show only when a job runs."""
    settings, tracking, lookup = action.settings, action.tracking, action.lookup
    places = [(action.call, each) for each in (settings.job_id, settings.succeeded, settings.failed)]
    places += [(tracking.call if tracking else action.call, each) for each in settings.outputs]
    if tracking:
        places += [(tracking.call, each) for each in (tracking.settings.succeeded, tracking.settings.failed)]
    if lookup:
        places += [(lookup.call, each) for each in (lookup.settings.job_id, lookup.settings.not_found)]
    for call, selection in places:
        if selection and selection.part in (None, ReplyPart.XML):
            for text in call.payload.unknown_names(selection.expression):
                problems.warn(selection.at, text)


def _outputs(settings: HttpSettings, track: Track | None, scope: Scope) -> dict[str, Selector]:
    outputs: dict[str, Selector] = {}
    for output in settings.outputs:
        if output.name in outputs or not can_name_an_output(output.name):
            scope.problems.error(output.at, f'the name "{output.name}" is taken, or cannot be a field; choose another')
        if selector := compile_selector(output, usual_part(track or settings), scope.problems):
            outputs[output.name] = selector
    return outputs


def _repeats(call: HttpCall, submission: HttpCall) -> bool:
    """An API with one address tells its calls apart by a constant."""

    def constants(of: HttpCall) -> set[tuple[str, str]]:
        return {(each.name, repr(each.constant)) for each in of.bindings if not each.source}

    is_same_place = (call.payload.method, call.target.template) == (
        submission.payload.method,
        submission.target.template,
    )
    return is_same_place and constants(call) <= constants(submission)


class _Follower:
    """Follow-up calls take what they do not say from the submission: server, WSDL, headers and path parameters."""

    def __init__(
        self,
        action: HttpSettings,
        located: tuple[Server, str] | None,
        call: HttpCall | None,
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
        sent = self._submission.meanings if self._submission else set()
        if call and not call.meanings & (sent | {"submission_key"}):
            fix = "ask by {submission_key}, or by a value that the submission sends too"
            problems.error(lookup.at, f"<lookup> does not say which job it means; {fix}")
        if job_id and job_id.part is not ReplyPart.JSON and "not_found" not in lookup.written:
            why = "an error page or a misspelt name would look like a job that never arrived"
            problems.error(lookup.at, f"this <lookup> needs a <not_found> condition, or {why}")
        return LookingUp(lookup, call, job_id, not_found) if call and job_id else None

    def call(self, settings: FollowUp, usual_method: Method, *, has_job_id: bool) -> HttpCall | None:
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
        call = compile_call(settings, located, scope, usual_method, inherited)
        same_operation = isinstance(action, SoapSettings) and settings.operation == action.operation
        if call and (same_operation if is_soap(settings) else _repeats(call, self._submission)):
            scope.problems.error(
                settings.at, "this call is the submission over again, and would start the job each time"
            )
        elif call and has_job_id and not call.meanings:
            scope.problems.warn(settings.at, "this call is the same for every job; send {job_id} in it")
        return call

    def _is_inherited(self, binding: Binding, server: Server, url: str) -> bool:
        if binding.place is Place.PATH:
            return f"{{{binding.name}}}" in url
        is_header = binding.place is Place.HEADER or binding.namespace is not None
        is_same_server = bool(self._located and self._located[0] is server)
        return is_header and is_same_server and binding.name.lower() not in _NOT_INHERITED
