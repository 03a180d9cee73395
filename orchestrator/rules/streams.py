"""A RabbitMQ stream keeps its messages and gives each to every node, so the store says how far it has been read."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, insert, select, update

from orchestrator.model.alarms import Alarm
from orchestrator.model.messages import Message
from orchestrator.rules.incidents import Incident, report
from orchestrator.rules.keys import digest_of
from orchestrator.store.tables import stream_offsets
from orchestrator.store.transaction import Transaction

_THIS = stream_offsets.c.queue == bindparam("name")
_FIND = select(stream_offsets).where(_THIS)
_CHANGE = update(stream_offsets).where(_THIS)


@dataclass(frozen=True)
class Position:
    head_digest: bytes
    """Of the stream's oldest message."""
    start: int | datetime


def find_position(tx: Transaction, head: Message, offset: int) -> Position:
    """Where reading goes on, given the oldest message that the stream has."""
    queue, digest = head.queue, digest_of(f"{offset} {head.message_id}\0".encode() + head.body)
    stored = tx.first(_FIND, name=queue)
    if stored is None:
        tx.change(insert(stream_offsets), queue=queue, head_offset=offset, head_digest=digest)
        return Position(digest, offset)
    if stored.head_digest not in (None, digest) and offset <= stored.head_offset:
        tx.note("queue.replaced", logging.WARNING, queue=queue, cause="the stream was deleted and declared again")
        tx.change(_CHANGE, name=queue, head_offset=offset, head_digest=digest, last_offset=None, read_until=None)
        return Position(digest, offset)
    tx.change(_CHANGE, name=queue, head_offset=offset, head_digest=digest)
    if stored.last_offset is None:
        return Position(digest, stored.read_until or offset)
    if offset > stored.last_offset + 1:
        reason = f"the stream dropped the offsets {stored.last_offset + 1} to {offset - 1} before they were read"
        tx.note("queue.truncated", logging.ERROR, queue=queue, cause=reason)
        report(tx, [Incident(Alarm.UNHEALTHY, f"queue {queue}", reason)])
        tx.change(_CHANGE, name=queue, last_offset=offset - 1)
    return Position(digest, max(offset, stored.last_offset + 1))


def take_unread(
    tx: Transaction, position: Position, messages: Sequence[Message], offsets: Sequence[int]
) -> list[Message] | None:
    """Those that no node has taken yet. None if another node has found that the stream's head has changed."""
    queue = messages[0].queue
    stored = tx.first(_FIND, name=queue)
    if stored is None or stored.head_digest != position.head_digest:
        return None
    last = -1 if stored.last_offset is None else stored.last_offset
    if offsets[-1] > last:
        tx.change(_CHANGE, name=queue, last_offset=offsets[-1])
    return [message for message, offset in zip(messages, offsets, strict=True) if offset > last]
