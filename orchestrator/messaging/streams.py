"""A RabbitMQ stream keeps its messages and gives each to every node, so the store says how far it has been read.

AMQP gives a stream no identity. One that was deleted and declared again is recognised by its oldest message, and by
the last one that was read.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, insert, select, update

from orchestrator.messaging.rejections import reject
from orchestrator.messaging.tables import stream_offsets
from orchestrator.model.messages import Message
from orchestrator.runs.idempotency import digest_of
from orchestrator.store.transaction import Transaction

# RabbitMQ takes one offset for itself at the start of each segment.
_USUAL_STEP = 2

_THIS = stream_offsets.c.queue == bindparam("name")
_FIND = select(stream_offsets).where(_THIS)
_CHANGE = update(stream_offsets).where(_THIS)
_BEGIN_AGAIN = _CHANGE.values(
    generation=stream_offsets.c.generation + 1, last_offset=None, last_digest=None, read_until=None, head_digest=None
)


@dataclass(frozen=True)
class StreamPosition:
    generation: int
    start: int | datetime
    last_read: int | None = None
    """The offset of the last message that was read, if the stream still reaches back to it."""


def find_position(tx: Transaction, head: Message, offset: int) -> StreamPosition:
    """Where reading goes on, given the oldest message that the stream has."""
    queue, digest = head.queue, _digest(head, offset)
    stored = tx.first(_FIND, name=queue)
    if stored is None:
        tx.change(insert(stream_offsets), queue=queue, generation=0)
        return find_position(tx, head, offset)
    if stored.head_digest not in (None, digest) and offset <= stored.head_offset:
        _begin_again(tx, queue)
        return find_position(tx, head, offset)
    tx.change(_CHANGE, name=queue, head_offset=offset, head_digest=digest)
    if stored.last_offset is None and stored.read_until:
        return StreamPosition(stored.generation, stored.read_until)
    last = -1 if stored.last_offset is None else stored.last_offset
    if offset > last + _USUAL_STEP:
        dropped = f"the stream dropped the offsets {last + 1} to {offset - 1} before they were read"
        tx.note("queue.truncated", logging.ERROR, queue=queue, cause=dropped)
        reject(tx, Message(queue, b""), f"{dropped}; have them published again, and raise the stream's retention")
        tx.change(_CHANGE, name=queue, last_offset=offset - 1, last_digest=None)
    return StreamPosition(stored.generation, max(offset, last), last if offset <= last else None)


def take_unread(
    tx: Transaction, position: StreamPosition, messages: Sequence[Message], offsets: Sequence[int]
) -> tuple[list[Message], bool]:
    """Returns the messages that no node has taken yet, and whether the position has to be found again."""
    queue, unread, is_outdated = messages[0].queue, list[Message](), False
    stored = tx.first(_FIND, name=queue)
    if stored is None or stored.generation != position.generation:
        return [], True
    last = stored.last_offset
    for message, offset in zip(messages, offsets, strict=True):
        if offset == stored.last_offset and stored.last_digest not in (None, _digest(message, offset)):
            _begin_again(tx, queue)
            return [], True
        # Other readers may take offsets too, so only the stream's head shows whether messages are missing in a gap.
        if is_outdated := last not in (None, position.last_read) and offset > last + _USUAL_STEP:
            break
        if last is None or offset > last:
            unread.append(message.but(place_in_stream=f"{stored.generation} {offset}"))
            last = offset
    if unread:
        tx.change(_CHANGE, name=queue, last_offset=last, last_digest=_digest(unread[-1], last))
    return unread, is_outdated


def _begin_again(tx: Transaction, queue: str) -> None:
    tx.note("queue.replaced", logging.WARNING, queue=queue, cause="the stream was deleted and declared again")
    tx.change(_BEGIN_AGAIN, name=queue)


def _digest(message: Message, offset: int) -> bytes:
    return digest_of(f"{offset} {message.message_id}\0".encode() + message.body)
