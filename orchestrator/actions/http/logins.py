"""What a login call, or a call for an OAuth2 token, has brought."""

from dataclasses import dataclass

from orchestrator.actions.http.credentials import header_for
from orchestrator.actions.http.endpoint_settings import Scheme
from orchestrator.actions.http.exchange import Exchange, Reply
from orchestrator.actions.http.servers import Credential
from orchestrator.model.outcomes import Outcome, Trouble
from orchestrator.model.runs import State
from orchestrator.secrets.scrubber import DISTINCT_LENGTH, LONGEST_SECRET

# A token is renewed before it can expire on its way to the server.
_USED_PART = 0.9


@dataclass(frozen=True)
class Login:
    token: str | None
    headers: dict[str, str]
    secrets: list[str]
    made_with: list[str]
    renew_at: float


class LoginFailed(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome.but(state=State.QUEUED, reason=f"the login failed: {outcome.reason}")


def login_from(exchange: Exchange, signer: Credential, made_with: list[str], began: float) -> Login:
    """A failure never keeps the reply, which may hold a token that nothing knows to mask."""
    reply, refused = exchange.reply, exchange.objection
    if refused:
        is_error_page = bool(reply and reply.status >= 500 and b"Fault" not in reply.body)
        is_outage = is_error_page or refused.trouble in (Trouble.UNAVAILABLE, Trouble.SILENT)
        said = _oauth_error(reply) if reply else None
        reason = f"{refused.reason} ({said})" if said else refused.reason
        raise LoginFailed(
            refused.but(reason=reason, trouble=Trouble.UNAVAILABLE if is_outage else Trouble.UNAUTHORISED)
        )
    assert reply
    token = signer.token.text_in(reply) if signer.token else None
    cookies = dict(_cookie(line) for name, line in reply.headers.items() if name.lower() == "set-cookie")
    if not (token if signer.token else cookies):
        lack = f"nothing at {signer.token.expression}" if signer.token else "no cookie; add a <token>"
        raise LoginFailed(Outcome(State.QUEUED, f"its reply has {lack}", trouble=Trouble.UNAUTHORISED))
    if len(token or "") + sum(map(len, cookies.values())) > LONGEST_SECRET:
        too_long = f"its token and cookies have more than {LONGEST_SECRET:,} characters"
        raise LoginFailed(Outcome(State.QUEUED, too_long, trouble=Trouble.UNAUTHORISED))
    headers = header_for(signer.settings, token) if token else {}
    if cookies and signer.settings.type is Scheme.LOGIN:
        headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in cookies.items())
    secrets = [*([token] if token else []), *(value for value in cookies.values() if len(value) >= DISTINCT_LENGTH)]
    return Login(token, headers, secrets, made_with, began + _lifetime(reply, signer) * _USED_PART)


def _cookie(line: str) -> tuple[str, str]:
    name, _, value = line.partition(";")[0].partition("=")
    return name.strip(), value.strip()


def _oauth_error(reply: Reply) -> str | None:
    error = reply.json.get("error") if isinstance(reply.json, dict) else None
    return error if isinstance(error, str) else None


def _lifetime(reply: Reply, signer: Credential) -> float:
    try:
        return float(reply.json["expires_in"])
    except (LookupError, TypeError, ValueError):
        return signer.settings.lifetime.total_seconds()
