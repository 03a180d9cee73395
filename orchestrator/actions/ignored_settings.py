"""Finds the settings of calls, endpoints and parameters that have no effect where they stand."""

from collections.abc import Sequence

from orchestrator.actions.calls import is_soap
from orchestrator.actions.http.action import HttpAction
from orchestrator.actions.http.bodies import RestPayload
from orchestrator.actions.http.endpoint_settings import Scheme
from orchestrator.actions.http.selectors import Part, Selector, statuses
from orchestrator.actions.http.servers import Call, Server
from orchestrator.actions.http.settings import CallSettings, Format, Method, RestSettings
from orchestrator.actions.http.verdicts import can_be_judged
from orchestrator.actions.parameters import Parameters, Place
from orchestrator.config.elements import Element
from orchestrator.config.ignored import no_effect, refuse_ignored, warn_of_ignored
from orchestrator.model.problems import Problems

_ENTRY = ("name_field", "value_field")
_WITHOUT_BODY = (Method.GET, Method.HEAD)


def check_parameters(groups: Sequence[Parameters], usual: Place, problems: Problems, *, is_form: bool = False) -> None:
    """`usual` is where a parameter without `<in>` goes."""
    for group in groups:
        if not group.into:
            refuse_ignored(group, (*_ENTRY, "joined_by"), "these parameters form no list", 'add into="..."', problems)
        elif all((each.place or usual) is not Place.BODY for each in group.items):
            because = "it gathers the parameters of a body, and none of these goes in one"
            report = warn_of_ignored if all(each.place for each in group.items) else refuse_ignored
            report(group, ("into", *_ENTRY, "joined_by"), because, "", problems)
        elif group.joined_by:
            refuse_ignored(group, _ENTRY, "joined_by makes the list one text of name=value pairs", "", problems)
        elif is_form:
            refuse_ignored(group, ("into", *_ENTRY), "a form cannot hold a list", 'add joined_by="..."', problems)
        for parameter in (each for each in group.items if each.value in ("Identifier", ".")):
            warn_of_ignored(parameter, ["default"], f'every run has a value for "{parameter.value}"', "", problems)


def check_http_action(action: HttpAction, problems: Problems) -> None:
    settings, tracking, lookup = action.settings, action.tracking, action.lookup
    _check_call(settings, action.call, problems)
    on_submission = {"job_id": action.job_id, "succeeded": action.succeeded, "failed": action.failed}
    _check_readings(settings, on_submission, action.call, problems)
    for output in action.outputs.values():
        _check_readings(settings, {"outputs": output}, tracking.call if tracking else action.call, problems)
    if tracking:
        track = tracking.settings
        _check_call(track, tracking.call, problems)
        on_poll = {"succeeded": tracking.succeeded, "failed": tracking.failed, "progress": tracking.progress}
        _check_readings(track, on_poll, tracking.call, problems)
        if track.every > track.timeout:
            warn_of_ignored(track, ["every"], "the timeout comes before that poll", "lengthen the timeout", problems)
    elif settings.track:
        because = '<track> has enabled="false"'
        warn_of_ignored(settings.track, settings.track.written.keys() - {"enabled"}, because, "", problems)
        warn_of_ignored(settings, ["cancel"], f"{because}, and only a tracked job can be cancelled", "", problems)
    if settings.cancel and action.cancel_call:
        _check_call(settings.cancel, action.cancel_call, problems)
        _check_readings(settings.cancel, {"failed": action.cancel_refused}, action.cancel_call, problems)
    if lookup:
        _check_call(lookup.settings, lookup.call, problems)
        _check_readings(lookup.settings, {"not_found": lookup.not_found}, lookup.call, problems)


