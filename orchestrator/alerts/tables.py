"""The tables of alerts."""

from sqlalchemy import Column, Table, Text

from orchestrator.store.columns import Document, Instant, Prose
from orchestrator.store.tables import metadata

# What has gone wrong, until the alerts have been told.
incidents = Table(
    "incidents",
    metadata,
    Column("event", Text, nullable=False),
    Column("subject", Prose, nullable=False),
    Column("reason", Prose, nullable=False),
    Column("page", Prose, nullable=False),
)

# When each alert was last sent, and what it has gathered since.
alerts = Table(
    "alerts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sent_at", Instant, nullable=False),
    Column("gathered", Document),
)
