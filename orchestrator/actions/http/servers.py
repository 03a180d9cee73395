"""An endpoint as it is compiled, and one kind of request to it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from yarl import URL

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.actions.http.addresses import origin_of, under
from orchestrator.actions.http.endpoint_settings import Auth, Endpoint, Scheme
from orchestrator.actions.http.exchange import HttpRequest, Reply
from orchestrator.actions.http.selectors import Selector, Test
from orchestrator.actions.http.target import Target
from orchestrator.actions.parameters import Binding
from orchestrator.model.runs import ActionKind, Job
from orchestrator.secrets.vault import Reference


class Payload(Protocol):
    """What differs between SOAP and REST."""

    method: str
    headers: dict[str, str]

    def write(self, job: Job, url: str, security: str) -> bytes | None: ...

    def fault_in(self, reply: Reply) -> str | None: ...

    def unknown_names(self, xpath: str) -> Iterator[str]:
        """Yields a warning for each name in the XPath that no reply can have."""

    def try_value(self, binding: Binding, text: str) -> None: ...


@dataclass(frozen=True)
class HttpCall:
    server: "Server"
    target: Target
    payload: Payload
    bindings: tuple[Binding, ...]

    @cached_property
    def secrets(self) -> tuple[Reference, ...]:
        return tuple(secret for binding in self.bindings for secret in binding.secrets)

    @cached_property
    def meanings(self) -> set[str]:
        """The values that the call sends and that differ from run to run."""
        bindings = [each for binding in self.bindings for each in binding.parts or [binding]]
        in_url = self.target.placeholders - {binding.name for binding in bindings}
        return ({binding.meaning for binding in bindings if binding.meaning} | in_url) - {"identifier", "token"}

    def render(self, job: Job, headers: dict[str, str], security: str = "") -> HttpRequest:
        """Builds the request. `security` is the WS-Security header, which only SOAP uses."""
        url = self.target.url(job)
        body = self.payload.write(job, url, security)
        return HttpRequest(self.payload.method, url, self.target.headers(job, headers | self.payload.headers), body)


@dataclass(frozen=True)
class Credential:
    settings: Auth
    secret: Reference | None
    expired: Test | None
    login: HttpCall | None = None
    token: Selector | None = None


@dataclass(frozen=True)
class Certificates:
    authorities: str | None = None
    certificate: str | None = None
    """A path, like `key`. Both files are read when they are used, and are never stored."""
    key: str | None = None
    secret: Reference | None = None


def _account(auth: Auth) -> str:
    """The account's name for display. A token or a key has no user name, so its secret's name is used."""
    return auth.user or (f"the owner of the secret {auth.secret}" if auth.secret else "the endpoint's login")


@dataclass(eq=False)
class Server:
    settings: Endpoint
    is_declared: bool = False
    certificates: Certificates | None = None
    proxy_secret: Reference | None = None
    credentials: list[Credential] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.settings.name

    @cached_property
    def group(self) -> ConcurrencyGroup:
        settings = self.settings
        rate = (settings.rate.count, settings.rate.per) if settings.rate else None
        has_credentials = bool(settings.auth or self.proxy_secret)
        account = ", ".join(dict.fromkeys(_account(auth) for auth in settings.auth)) or None
        limits = settings.concurrency, settings.timeout, rate
        return ConcurrencyGroup(settings.name, *limits, has_credentials, account, ActionKind.REMOTE)

    @cached_property
    def origin(self) -> str:
        return origin_of(self.settings.url)

    @property
    def probe_url(self) -> str:
        return str(URL(under(self.settings.url, self.settings.probe)).with_fragment(None))

    @property
    def has_token(self) -> bool:
        return any(auth.type is Scheme.OAUTH2 or "token" in auth.written for auth in self.settings.auth)

    @cached_property
    def secrets(self) -> tuple[Reference, ...]:
        of_logins = (secret for each in self.credentials if each.login for secret in each.login.secrets)
        return (*(each.secret for each in self.credentials if each.secret), *of_logins)

    def shares_a_secret_with(self, other: "Server") -> bool:
        return any(mine.name == theirs.name for mine in self.secrets for theirs in other.secrets)

    def takes_over_from(self, earlier: "Server") -> bool:
        """Whether this endpoint's credentials are meant for the same server as the earlier endpoint's."""
        is_same_url = self.settings.url == earlier.settings.url
        return is_same_url or (self.origin == earlier.origin and self.shares_a_secret_with(earlier))

    @cached_property
    def identity(self) -> str:
        """A key that stays the same across revisions for as long as a login to this server stays valid."""
        return repr((self.settings, self.certificates, self.proxy_secret, [each.secret for each in self.credentials]))
