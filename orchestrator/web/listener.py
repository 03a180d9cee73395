"""Binds the HTTP port before the node starts, so that a port that is in use does not interrupt the start-up."""

import ipaddress
import socket
import ssl
from dataclasses import dataclass

import structlog

from orchestrator.model.problems import Refusal, quoted

USUAL_ADDRESS = "127.0.0.1:8080"

log = structlog.get_logger()


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    tls: ssl.SSLContext | None
    url: str


def listen(address: str | None, certificate: str | None = None, key: str | None = None) -> Listener | None:
    """Binds the address. Without one it tries the default, and only warns if that port is in use."""
    if address and address.lower() == "off":
        return None
    host, port = _host_and_port(address or USUAL_ADDRESS)
    tls = _tls(certificate, key)
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = f"cannot listen on {address or USUAL_ADDRESS}: {(error.strerror or '').partition(' (')[0].lower()}"
        if address:
            raise Refusal(f"{cause}; give --http another HOST:PORT, or off") from None
        log.warning("http.not_served", cause=cause, way_out="--http HOST:PORT names another address")
        return None
    ip = ipaddress.ip_address(bound.getsockname()[0])
    if not tls and not ip.is_loopback:
        log.warning("http.unencrypted", way_out="add --tls-cert, unless a proxy or the network protects the passwords")
    shown = socket.getfqdn() if ip.is_unspecified else f"[{host}]" if ":" in host else host
    return Listener(bound, tls, f"http{'s' if tls else ''}://{shown}:{bound.getsockname()[1]}")


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise Refusal(f"--http takes HOST:PORT, such as {USUAL_ADDRESS} or 0.0.0.0:8080, or off; not {quoted(address)}")
    return host.strip("[]"), int(port)


def _tls(certificate: str | None, key: str | None) -> ssl.SSLContext | None:
    if not certificate:
        if key:
            raise Refusal("--tls-key goes with --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError:
        raise Refusal(f"cannot use {certificate}: it needs a PEM certificate, and its key without a password") from None
    return context
