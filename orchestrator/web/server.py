"""Runs the HTTP server on the node's own event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import structlog
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from orchestrator.compiler.catalog import Catalog
from orchestrator.node.heartbeat import Lease
from orchestrator.node.node import Node
from orchestrator.node.reloader import Reloader
from orchestrator.store.transaction import Topic, Transaction
from orchestrator.web.front import Front
from orchestrator.web.listener import Listener
from orchestrator.web.services import Services
from orchestrator.web.starts import Starts

CONNECTION_LIMIT = 256
_HEAD_SECONDS = 20

log = structlog.get_logger()


class _Connection(H11Protocol):
    """A connection that is closed when idle or slow, so that clients cannot use up the jobs' file descriptors."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > CONNECTION_LIMIT:
            idle = (each for each in self.connections if isinstance(each, _Connection) and each._is_idle())
            next((each for each in idle if each is not self), self).transport.abort()
        self._watch()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._deadline:
            self._deadline.cancel()

    def _is_idle(self) -> bool:
        return not self.transport.is_closing() and (self.cycle is None or self.cycle.response_complete)

    def _watch(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(_HEAD_SECONDS, self._end_if_idle)

    def _end_if_idle(self) -> None:
        if self._is_idle():
            self.transport.abort()


@asynccontextmanager
async def serving(listener: Listener, node: Node, lease: Lease, reloader: Reloader) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()

    def committed(tx: Transaction) -> None:
        node.writer.hear(tuple(Topic))
        loop.call_soon_threadsafe(node.take_note, tx.events)

    reload = partial(loop.call_soon_threadsafe, reloader.watcher.force)
    services = Services(
        node.store.telling(committed),
        Catalog(node.catalog),
        reloader.file,
        reloader.trial.compile,
        node.counters,
        Starts(node),
        reload,
    )
    front = Front(services, lambda: node.report.is_ready and lease.is_held and not node.writer.outage)
    # uvicorn would log each malformed request, which anyone can send. Our own errors are logged where they happen.
    logging.getLogger("uvicorn").setLevel(logging.CRITICAL + 1)
    config = uvicorn.Config(
        front,
        http=_Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_HEAD_SECONDS,
        timeout_graceful_shutdown=3,
    )
    config.load()
    config.ssl = listener.tls
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    # `server.serve` is not used, because it would take over the signal handlers.
    await server.startup([listener.socket])
    node.tell(url=listener.url)
    log.info("http.listening", url=listener.url)
    try:
        yield
    finally:
        await server.shutdown([listener.socket])
        front.close()
