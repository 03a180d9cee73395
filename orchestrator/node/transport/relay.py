"""Publishes the outbox to RabbitMQ. A message leaves the store only once the broker has confirmed it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

import structlog

from orchestrator.compiler.revision import Revision
from orchestrator.messaging import outbox
from orchestrator.messaging.intake import accept_from_outbox
from orchestrator.messaging.rabbitmq.address import Broker
from orchestrator.messaging.rabbitmq.connection import (
    ACCESS_REFUSED,
    CONNECTION_FORCED,
    PRECONDITION_FAILED,
    BrokerError,
    Connection,
)
from orchestrator.messaging.rabbitmq.publisher import DIRECT_REPLY, NO_SUCH_QUEUE, Publisher
from orchestrator.messaging.rejections import reject
from orchestrator.model.messages import Message
from orchestrator.node.node import Node, wait_for
from orchestrator.node.transport.connecting import Connecting
from orchestrator.runs.pauses import RESTORED
from orchestrator.store.nodes import is_alive
from orchestrator.store.transaction import Topic, Transaction
from orchestrator.timers.lost_firings import note_sent_firings

_REST_SECONDS = 2.0
_LONG_REST_SECONDS = 30.0
_LARGE = 64 * 1024
_LOOK_SECONDS = 10.0
_MOST_FAILURES = 3

log = structlog.get_logger()


class Relay:
    """The relay has its own connection, because an alarm in the broker blocks every connection that publishes."""

    def __init__(self, node: Node, broker: Broker) -> None:
        self.connecting = Connecting(node, broker, "publishing")
        self._looked_at = float("-inf")
        self._node = node
        self._posted = node.listen(Topic.OUTBOX)
        self._resting_until: dict[str, float] = {}
        self._largest_taken = 0
        self._failures: Counter[int] = Counter()
        """For each message that was in flight when the broker refused something: how often it has failed alone."""

    def stop(self) -> None:
        self.connecting.stop()
        self._posted.set()

    async def run(self) -> None:
        await self.connecting.run(self._relay_for_all)

    async def _relay_for_all(self, connection: Connection) -> None:
        with self._node.writer.acting_for_all_on(Topic.OUTBOX):
            await self._relay(connection)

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
            await self._review_queues(connection)
            owner = node.id
            if messages := await node.look(partial(self._reserve, owner=owner)):
                await self._publish(publisher, messages, owner)
                if not connection.is_open:
                    return
            elif self.connecting.is_stopping:
                return
            else:
                await wait_for(self._posted, 1 if self._resting_until else 5)

    async def _declare(self, connection: Connection, publisher: Publisher) -> None:
        """Declares the queues early, so that other programs can attach to them before the first firing."""
        for queue in await self._node.look(lambda _, revision: revision.external_queues | {revision.request_queue}):
            try:
                await publisher.declare(queue)
            except BrokerError:
                connection.check()  # A refusal is reported once it holds up a message.

    async def _review_queues(self, connection: Connection) -> None:
        node = self._node
        unread: dict[str, int] = {}
        if node.clock.monotonic() - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at = node.clock.monotonic()
        for queue in await node.look(lambda _, revision: revision.external_queues):
            try:
                messages, consumers = await connection.ensure_queue(queue)
                unread |= {queue: messages} if messages and not consumers else {}
            except BrokerError:
                connection.check()
        node.tell(unread=unread)
        # A message that could not be published may have expired since, or another node may have published it.
        for queue in self._resting_until.keys() - await node.writer.look(outbox.waiting_queues):
            self._rest(queue, None)

    def _reserve(self, tx: Transaction, revision: Revision, owner: str) -> dict[int, Message]:
        if RESTORED in tx.pauses:
            # A restored store publishes nothing. Messages for our own queues become runs, which an operator can cancel.
            if own := outbox.oldest(tx, revision.consumed_queues.__contains__):
                accept_from_outbox(tx, revision, own)
                tx.topics.add(Topic.OUTBOX)
            return {}
        now = self._node.clock.monotonic()
        messages = outbox.oldest(
            tx, lambda queue: self._resting_until.get(queue, now) <= now, first=revision.timer_queues
        )
        if not messages or not is_alive(tx, owner):
            return {}
        outbox.reserve(tx, messages, owner)
        return messages

    async def _publish(self, publisher: Publisher, messages: dict[int, Message], owner: str) -> None:
        taken: dict[int, Message] = {}
        set_aside: dict[int, tuple[Message, str]] = {}
        settle = partial(_settle, taken=taken, set_aside=set_aside, owner=owner)
        try:
            for portion in self._portions(messages):
                try:
                    taken |= self._taken(portion, await publisher.publish(list(portion.values())))
                except BrokerError as error:
                    set_aside |= self._refused(portion, error)
                    break
        except Exception:
            await self._node.write(settle)
            raise
        await self._node.write(settle)
        for number in (*taken, *set_aside):
            self._failures.pop(number, None)
        for message, _ in set_aside.values():
            self._rest(message.queue, None)

    def _portions(self, messages: dict[int, Message]) -> Iterator[dict[int, Message]]:
        """Splits messages into batches. A refusal names no message, so one that may be refused is sent alone."""
        usual: dict[int, Message] = {}
        direct_replies: dict[str, dict[int, Message]] = {}
        # Results go last, so that a series of refused results delays no firing.
        for number, message in sorted(messages.items(), key=lambda each: each[1].is_result):
            if number in self._failures or len(message.body) > self._largest_taken:
                if usual:
                    yield usual
                usual = {}
                yield {number: message}
            elif message.queue.startswith(DIRECT_REPLY):
                direct_replies.setdefault(message.queue, {})[number] = message
            else:
                usual[number] = message
        yield from filter(None, (usual, *direct_replies.values()))

    def _taken(self, portion: dict[int, Message], refusals: list[str | None]) -> dict[int, Message]:
        taken, by_queue = {}, dict[str, str | None]()
        for (number, message), refusal in zip(portion.items(), refusals, strict=True):
            if message.is_result and refusal == NO_SUCH_QUEUE:
                # The requester has gone, and so has its reply queue. The run's history has the result.
                log.warning("result.dropped", queue=message.queue, cause=NO_SUCH_QUEUE)
                refusal = None
            if not refusal:
                taken[number], self._largest_taken = message, max(self._largest_taken, len(message.body))
            by_queue[message.queue] = refusal or by_queue.get(message.queue)
        for queue, refusal in by_queue.items():
            self._rest(queue, refusal)
        return taken

    def _refused(self, portion: dict[int, Message], error: BrokerError) -> dict[int, tuple[Message, str]]:
        """The messages to set aside. An error that is not about a message is raised again."""
        if error.code in (None, CONNECTION_FORCED, ACCESS_REFUSED):
            # A proxy may drop the connection because of a large message, which must not stop the other queues.
            for message in portion.values():
                if len(message.body) > max(self._largest_taken, _LARGE) and not error.code:
                    self._rest(
                        message.queue, f"the connection is lost over a large message: {error}", _LONG_REST_SECONDS
                    )
            raise error
        number, message = next(iter(portion.items()))
        if len(portion) > 1:
            self._failures.update(dict.fromkeys(portion, 0))
            return {}
        self._failures[number] += 1
        is_certain = error.code == PRECONDITION_FAILED or message.queue.startswith(DIRECT_REPLY)
        if is_certain or self._failures[number] >= _MOST_FAILURES:
            return {number: (message, f"the broker refused to take it from us: {error}")}
        self._rest(message.queue, str(error))
        return {}

    def _rest(self, queue: str, cause: str | None, seconds: float = _REST_SECONDS) -> None:
        self._node.set_problem(f"publishing to {queue}", cause)
        if cause:
            self._resting_until[queue] = self._node.clock.monotonic() + seconds
        else:
            self._resting_until.pop(queue, None)


def _settle(
    tx: Transaction,
    revision: Revision,
    taken: Mapping[int, Message],
    set_aside: Mapping[int, tuple[Message, str]],
    owner: str,
) -> None:
    note_sent_firings(tx, revision, taken.values())
    for message, reason in set_aside.values():
        reject(tx, message, reason, is_outgoing=True)
    outbox.remove(tx, [*taken, *set_aside])
    outbox.release(tx, owner)
