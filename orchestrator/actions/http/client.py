"""Sends a request exactly once, and tells apart a request that never left from one that may have arrived.

The usual clients repeat some requests by themselves, and leave no moment between connecting and writing.
"""

import asyncio
import re
import ssl
from collections import defaultdict, deque
from collections.abc import Callable
from functools import lru_cache

from yarl import URL

from orchestrator.actions.http.connecting import ENDED_EARLY, Connector, Route
from orchestrator.actions.http.connection import Connection
from orchestrator.actions.http.exchange import HttpRequest, NoAnswer, NotSent, Reply, Withheld

_ORIGIN = re.compile(r"(https?://[^/?]+)/?")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# This is shorter than any server's keep-alive, since a close that races a send looks like a lost reply.
_REUSE_SECONDS = 0.5
_TIMER_SECONDS = 0.05
_WITHOUT_CONTENT = ("GET", "HEAD", "OPTIONS")
# Under TLS 1.3 a server refuses a client's certificate only after the request has been written, but has not read it.
_CERTIFICATE_ALERTS = (
    "ALERT_CERTIFICATE",
    "ALERT_BAD_CERTIFICATE",
    "ALERT_UNKNOWN_CA",
    "ALERT_UNSUPPORTED_CERTIFICATE",
)


class HttpClient:
    def __init__(self) -> None:
        self._connector = Connector()
        self._idle: dict[tuple[str, Route], deque[Connection]] = defaultdict(deque)
        """The connections to each origin, with the one that was used last at the end."""
        self._opening: dict[tuple[str, Route], asyncio.Task[Connection]] = {}
        self._deadlines: dict[Connection, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        """One timer serves all connections, since setting one costs a tenth of a call."""

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        for opening in self._opening.values():
            opening.cancel()
        self._close_idle(before=float("inf"))

    def connect_early(self, origin: str, route: Route) -> None:
        """Opens a connection for a request that is about to come, unless there is one. It sends nothing."""
        key, loop = (origin, route), asyncio.get_running_loop()

        def keep_if_unused(opening: "asyncio.Task[Connection]") -> None:
            if self._opening.get(key) is opening:
                del self._opening[key]
                if not opening.cancelled() and not opening.exception():
                    self._keep_idle(key, opening.result(), loop)

        if connection := self._take_idle(origin, route, loop.time()):
            self._idle[key].append(connection)
        elif key not in self._opening:
            self._opening[key] = loop.create_task(self._connector.connect(_url(origin), route))
            self._opening[key].add_done_callback(keep_if_unused)

    async def send(self, request: HttpRequest, route: Route, may_send: Callable[[], bool] = lambda: True) -> Reply:
        _, origin, path = _ORIGIN.split(request.url, maxsplit=1)
        message, loop = _message(request, origin, path, route), asyncio.get_running_loop()
        seconds, began = route.timeout.total_seconds(), loop.time()
        connection = self._take_idle(origin, route, began) or await self._connect(origin, route)
        reply, is_reusable = None, False
        try:
            if connection.error or connection.transport.is_closing():
                raise _refused_certificate(connection.error) or NotSent(ENDED_EARLY)
            if not may_send():
                raise Withheld
            self._deadlines[connection] = began + seconds
            self._set_timer(loop)
            reply = await connection.ask(message, wants_body=request.method != "HEAD")
            # A server may reply with success before it has read the body, and then still needs the rest.
            while reply.status < 300 and connection.is_writing:
                if loop.time() >= began + seconds:
                    reply = None
                    raise TimeoutError
                await asyncio.sleep(0.01)
            # A refusal may come before the body has been read, and the rest would be mistaken for the next request.
            # After 421 the connection itself is wrong.
            is_reusable = not connection.error and (reply.status < 300 or not (request.body or reply.status == 421))
            return reply
        except OSError as error:
            raise _refused_certificate(error) or _after_writing(error, request, seconds) from None
        finally:
            is_written = self._deadlines.pop(connection, None) is not None
            if is_reusable:
                self._keep_idle((origin, route), connection, loop)
            elif reply and reply.status < 300:
                connection.close()
            else:
                connection.abort(discards_unsent=is_written and not reply)

    async def _connect(self, origin: str, route: Route) -> Connection:
        opening = self._opening.pop((origin, route), None)
        return await (opening or self._connector.connect(_url(origin), route))

    def _take_idle(self, origin: str, route: Route, now: float) -> Connection | None:
        idle = self._idle.get((origin, route))
        while idle:
            connection = idle.pop()
            if not connection.error and now - connection.idle_since < _REUSE_SECONDS:
                return connection
            connection.close()
        return None

    def _keep_idle(self, key: tuple[str, Route], connection: Connection, loop: asyncio.AbstractEventLoop) -> None:
        connection.idle_since = loop.time()
        self._idle[key].append(connection)
        self._set_timer(loop)

    def _set_timer(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = self._timer or loop.call_later(_TIMER_SECONDS, self._expire, loop)

    def _expire(self, loop: asyncio.AbstractEventLoop) -> None:
        now = loop.time()
        for connection in [each for each, deadline in self._deadlines.items() if deadline <= now]:
            connection.fail(TimeoutError())
        self._close_idle(before=now - _REUSE_SECONDS)
        self._timer = None
        if self._idle or self._deadlines:
            self._set_timer(loop)

    def _close_idle(self, before: float) -> None:
        for idle in self._idle.values():
            while idle and idle[0].idle_since <= before:
                idle.popleft().close()
        self._idle = defaultdict(deque, {key: idle for key, idle in self._idle.items() if idle})


@lru_cache(maxsize=1024)
def _url(origin: str) -> URL:
    return URL(origin, encoded=True)


def _message(request: HttpRequest, origin: str, path: str, route: Route) -> bytes:
    body, given = request.body, request.headers
    if _CONTROL_CHARACTER.search("".join([path, *given.values()])):
        raise ValueError("the target or a header holds a control character")
    is_forwarded = route.proxy and not origin.startswith("https")
    head = _head(origin, tuple(given), route.proxy_authorization if is_forwarded else None) % tuple(given.values())
    length = (
        f"Content-Length: {len(body or b'')}\r\n" if body is not None or request.method not in _WITHOUT_CONTENT else ""
    )
    start = f"{request.method} {origin if is_forwarded else ''}/{path} HTTP/1.1\r\n{head}{length}\r\n"
    return start.encode("utf-8", "surrogateescape") + (body or b"")


@lru_cache(maxsize=1024)
def _head(origin: str, names: tuple[str, ...], proxy_authorization: str | None) -> str:
    """Returns the headers, with `%s` for the value of each name. A name replaces the usual header that has it."""
    if _CONTROL_CHARACTER.search("".join(names)):
        raise ValueError("a header's name holds a control character")
    usual = {
        "Host": _url(origin).host_port_subcomponent,
        "User-Agent": "orchestrator",
        "Accept": "*/*",
        "Accept-Encoding": "gzip, deflate",
        "Proxy-Authorization": proxy_authorization,
    }
    replaced = {name.lower() for name in names}
    lines = [
        f"{name}: {value}\r\n".replace("%", "%%")
        for name, value in usual.items()
        if value and name.lower() not in replaced
    ]
    return "".join([*lines, *(f"{name.replace('%', '%%')}: %s\r\n" for name in names)])


def _refused_certificate(error: Exception | None) -> NotSent | None:
    if isinstance(error, ssl.SSLError) and any(alert in str(error) for alert in _CERTIFICATE_ALERTS):
        return NotSent("no connection: the server refused the client certificate, or wants one")
    return None


def _after_writing(error: OSError, request: HttpRequest, seconds: float) -> NoAnswer:
    if isinstance(error, TimeoutError):
        return NoAnswer(f"no complete answer within {seconds:g} s")
    hint = " (a server that wants a client certificate may do this)" if request.url.startswith("https") else ""
    return NoAnswer(f"the connection was lost before the answer was complete{hint}")
