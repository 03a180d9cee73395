"""Receives messages from a changing set of queues, on one channel."""

import asyncio
from collections.abc import Set
from functools import partial
from typing import Any

from orchestrator.broker.connection import BrokerError, Connection, Line
from orchestrator.model.messages import Message

PREFETCH = 512


class Consumer:
    def __init__(self, connection: Connection, line: Line, on_change: asyncio.Event) -> None:
        self._connection = connection
        self._line = line
        self._on_change = on_change
        self._tags: dict[str, str] = {}
        self._received: list[Message] = []
        self._last_tag = 0
        line.closed.add_done_callback(lambda _: on_change.set())
        line.channel.add_on_cancel_callback(self._on_cancelled)

    async def follow(self, queues: Set[str]) -> dict[str, str]:
        """Consumes these queues and no others. Returns those that the broker refused, with its reason."""
        await self.confirm_alive()
        for queue in self._tags.keys() - queues:
            if tag := self._tags.pop(queue, None):
                await self._line.call(self._line.channel.basic_cancel, tag)
        refused = {}
        for queue in sorted(queues - self._tags.keys()):
            try:
                await self._connection.ensure_queue(queue)
            except BrokerError as error:
                self._line.check()
                refused[queue] = str(error)
                continue
            on_message = partial(self._on_message, queue)
            frame = await self._line.call(self._line.channel.basic_consume, queue, on_message)
            self._tags[queue] = frame.method.consumer_tag
        return refused

    def take(self) -> tuple[list[Message], int]:
        """What has arrived, and the tag that acknowledges all of it."""
        self._line.check()
        received, self._received = self._received, []
        return received, self._last_tag

    def acknowledge(self, tag: int) -> None:
        if not self._line.channel.is_open:
            raise BrokerError("the connection was lost before its messages were acknowledged")
        self._line.channel.basic_ack(tag, multiple=True)

    async def confirm_alive(self) -> None:
        """A round trip: the broker has seen every acknowledgement so far, and has given nothing of ours to others."""
        await self._line.call(self._line.channel.basic_qos, prefetch_count=PREFETCH)

    def _on_message(self, queue: str, _channel: object, method: Any, properties: Any, body: bytes) -> None:
        self._received.append(
            Message(
                queue,
                body,
                _text(properties.content_type),
                _text(properties.message_id),
                _text(properties.correlation_id),
                _text(properties.reply_to),
                _text(properties.user_id),
                method.redelivered,
            )
        )
        self._last_tag = method.delivery_tag
        self._on_change.set()

    def _on_cancelled(self, frame: Any) -> None:
        # The queue was deleted or moved. The next `follow` declares it again.
        self._tags = {queue: tag for queue, tag in self._tags.items() if tag != frame.method.consumer_tag}


def _text(value: str | bytes | None) -> str | None:
    return (value.decode(errors="backslashreplace") if isinstance(value, bytes) else value) or None
