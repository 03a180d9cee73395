"""Keeps a connection to RabbitMQ open for a loop, and reports a problem while it is down or stalled."""

import asyncio
from collections.abc import Awaitable, Callable

from orchestrator.messaging.rabbitmq.address import Broker
from orchestrator.messaging.rabbitmq.connection import BrokerError, Connection, connect
from orchestrator.model.backoff import backoff
from orchestrator.node.node import Node, wait_for

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0
_STABLE_SECONDS = 10.0
_LOOK_SECONDS = 1.0


class Connecting:
    def __init__(self, node: Node, broker: Broker, purpose: str) -> None:
        self.has_tried = asyncio.Event()
        """Set once the loop is running, or has found the broker unreachable."""
        self.is_stopping = False
        self._stopped = asyncio.Event()
        self._node = node
        self._broker = broker
        self._subject = f"broker ({purpose})"

    def stop(self) -> None:
        self.is_stopping = True
        self._stopped.set()

    async def run(self, use: Callable[[Connection], Awaitable[None]]) -> None:
        """Calls `use` with a connection until stopped. If `use` returns, it gets a new connection at once."""
        node, failures = self._node, 0
        while not self.is_stopping:
            # Wait for the store first: each lost connection counts towards the delivery limit of the messages it held.
            await node.writer.write(lambda _: None)
            began = node.clock.monotonic()
            try:
                async with connect(self._broker) as connection:
                    watching = asyncio.create_task(self._watch(connection))
                    try:
                        await use(connection)
                    finally:
                        watching.cancel()
            except BrokerError as error:
                self._report(str(error))
                self.has_tried.set()
                failures = 1 if node.clock.monotonic() - began > _STABLE_SECONDS else failures + 1
                await wait_for(self._stopped, backoff(failures, _FIRST_PAUSE, _LONGEST_PAUSE))

    async def _watch(self, connection: Connection) -> None:
        """Reports stalls. A problem is cleared only once the connection has lasted a moment, or it would flicker."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            self._report(connection.why_stalled())

    def _report(self, cause: str | None) -> None:
        self._node.set_problem(self._subject, cause and f"{self._broker}: {cause}")
