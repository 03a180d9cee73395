"""Receives messages from a changing set of queues, on one channel."""

import asyncio
from collections.abc import Iterator, Set
from contextlib import contextmanager
from functools import partial
from typing import Any

from pika.exceptions import AMQPError

from orchestrator.broker.connection import BrokerError, Connection, Line
from orchestrator.model.messages import Message, traceparent_in

PREFETCH = 512
_MOST_BYTES_WAITING = 4 * 1024 * 1024


class Consumer:
    def __init__(self, connection: Connection, line: Line, on_change: asyncio.Event) -> None:
        self._connection = connection
        self._line = line
        self._on_change = on_change
        self._tags: dict[str, str] = {}
        self._received: list[Message] = []
        self._bytes = 0
        self._last_tag = 0
        self._awaits_broker = False
        line.closed.add_done_callback(lambda _: on_change.set())
        line.channel.add_on_cancel_callback(self._on_cancelled)

    async def follow(self, queues: Set[str]) -> dict[str, str]:
        """Consumes these queues and no others. Returns those that the broker refused, with its reason."""
        if leaving := self._tags.keys() - queues:
            await self._until_still()
        refused, joining = {}, sorted(queues - self._tags.keys())
        for queue in leaving:
            if tag := self._tags.pop(queue, None):
                with self._asking():
                    await self._line.call(self._line.channel.basic_cancel, tag)
        for queue in joining:
            try:
                await self.depth_of(queue)
            except BrokerError as error:
                self._line.check()
                refused[queue] = str(error)
        try:
            for queue in (queue for queue in joining if queue not in refused):
                self._tags[queue] = self._line.channel.basic_consume(queue, partial(self._on_message, queue))
        except AMQPError as error:
            raise BrokerError(error) from None
        return refused

    async def depth_of(self, queue: str) -> int:
        with self._asking():
            return (await self._connection.ensure_queue(queue))[0]

    def take(self) -> tuple[list[Message], int]:
        """What has arrived, and the tag that acknowledges all of it."""
        self._line.check()
        received, self._received, self._bytes = self._received, [], 0
        self._connection.valve.open()
        return received, self._last_tag

    def acknowledge(self, tag: int) -> None:
        if not self._line.channel.is_open:
            raise BrokerError("the connection was lost before its messages were acknowledged")
        self._line.channel.basic_ack(tag, multiple=True)

    async def confirm_alive(self) -> None:
        """A round trip: the broker has seen every acknowledgement so far, and has given nothing of ours to others."""
        with self._asking():
            await self._line.call(self._line.channel.basic_qos, prefetch_count=PREFETCH)

    async def _until_still(self) -> None:
        """pika hands back what arrives after a cancel, marked as redelivered. So the prefetch is let fill first."""
        seen = None
        while seen != self._last_tag:
            seen = self._last_tag
            await asyncio.sleep(0.03)
            await self.confirm_alive()

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """The answer comes behind whatever the broker has already sent."""
        self._awaits_broker = True
        self._connection.valve.open()
        try:
            yield
        finally:
            self._awaits_broker = False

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
                traceparent=traceparent_in(properties.headers.get("traceparent")) if properties.headers else None,
            )
        )
        self._last_tag = method.delivery_tag
        self._bytes += len(body)
        if self._bytes > _MOST_BYTES_WAITING and not self._awaits_broker:
            self._connection.valve.shut()
        self._on_change.set()

    def _on_cancelled(self, frame: Any) -> None:
        # The queue was deleted or moved. The next `follow` declares it again.
        self._tags = {queue: tag for queue, tag in self._tags.items() if tag != frame.method.consumer_tag}
        self._on_change.set()


def _text(value: str | bytes | None) -> str | None:
    return (value.decode(errors="backslashreplace") if isinstance(value, bytes) else value) or None
