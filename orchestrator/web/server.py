"""Runs the HTTP server on the node's own event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import structlog
import uvicorn

from orchestrator.compiler.catalog import Catalog
from orchestrator.messaging.publishing import publish_each
from orchestrator.node.heartbeat import Lease
from orchestrator.node.node import Node
from orchestrator.node.reloader import Reloader
from orchestrator.operations.starting import MOST_GROUPS, start_all, start_each
from orchestrator.store.transaction import Topic, Transaction
from orchestrator.web.connection import HEAD_SECONDS, Connection
from orchestrator.web.front import Front
from orchestrator.web.listener import Listener
from orchestrator.web.services import Services
from orchestrator.web.writer_calls import WriterCalls

log = structlog.get_logger()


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
        WriterCalls(node, start_each, most_in_a_commit=MOST_GROUPS),
        WriterCalls(
            node, lambda tx, revision, calls: [start_all(tx, revision, each) for each in calls], most_in_a_commit=1
        ),
        WriterCalls(node, publish_each),
        reload,
    )
    front = Front(services, lambda: node.report.is_ready and lease.is_held and not node.writer.outage)
    # uvicorn would log each malformed request, which anyone can send. Our own errors are logged where they happen.
    logging.getLogger("uvicorn").setLevel(logging.CRITICAL + 1)
    config = uvicorn.Config(
        front,
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=HEAD_SECONDS,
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
