"""Keeps a redelivered message that has no id from running twice."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, delete, func, insert, select

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import read_message
from orchestrator.messaging.intake import Reader, accept
from orchestrator.messaging.tables import receipts
from orchestrator.model.messages import Message
from orchestrator.runs.idempotency import digest_of
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction

# A broker that crashes forgets acknowledgements by the ten thousand, however long ago they were made.
_ALWAYS_KEPT = 100_000
_PORTION = 20_000

_INSERT = insert(receipts)
_OF_OTHERS = select(receipts).where(among(receipts.c.fingerprint), receipts.c.connection != bindparam("own"))
_USE_UP = delete(receipts).where(among(receipts.c.id))
_LATEST = select(func.max(receipts.c.id))
_OLDEST = select(func.min(receipts.c.id))
_FORGET = delete(receipts).where(receipts.c.id <= bindparam("through"))


@dataclass(frozen=True)
class Fence:
    """Counts the redeliveries that any consumer has taken.

    One of them may be a message that this consumer still holds, if the broker has given up on it unnoticed.
    So a consumer that has not shown itself alive since the last redelivery may not commit a message without an id.
    """

    redeliveries: int
    was_passed: bool = False


def accept_deliveries(
    tx: Transaction,
    revision: Revision,
    connection: str,
    fence: Fence,
    messages: Sequence[Message],
    read: Reader = read_message,
) -> Fence:
    nameless = {
        position: digest_of(f"{message.queue}\0".encode() + message.body)
        for position, message in enumerate(messages)
        if not message.message_id
    }
    if nameless and fence.redeliveries != tx.redeliveries:
        return Fence(tx.redeliveries)
    redelivered = {position: print_ for position, print_ in nameless.items() if messages[position].redelivered}
    kept_as = accept(tx, revision, messages, _match_originals(tx, connection, redelivered), read)
    rows = [
        {"connection": connection, "fingerprint": each, "kept_as": kept_as[place]} for place, each in nameless.items()
    ]
    tx.change_each(_INSERT, rows)
    tx.redeliveries += len(redelivered)
    return Fence(fence.redeliveries + len(redelivered), was_passed=True)


def _match_originals(tx: Transaction, connection: str, redelivered: dict[int, bytes]) -> dict[int, str]:
    candidates: dict[bytes, deque[Row]] = defaultdict(deque)
    for receipt in tx.rows_among(_OF_OTHERS, set(redelivered.values()), own=connection):
        candidates[receipt.fingerprint].append(receipt)
    matched = {position: candidates[each].pop() for position, each in redelivered.items() if candidates[each]}
    tx.change_among(_USE_UP, [receipt.id for receipt in matched.values()])
    return {position: receipt.kept_as for position, receipt in matched.items()}


def latest_receipt(tx: Transaction) -> int:
    return tx.scalar(_LATEST) or 0


def forget_receipts(tx: Transaction, old_through: int) -> None:
    """Forgets a portion of those that are both old and not among the latest."""
    oldest = tx.scalar(_OLDEST) or 0
    tx.change(_FORGET, through=min(old_through, latest_receipt(tx) - _ALWAYS_KEPT, oldest + _PORTION))
