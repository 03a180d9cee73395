"""A node's session with one server: the credentials, the login, and the secrets that the server may echo."""

import asyncio
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote_plus

from orchestrator.actions.http.client import HttpClient
from orchestrator.actions.http.connecting import Route
from orchestrator.actions.http.cookies import Cookies, has_cookie
from orchestrator.actions.http.credentials import basic, header_for, security_header, tls_context
from orchestrator.actions.http.endpoint_settings import ClientAuth, Scheme
from orchestrator.actions.http.exchange import Exchange, HttpRequest, NoAnswer, NotSent, Reply, Withheld
from orchestrator.actions.http.logins import Login, LoginFailed, login_from
from orchestrator.actions.http.servers import Credential, HttpCall, Server
from orchestrator.actions.http.verdicts import objection
from orchestrator.actions.parameters import Unmappable
from orchestrator.actions.redaction import KEPT_LIMIT
from orchestrator.model.clock import Clock
from orchestrator.model.outcomes import OUT_OF_TOUCH, EndpointFault, Outcome
from orchestrator.model.runs import Job, State
from orchestrator.secrets.scrubber import DISTINCT_LENGTH, Scrubber
from orchestrator.secrets.vault import Reference, Unreadable, Vault

_MOST_SESSIONS = 20_000
_SLOW_LOGIN_SECONDS = 0.25
_LARGE_REPLY = 256 * 1024
_NO_SECRETS = Scrubber()


class Sessions:
    def __init__(self, vault: Vault, clock: Clock) -> None:
        self.live: Mapping[str, Server] = {}
        """The endpoints of the live revision."""
        self._shared = _Shared(HttpClient(), vault, clock)
        self._sessions: dict[str, Session] = {}
        self._scrubbers: dict[str, Scrubber] = {}

    def of(self, server: Server) -> "Session":
        if self.live.get(server.name) is not server:
            server = self._successor(server)
        if (session := self._sessions.get(server.identity)) is None:
            scrubber = self._scrubbers.setdefault(server.name, Scrubber())
            session = self._sessions[server.identity] = Session(server, scrubber, self._shared)
            if len(self._sessions) > _MOST_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
        return session

    def _successor(self, old: Server) -> Server:
        """The live endpoint that replaces an old one. Secrets are always current, so the user name must be too."""
        if same_name := self.live.get(old.name):
            return same_name if same_name.takes_over_from(old) else old
        renamed = [each for each in self.live.values() if each.shares_a_secret_with(old) and each.takes_over_from(old)]
        return renamed[0] if len(renamed) == 1 else old

    async def close(self) -> None:
        await self._shared.http.close()


