"""The endpoints of a revision: those declared, and those that actions imply."""

import ssl
from collections.abc import Iterable, Sequence

from orchestrator.actions.http.addresses import is_whole, origin_of, under
from orchestrator.actions.http.bodies import RestPayload
from orchestrator.actions.http.endpoint_settings import Endpoint, Scheme, Tls
from orchestrator.actions.http.servers import Certificates, Server
from orchestrator.actions.http.settings import FollowUp, HttpSettings
from orchestrator.actions.protocol import Action
from orchestrator.actions.remote.action import HttpAction
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import by_name
from orchestrator.config.ignored import no_effect, warn_of_ignored
from orchestrator.config.sources import beside
from orchestrator.model.problems import Position, Problems, Refusal


class Endpoints:
    def __init__(self, declared: Sequence[Endpoint], scope: Scope) -> None:
        self._problems = scope.problems
        self._declared = by_name(declared, "endpoint", scope.problems)
        self.all: dict[str, Server] = {}
        for endpoint in self._declared.values():
            is_url_reported = not endpoint.url and "url" in endpoint.written
            if not is_url_reported and self.origin(endpoint.url, endpoint.position("url")):
                self.all[endpoint.name] = self._server(endpoint, scope)

    def locate(self, call: HttpSettings | FollowUp, usual: Server | None = None) -> tuple[Server, str] | None:
        """The call's server and its whole URL, in which any `{name}` still stands."""
        name, url, at = call.endpoint, call.url or "", call.position("url")
        if any(getattr(call, setting) is None and setting in call.written for setting in ("endpoint", "url")):
            return None
        if name is None and (usual is None or (is_whole(url) and not usual.is_declared)):
            if not (origin := self.origin(url, at)):
                return None
            return self.all.setdefault(origin, Server(Endpoint(at=at, written={}, name=origin, url=origin))), url
        if name is not None and name not in self._declared:
            fix = self._problems.hint(name, self._declared) or f'; declare <Endpoint name="{name}">'
            self._problems.error(call.at, f'endpoint "{name}" is not declared{fix}')
        server = self.all.get(name) if name else usual
        if server and not is_whole(url):
            return server, under(server.settings.url, url)
        if not server or not (origin := self.origin(url, at)):
            return None
        if origin != server.origin:
            self._problems.error(at, f"this URL is not on {server.settings.url}; give only the part that follows it")
            return None
        return server, url

    def adopt(self, actions: Iterable[Action]) -> None:
        """Adds the endpoints that are implied by actions carried over from an earlier revision."""
        for action in actions:
            for call in action.calls if isinstance(action, HttpAction) else ():
                self.all.setdefault(call.server.name, call.server)

    def origin(self, url: str, at: Position) -> str | None:
        try:
            return origin_of(url)
        except ValueError as error:
            self._problems.error(at, str(error))
            return None

    def _server(self, endpoint: Endpoint, scope: Scope) -> Server:
        server = Server(endpoint, True, _certificates(endpoint.tls, scope) if endpoint.tls else None)
        if (proxy := endpoint.proxy) and proxy.url and self.origin(proxy.url, proxy.at):
            if bool(proxy.user) != bool(proxy.secret):
                self._problems.error(proxy.at, "<proxy> needs both user and secret, or neither")
            server.proxy_secret = scope.secret(proxy.secret, proxy.at) if proxy.secret else None
        return server


def _certificates(tls: Tls, scope: Scope) -> Certificates:
    if (tls.key or tls.secret) and not tls.certificate:
        scope.problems.error(tls.at, '<tls> has a key but no certificate; add certificate="..."')
    return Certificates(
        _authorities(beside(tls.at.file, tls.ca), tls.at, scope) if tls.ca else None,
        tls.certificate and beside(tls.at.file, tls.certificate),
        tls.key and beside(tls.at.file, tls.key),
        scope.secret(tls.secret, tls.at) if tls.secret else None,
    )


def _authorities(path: str, at: Position, scope: Scope) -> str | None:
    try:
        text = scope.sources.file(path).decode("ascii", "ignore")
        if "PRIVATE KEY" in text:
            raise Refusal("the ca file holds a private key, which would be stored; leave only certificates in it")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except Refusal as refusal:
        scope.problems.error(at, str(refusal))
    except (ssl.SSLError, ValueError):
        scope.problems.error(at, "the ca file holds no PEM certificate; convert it with `openssl x509 -inform der`")
    else:
        return text
    return None


def check_use_of_endpoints(servers: Sequence[Server], every_action: Iterable[Action], problems: Problems) -> None:
    """Reports settings that none of an endpoint's calls uses. An endpoint that nothing calls yet is left alone."""
    actions = [each for each in every_action if isinstance(each, HttpAction)]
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
