"""The table of arrived files."""

from sqlalchemy import Column, Index, LargeBinary, Table, Text

from orchestrator.store.columns import Document, Instant, Prose
from orchestrator.store.tables import metadata, partial_index

# The latest file of each name and folder that has started a run.
arrived_files = Table(
    "arrived_files",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("name_digest", LargeBinary, primary_key=True),
    Column("folder_digest", LargeBinary, primary_key=True),
    Column("location_digest", LargeBinary, nullable=False),
    Column("name", Prose, nullable=False),
    Column("version", Document, nullable=False),
    Column("noted_at", Instant, nullable=False),
    Column("removed_at", Instant),
    Index("arrived_files_by_location", "identifier", "location_digest"),
    partial_index("arrived_files_removed", "removed_at", where="removed_at IS NOT NULL"),
)
