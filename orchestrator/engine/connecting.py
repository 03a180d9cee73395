"""Keeps a connection to RabbitMQ up for a loop that needs one."""

import asyncio
from collections.abc import Awaitable, Callable

from orchestrator.broker.address import Broker
from orchestrator.broker.connection import BrokerError, Connection, connect
from orchestrator.engine.node import Node, wait_for

_LONGEST_PAUSE = 5.0
_STABLE_SECONDS = 10.0


class Connecting:
    def __init__(self, node: Node, broker: Broker, purpose: str) -> None:
        self.has_tried = asyncio.Event()
        """Set once the loop is at work, or has found the broker away."""
        self.is_stopping = False
        self._stopped = asyncio.Event()
        self._node = node
        self._broker = broker
        self._subject = f"broker ({purpose})"

    def stop(self) -> None:
        self.is_stopping = True
        self._stopped.set()

    async def run(self, use: Callable[[Connection], Awaitable[None]]) -> None:
        node, pause = self._node, 0.0
        while not self.is_stopping:
            # Each lost connection counts against the messages that it held, so none is made while the store is away.
            await node.writer.write(lambda _: None)
            began = node.clock.monotonic()
            try:
                async with connect(self._broker) as connection:
                    node.set_trouble(self._subject, None)
                    await use(connection)
            except BrokerError as error:
                node.set_trouble(self._subject, f"{self._broker}: {error}")
                self.has_tried.set()
                pause = (
                    0.2 if node.clock.monotonic() - began > _STABLE_SECONDS else min(pause * 2 or 0.2, _LONGEST_PAUSE)
                )
                await wait_for(self._stopped, pause)