@dataclass(frozen=True)
class _Shared:
    http: HttpClient
    vault: Vault
    clock: Clock
    parsing: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Large replies are parsed outside the event loop, one at a time."""


class Session:
    def __init__(self, server: Server, scrubber: Scrubber, shared: _Shared) -> None:
        self.scrubber = scrubber
        self._server = server
        self._http, self._vault, self._clock = shared.http, shared.vault, shared.clock
        self._parsing = shared.parsing
        self._plain_route = None if server.certificates or server.settings.proxy else Route(server.settings.timeout)
        self._tls: tuple[object, ssl.SSLContext] | None = None
        self._signer = next((each for each in server.credentials if each.login), None)
        self._login: Login | None = None
        self._overtaken: Login | None = None
        self._logging_in: asyncio.Task[Login] | None = None

    async def exchange(self, call: HttpCall, job: Job, headers: dict[str, str]) -> Exchange:
        try:
            if self._signer is None:
                return await self._send(call, job, headers)
            known = self._login
            began = self._clock.monotonic()
            login = await self._current_login(self._signer)
            if self._server.group.rate and job.job_id is None and self._clock.monotonic() - began > _SLOW_LOGIN_SECONDS:
                # Only one of the calls that waited for the login goes now, or together they would exceed the rate.
                if login is self._overtaken:
                    return Exchange(objection=Outcome(State.QUEUED, "it waited for a login, and takes a new turn"))
                self._overtaken = login
            exchange = await self._send(call, job, headers, login)
            if exchange.is_unauthorised:
                self._login = None if self._login is login else self._login
                if login is known:
                    # The login worked before, so it has only expired. The job did not start, and may be resent.
                    return await self._send(call, job, headers, await self._current_login(self._signer))
            return exchange
        except Unreadable as refusal:
            return Exchange(objection=Outcome(State.QUEUED, str(refusal), fault=EndpointFault.UNAUTHORISED))
        except LoginFailed as failure:
            return Exchange(objection=failure.outcome)
        except Unmappable as refusal:
            return Exchange(objection=Outcome(State.FAILED, str(refusal), is_final=True))

    def connect_early(self, origin: str) -> None:
        with suppress(Unreadable):
            self._http.connect_early(origin, self._route())

    def expect(self, secrets: Iterable[Reference]) -> None:
        for secret in secrets:
            with suppress(Unreadable):
                self._read(secret)

    async def probe(self, url: str) -> Reply:
        """A harmless request, without credentials. Raises NotSent or NoAnswer."""
        try:
            return await self._http.send(HttpRequest("OPTIONS", url, {}, None), self._route())
        except Unreadable as refusal:
            raise NotSent(str(refusal)) from None

    async def _send(
        self,
        call: HttpCall,
        job: Job,
        headers: dict[str, str],
        login: Login | None = None,
        cookies: Cookies | None = None,
    ) -> Exchange:
        """Sends one call. A login call has no `login` yet, and passes the `cookies` that its reply will fill."""
        security, digest = "", None
        if job.context and "traceparent" in job.context:
            headers = headers | {"traceparent": job.context["traceparent"]}
        # A token service on another host gets none of the server's credentials, only its own call's values.
        is_for_the_server = call.target.origin == self._server.origin
        for credential in self._server.credentials:
            auth = credential.settings
            if auth.type is Scheme.WSSE and credential.secret and is_for_the_server:
                security, digest = security_header(auth, self._read(credential.secret), self._clock.now())
            elif credential.secret and not credential.login and is_for_the_server:
                headers = header_for(auth, self._read(credential.secret)) | headers
        if login:
            for each in login.secrets:
                self.scrubber.learn(each, is_certain=each == login.token)
            headers, cookies = headers | login.headers, login.cookies
        if call.secrets or login:
            secrets = {each.name: self._read(each) for each in call.secrets}
            job = job.but(secrets=secrets, token=login.token if login else None)
        request = call.render(job, headers, security)
        passing = [digest] if digest else []
        if cookies:
            cookies.add_to(request)
            passing += cookies.values
        scrubber = self.scrubber if call.secrets or login else _NO_SECRETS
        shown = scrubber.scrub_and_cut(request.shown(leaving_out=security), KEPT_LIMIT)
        try:
            reply = await self._http.send(request, self._route(), job.may_send)
        except Withheld:
            return Exchange(objection=OUT_OF_TOUCH)
        except NotSent as error:
            fault = EndpointFault.UNAUTHORISED if error.is_unauthorised else EndpointFault.UNAVAILABLE
            return Exchange(objection=Outcome(State.QUEUED, str(error), fault=fault))
        except NoAnswer as error:
            return Exchange(shown, objection=Outcome(State.UNKNOWN, str(error), fault=EndpointFault.SILENT))
        if cookies:
            cookies.take_from(reply, request.url)
            passing = sorted((each for each in {*passing, *cookies.values} if len(each) >= DISTINCT_LENGTH), key=len)
        if len(reply.body) > _LARGE_REPLY:
            async with self._parsing:
                await asyncio.to_thread(reply.parse)
        refused = self._objection(call, reply)
        if refused and login and login.cookies and not login.token:
            refused = _with_missing_cookies(refused, reply, request, login.cookies)
        # The longest secret is masked first, or one that contains another would be left half visible.
        return Exchange(shown, reply, refused, passing[::-1])

    def _objection(self, call: HttpCall, reply: Reply) -> Outcome | None:
        for credential in self._server.credentials:
            if credential.expired and credential.expired.matches(reply):
                said = call.payload.fault_in(reply) or reply.status_line
                return Outcome(State.QUEUED, f"{said}; check the credentials", fault=EndpointFault.UNAUTHORISED)
        return objection(reply, call, self._clock)

    def _read(self, secret: Reference) -> str:
        value = self._vault.read(secret)
        self.scrubber.learn(value)
        return value

    def _route(self) -> Route:
        if self._plain_route:
            return self._plain_route
        server, proxy = self._server, self._server.settings.proxy
        if certificates := server.certificates:
            stamps = [self._vault.watch(path) for path in (certificates.certificate, certificates.key) if path]
            if self._tls is None or self._tls[0] != stamps:
                self._tls = stamps, tls_context(certificates, self._vault)
        authorization = (
            basic(proxy.user or "", self._read(server.proxy_secret)) if proxy and server.proxy_secret else None
        )
        tls = self._tls[1] if self._tls else None
        return Route(server.settings.timeout, tls, proxy.url or None if proxy else None, authorization)

    async def _current_login(self, signer: Credential) -> Login:
        assert signer.login
        made_with = [self._read(each) for each in (signer.secret, *signer.login.secrets) if each]
        if (login := self._login) and login.made_with == made_with and login.is_usable(self._clock.monotonic()):
            return login
        # All runs that need a login at the same time share one login call, and also its failure.
        if self._logging_in is None or self._logging_in.done():
            self._logging_in = asyncio.create_task(self._log_in(signer, signer.login, made_with))
        return await asyncio.shield(self._logging_in)

    async def _log_in(self, signer: Credential, call: HttpCall, made_with: list[str]) -> Login:
        auth, headers, began = signer.settings, {}, self._clock.monotonic()
        if auth.type is Scheme.OAUTH2 and auth.client_auth is ClientAuth.BASIC:
            headers["Authorization"] = basic(quote_plus(auth.user or ""), quote_plus(made_with[0]))
        cookies = Cookies() if auth.type is Scheme.LOGIN else None
        exchange = await self._send(call, Job(0, "", self._clock.now(), {}, ""), headers, cookies=cookies)
        self._login = login_from(exchange, cookies, signer, made_with, began)
        return self._login


def _with_missing_cookies(refused: Outcome, reply: Reply, request: HttpRequest, cookies: Cookies) -> Outcome:
    causes = cookies.why_not_for(request.url)
    if not has_cookie(request):
        lack = "no cookie of the login is for this URL"
    elif causes and (refused.fault is EndpointFault.UNAUTHORISED or reply.status == 403 or reply.is_redirect):
        lack = "not every cookie of the login is for this URL"
    else:
        return refused
    return refused.but(reason=f"{refused.reason}; {lack}{': ' if causes else ''}{'; '.join(causes)}")
