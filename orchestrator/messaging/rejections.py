"""A message that cannot be used is kept whole, with the reason."""

import logging
from collections.abc import Sequence

from sqlalchemy import insert

from orchestrator.messaging.posting import columns_of
from orchestrator.messaging.results import send_rejection
from orchestrator.model.alarms import Alarm, Incident
from orchestrator.model.messages import Message
from orchestrator.runs.incidents import report
from orchestrator.runs.run import Run
from orchestrator.store.tables import rejections
from orchestrator.store.transaction import Transaction

_INSERT = insert(rejections).returning(rejections.c.id)


def reject(
    tx: Transaction, message: Message, reason: str, parent: Run | None = None, *, is_outgoing: bool = False
) -> int:
    return reject_each(tx, [(message, reason)], parent, is_outgoing=is_outgoing)[0]


def reject_each(
    tx: Transaction, refused: Sequence[tuple[Message, str]], parent: Run | None = None, *, is_outgoing: bool = False
) -> list[int]:
    """Each message comes with its reason. Returns the numbers of the rejections."""
    about = {"received_at": tx.now, "parent_id": parent and parent.id, "is_outgoing": is_outgoing}
    rows = tx.first_of_each(_INSERT, [columns_of(message) | about | {"reason": why} for message, why in refused])
    incidents = []
    for (message, reason), (number,) in zip(refused, rows, strict=True):
        tx.note("message.rejected", logging.WARNING, rejection=number, queue=message.queue, reason=reason)
        incidents.append(Incident(Alarm.REJECTED, f"message {number}", reason, f"rejections/{number}"))
        send_rejection(tx, message, number, reason)
    report(tx, () if parent and parent.is_alert else incidents)
    return [row.id for row in rows]
