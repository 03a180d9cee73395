"""Messages on their way out. With RabbitMQ a relay publishes them; without it, this table is the queue."""

from collections.abc import Callable, Collection

from sqlalchemy import bindparam, delete, select, update

from orchestrator.messaging.posting import message_in
from orchestrator.messaging.tables import outbox
from orchestrator.model.messages import GROUP_BYTES, Message
from orchestrator.store.queries import among, distinct_values
from orchestrator.store.transaction import Transaction

PORTION = 512
_MOST_BYTES = 16 * 1024 * 1024

_IS_FREE = outbox.c.owner.is_(None)
_QUEUES = distinct_values(outbox.c.queue)
_OLDEST = (
    select(outbox.c.id, outbox.c.size)
    .where(outbox.c.queue == bindparam("queue"), _IS_FREE)
    .order_by(outbox.c.id)
    .limit(bindparam("most"))
)
_CONTENT = select(outbox).where(among(outbox.c.id)).order_by(outbox.c.id)
_SET_OWNER = update(outbox).where(among(outbox.c.id))
_RELEASE = update(outbox).where(outbox.c.owner == bindparam("node")).values(owner=None)
_REMOVE = delete(outbox).where(among(outbox.c.id))


def waiting_queues(tx: Transaction) -> list[str]:
    return [row.value for row in tx.rows(_QUEUES)]


def oldest(
    tx: Transaction, is_wanted: Callable[[str], bool], most: int = PORTION, first: Collection[str] = ()
) -> dict[int, Message]:
    """A share from each queue, so that a long one holds up no other. The queues in `first` are served first."""
    queues = sorted(filter(is_wanted, waiting_queues(tx)), key=lambda queue: queue not in first)[:most]
    chosen, size = [], 0
    for queue in queues:
        limit = min(size + GROUP_BYTES / len(queues), _MOST_BYTES)
        for row in tx.rows(_OLDEST, queue=queue, most=most // len(queues)):
            if size < limit:
                chosen.append(row.id)
                size += row.size
    return messages_numbered(tx, chosen)


def messages_numbered(tx: Transaction, ids: Collection[int]) -> dict[int, Message]:
    return {row.id: message_in(row) for row in tx.rows_among(_CONTENT, ids)}


def reserve(tx: Transaction, ids: Collection[int], node: str) -> None:
    tx.change_among(_SET_OWNER, ids, owner=node)


def release(tx: Transaction, node: str) -> None:
    tx.change(_RELEASE, node=node)


def remove(tx: Transaction, ids: Collection[int]) -> None:
    tx.change_among(_REMOVE, ids)
