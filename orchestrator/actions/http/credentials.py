"""Writes credentials in the forms that servers expect."""

import base64
import hashlib
import os
import re
import ssl
from datetime import UTC, datetime, timedelta

from orchestrator.actions.http.endpoint_settings import Auth, PasswordForm, Scheme
from orchestrator.actions.http.servers import Certificates
from orchestrator.model.xml_text import escape_text
from orchestrator.secrets.scrubber import MASK
from orchestrator.secrets.vault import Unreadable, Vault

_OASIS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-"
_SECURITY = (
    f'<wsse:Security xmlns:wsse="{_OASIS}wssecurity-secext-1.0.xsd" xmlns:wsu="{_OASIS}wssecurity-utility-1.0.xsd">'
)
_PASSWORD_TYPES = {PasswordForm.TEXT: "PasswordText", PasswordForm.DIGEST: "PasswordDigest"}
_TIMESTAMP_LIFE = timedelta(minutes=5)


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def header_for(auth: Auth, value: str) -> dict[str, str]:
    """The header that carries a credential. `value` is the secret or, after a login, the token."""
    match auth.type:
        case Scheme.BASIC:
            return {"Authorization": basic(auth.user or "", value)}
        case Scheme.BEARER | Scheme.OAUTH2:
            name, prefix = "Authorization", "Bearer"
        case Scheme.API_KEY | Scheme.LOGIN if auth.header or auth.type is Scheme.API_KEY:
            name, prefix = auth.header or "X-API-Key", auth.prefix
        case _:
            return {}
    if not (value.isascii() and value.isprintable()):
        raise Unreadable(f"the credential for {name} cannot be carried in a header, which takes one line of ASCII")
    return {name: f"{prefix} {value}".strip()}


def security_header(auth: Auth, password: str, now: datetime) -> tuple[str, str | None]:
    """A WS-Security UsernameToken with a nonce of its own, and its digest if it has one."""
    nonce = os.urandom(16)
    created = _instant(now)
    if auth.password_form is PasswordForm.DIGEST:
        password = base64.b64encode(hashlib.sha1(nonce + created.encode() + password.encode()).digest()).decode()
    timestamp = ""
    if auth.timestamp:
        expires = f"<wsu:Expires>{_instant(now + _TIMESTAMP_LIFE)}</wsu:Expires>"
        timestamp = f"<wsu:Timestamp><wsu:Created>{created}</wsu:Created>{expires}</wsu:Timestamp>"
    try:
        user, carried = escape_text(auth.user or ""), escape_text(password)
    except ValueError:
        raise Unreadable(f'the secret "{auth.secret}" holds a character that XML cannot carry') from None
    header = (
        f"{_SECURITY}{timestamp}<wsse:UsernameToken><wsse:Username>{user}</wsse:Username>"
        f'<wsse:Password Type="{_OASIS}username-token-profile-1.0#{_PASSWORD_TYPES[auth.password_form]}">'
        f"{carried}</wsse:Password>"
        f'<wsse:Nonce EncodingType="{_OASIS}soap-message-security-1.0#Base64Binary">'
        f"{base64.b64encode(nonce).decode()}</wsse:Nonce>"
        f"<wsu:Created>{created}</wsu:Created></wsse:UsernameToken></wsse:Security>"
    )
    return header, password if auth.password_form is PasswordForm.DIGEST else None


def _instant(utc: datetime) -> str:
    return utc.isoformat(timespec="seconds").replace("+00:00", "Z")


def masked_security_header(auth: Auth, at: datetime) -> str:
    """A masked WS-Security header that is the same at every call, so that two previews can be compared."""
    header = security_header(auth, MASK, at.astimezone(UTC))[0]
    return re.sub(r"(<wsse:(?:Password|Nonce) [^>]*>)[^<]*", rf"\1{MASK}", header)


def tls_context(certificates: Certificates, vault: Vault) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=certificates.authorities)
    if certificates.certificate:
        # Without a password, OpenSSL would ask for one at the terminal.
        password = vault.read(certificates.secret) if certificates.secret else ""
        try:
            context.load_cert_chain(certificates.certificate, certificates.key, password)
        except ssl.SSLError:
            raise Unreadable("the client certificate does not load; check its PEM files and the key's secret") from None
        except OSError as error:
            raise Unreadable(f"the client certificate or its key cannot be read: {error.strerror}") from None
    return context
