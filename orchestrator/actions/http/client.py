"""Sends a request exactly once, and tells apart a request that never left from one that may have arrived."""

import os
from datetime import timedelta

import aiohttp
from yarl import URL

from orchestrator.actions.http.exchange import HttpRequest, NoAnswer, NotSent, Reply

REPLY_LIMIT = 16 * 1024 * 1024
_CONNECT_SECONDS = 10
# Shorter than any server's own, since a close that races a send cannot be told from a lost reply.
_REUSE_SECONDS = 0.5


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

    async def send(self, request: HttpRequest, timeout: timedelta) -> Reply:
        seconds = timeout.total_seconds()
        # The texts of aiohttp's exceptions can hold the query and the headers, so they are not passed on.
        try:
            async with self._session.request(
                request.method,
                URL(request.url, encoded=True),
                headers=request.headers,
                data=request.body,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(seconds, min(_CONNECT_SECONDS, seconds / 2), ceil_threshold=seconds + 1),
            ) as response:
                return await _read(response)
        except aiohttp.ConnectionTimeoutError:
            raise NotSent("no connection: the server did not accept one in time") from None
        except aiohttp.ClientConnectorError as error:
            raise NotSent(f"no connection: {_cause(error)}") from None
        except TimeoutError:
            raise NoAnswer(f"no complete answer within {seconds:g} s") from None
        except aiohttp.ClientResponseError:
            raise NoAnswer("the answer was not HTTP") from None
        except (aiohttp.ClientError, OSError):
            raise NoAnswer("the connection was lost before the answer was complete") from None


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
