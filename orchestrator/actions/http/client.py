"""Sends a request exactly once, and tells apart a request that never left from one that may have arrived."""

import os
import ssl
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import aiohttp
from yarl import URL

from orchestrator.actions.http.exchange import HttpRequest, NoAnswer, NotSent, Reply

REPLY_LIMIT = 16 * 1024 * 1024
_CONNECT_SECONDS = 10
# Shorter than any server's own, since a close that races a send cannot be told from a lost reply.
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

    @cached_property
    def patience(self) -> aiohttp.ClientTimeout:
        seconds = self.timeout.total_seconds()
        return aiohttp.ClientTimeout(seconds, min(_CONNECT_SECONDS, seconds / 2), ceil_threshold=seconds + 1)


class HttpClient:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_REUSE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "orchestrator"},
        )
        # Or aiohttp silently sends a GET, PUT or DELETE again when its connection breaks. It has no public switch.
        self._session._retry_connection = False

    async def close(self) -> None:
        await self._session.close()

    async def send(self, request: HttpRequest, route: Route) -> Reply:
        headers, for_proxy = request.headers, None
        if route.proxy_authorization:
            for_proxy = {"Proxy-Authorization": route.proxy_authorization}
            headers = headers if request.url.startswith("https") else headers | for_proxy
        # The texts of aiohttp's exceptions can hold the query and the headers, so they are not passed on.
        try:
            async with self._session.request(
                request.method,
                URL(request.url, encoded=True),
                headers=headers,
                data=request.body,
                allow_redirects=False,
                timeout=route.patience,
                ssl=route.tls or True,
                proxy=route.proxy,
                proxy_headers=for_proxy,
            ) as response:
                return await _read(response)
        except aiohttp.ConnectionTimeoutError:
            raise NotSent("no connection: the server did not accept one in time") from None
        except aiohttp.ClientConnectorError as error:
            to_proxy = " to the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
            raise NotSent(f"no connection{to_proxy}: {_cause(error)}") from None
        except aiohttp.ClientHttpProxyError as error:
            raise NotSent(f"no connection: the proxy answered HTTP {error.status}", error.status == 407) from None
        except TimeoutError:
            raise NoAnswer(f"no complete answer within {route.patience.total:g} s") from None
        except aiohttp.ClientResponseError:
            raise NoAnswer("the answer was not HTTP") from None
        except (aiohttp.ClientError, OSError) as error:
            if any(alert in str(error.__cause__ or error) for alert in _CERTIFICATE_ALERTS):
                raise NotSent("no connection: the server refused the client certificate, or wants one") from None
            hint = " (a server that wants a client certificate may do this)" if request.url.startswith("https") else ""
            raise NoAnswer(f"the connection was lost before the answer was complete{hint}") from None


async def _read(response: aiohttp.ClientResponse) -> Reply:
    body = bytearray()
    while chunk := await response.content.readany():
        body += chunk
        if len(body) > REPLY_LIMIT:
            raise NoAnswer(f"the answer (HTTP {response.status}) was cut off at {REPLY_LIMIT >> 20} MiB")
    return Reply(response.status, response.reason or "", response.headers, bytes(body), _charset(response))


def _charset(response: aiohttp.ClientResponse) -> str:
    try:
        b"x".decode(charset := response.charset or "utf-8", "replace")
    except (LookupError, ValueError):
        return "utf-8"
    return charset


def _cause(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is refused: {getattr(error.certificate_error, 'verify_message', 'not valid')}"
    if isinstance(error, aiohttp.ClientSSLError):
        return f"TLS failed: {getattr(error.os_error, 'reason', 'no handshake')}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"the name {error.host} does not resolve"
    return os.strerror(error.errno).lower() if error.errno else "refused"
