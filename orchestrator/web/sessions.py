"""A browser's session is a token in a cookie. Only the console accepts the cookie."""

import hashlib
from datetime import timedelta

from starlette.requests import Request

SIGN_IN = "/sign-in"
SESSION_LENGTH = timedelta(hours=12)


def cookie_name(request: Request, purpose: str = "session") -> str:
    """The name includes the port, since browsers share cookies between ports and two installations may share a host."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"orchestrator_{purpose}{port if port.isascii() and port.isdecimal() else ''}"


def form_token(request: Request) -> str:
    """The session's CSRF token. Another site cannot compute it, because that site cannot read the cookie."""
    proof = request.state.session or request.headers.get("authorization", "")
    return hashlib.sha256(f"form {proof}".encode()).hexdigest()
