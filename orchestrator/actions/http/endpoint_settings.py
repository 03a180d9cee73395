"""`<Endpoint>`: a job server's address, limits and credentials."""

from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from orchestrator.actions.http.selectors import Condition, ReplySelection, statuses
from orchestrator.actions.http.settings import RestSettings, SoapSettings
from orchestrator.config.elements import Element, attribute, child, children, text
from orchestrator.config.values import DURATION, NAME, TEXT, TRUTH, WORDS, ValueKind, one_of, whole_number


class Scheme(StrEnum):
    BASIC = "basic"
    BEARER = "bearer"
    API_KEY = "api_key"
    OAUTH2 = "oauth2"
    WSSE = "wsse"
    LOGIN = "login"


class PasswordForm(StrEnum):
    TEXT = "text"
    DIGEST = "digest"


class ClientAuth(StrEnum):
    BASIC = "basic"
    BODY = "body"


@dataclass(frozen=True, kw_only=True)
class Auth(RestSettings, SoapSettings):
    """How to prove who is calling. The children describe the call of `oauth2` or `login`.

    See [Authentication](authentication.md).
    """

    type: Scheme = attribute(one_of(Scheme), "")
    user: str | None = attribute(WORDS, "For `basic` and `wsse`; for `oauth2`, the client id.", None)
    secret: str | None = attribute(WORDS, "The name of a `<Secret>`: the password, token, key or client secret.", None)
    header: str | None = attribute(WORDS, "For `api_key` (by default `X-API-Key`), or for the token of `login`.", None)
    prefix: str = attribute(TEXT, "A word before the value in that header, such as `Bearer`.", "")
    password_form: PasswordForm = attribute(one_of(PasswordForm), "For `wsse`.", PasswordForm.TEXT)
    timestamp: bool = attribute(TRUTH, "For `wsse`: adds a Timestamp that expires in five minutes.", False)
    scope: str | None = attribute(WORDS, "For `oauth2`.", None)
    client_auth: ClientAuth = attribute(
        one_of(ClientAuth), "Where `oauth2` puts the client's secret.", ClientAuth.BASIC
    )
    lifetime: timedelta = attribute(
        DURATION, "How long a login is reused, unless the server says.", timedelta(minutes=15)
    )
    token: ReplySelection | None = child(
        ReplySelection, "Where the reply to `login` gives a token. Cookies need none.", None
    )
    expired: Condition | None = child(Condition, "A reply that means the same as 401: the job did not start.", None)


@dataclass(frozen=True, kw_only=True)
class Tls(Element):
    """Certificates, as PEM files. The server's certificate and name are always verified."""

    ca: str | None = attribute(WORDS, "The authorities to trust, instead of the system's.", None)
    certificate: str | None = attribute(WORDS, "The client's certificate. It may hold the key too.", None)
    key: str | None = attribute(WORDS, "The client's private key.", None)
    secret: str | None = attribute(WORDS, "The name of the `<Secret>` that unlocks the key.", None)


@dataclass(frozen=True, kw_only=True)
class Proxy(Element):
    """An HTTP proxy. Variables such as `HTTPS_PROXY` count only through a `<Variable>`."""

    url: str = text(TEXT, "Its URL. Empty means none.", "")
    user: str | None = attribute(WORDS, "", None)
    secret: str | None = attribute(WORDS, "The name of the `<Secret>` with its password.", None)


@dataclass(frozen=True, kw_only=True)
class Rate(Element):
    """The most submissions in any span of time, over all nodes."""

    count: int = text(whole_number(1, 1_000_000), "")
    per: timedelta = attribute(DURATION, "", timedelta(seconds=1))


def _refusals(written: str) -> frozenset[int]:
    if min(found := statuses(written)) < 300:
        raise ValueError("holds a status of success; list only statuses from 300 to 599")
    return found


@dataclass(frozen=True, kw_only=True)
class Endpoint(Element):
    """A job server. Actions that give a whole URL share one endpoint per scheme, host and port, with these defaults."""

    name: str = attribute(NAME, "What actions call it.")
    url: str = child(WORDS, "An action's `<url>` continues this one. Required.", "")
    concurrency: int = child(whole_number(1, 10_000), "How many submissions may be in flight at once.", 16)
    rate: Rate | None = child(Rate, "", None)
    timeout: timedelta = child(DURATION, "How long an answer may take.", timedelta(seconds=60))
    not_started: frozenset[int] | None = child(
        ValueKind("statuses", _refusals), "Statuses by which this server says that it did not start the job.", None
    )
    probe: str = child(WORDS, "The path, under `url`, to which OPTIONS is sent to see whether it answers again.", "")
    auth: tuple[Auth, ...] = children(Auth, "Several may be combined, such as `basic` and `wsse`.")
    tls: Tls | None = child(Tls, "", None)
    proxy: Proxy | None = child(Proxy, "", None)
