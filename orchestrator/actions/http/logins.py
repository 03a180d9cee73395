"""The result of a login call, or of a call for an OAuth2 token."""

from dataclasses import dataclass

from orchestrator.actions.http.cookies import Cookies
from orchestrator.actions.http.credentials import header_for
from orchestrator.actions.http.exchange import Exchange, Reply
from orchestrator.actions.http.servers import Credential
from orchestrator.model.outcomes import EndpointFault, Outcome
from orchestrator.model.runs import State
from orchestrator.secrets.scrubber import DISTINCT_LENGTH, LONGEST_SECRET

# A token is renewed before it can expire on its way to the server.
_USED_PART = 0.9


@dataclass(frozen=True)
class Login:
    token: str | None
    headers: dict[str, str]
    cookies: Cookies | None
    """The login's cookies, which later replies may change. None for OAuth2."""
    secrets: list[str]
    made_with: list[str]
    renew_at: float

    def is_usable(self, now: float) -> bool:
        """False once the login is due for renewal, has lost all its credentials, or has too many cookies."""
        values = self.cookies.values if self.cookies else []
        return now < self.renew_at and bool(self.token or values) and sum(map(len, values)) <= LONGEST_SECRET


class LoginFailed(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome.but(state=State.QUEUED, reason=f"the login failed: {outcome.reason}")


def login_from(
    exchange: Exchange, cookies: Cookies | None, signer: Credential, made_with: list[str], began: float
) -> Login:
    """Reads a login from its reply. A failure never keeps the reply, which may hold a token that is not masked."""
    reply, refused = exchange.reply, exchange.objection
    # A login form reports success with a 302 or 303. Other redirects ask for the login to be sent elsewhere.
    is_sent_on = cookies and exchange.status in (302, 303) and refused and not refused.fault
    if refused and not is_sent_on:
        is_error_page = bool(reply and reply.status >= 500 and b"Fault" not in reply.body)
        is_outage = is_error_page or refused.fault in (EndpointFault.UNAVAILABLE, EndpointFault.SILENT)
        said = _oauth_error(reply) if reply else None
        reason = f"{refused.reason} ({said})" if said else refused.reason
        raise LoginFailed(
            refused.but(reason=reason, fault=EndpointFault.UNAVAILABLE if is_outage else EndpointFault.UNAUTHORISED)
        )
    assert reply
    token = signer.token.text_in(reply) if signer.token else None
    values = cookies.values if cookies else []
    if not (token if signer.token else values):
        lack = f"nothing at {signer.token.expression}" if signer.token else _lack_of(cookies)
        reason = f"its reply ({reply.status_line}) has {lack}" if refused else f"its reply has {lack}"
        raise LoginFailed(Outcome(State.QUEUED, reason, fault=EndpointFault.UNAUTHORISED))
    if len(token or "") + sum(map(len, values)) > LONGEST_SECRET:
        too_long = f"its token and cookies have more than {LONGEST_SECRET:,} characters"
        raise LoginFailed(Outcome(State.QUEUED, too_long, fault=EndpointFault.UNAUTHORISED))
    headers = header_for(signer.settings, token) if token else {}
    secrets = [*([token] if token else []), *(value for value in values if len(value) >= DISTINCT_LENGTH)]
    life = min(_lifetime(reply, signer), cookies.seconds_left) if cookies else _lifetime(reply, signer)
    return Login(token, headers, cookies, secrets, made_with, began + life * _USED_PART)


def _lack_of(cookies: Cookies | None) -> str:
    causes = cookies.why_not_for(None) if cookies else []
    return f"only cookies that cannot be used: {'; '.join(causes)}" if causes else "no cookie; add a <token>"


def _oauth_error(reply: Reply) -> str | None:
    error = reply.json.get("error") if isinstance(reply.json, dict) else None
    return error if isinstance(error, str) else None


def _lifetime(reply: Reply, signer: Credential) -> float:
    try:
        return float(reply.json["expires_in"])
    except (LookupError, TypeError, ValueError):
        return signer.settings.lifetime.total_seconds()
