"""Messages on their way out. With RabbitMQ a relay publishes them; without it, this table is the queue."""

from collections.abc import Callable, Collection, Sequence

from sqlalchemy import bindparam, delete, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.posting import message_in
from orchestrator.model.messages import Firing, Message
from orchestrator.runs.idempotency import find_keys, firing_key
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among, distinct_values
from orchestrator.store.tables import outbox
from orchestrator.store.transaction import Row, Transaction
from orchestrator.timers.missed import drop_firings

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


_UNSENT_FIRINGS = delete(outbox).where(_IS_FREE).returning(outbox.c.timer, outbox.c.due_at)
_WITHDRAW_OF_TIMERS = _UNSENT_FIRINGS.where(among(outbox.c.timer))
_WITHDRAW_EXPIRED = _UNSENT_FIRINGS.where(outbox.c.expires_at < bindparam("now", type_=Instant))


def waiting_queues(tx: Transaction) -> list[str]:
    return [row.value for row in tx.rows(_QUEUES)]


def oldest(
    tx: Transaction, is_wanted: Callable[[str], bool], most: int = PORTION, first: Collection[str] = ()
) -> dict[int, Message]:
    """A share from each queue, so that a long one holds up no other. The queues in `first` are served first."""
    queues = sorted(filter(is_wanted, waiting_queues(tx)), key=lambda queue: queue not in first)[:most]
    chosen, size = [], 0
    for queue in queues:
        for row in tx.rows(_OLDEST, queue=queue, most=most // len(queues)):
            if size < _MOST_BYTES:
                chosen.append(row.id)
                size += row.size
    return {row.id: message_in(row) for row in tx.rows_among(_CONTENT, chosen)}


def reserve(tx: Transaction, ids: Collection[int], node: str) -> None:
    tx.change_among(_SET_OWNER, ids, owner=node)


def release(tx: Transaction, node: str) -> None:
    tx.change(_RELEASE, node=node)


def remove(tx: Transaction, ids: Collection[int]) -> None:
    tx.change_among(_REMOVE, ids)


def withdraw_firings(tx: Transaction, revision: Revision, timers: Collection[str]) -> None:
    _count_withdrawn(tx, revision, tx.rows_among(_WITHDRAW_OF_TIMERS, timers))


def withdraw_expired(tx: Transaction, revision: Revision) -> None:
    _count_withdrawn(tx, revision, tx.rows(_WITHDRAW_EXPIRED, now=tx.now))


def _count_withdrawn(tx: Transaction, revision: Revision, rows: Sequence[Row]) -> None:
    firings = {firing_key(firing): firing for firing in (Firing(row.timer, row.due_at) for row in rows)}
    # One that a relay sent just before it died may already have its run.
    received = {key for key, row in find_keys(tx, firings).items() if row.run_id is not None}
    dropped = [firing for key, firing in firings.items() if key not in received]
    drop_firings(tx, revision, dropped, "nothing took them in time; the broker was down, or nobody read their queue")
