"""The tables of timers."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Table, Text

from orchestrator.store.columns import Id, Instant, Prose
from orchestrator.store.tables import metadata

# In these three, instants are whole seconds since 1970, as schedules count them.
timers = Table(
    "timers",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("is_active", Boolean, nullable=False),
    Column("anchor", BigInteger, nullable=False),
    Column("next_due", BigInteger),
    Column("last_due", BigInteger),
    Column("spent", Text, nullable=False),  # Days, months and single firings, with spaces between them.
    Column("touched_at", BigInteger, nullable=False),
    Column("wake_at", BigInteger),  # Null while it has nothing to send, or may not.
    Column("schedule", Text, nullable=False),
    Index("timers_waking", "wake_at"),
)

# The firings that a person has moved, to a later time or an earlier one.
deferrals = Table(
    "deferrals",
    metadata,
    Column("id", Id, primary_key=True),
    Column("identifier", Text, nullable=False),
    Column("due", BigInteger, nullable=False),
    Column("wake_at", BigInteger),  # Null once it is sent.
    Column("deferred_by", Prose, nullable=False),
)

message_timers = Table(
    "message_timers",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("wake_at", BigInteger, nullable=False),
    Column("interval", BigInteger, nullable=False),
    Column("remaining", BigInteger),  # Null for no end.
    Column("ignore_missed", Boolean, nullable=False),
    Column("allow_overwrite", Boolean, nullable=False),
    Column("is_absolute", Boolean, nullable=False),
    Column("user", Prose),
    Column("fields", Text, nullable=False),
    Index("message_timers_waking", "wake_at"),
)

# Firings that were published to our own queues a moment ago, until it is checked that they have come back.
sent_firings = Table(
    "sent_firings",
    metadata,
    Column("identifier", Text, nullable=False),
    Column("due_at", Instant, nullable=False),
    Column("sent_at", Instant, nullable=False),
    Index("sent_firings_by_time", "sent_at"),
)

# For each timer with a deadline, the next firing that has to have started by then. Instants are whole seconds.
watches = Table(
    "watches",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("due", BigInteger),
    Column("wake_at", BigInteger),
    Column("lacking", BigInteger),  # The last firing that never started.
    Index("watches_waking", "wake_at"),
)
