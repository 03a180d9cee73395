"""Opens a connection to a server, directly or through a proxy, and says in plain words why it could not."""

import asyncio
import os
import socket
import ssl
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

import aiohappyeyeballs
from yarl import URL

from orchestrator.actions.http.connection import Connection
from orchestrator.actions.http.exchange import NoAnswer, NotSent

ENDED_EARLY = "no connection: the server ended it before the request was written"

_CONNECT_SECONDS = 10
_NEXT_ADDRESS_SECONDS = 0.25
_ADDRESS_SECONDS = 10


class Route(NamedTuple):
    timeout: timedelta
    tls: ssl.SSLContext | None = None
    proxy: str | None = None
    proxy_authorization: str | None = None


class Connector:
    def __init__(self) -> None:
        self._lookups: dict[tuple[str, int | None], asyncio.Task[Any]] = {}

    async def connect(self, server: URL, route: Route) -> Connection:
        """Raises NotSent."""
        proxy, connection = URL(route.proxy) if route.proxy else None, None
        which_peer = " to the proxy" if proxy else ""
        try:
            async with asyncio.timeout(min(_CONNECT_SECONDS, route.timeout.total_seconds() / 2)):
                connection = await self._open(proxy or server, route)
                if proxy and server.scheme == "https":
                    which_peer = ""
                    await self._tunnel(connection, server, route)
                return connection
        except BaseException as error:
            if connection:
                connection.abort()
            if isinstance(error, OSError | NoAnswer):
                raise NotSent(_in_words(error, proxy or server, which_peer)) from None
            raise

    async def _open(self, peer: URL, route: Route) -> Connection:
        loop, lookup = asyncio.get_running_loop(), self._look_up(peer)
        addresses = lookup.result() if lookup.done() else await asyncio.shield(lookup)
        tls = self._tls_options(peer, route) if peer.scheme == "https" else {}
        if len(addresses) == 1 and addresses[0][0] == socket.AF_INET:
            return (await loop.create_connection(Connection, *addresses[0][4], **tls))[1]
        tries = len(addresses)
        while True:
            tries -= 1
            plain = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
            try:
                addresses = [each for each in addresses if each[4][:2] != plain.getpeername()[:2]]
                return (await loop.create_connection(Connection, sock=plain, **tls))[1]
            except BaseException as error:
                plain.close()
                # One address may accept connections and then fail the handshake, as a balancer with no server does.
                if not (tries and addresses and isinstance(error, OSError)):
                    raise

    def _look_up(self, peer: URL) -> "asyncio.Task[Any]":
        """Connections that open together share one lookup, and its answer is kept for a moment."""
        key, loop = (peer.raw_host or "", peer.port), asyncio.get_running_loop()

        def keep(lookup: "asyncio.Task[Any]") -> None:
            if lookup.cancelled() or lookup.exception():
                del self._lookups[key]
            else:
                loop.call_later(_ADDRESS_SECONDS, self._lookups.pop, key)

        if key not in self._lookups:
            self._lookups[key] = loop.create_task(loop.getaddrinfo(*key, type=socket.SOCK_STREAM))
            self._lookups[key].add_done_callback(keep)
        return self._lookups[key]

    async def _tunnel(self, connection: Connection, server: URL, route: Route) -> None:
        target = f"{server.host_subcomponent}:{server.port}"
        authorization = f"Proxy-Authorization: {route.proxy_authorization}\r\n" if route.proxy_authorization else ""
        if connection.error:
            raise connection.error
        request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: orchestrator\r\n{authorization}\r\n"
        reply = await connection.ask(request.encode(), wants_body=False)
        if reply.status >= 300:
            raise NotSent(f"no connection: the proxy answered HTTP {reply.status}", reply.status == 407)
        if connection.transport.is_closing():
            raise ConnectionResetError
        options = self._tls_options(server, route)
        transport = await asyncio.get_running_loop().start_tls(
            connection.transport, connection, options["ssl"], server_hostname=options["server_hostname"]
        )
        if not transport or transport.is_closing():
            raise ConnectionResetError
        connection.become_tunnel(transport)

    def _tls_options(self, peer: URL, route: Route) -> dict[str, Any]:
        return {"ssl": route.tls or self._usual_tls, "server_hostname": (peer.raw_host or "").rstrip(".")}

    @cached_property
    def _usual_tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context


def _in_words(error: Exception, peer: URL, which_peer: str) -> str:
    if isinstance(error, TimeoutError):
        return "no connection: the server did not accept one in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"no connection{which_peer}: its certificate is refused: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        return f"no connection{which_peer}: TLS failed: {getattr(error, 'reason', 'no handshake')}"
    if isinstance(error, socket.gaierror):
        return f"no connection{which_peer}: the name {peer.host} does not resolve"
    if isinstance(error, OSError) and error.errno:
        return f"no connection{which_peer}: {os.strerror(error.errno).lower()}"
    return ENDED_EARLY if isinstance(error, ConnectionResetError | NoAnswer) else f"no connection{which_peer}: refused"
