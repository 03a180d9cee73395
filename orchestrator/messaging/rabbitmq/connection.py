"""One connection to RabbitMQ, with pika's callbacks turned into things to await."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, cast

from pika.adapters.asyncio_connection import AsyncioConnection
from pika.channel import Channel
from pika.exceptions import AMQPError, ChannelClosedByBroker, ConnectionClosedByBroker, NoFreeChannels

from orchestrator.messaging.rabbitmq.address import Broker
from orchestrator.messaging.rabbitmq.backpressure import Backpressure
from orchestrator.model.problems import Refusal

CONNECTION_FORCED, ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED = 320, 403, 404, 406
_SLOW_SECONDS = 5


class BrokerError(Refusal):
    def __init__(self, cause: BaseException | str) -> None:
        self.code = cause.reply_code if isinstance(cause, ChannelClosedByBroker | ConnectionClosedByBroker) else None
        super().__init__(cause if isinstance(cause, str) else _describe(cause))


def _describe(error: BaseException) -> str:
    """The text of the innermost cause. pika wraps a cause in several layers, most of them without a text."""
    inner = getattr(error, "exception", None) or next(iter(getattr(error, "exceptions", error.args)), None)
    return _describe(inner) if isinstance(inner, BaseException) else str(error) or type(error).__name__


class AsyncChannel:
    """A channel. Whatever waits on it fails when it closes."""

    def __init__(self, connection: "Connection", pika: AsyncioConnection) -> None:
        loop = asyncio.get_running_loop()
        self._connection = connection
        self.opened: asyncio.Future[Any] = loop.create_future()
        self.closed: asyncio.Future[BrokerError] = loop.create_future()
        self.raw: Channel = pika.channel(on_open_callback=self.opened.set_result)
        self.raw.add_on_close_callback(lambda _, cause: self.fail(BrokerError(cause)))

    def close(self) -> None:
        with suppress(AMQPError):
            self.raw.close()

    def fail(self, error: BrokerError) -> None:
        if not self.closed.done():
            self.closed.set_result(error)

    def check(self) -> None:
        if self.closed.done():
            raise self.closed.result()

    async def until(self, answer: asyncio.Future[Any]) -> Any:
        with self._connection.awaiting_answer():
            await asyncio.wait([answer, self.closed], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            self.check()
        return answer.result()

    async def call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self.check()
        answer = asyncio.get_running_loop().create_future()
        try:
            method(*arguments, callback=answer.set_result, **options)
        except AMQPError as error:
            raise BrokerError(error) from None
        return await self.until(answer)


class Connection:
    def __init__(self, broker: Broker) -> None:
        loop = asyncio.get_running_loop()
        self._opened: asyncio.Future[Any] = loop.create_future()
        self._closed: asyncio.Future[BrokerError] = loop.create_future()
        self.backpressure = Backpressure()
        self._broker = broker
        self._alarm: str | None = None
        self._awaited_since: list[float] = []
        try:
            self._parameters = broker.parameters()
        except Refusal as refusal:
            raise BrokerError(str(refusal)) from None
        callbacks = self._opened.set_result, self._on_closed, self._on_closed
        self._pika = AsyncioConnection(self._parameters, *callbacks, custom_ioloop=cast(Any, self.backpressure))
        self._pika.add_on_connection_blocked_callback(self._on_alarm)
        self._pika.add_on_connection_unblocked_callback(self._on_alarm)

    async def __aenter__(self) -> "Connection":
        try:
            await asyncio.wait([self._opened, self._closed], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self.__aexit__()
            raise
        if self._closed.done():
            self._broker.has_failed(self._parameters)
        self.check()
        return self

    async def __aexit__(self, *_: object) -> None:
        with self.backpressure.kept_reading():
            with suppress(AMQPError):
                self._pika.close()
            await asyncio.wait([self._closed], timeout=2)

    @property
    def is_open(self) -> bool:
        return self._pika.is_open

    def check(self) -> None:
        if self._closed.done():
            raise self._closed.result()

    def why_stalled(self) -> str | None:
        """Why no messages pass although the connection is open, or None if it is not stalled."""
        if self._alarm:
            return f"it takes no messages because of an alarm: {self._alarm}"
        is_slow = self._awaited_since and asyncio.get_running_loop().time() - self._awaited_since[0] > _SLOW_SECONDS
        return f"it has not answered for more than {_SLOW_SECONDS} s" if is_slow else None

    @contextmanager
    def awaiting_answer(self) -> Iterator[None]:
        self._awaited_since.append(since := asyncio.get_running_loop().time())
        try:
            with self.backpressure.kept_reading():
                yield
        finally:
            self._awaited_since.remove(since)

    def on_close(self, callback: Callable[[], None]) -> None:
        self._closed.add_done_callback(lambda _: callback())

    async def channel(self) -> AsyncChannel:
        try:
            channel = AsyncChannel(self, self._pika)
        except NoFreeChannels:
            raise BrokerError("the connection has no free channel; raise the broker's channel_max") from None
        except AMQPError as error:
            raise BrokerError(error) from None
        await channel.until(channel.opened)
        return channel

    async def count(self, queue: str) -> tuple[int, int]:
        """Counts the queue's messages and consumers."""
        return await self._declare(queue, passive=True)

    async def ensure_queue(self, name: str) -> tuple[int, int]:
        """Declares the queue unless it exists, and counts its messages and consumers."""
        try:
            return await self.count(name)
        except BrokerError as error:
            if error.code != NOT_FOUND:
                raise
        return await self._declare(name, durable=True, arguments=self._broker.queue_arguments)

    async def _declare(self, name: str, **options: Any) -> tuple[int, int]:
        # A refusal closes its channel, so each declaration has its own.
        channel = await self.channel()
        frame = await channel.call(channel.raw.queue_declare, name, **options)
        channel.close()
        return frame.method.message_count, frame.method.consumer_count

    def _on_alarm(self, _: object, frame: Any) -> None:
        self._alarm = getattr(frame.method, "reason", None)

    def _on_closed(self, _: object, cause: BaseException) -> None:
        if not self._closed.done():
            self._closed.set_result(BrokerError(cause))


@asynccontextmanager
async def connect(broker: Broker) -> AsyncIterator[Connection]:
    """Connects to the first of the broker's hosts that answers."""
    async with AsyncExitStack() as stack:
        for left in reversed(range(broker.host_count)):
            try:
                connection = await stack.enter_async_context(Connection(broker))
                break
            except BrokerError:
                if not left:
                    raise
        yield connection
