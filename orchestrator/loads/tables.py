"""The tables of sliced loads."""

from sqlalchemy import BigInteger, Column, Index, Table, Text

from orchestrator.store.columns import Instant, Prose
from orchestrator.store.tables import metadata, partial_index

# Every slice that a sliced load has begun. They are kept for good, as the proof of what is loaded.
slices = Table(
    "slices",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("starts_at", Instant, primary_key=True),
    Column("ends_at", Instant, nullable=False),
    Column("run_id", BigInteger),  # Null while it waits to be reloaded.
    Column("asked_by", Prose),
    Column("loaded_at", Instant),
    partial_index("slices_unloaded", "identifier", "starts_at", where="loaded_at IS NULL"),
    partial_index("slices_by_run", "run_id", where="run_id IS NOT NULL"),
)

# When each sliced load is next looked at, in whole seconds. One that waits for something else has no row.
loads = Table(
    "loads",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("wake_at", BigInteger, nullable=False),
    Index("loads_waking", "wake_at"),
)
