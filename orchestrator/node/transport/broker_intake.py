"""Intake from RabbitMQ. Each queue has a reader of its own, so that one which cannot be read holds up no other."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import structlog

from orchestrator.messaging.rabbitmq.address import Broker
from orchestrator.messaging.rabbitmq.connection import CONNECTION_FORCED, NOT_FOUND, BrokerError, Connection, connect
from orchestrator.messaging.rabbitmq.consumer import Consumer, StreamStart, consume
from orchestrator.messaging.receipts import forget_receipts, latest_receipt
from orchestrator.model.problems import Refusal
from orchestrator.node.node import Node, wait_for
from orchestrator.node.transport.connecting import Connecting
from orchestrator.node.transport.queue_reader import QueueReader
from orchestrator.node.transport.queues import REVIEW_SECONDS, Queues
from orchestrator.reloading.applying import forget_queue
from orchestrator.store.transaction import Topic
from orchestrator.timers.lost_firings import RETURN_WITHIN, recover_lost_firings

# After this long, the broker has redelivered every message that a lost connection held.
_RECEIPT_SECONDS = 600.0

log = structlog.get_logger()


class BrokerIntake:
    def __init__(self, node: Node, broker: Broker) -> None:
        self.connecting = Connecting(node, broker, "consuming")
        self._node = node
        self._broker = broker
        self._changed = node.listen(Topic.REVISION)
        self._apart: set[str] = set()

    def stop(self) -> None:
        self.connecting.stop()
        self._changed.set()

    async def run(self) -> None:
        await self.connecting.run(self._consume)

    async def _consume(self, connection: Connection) -> None:
        session = _Session(self._node, self._broker, connection, self._apart)
        connection.on_close(self._changed.set)
        self._node.tell(has_left_broker=False)
        try:
            while not self.connecting.is_stopping:
                connection.check()
                await session.review()
                if not self.connecting.has_tried.is_set():
                    await session.until_each_is_tried()
                    self.connecting.has_tried.set()
                await wait_for(self._changed, REVIEW_SECONDS)
            await session.finish()
        finally:
            self._node.tell(has_left_broker=True)
            await session.close()


@dataclass
class _Reading:
    reader: QueueReader
    has_tried: asyncio.Event = field(default_factory=asyncio.Event)
    is_consuming: bool = False
    task: asyncio.Task[None] = field(init=False)


class _Session:
    """The readers of one connection."""

    def __init__(self, node: Node, broker: Broker, connection: Connection, apart: set[str]) -> None:
        """Each queue in `apart` gets its own connection, because consuming it failed on the shared connection."""
        self._node = node
        self._broker = broker
        self._connection = connection
        self._apart = apart
        self._queues = Queues(node, are_shared=True)
        self._readings: dict[str, _Reading] = {}
        self._one_at_a_time = asyncio.Lock()
        self._began = node.clock.monotonic()
        self._mark: tuple[int, float] | None = None
        self._old_through = 0

    async def review(self) -> None:
        node = self._node
        try:
            await self._queues.review()
            self._follow()
            await self._age_receipts()
            # Messages that waited in a queue while nobody read it get time to arrive before firings count as lost.
            if node.clock.monotonic() - self._began >= RETURN_WITHIN.total_seconds():
                await node.look(recover_lost_firings)
        except Refusal:
            raise
        except Exception as error:
            log.exception("node.loop_failed", loop="BrokerIntake")
            node.set_problem("BrokerIntake", f"an internal error, {type(error).__name__}; the log has more")
        else:
            node.set_problem("BrokerIntake", None)
        # Opening a channel is a liveness check: a silent broker is noticed only when it must answer.
        # A busy one needs none, and its answer would come behind a whole prefetch of messages, however large.
        if not self._connection.backpressure.has_been_busy():
            (await self._connection.channel()).close()

    async def until_each_is_tried(self) -> None:
        for reading in list(self._readings.values()):
            await reading.has_tried.wait()

    async def finish(self) -> None:
        for reading in self._readings.values():
            reading.reader.stop()
        await asyncio.gather(*(reading.task for reading in self._readings.values()))

    async def close(self) -> None:
        for reading in self._readings.values():
            reading.task.cancel()
        await asyncio.gather(*(reading.task for reading in self._readings.values()), return_exceptions=True)

    def _follow(self) -> None:
        wanted = self._queues.wanted
        for queue, reading in list(self._readings.items()):
            if reading.task.done():
                self._readings.pop(queue).task.result()
            elif queue not in wanted:
                reading.reader.stop()
        for queue in sorted(wanted - self._readings.keys()):
            reading = self._readings[queue] = _Reading(QueueReader(self._node, queue))
            reading.task = asyncio.create_task(self._keep_reading(queue, reading))
        for subject in self._node.report.troubles:
            if subject.startswith("queue ") and subject.removeprefix("queue ") not in wanted:
                self._node.set_problem(subject, None)

    async def _keep_reading(self, queue: str, reading: _Reading) -> None:
        shared, reader = self._connection, reading.reader
        while not reader.is_stopping and shared.is_open:
            try:
                async with connect(self._broker) if queue in self._apart else nullcontext(shared) as connection:
                    await reader.read(partial(self._consume, connection, queue, reading))
            except BrokerError as error:
                if error.code == NOT_FOUND and queue in self._queues.retired:
                    await self._node.writer.write(partial(forget_queue, name=queue))
                elif shared.is_open:
                    self._node.set_problem(f"queue {queue}", f"it cannot be read: {error}")
                reading.is_consuming = False
                reading.has_tried.set()
                reader.changed.clear()
                await wait_for(reader.changed, 0 if reader.is_stopping else REVIEW_SECONDS)
        reading.has_tried.set()

    async def _consume(self, connection: Connection, queue: str, reading: _Reading, start: StreamStart) -> Consumer:
        # Consumers start one at a time, so that we know which queue made the broker close the connection.
        async with self._one_at_a_time if connection is self._connection else nullcontext():
            connection.check()
            try:
                await (connection.count if queue in self._queues.retired else connection.ensure_queue)(queue)
                consumer = await consume(
                    connection, queue, start, reading.reader.changed, self._queues.priority_for(queue)
                )
            except BrokerError as error:
                has_no_free_channel = connection.is_open and not error.code
                if has_no_free_channel or (not connection.is_open and error.code not in (None, CONNECTION_FORCED)):
                    self._apart.add(queue)
                raise
        self._node.set_problem(f"queue {queue}", None)
        reading.is_consuming = True
        reading.has_tried.set()
        return consumer

    async def _age_receipts(self) -> None:
        now = self._node.clock.monotonic()
        if (
            self._queues.is_full
            or self._queues.stands_by
            or not all(reading.is_consuming for reading in self._readings.values())
        ):
            self._mark = None  # A queue that is not read may still hold messages to deliver again.
            return
        if self._mark is None or now - self._mark[1] >= _RECEIPT_SECONDS:
            self._old_through = self._mark[0] if self._mark else 0
            self._mark = await self._node.writer.look(latest_receipt), now
        if self._old_through:
            await self._node.writer.write(partial(forget_receipts, old_through=self._old_through))
