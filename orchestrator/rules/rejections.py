"""A message that cannot be used is kept whole, with the reason."""

import logging

from sqlalchemy import insert

from orchestrator.model.messages import Message
from orchestrator.store.tables import MESSAGE_COLUMNS, rejections
from orchestrator.store.transaction import Row, Transaction

_INSERT = insert(rejections).returning(rejections.c.id)


def reject(tx: Transaction, message: Message, reason: str, parent_id: int | None = None) -> int:
    number = tx.scalar(_INSERT, **columns_of(message), received_at=tx.now, reason=reason, parent_id=parent_id)
    tx.note("message.rejected", logging.WARNING, rejection=number, queue=message.queue, reason=reason)
    return int(number)


def columns_of(message: Message) -> dict[str, object]:
    return {name: getattr(message, name) for name in MESSAGE_COLUMNS}


def message_in(row: Row) -> Message:
    return Message(**{name: getattr(row, name) for name in MESSAGE_COLUMNS})
