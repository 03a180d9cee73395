"""A message that cannot be used is kept whole, with the reason."""

import logging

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
    about = {"received_at": tx.now, "reason": reason, "parent_id": parent and parent.id, "is_outgoing": is_outgoing}
    number = int(tx.scalar(_INSERT, **columns_of(message), **about))
    tx.note("message.rejected", logging.WARNING, rejection=number, queue=message.queue, reason=reason)
    if not (parent and parent.is_alert):
        report(tx, [Incident(Alarm.REJECTED, f"message {number}", reason, f"rejections/{number}")])
    send_rejection(tx, message, number, reason)
    return number
