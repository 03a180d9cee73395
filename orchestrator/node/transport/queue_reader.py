"""Reads one queue of RabbitMQ: commit, then acknowledge, then work.

A quorum queue drops a message that has been delivered too often. So whatever goes wrong on our side, a reader keeps its
channel and the messages that it holds.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import cache, partial

import structlog

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import read_message
from orchestrator.messaging.intake import Reader, accept
from orchestrator.messaging.rabbitmq.connection import BrokerError
from orchestrator.messaging.rabbitmq.consumer import Consumer, Deliveries, StreamStart
from orchestrator.messaging.receipts import Fence, accept_deliveries
from orchestrator.messaging.rejections import reject
from orchestrator.messaging.streams import StreamPosition, find_position, take_unread
from orchestrator.model.messages import GROUP_BYTES, Message
from orchestrator.model.problems import Refusal
from orchestrator.node.halving import write_in_halves
from orchestrator.node.node import Node, wait_for
from orchestrator.store.nodes import is_alive
from orchestrator.store.transaction import Transaction

_AGAIN_SECONDS = 0.5
_IDLE_SECONDS = 60
_IDLE_STREAM_SECONDS = 2
_LAGGING_SECONDS = 5

log = structlog.get_logger()


class QueueReader:
    def __init__(self, node: Node, queue: str) -> None:
        self.changed = asyncio.Event()
        self.is_stopping = False
        self._node = node
        self._queue = queue
        self._fence = Fence(-1)
        self._position: StreamPosition | None = None
        self._has_met_a_gap = False
        self._read_as = node.id

    @property
    def _is_position_outdated(self) -> bool:
        """Whether the position is stale: after a gap, or once the store has lost commits and the node has a new id."""
        return self._has_met_a_gap or bool(self._position and self._read_as != self._node.id)

    def stop(self) -> None:
        self.is_stopping = True
        self.changed.set()

    async def read(self, consume: Callable[[StreamStart], Awaitable[Consumer]]) -> None:
        """Reads the queue until the reader is stopped, or until the queue must be consumed afresh."""
        self._fence = Fence(await self._node.writer.write(lambda tx: tx.redeliveries))
        self._position, self._has_met_a_gap, self._read_as = None, False, self._node.id
        consumer = await consume("first")
        try:
            while not (self.is_stopping or consumer.is_cancelled):
                deliveries = consumer.take()
                if deliveries.offsets and not self._position:
                    head = partial(find_position, head=deliveries.messages[0], offset=deliveries.offsets[0])
                    position = self._position = await self._node.writer.write(head)
                    consumer.close()
                    consumer = await consume(position.start)
                    if position.last_read is not None:
                        await self._pass_over(consumer, position.last_read)
                elif deliveries.messages:
                    await self._take(consumer, deliveries)
                else:
                    await wait_for(self.changed, _IDLE_STREAM_SECONDS if self._position else _IDLE_SECONDS)
                if self._is_position_outdated:
                    return
            await consumer.cancel()
            if (last := consumer.take()).messages and not last.offsets:
                await self._take(consumer, last)
            await consumer.confirm_alive()
        finally:
            consumer.close()

    async def _pass_over(self, consumer: Consumer, last_read: int) -> None:
        """Waits for the offset that was read last. A stream that lacks it is a new one, or a lagging replica."""
        node, subject, began = self._node, f"queue {self._queue}", self._node.clock.monotonic()
        while not (self.is_stopping or consumer.is_cancelled or self._is_position_outdated):
            if (deliveries := consumer.take()).messages:
                await self._take(consumer, deliveries)
                if deliveries.offsets[-1] >= last_read:
                    break
                continue
            if node.clock.monotonic() - began >= _LAGGING_SECONDS:
                way_out = "if it was deleted and declared again, declare it under a new name instead"
                node.set_problem(subject, f"the stream lacks offset {last_read}, which was read from it; {way_out}")
            await wait_for(self.changed, _LAGGING_SECONDS)
        node.set_problem(subject, None)

    async def _take(self, consumer: Consumer, deliveries: Deliveries) -> None:
        def chosen(positions: Sequence[int]) -> tuple[Sequence[Message], Sequence[int]]:
            span = slice(positions[0], positions[-1] + 1)
            return deliveries.messages[span], deliveries.offsets[span]

        async def give_up(position: int, error: Exception) -> None:
            log.exception("message.not_handled")
            await self._reject(*chosen([position]), f"an internal error: {error!r:.300}")

        for group in _groups_of(deliveries.messages):
            await write_in_halves(group, lambda some: self._commit(consumer, *chosen(some)), give_up, (BrokerError,))
        consumer.acknowledge(deliveries)

    async def _commit(self, consumer: Consumer, messages: Sequence[Message], offsets: Sequence[int]) -> None:
        # If another node has written meanwhile, the work is run again, and then while it holds the lock.
        read = cache(read_message) if self._node.store.backend.is_remote else read_message
        write = partial(self._accept, consumer=consumer.id, messages=messages, offsets=offsets, read=read)
        while not ((fence := await self._node.write(write)) and fence.was_passed):
            if not fence:
                await asyncio.sleep(_AGAIN_SECONDS)
            await consumer.confirm_alive()
            self._fence = fence or self._fence
        self._fence = fence

    def _accept(
        self,
        tx: Transaction,
        revision: Revision,
        consumer: str,
        messages: Sequence[Message],
        offsets: Sequence[int],
        read: Reader,
    ) -> Fence | None:
        """Stores the messages. Returns None while this node counts as dead and has not yet rejoined."""
        if not is_alive(tx, self._node.id):
            return None
        if not offsets:
            return accept_deliveries(tx, revision, consumer, self._fence, messages, read)
        accept(tx, revision, self._unread(tx, messages, offsets), read=read)
        return Fence(self._fence.redeliveries, was_passed=True)

    def _unread(self, tx: Transaction, messages: Sequence[Message], offsets: Sequence[int]) -> Sequence[Message]:
        if not (offsets and self._position):
            return messages
        if self._read_as != self._node.id:
            return []
        unread, is_outdated = take_unread(tx, self._position, messages, offsets)
        self._has_met_a_gap |= is_outdated
        return unread

    async def _reject(self, messages: Sequence[Message], offsets: Sequence[int], reason: str) -> None:
        node, subject = self._node, f"queue {self._queue}"
        while True:
            try:
                await node.write(
                    lambda tx, _: [reject(tx, each, reason) for each in self._unread(tx, messages, offsets)]
                )
                return node.set_problem(subject, None)
            except Refusal:
                raise
            except Exception as error:
                node.set_problem(subject, f"a message cannot be stored: {error!r:.300}")
                await asyncio.sleep(_AGAIN_SECONDS)


def _groups_of(messages: Sequence[Message]) -> Iterator[range]:
    """Yields the positions of the messages for each commit."""
    start = size = 0
    for end, message in enumerate(messages, 1):
        size += len(message.body)
        if size >= GROUP_BYTES or end == len(messages):
            yield range(start, end)
            start, size = end, 0
