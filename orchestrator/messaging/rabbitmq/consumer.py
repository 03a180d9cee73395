"""Receives the messages of one queue. It has a channel of its own, since a refusal closes a channel."""

import asyncio
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Literal

from orchestrator.messaging.rabbitmq.connection import PRECONDITION_FAILED, AsyncChannel, BrokerError, Connection
from orchestrator.model.messages import Message, id_as_text, traceparent_in

PREFETCH = 1024
"""With half as many, a node that calls a fast server runs out of messages while it waits for the broker."""
_OFFSET = "x-stream-offset"

StreamStart = Literal["first"] | int | datetime


@dataclass
class Deliveries:
    messages: list[Message] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    """The offset of each message, if the queue is a stream."""
    size: int = 0
    last_tag: int = 0


class Consumer:
    def __init__(self, connection: Connection, channel: AsyncChannel, queue: str, on_change: asyncio.Event) -> None:
        self.id = uuid.uuid4().hex[:16]
        self.is_cancelled = False
        """The broker cancels the consumers of a queue that is deleted or moved."""
        self._backpressure = connection.backpressure
        self._channel = channel
        self._queue = queue
        self._on_change = on_change
        self._is_stream = False
        self._has_bad_headers = False
        self._waiting = Deliveries()
        channel.closed.add_done_callback(lambda _: on_change.set())
        channel.raw.add_on_cancel_callback(self._on_cancelled)
        channel.raw._on_deliver = partial(self._deliver, channel.raw._on_deliver)  # type: ignore[method-assign]

    async def begin(self, start: StreamStart | None, priority: int | None) -> None:
        self._is_stream = start is not None
        await self.confirm_alive()
        arguments = {_OFFSET: start} if self._is_stream else {"x-priority": priority} if priority else None
        consume = self._channel.raw.basic_consume
        await self._channel.call(consume, self._queue, self._on_message, consumer_tag=self.id, arguments=arguments)

    def take(self) -> Deliveries:
        self._channel.check()
        return self._empty()

    def acknowledge(self, deliveries: Deliveries) -> None:
        if not self._channel.raw.is_open:
            raise BrokerError("the channel was closed before its messages were acknowledged")
        self._channel.raw.basic_ack(deliveries.last_tag, multiple=True)

    async def confirm_alive(self) -> None:
        """A round trip, which proves that the broker has our acknowledgements and has requeued nothing of ours."""
        await self._channel.call(self._channel.raw.basic_qos, prefetch_count=PREFETCH)

    async def cancel(self) -> None:
        """Lets the prefetch fill, then cancels: pika requeues what arrives after a cancel, marked as redelivered."""
        seen = None
        while seen != self._waiting.last_tag:
            seen = self._waiting.last_tag
            await asyncio.sleep(0.03)
            await self.confirm_alive()
        if not self.is_cancelled:
            await self._channel.call(self._channel.raw.basic_cancel, self.id)

    def close(self) -> None:
        self._channel.close()
        self._empty()

    def _empty(self) -> Deliveries:
        taken, self._waiting = self._waiting, Deliveries()
        self._backpressure.count(-taken.size)
        return taken

    def _deliver(self, deliver: Callable[..., None], method: object, header: Any, body: bytes) -> None:
        """Delivers a message even if its headers cannot be decoded. By default pika would discard it."""
        self._has_bad_headers, header.decode_error = header.decode_error is not None, None
        deliver(method, header, body)

    def _on_message(self, _channel: object, method: Any, properties: Any, body: bytes) -> None:
        waiting, headers = self._waiting, properties.headers
        waiting.messages.append(
            Message(
                self._queue,
                body,
                _text(properties.content_type),
                _text(properties.message_id),
                _correlation_id(properties),
                _text(properties.reply_to),
                _text(properties.user_id),
                method.redelivered,
                traceparent=traceparent_in(headers.get("traceparent")) if headers else None,
                has_bad_headers=self._has_bad_headers,
            )
        )
        if self._is_stream and headers and _OFFSET in headers:
            waiting.offsets.append(int(headers[_OFFSET]))
        waiting.last_tag = method.delivery_tag
        waiting.size += len(body)
        self._backpressure.count(len(body))
        self._on_change.set()

    def _on_cancelled(self, _frame: object) -> None:
        self.is_cancelled = True
        self._on_change.set()


async def consume(
    connection: Connection, queue: str, start: StreamStart, on_change: asyncio.Event, priority: int | None = None
) -> Consumer:
    """Tries the queue as a stream, then as a plain queue. AMQP cannot ask which it is; only streams take offsets.

    While the consumer with the highest `priority` has room, the others of its queue get nothing.
    """

    async def begin(start: StreamStart | None) -> Consumer:
        consumer = Consumer(connection, await connection.channel(), queue, on_change)
        await consumer.begin(start, priority)
        return consumer

    try:
        return await begin(start)
    except BrokerError as error:
        if error.code != PRECONDITION_FAILED or _OFFSET not in str(error):
            raise
    return await begin(None)


def _text(value: str | bytes | None) -> str | None:
    return (value.decode(errors="backslashreplace") if isinstance(value, bytes) else value) or None


def _correlation_id(properties: Any) -> str | None:
    """The correlation id for the result. It falls back on the exact `message_id` if the store cannot keep that."""
    if properties.correlation_id:
        return id_as_text(properties.correlation_id)
    if properties.reply_to and properties.message_id:
        text = id_as_text(properties.message_id)
        return None if text == properties.message_id else text
    return None
