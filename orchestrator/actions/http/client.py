"""Sends a request exactly once, and tells apart a request that never left from one that may have arrived.

It takes aiohttp's pool, writer and parser, but not its session. That would repeat some requests by itself, leave no
moment between connecting and writing, and add a fifth to the cost of a run.
"""

import asyncio
import os
import re
import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, StreamWriter
from yarl import URL

from orchestrator.actions.http.exchange import REPLY_LIMIT, HttpRequest, NoAnswer, NotSent, Reply, Withheld

_HEADER_LIMIT, _MOST_HEADERS = 64 * 1024, 1000
_ORIGIN = re.compile(r"(https?://[^/?]+)/?")
_CONNECT_SECONDS = 10
# This is shorter than any server's keep-alive, since a close that races a send looks like a lost reply.
_REUSE_SECONDS = 0.5
# Under TLS 1.3 a server refuses a client's certificate only after the request has been written, but has not read it.
_CERTIFICATE_ALERTS = (
    "ALERT_CERTIFICATE",
    "ALERT_BAD_CERTIFICATE",
    "ALERT_UNKNOWN_CA",
    "ALERT_UNSUPPORTED_CERTIFICATE",
)


@dataclass(frozen=True)
class Route:
    timeout: timedelta
    tls: ssl.SSLContext | None = None
    proxy: str | None = None
    proxy_authorization: str | None = None


@dataclass(frozen=True)
class _Destination:
    """What all requests with the same method to the same server have in common."""

    pattern: aiohttp.ClientRequest
    patience: aiohttp.ClientTimeout
    before_path: str


class HttpClient:
    def __init__(self) -> None:
        self._pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=_REUSE_SECONDS)
        self._destination = lru_cache(maxsize=1024)(_destination)

    async def close(self) -> None:
        await self._pool.close()

    async def send(self, request: HttpRequest, route: Route, may_send: Callable[[], bool] = lambda: True) -> Reply:
        _, origin, path = _ORIGIN.split(request.url, maxsplit=1)
        destination = self._destination(request.method, origin, route)
        seconds, connection, is_written, reply = route.timeout.total_seconds(), None, False, None
        # The texts of aiohttp's exceptions can hold the query and the headers, so they are not passed on.
        try:
            async with asyncio.timeout(seconds):
                connection = await self._pool.connect(destination.pattern, [], destination.patience)
                protocol = connection.protocol
                assert protocol is not None
                # Any data that the server sent before the request would be mistaken for the reply.
                if not protocol.is_connected() or protocol.should_close:
                    raise protocol.exception() or ConnectionResetError
                if not may_send():
                    raise Withheld
                is_written = True
                await _write(protocol, destination, path, request)
                reply = await _read(protocol)
                # A server may reply with success before it has read the body, and then still needs the rest.
                while reply.status < 300 and protocol.transport and protocol.transport.get_write_buffer_size():  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            # A refusal may come before the body has been read, and the rest would be mistaken for the next request.
            # After 421 the connection itself is wrong. In both cases the connection is not reused.
            if reply.status < 300 or not (request.body or reply.status == 421):
                connection.release()
            return reply
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, ssl.SSLError) and any(alert in str(cause) for alert in _CERTIFICATE_ALERTS):
                raise NotSent("no connection: the server refused the client certificate, or wants one") from None
            raise (_after_writing(error, request, seconds) if is_written else _before_writing(error)) from None
        finally:
            if connection and connection.protocol is not None:
                if is_written and not reply:
                    _forget_unsent(connection.transport)
                connection.protocol.abort()
                connection.close()


def _forget_unsent(transport: asyncio.Transport | None) -> None:
    """Discards unsent bytes, or the kernel could deliver the request after a lookup has found that it never arrived."""
    if own := transport and transport.get_extra_info("socket"):
        with suppress(OSError):
            own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def _destination(method: str, origin: str, route: Route) -> _Destination:
    for_proxy = {"Proxy-Authorization": route.proxy_authorization} if route.proxy_authorization else {}
    is_forwarded = bool(route.proxy) and not origin.startswith("https")
    pattern = aiohttp.ClientRequest(
        method,
        URL(origin, encoded=True),
        headers={"User-Agent": "orchestrator"} | (for_proxy if is_forwarded else {}),
        loop=asyncio.get_running_loop(),
        ssl=route.tls or True,
        proxy=URL(route.proxy) if route.proxy else None,
        proxy_headers=for_proxy,
    )
    seconds = min(_CONNECT_SECONDS, route.timeout.total_seconds() / 2)
    patience = aiohttp.ClientTimeout(connect=seconds, ceil_threshold=seconds + 1)
    return _Destination(pattern, patience, f"{method} {origin if is_forwarded else ''}/")


async def _write(protocol: ResponseHandler, destination: _Destination, path: str, request: HttpRequest) -> None:
    protocol.set_response_params(
        skip_payload=request.method == "HEAD",
        read_until_eof=True,
        max_field_size=_HEADER_LIMIT,
        max_headers=_MOST_HEADERS,
    )
    headers = destination.pattern.headers.copy()
    headers.update(request.headers)
    if request.body is not None:
        headers["Content-Length"] = str(len(request.body))
    writer = StreamWriter(protocol, destination.pattern.loop)
    await writer.write_headers(f"{destination.before_path}{path} HTTP/1.1", headers)
    # A server may answer before it has read all of a large body, so the write is not waited for.
    await writer.write(request.body or b"", drain=False)
    writer.set_eof()


async def _read(protocol: ResponseHandler) -> Reply:
    head, content = await protocol.read()
    while 100 <= head.code < 200 and head.code != 101:
        head, content = await protocol.read()
    body = bytearray()
    while chunk := await content.readany():
        body += chunk
        if len(body) > REPLY_LIMIT:
            raise NoAnswer(f"the answer (HTTP {head.code}) was cut off at {REPLY_LIMIT >> 20} MiB")
    return Reply(head.code, head.reason, head.headers, bytes(body))


def _before_writing(error: Exception) -> NotSent:
    if isinstance(error, TimeoutError):
        return NotSent("no connection: the server did not accept one in time")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return NotSent(f"no connection: the proxy answered HTTP {error.status}", error.status == 407)
    if isinstance(error, aiohttp.ClientConnectorError):
        to_proxy = " to the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        return NotSent(f"no connection{to_proxy}: {_cause(error)}")
    return NotSent("no connection: the server ended it before the request was written")


def _cause(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is refused: {getattr(error.certificate_error, 'verify_message', 'not valid')}"
    if isinstance(error, aiohttp.ClientSSLError):
        return f"TLS failed: {getattr(error.os_error, 'reason', 'no handshake')}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"the name {error.host} does not resolve"
    return os.strerror(error.errno).lower() if error.errno else "refused"


def _after_writing(error: Exception, request: HttpRequest, seconds: float) -> NoAnswer:
    if isinstance(error, TimeoutError):
        return NoAnswer(f"no complete answer within {seconds:g} s")
    if isinstance(error, HttpProcessingError):
        return NoAnswer(
            f"the answer was not HTTP, or had over {_MOST_HEADERS:,} headers, or one over {_HEADER_LIMIT >> 10} KiB"
        )
    hint = " (a server that wants a client certificate may do this)" if request.url.startswith("https") else ""
    return NoAnswer(f"the connection was lost before the answer was complete{hint}")
