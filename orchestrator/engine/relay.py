"""Publishes the outbox to RabbitMQ. A message leaves the store only once the broker has confirmed it."""

from collections.abc import Collection
from functools import partial

import structlog

from orchestrator.broker.address import Broker
from orchestrator.broker.connection import BrokerError, Connection
from orchestrator.broker.publisher import NO_SUCH_QUEUE, Publisher
from orchestrator.engine.connecting import Connecting
from orchestrator.engine.node import Node, wait_for
from orchestrator.model.messages import Message
from orchestrator.revision.revision import Revision
from orchestrator.rules import outbox
from orchestrator.rules.intake import accept_from_outbox
from orchestrator.rules.nodes import is_alive
from orchestrator.rules.pauses import RESTORED
from orchestrator.store.transaction import Topic, Transaction

_REST_SECONDS = 2.0
_LOOK_SECONDS = 10.0

log = structlog.get_logger()


class Relay:
    """It has its own connection, because an alarm in the broker blocks every connection that publishes."""

    def __init__(self, node: Node, broker: Broker) -> None:
        self.connecting = Connecting(node, broker, "publishing")
        self._looked_at = float("-inf")
        self._node = node
        self._posted = node.listen(Topic.OUTBOX)
        self._resting_until: dict[str, float] = {}

    def stop(self) -> None:
        self.connecting.stop()
        self._posted.set()

    async def run(self) -> None:
        await self.connecting.run(self._relay)

    async def _relay(self, connection: Connection) -> None:
        node, publisher = self._node, Publisher(connection)
        declared_for = None
        connection.on_close(self._posted.set)
        while True:
            connection.check()
            if declared_for != node.revision_id:
                declared_for = node.revision_id
                await self._declare(connection, publisher)
                self.connecting.has_tried.set()
            await self._look_for_readers(connection)
            owner = node.id
            if messages := await node.write(partial(self._reserve, owner=owner)):
                await self._publish(publisher, messages, owner)
            elif self.connecting.is_stopping:
                return
            else:
                await wait_for(self._posted, 1 if self._resting_until else 5)

    async def _declare(self, connection: Connection, publisher: Publisher) -> None:
        """Other programs may attach to their queues before the first firing."""
        for queue in await self._node.write(lambda _, revision: revision.external_queues | {revision.request_queue}):
            try:
                await publisher.declare(queue)
            except BrokerError as error:
                connection.check()
                self._node.set_trouble(f"publishing to {queue}", str(error))

    async def _look_for_readers(self, connection: Connection) -> None:
        node = self._node
        unread: dict[str, int] = {}
        if node.clock.monotonic() - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at = node.clock.monotonic()
        for queue in await node.write(lambda _, revision: revision.external_queues):
            try:
                messages, consumers = await connection.ensure_queue(queue)
                unread |= {queue: messages} if messages and not consumers else {}
            except BrokerError:
                connection.check()
        node.tell(unread=unread)

    def _reserve(self, tx: Transaction, revision: Revision, owner: str) -> dict[int, Message]:
        if RESTORED in tx.pauses:
            # Nothing leaves a backup. What is meant for ourselves becomes runs, which a person can see and cancel.
            if accept_from_outbox(tx, revision, revision.consumed_queues):
                tx.topics.add(Topic.OUTBOX)
            return {}
        now = self._node.clock.monotonic()
        messages = outbox.oldest(tx, lambda queue: self._resting_until.get(queue, now) <= now)
        if not messages or not is_alive(tx, owner):
            return {}
        outbox.reserve(tx, messages, owner)
        return messages

    async def _publish(self, publisher: Publisher, messages: dict[int, Message], owner: str) -> None:
        try:
            refusals = dict(zip(messages, await publisher.publish(list(messages.values())), strict=True))
        except Exception:
            await self._node.writer.write(partial(_settle, taken=(), owner=owner))
            raise
        for number, message in messages.items():
            if message.is_result and refusals[number] == NO_SUCH_QUEUE:
                # Whoever asked has gone, with its queue. The run's history has the result.
                log.warning("result.dropped", queue=message.queue, cause=NO_SUCH_QUEUE)
                refusals[number] = None
        taken = [number for number, refusal in refusals.items() if refusal is None]
        await self._node.writer.write(partial(_settle, taken=taken, owner=owner))
        by_queue = {messages[number].queue: None for number in taken}
        for queue, refusal in (by_queue | {messages[n].queue: why for n, why in refusals.items() if why}).items():
            self._node.set_trouble(f"publishing to {queue}", refusal)
            if refusal:
                self._resting_until[queue] = self._node.clock.monotonic() + _REST_SECONDS
            else:
                self._resting_until.pop(queue, None)


def _settle(tx: Transaction, taken: Collection[int], owner: str) -> None:
    outbox.remove(tx, taken)
    outbox.release(tx, owner)
