"""Commits outgoing messages together with the change that caused them."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import insert

from orchestrator.messaging.tables import outbox
from orchestrator.model.messages import Firing, Message
from orchestrator.store.tables import MESSAGE_COLUMNS
from orchestrator.store.transaction import Row, Topic, Transaction

_INSERT = insert(outbox)


def columns_of(message: Message) -> dict[str, object]:
    return {name: getattr(message, name) for name in MESSAGE_COLUMNS}


def message_in(row: Row) -> Message:
    return Message(**{name: getattr(row, name) for name in MESSAGE_COLUMNS})


def outgoing(message: Message, firing: Firing | None = None, expires_at: datetime | None = None) -> dict[str, object]:
    return columns_of(message) | {
        "size": len(message.body),
        "timer": firing.identifier if firing else None,
        "due_at": firing.due_at if firing else None,
        "expires_at": expires_at,
    }


def post(tx: Transaction, messages: Sequence[dict[str, object]]) -> None:
    if messages:
        tx.change_each(_INSERT, messages)
        tx.topics.add(Topic.OUTBOX)
