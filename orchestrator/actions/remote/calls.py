"""Compiles one kind of request, in SOAP or in REST. zeep is imported only once a configuration has SOAP."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.actions.http.bodies import RestPayload
from orchestrator.actions.http.selectors import ReplyPart
from orchestrator.actions.http.servers import HttpCall, Payload, Server
from orchestrator.actions.http.settings import CallSettings, Format, Method, RestSettings, SoapSettings
from orchestrator.actions.http.target import Target
from orchestrator.actions.parameters import Binding, Place, compile_parameters
from orchestrator.actions.scope import Scope


def is_soap(settings: CallSettings) -> bool:
    return not isinstance(settings, RestSettings) or "operation" in settings.written


def usual_part(settings: CallSettings) -> ReplyPart:
    return ReplyPart.XML if is_soap(settings) else ReplyPart.JSON


def compile_call(
    settings: CallSettings,
    located: tuple[Server, str] | None,
    scope: Scope,
    usual_method: Method = Method.POST,
    inherited: Sequence[Binding] = (),
) -> HttpCall | None:
    """Compiles one call. If its server is unknown, it returns None but still checks the rest."""
    scope = replace(scope, has_token=not located or located[0].has_token)
    payload: Payload | None
    if is_soap(settings):
        from orchestrator.actions.soap.payload import compile_payload

        assert isinstance(settings, SoapSettings)
        bindings = _with(
            inherited, compile_parameters(settings.parameters, scope, [each for each in Place if each is not Place.ENV])
        )
        payload = compile_payload(settings, bindings, located[0] if located else None, scope)
    else:
        assert isinstance(settings, RestSettings)
        method = settings.method or usual_method
        inherited = [binding for binding in inherited if binding.place is not Place.SOAP_HEADER]
        bindings = _with(inherited, _rest_bindings(settings, method, scope))
        payload = RestPayload(method, settings.body, bindings)
        payload.check(scope.problems)
    if not located or not payload:
        return None
    server, url = located
    return HttpCall(server, Target(url, settings.position("url"), bindings, scope), payload, bindings)


def _rest_bindings(settings: RestSettings, method: Method, scope: Scope) -> tuple[Binding, ...]:
    places = [Place.PATH, Place.QUERY, Place.HEADER]
    if method in (Method.GET, Method.HEAD):
        return compile_parameters(settings.parameters, scope, places, Place.QUERY)
    flat = [Place.BODY] if settings.body is Format.FORM else []
    return compile_parameters(settings.parameters, scope, [Place.BODY, *places], flat=flat)


def _with(inherited: Sequence[Binding], own: tuple[Binding, ...]) -> tuple[Binding, ...]:
    taken = {(binding.place, binding.name.lower()) for binding in own}
    return (*(binding for binding in inherited if (binding.place, binding.name.lower()) not in taken), *own)
