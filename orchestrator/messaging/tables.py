"""The tables of messages. Rejections are in the store's own tables, since run trees count them."""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, Table, Text

from orchestrator.store.columns import Id, Instant
from orchestrator.store.tables import message_columns, metadata, partial_index

outbox = Table(
    "outbox",
    metadata,
    Column("id", Id, primary_key=True),
    Column("owner", Text),
    Column("timer", Text),
    Column("due_at", Instant),
    Column("expires_at", Instant),
    Column("size", Integer, nullable=False),
    *message_columns(),
    Column("traceparent", Text),
    Index("outbox_by_queue", "queue", "id"),
    partial_index("outbox_by_timer", "timer", where="timer IS NOT NULL"),
    partial_index("outbox_expiring", "expires_at", where="expires_at IS NOT NULL"),
    sqlite_autoincrement=True,
)

# Messages without an id that are committed, but that the broker may deliver again.
receipts = Table(
    "receipts",
    metadata,
    Column("id", Id, primary_key=True),
    Column("connection", Text, nullable=False),
    Column("fingerprint", LargeBinary, nullable=False),
    Column("kept_as", Text, nullable=False),
    sqlite_autoincrement=True,
)

# How far each stream has been read. A stream keeps its messages, so an acknowledgement does not record that.
stream_offsets = Table(
    "stream_offsets",
    metadata,
    Column("queue", Text, primary_key=True),
    Column("generation", Integer, nullable=False),  # How often it was found to have been deleted and declared again.
    Column("last_offset", BigInteger),
    Column("last_digest", LargeBinary),
    Column("read_until", Instant),  # Instead of the offset, for a stream that a release without offsets has read.
    Column("head_offset", BigInteger),  # Of its oldest message.
    Column("head_digest", LargeBinary),
)

retired_queues = Table("retired_queues", metadata, Column("name", Text, primary_key=True))
