"""Sending messages by hand."""

import asyncio
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.posting import outgoing, post
from orchestrator.model.messages import Message
from orchestrator.model.problems import Refusal
from orchestrator.store.audit import Actor, Subject, record_each
from orchestrator.store.database import Store
from orchestrator.store.records import live_record
from orchestrator.store.transaction import Transaction


class Publication(NamedTuple):
    actor: Actor
    message: Message


@dataclass(frozen=True)
class Published:
    queue: str
    message_id: str | None
    is_consumed: bool
    """Whether the daemon reads that queue."""


def with_ids(messages: Sequence[Message]) -> list[Message]:
    """An id lets a message be sent again after a fault without running twice."""
    if any(len((message.message_id or "").encode()) > 255 for message in messages):
        raise Refusal("nothing was sent: a message_id may have 255 bytes")
    return [message.but(message_id=message.message_id or str(uuid.uuid4())) for message in messages]


def live_request_queue(store: Store) -> str | None:
    with store.read() as tx:
        live = live_record(tx)
    return live.request_queue if live else None


def publish_to_store(store: Store, actor: Actor, messages: Sequence[Message]) -> bool:
    """Returns whether the daemon, as far as is known, reads their queues."""
    with store.write() as tx:
        _post(tx, [Publication(actor, message) for message in messages])
        live = live_record(tx)
    return live is None or all(message.queue in live.queues for message in messages)


def publish_each(tx: Transaction, revision: Revision, asked: Sequence[Publication]) -> list[Published]:
    """A message that names no queue goes to the request queue."""
    addressed = [Publication(actor, each.but(queue=each.queue or revision.request_queue)) for actor, each in asked]
    _post(tx, addressed)
    return [Published(each.queue, each.message_id, each.queue in revision.consumed_queues) for _, each in addressed]


def publish_to_broker(url: str, store: Store | None, actor: Actor, messages: Sequence[Message]) -> list[str | None]:
    """Returns for each message None, or why the broker refused it."""
    from orchestrator.messaging.rabbitmq.address import Broker
    from orchestrator.messaging.rabbitmq.connection import BrokerError, connect
    from orchestrator.messaging.rabbitmq.publisher import Publisher

    broker = Broker(url)

    async def send() -> list[str | None]:
        async with connect(broker) as connection:
            try:
                return await Publisher(connection).publish(messages)
            except BrokerError as error:
                raise Refusal(f"{broker} did not confirm the messages, so some may have been sent: {error}") from None

    try:
        refusals = asyncio.run(send())
    except BrokerError as error:
        raise Refusal(f"nothing was sent: cannot connect to {broker}: {error}") from None
    if store:
        with store.write() as tx:
            _record(tx, [Publication(actor, each) for each, why in zip(messages, refusals, strict=True) if why is None])
    return refusals


def _post(tx: Transaction, asked: Sequence[Publication]) -> None:
    post(tx, [outgoing(message.but(user=actor.user)) for actor, message in asked])
    _record(tx, asked)


def _record(tx: Transaction, sent: Sequence[Publication]) -> None:
    record_each(tx, "publish", [(actor, Subject(f"message {each.message_id} to {each.queue}")) for actor, each in sent])
