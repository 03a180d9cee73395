"""Intake from RabbitMQ: commit, then acknowledge, then work."""

import uuid
from collections.abc import Sequence
from functools import partial

import structlog

from orchestrator.broker.address import Broker
from orchestrator.broker.connection import BrokerError, Connection
from orchestrator.broker.consumer import Consumer
from orchestrator.engine.connecting import Connecting
from orchestrator.engine.node import Node, wait_for
from orchestrator.engine.queues import Queues
from orchestrator.model.messages import Message
from orchestrator.revision.revision import Revision
from orchestrator.rules.nodes import is_alive
from orchestrator.rules.receipts import Fence, accept_deliveries, forget_receipts, latest_receipt
from orchestrator.rules.rejections import reject
from orchestrator.store.transaction import Topic, Transaction

# By then, whatever a lost connection held has been delivered again.
_RECEIPT_SECONDS = 600.0

log = structlog.get_logger()


class BrokerIntake:
    def __init__(self, node: Node, broker: Broker) -> None:
        self.connecting = Connecting(node, broker, "consuming")
        self._node = node
        self._stirred = node.listen(Topic.REVISION)

    def stop(self) -> None:
        self.connecting.stop()
        self._stirred.set()

    async def run(self) -> None:
        await self.connecting.run(self._consume)

    async def _consume(self, connection: Connection) -> None:
        session = _Session(self._node, Consumer(connection, await connection.line(), self._stirred))
        await session.open()
        self.connecting.has_tried.set()
        while not self.connecting.is_stopping:
            await session.review()
            if not await session.take():
                await wait_for(self._stirred, 5)
        await session.close()


class _Session:
    """One connection's consuming. Delivery tags and receipts belong to it alone."""

    def __init__(self, node: Node, consumer: Consumer) -> None:
        self._node = node
        self._owner = node.id
        self._id = uuid.uuid4().hex[:16]
        self._consumer = consumer
        self._queues = Queues(node)
        self._fence = Fence(-1)
        self._mark: tuple[int, float] | None = None
        self._old_through = 0

    async def open(self) -> None:
        self._fence = Fence(await self._node.writer.write(lambda tx: tx.redeliveries))
        await self._consumer.confirm_alive()
        await self.review()

    async def review(self) -> None:
        if not self._queues.is_due_for_review:
            return
        await self._queues.review(self._consumer.depth_of)
        refused = await self._consumer.follow(self._queues.wanted)
        troubled = (name.removeprefix("queue ") for name in self._node.report.troubles if name.startswith("queue "))
        for queue in {*troubled, *refused}:
            self._node.set_trouble(f"queue {queue}", refused.get(queue))
        if self._queues.is_full or refused:
            self._mark = None
        else:
            await self._age_receipts()

    async def take(self) -> bool:
        messages, tag = self._consumer.take()
        if messages:
            await self._commit(messages)
            self._consumer.acknowledge(tag)
        return bool(messages)

    async def close(self) -> None:
        await self._consumer.follow(frozenset())
        await self.take()
        await self._consumer.confirm_alive()

    async def _commit(self, messages: Sequence[Message]) -> None:
        try:
            while not (fence := await self._node.write(partial(self._accept, messages=messages))).was_passed:
                await self._consumer.confirm_alive()
                self._fence = fence
            self._fence = fence
        except BrokerError:
            raise
        except Exception as error:
            # Halving finds the message that broke its portion, so that it holds up no other.
            if len(messages) > 1:
                await self._commit(messages[: len(messages) // 2])
                await self._commit(messages[len(messages) // 2 :])
                return
            log.exception("message.not_handled")
            reason = f"an internal error: {error!r:.300}"
            await self._node.write(lambda tx, _: reject(tx, messages[0], reason))

    def _accept(self, tx: Transaction, revision: Revision, messages: Sequence[Message]) -> Fence:
        if not is_alive(tx, self._owner):
            raise BrokerError("this node was declared dead, so its connection may commit nothing more")
        return accept_deliveries(tx, revision, self._id, self._fence, messages)

    async def _age_receipts(self) -> None:
        now = self._node.clock.monotonic()
        if self._mark is None or now - self._mark[1] >= _RECEIPT_SECONDS:
            self._old_through = self._mark[0] if self._mark else 0
            self._mark = await self._node.writer.write(latest_receipt), now
        if self._old_through:
            await self._node.writer.write(partial(forget_receipts, old_through=self._old_through))
