"""Finds the settings of calls and endpoints that have no effect where they stand."""

from orchestrator.actions.http.endpoint_settings import Scheme
from orchestrator.actions.http.selectors import ReplyPart, Selector, statuses
from orchestrator.actions.http.servers import HttpCall, Server
from orchestrator.actions.http.settings import CallSettings, Format, Method, RestSettings
from orchestrator.actions.http.verdicts import can_be_judged
from orchestrator.actions.parameters import Place, check_parameters
from orchestrator.actions.remote.calls import is_soap
from orchestrator.config.elements import Element
from orchestrator.config.ignored import no_effect, refuse_ignored, warn_of_ignored
from orchestrator.model.problems import Problems

_WITHOUT_BODY = (Method.GET, Method.HEAD)


def check_call(settings: CallSettings, call: HttpCall, problems: Problems) -> None:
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


def check_readings(holder: Element, readings: dict[str, Selector | None], call: HttpCall, problems: Problems) -> None:
    for setting, selector in readings.items():
        if not selector or not holder.is_own(setting):
            continue
        if selector.part is ReplyPart.STATUS and setting in ("succeeded", "failed", "not_found"):
            for status in (each for each in statuses(selector.expression) if not can_be_judged(each, call)):
                because = "a reply with that status says nothing about the job"
                problems.warn(holder.position(setting), no_effect(f"the status {status} in <{setting}>", because))
        elif call.payload.method == Method.HEAD and selector.part not in (ReplyPart.STATUS, ReplyPart.HEADER):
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
            check_call(auth, credential.login, problems)
            check_readings(auth, {"token": credential.token}, credential.login, problems)
            if not auth.header:
                refuse_ignored(auth, ["prefix"], "no header carries the token", 'add header="..."', problems)
        elif auth.type is Scheme.API_KEY and not auth.header:
            for other in (each for each in endpoint.auth if (each.header or "").lower() == "x-api-key"):
                both = f"this <auth> and the one on line {other.at.line} both use the header X-API-Key"
                problems.error_unless_stored(auth.at, f"{both}, so one has no effect; give one another header")
