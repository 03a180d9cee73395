"""Publishes messages, and says which of them RabbitMQ has safely taken."""

import asyncio
from collections.abc import Sequence
from typing import Any, cast

from pika import BasicProperties, DeliveryMode
from pika.exceptions import AMQPError
from pika.spec import Basic

from orchestrator.messaging.rabbitmq.connection import AsyncChannel, BrokerError, Connection
from orchestrator.model.messages import Message, id_as_bytes

NO_SUCH_QUEUE = "the queue does not exist"
DIRECT_REPLY = "amq.rabbitmq.reply-to"


class Publisher:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._channel: AsyncChannel | None = None
        self._declared: set[str] = set()
        self._last_tag = 0
        self._unconfirmed: dict[int, int] = {}
        self._returned: set[tuple[str, str | None]] = set()
        self._refusals: list[str | None] = []
        self._settled: asyncio.Future[None] | None = None

    async def declare(self, queue: str) -> None:
        if queue not in self._declared:
            await self._connection.ensure_queue(queue)
            self._declared.add(queue)

    async def publish(self, messages: Sequence[Message]) -> list[str | None]:
        """For each message, None if the broker took it, or else why not. After a BrokerError nothing is known."""
        undeclared = {}
        for queue in {message.queue for message in messages if not message.is_result}:
            try:
                await self.declare(queue)
            except BrokerError as error:
                self._connection.check()
                undeclared[queue] = str(error)
        channel = await self._open_channel()
        self._settled = asyncio.get_running_loop().create_future()
        self._refusals, self._returned = [undeclared.get(message.queue) for message in messages], set()
        for position, message in enumerate(messages):
            if message.queue not in undeclared:
                self._send(channel, message, position)
        if self._unconfirmed:
            await channel.until(self._settled)
        return [
            NO_SUCH_QUEUE if (message.queue, message.message_id) in self._returned else refusal
            for message, refusal in zip(messages, self._refusals, strict=True)
        ]

    async def _open_channel(self) -> AsyncChannel:
        if self._channel is None or self._channel.closed.done():
            self._last_tag, self._unconfirmed = 0, {}
            self._channel = await self._connection.channel()
            self._channel.raw.add_on_return_callback(self._on_return)
            await self._channel.call(self._channel.raw.confirm_delivery, self._on_confirm)
        self._channel.check()
        return self._channel

    def _send(self, channel: AsyncChannel, message: Message, position: int) -> None:
        properties = BasicProperties(
            content_type=message.content_type,
            delivery_mode=DeliveryMode.Persistent,
            message_id=message.message_id,
            correlation_id=cast(str, id_as_bytes(message.correlation_id)) if message.correlation_id else None,
            reply_to=message.reply_to,
            headers={"traceparent": message.traceparent} if message.traceparent else None,
        )
        # The broker returns a direct reply as unroutable even when it has delivered it.
        is_mandatory = not message.queue.startswith(DIRECT_REPLY)
        try:
            channel.raw.basic_publish("", message.queue, message.body, properties, is_mandatory)
        except AMQPError as error:
            raise BrokerError(error) from None
        self._last_tag += 1
        self._unconfirmed[self._last_tag] = position

    def _on_return(self, _channel: object, method: Any, properties: Any, _body: bytes) -> None:
        # The broker also confirms an unroutable message, after it has returned it.
        self._declared.discard(method.routing_key)
        self._returned.add((method.routing_key, properties.message_id))

    def _on_confirm(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        for tag in [tag for tag in self._unconfirmed if tag <= last] if frame.method.multiple else [last]:
            position = self._unconfirmed.pop(tag, None)
            if position is not None and isinstance(frame.method, Basic.Nack):
                self._refusals[position] = "the broker refused the message; the queue may be full"
        if not self._unconfirmed and self._settled and not self._settled.done():
            self._settled.set_result(None)
