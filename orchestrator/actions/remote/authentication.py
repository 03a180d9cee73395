"""Compiles each `<auth>` of an endpoint, with the call that it logs in by."""

from dataclasses import replace

from orchestrator.actions.http.addresses import is_whole, under
from orchestrator.actions.http.endpoint_settings import Auth, ClientAuth, Scheme
from orchestrator.actions.http.selectors import ReplyPart, ReplySelection, compile_selector, compile_test
from orchestrator.actions.http.servers import Credential, Server
from orchestrator.actions.http.settings import Format
from orchestrator.actions.http.target import HEADER_NAME
from orchestrator.actions.parameters import Parameter, Parameters, Type
from orchestrator.actions.remote.calls import compile_call, is_soap, usual_part
from orchestrator.actions.remote.endpoints import Endpoints
from orchestrator.actions.scope import Scope

_CALL = {"url", "parameters", "method", "body", "wsdl", "service", "port", "operation"}
# For each type, the settings that it needs, and the others that it takes.
_SETTINGS: dict[Scheme, tuple[tuple[str, ...], set[str]]] = {
    Scheme.BASIC: (("user", "secret"), set()),
    Scheme.BEARER: (("secret",), set()),
    Scheme.API_KEY: (("secret",), {"header", "prefix"}),
    Scheme.WSSE: (("user", "secret"), {"password_form", "timestamp"}),
    Scheme.OAUTH2: (("user", "secret", "url"), {"scope", "client_auth", "lifetime", "parameters"}),
    Scheme.LOGIN: ((), {"header", "prefix", "lifetime", "token", *_CALL}),
}


def compile_credentials(endpoints: Endpoints, scope: Scope) -> None:
    for server in list(endpoints.all.values()):
        _check_together(server.settings.auth, scope)
        # A login that needs its WSDL fetched can use the credentials that come before it.
        for auth in sorted(server.settings.auth, key=lambda each: each.type in (Scheme.LOGIN, Scheme.OAUTH2)):
            if _is_complete(auth, scope):
                server.credentials.append(_credential(auth, server, endpoints, scope))


def _check_together(auths: tuple[Auth, ...], scope: Scope) -> None:
    taken: dict[str, Auth] = {}
    for auth in auths:
        is_usual = auth.type in (Scheme.BASIC, Scheme.BEARER, Scheme.OAUTH2)
        uses = [
            *(["authorization"] if is_usual else [auth.header.lower()] if auth.header else [auth.type]),
            *(["a login"] if auth.type in (Scheme.LOGIN, Scheme.OAUTH2) else []),
        ]
        for use in uses:
            if (first := taken.setdefault(use, auth)) is not auth:
                scope.problems.error(auth.at, f"this <auth> cannot be combined with the one on line {first.at.line}")


def _is_complete(auth: Auth, scope: Scope) -> bool:
    errors = scope.problems.errors
    needed, optional = _SETTINGS[auth.type]
    for setting in needed:
        if setting not in auth.written:
            scope.problems.error(auth.at, f'<auth type="{auth.type}"> needs its {setting}; add it')
    for setting in auth.written.keys() - {*needed, *optional, "type", "expired"}:
        scope.problems.error(auth.position(setting), f'<auth type="{auth.type}"> has no use for {setting}; remove it')
    if auth.type is Scheme.LOGIN and not auth.written.keys() & {"url", "operation"}:
        scope.problems.error(auth.at, '<auth type="login"> lacks a <url> or an <operation>; add one')
    if auth.type is Scheme.LOGIN and auth.header and "token" not in auth.written:
        scope.problems.error(auth.at, "a header is named, but no <token> says what goes in it; add one")
    if auth.header and not HEADER_NAME.fullmatch(auth.header):
        scope.problems.error(auth.at, f'"{auth.header}" cannot be sent as a header; rename it')
    if auth.prefix and not (auth.prefix.isascii() and auth.prefix.isprintable()):
        scope.problems.error(auth.at, "the prefix cannot be carried in a header, which takes one line of ASCII")
    if auth.type is Scheme.BASIC and ":" in (auth.user or ""):
        scope.problems.error(auth.at, "Basic authentication cannot carry a colon in the user's name")
    return scope.problems.errors == errors


def _credential(auth: Auth, server: Server, endpoints: Endpoints, scope: Scope) -> Credential:
    secret = scope.secret(auth.secret, auth.at) if auth.secret else None
    part = ReplyPart.XML if auth.type is Scheme.WSSE else usual_part(auth)
    credential = Credential(auth, secret, compile_test(auth.expired, part, scope.problems))
    if auth.type not in (Scheme.LOGIN, Scheme.OAUTH2):
        return credential
    settings = _token_call(auth) if auth.type is Scheme.OAUTH2 else auth
    url = auth.url if auth.url and is_whole(auth.url) else under(server.settings.url, auth.url or "")
    located = (server, url) if endpoints.origin(url, auth.position("url")) else None
    for group in auth.parameters:
        for parameter in group.items:
            if parameter.type not in (Type.STATIC, Type.SECRET):
                scope.problems.error(parameter.at, "a login serves many runs, so its parameters are static or secret")
    token = compile_selector(settings.token, ReplyPart.XML if is_soap(auth) else ReplyPart.JSON, scope.problems)
    return replace(credential, login=compile_call(settings, located, scope), token=token)


def _token_call(auth: Auth) -> Auth:
    """The client credentials grant of RFC 6749, written as the login that it is."""

    def parameter(name: str, value: str | None, type_: Type = Type.STATIC) -> list[Parameter]:
        return [Parameter(at=auth.at, written={}, name=name, value=value, type=type_)] if value else []

    items = parameter("grant_type", "client_credentials") + parameter("scope", auth.scope)
    if auth.client_auth is ClientAuth.BODY:
        items += parameter("client_id", auth.user) + parameter("client_secret", auth.secret, Type.SECRET)
    group = Parameters(at=auth.at, written={}, items=tuple(items))
    token = ReplySelection(at=auth.at, written={}, expression="access_token")
    return replace(auth, body=Format.FORM, parameters=(group, *auth.parameters), token=token)