def _check_call(settings: CallSettings, call: Call, problems: Problems) -> None:
    if is_soap(settings):
        for setting, of_soap in (("method", Method.POST), ("body", Format.XML)):
            report = warn_of_ignored if getattr(settings, setting, None) is of_soap else refuse_ignored
            report(settings, [setting], "a call with an <operation> is SOAP, which posts XML", "", problems)
        check_parameters(settings.parameters, Place.BODY, problems)
        return
    assert isinstance(settings, RestSettings)
    because = "a call without an <operation> is REST"
    refuse_ignored(settings, ("wsdl", "service", "port"), because, "add <operation>", problems)
    method = call.payload.method
    if method in _WITHOUT_BODY:
        report = warn_of_ignored if settings.method else refuse_ignored
        report(settings, ["body"], f"a {method} request has no body", "write <method>POST</method>", problems)
    elif method == Method.DELETE and not call.payload.headers:
        warn_of_ignored(settings, ["body"], "no parameter of this DELETE request goes in its body", "", problems)
    usual = Place.QUERY if method in _WITHOUT_BODY else Place.BODY
    check_parameters(settings.parameters, usual, problems, is_form=settings.body is Format.FORM)


def _check_readings(holder: Element, readings: dict[str, Selector | None], call: Call, problems: Problems) -> None:
    for setting, selector in readings.items():
        if not selector or not holder.is_own(setting):
            continue
        if selector.part is Part.STATUS and setting in ("succeeded", "failed", "not_found"):
            for status in (each for each in statuses(selector.expression) if not can_be_judged(each, call)):
                because = "a reply with that status says nothing about the job"
                problems.warn(holder.position(setting), no_effect(f"the status {status} in <{setting}>", because))
        elif call.payload.method == Method.HEAD and selector.part not in (Part.STATUS, Part.HEADER):
            instead = 'use GET, or read from="header" or from="status"'
            refuse_ignored(holder, [setting], "the reply to a HEAD request has no body", instead, problems)


def check_endpoint(server: Server, problems: Problems) -> None:
    endpoint = server.settings
    logins = [each.login for each in server.credentials if each.login]
    urls = [endpoint.url, endpoint.proxy.url if endpoint.proxy else "", *(each.target.origin for each in logins)]
    if not any(url.lower().startswith("https") for url in urls):
        warn_of_ignored(endpoint, ["tls"], "this endpoint is called without TLS", "use an https:// URL", problems)
    if endpoint.proxy and not endpoint.proxy.url:
        warn_of_ignored(endpoint.proxy, ("user", "secret"), "<proxy> has no URL", "give it one", problems)
    for credential in server.credentials:
        auth = credential.settings
        if credential.login and auth.type is Scheme.OAUTH2:
            check_parameters(auth.parameters, Place.BODY, problems, is_form=True)
        elif credential.login:
            _check_call(auth, credential.login, problems)
            _check_readings(auth, {"token": credential.token}, credential.login, problems)
            if not auth.header:
                refuse_ignored(auth, ["prefix"], "no header carries the token", 'add header="..."', problems)
        elif auth.type is Scheme.API_KEY and not auth.header:
            for other in (each for each in endpoint.auth if (each.header or "").lower() == "x-api-key"):
                both = f"this <auth> and the one on line {other.at.line} both use the header X-API-Key"
                problems.error_unless_stored(auth.at, f"{both}, so one has no effect; give one another header")


def check_use_of_endpoints(servers: Sequence[Server], actions: Sequence[HttpAction], problems: Problems) -> None:
    """An endpoint that nothing calls yet is left alone."""
    submitted_to = {action.server.name for action in actions}
    calls = [call for action in actions for call in action.calls]
    called = {call.server.name for call in calls}
    calls += [each.login for server in servers for each in server.credentials if each.login]
    called_by_soap = {call.server.name for call in calls if not isinstance(call.payload, RestPayload)}
    for server in (each for each in servers if each.name in called):
        if server.name not in submitted_to:
            because = "it counts submissions, and this endpoint gets only polls, lookups or cancellations"
            warn_of_ignored(server.settings, ["rate"], because, "", problems)
        for auth in server.settings.auth:
            if auth.type is Scheme.WSSE and server.name not in called_by_soap:
                because = "it is sent only in SOAP calls, and this endpoint gets none"
                problems.warn(auth.at, no_effect('<auth type="wsse">', because, "choose another type"))
