"""The tables that all packages share. A change to any table needs a migration; a test compares the two."""

from importlib import import_module
from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, Table, Text, text

from orchestrator.features import modules_named
from orchestrator.store.columns import Document, Id, Instant, Prose

metadata = MetaData()


def partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


def message_columns() -> list[Column[Any]]:
    return [
        Column("queue", Prose, nullable=False),
        Column("is_result", Boolean, nullable=False),
        Column("content_type", Prose),
        Column("message_id", Prose),
        Column("correlation_id", Prose),
        Column("reply_to", Prose),
        Column("user", Prose),
        Column("body", LargeBinary, nullable=False),
    ]


ABOUT_A_BATCH = text("substr(subject, 1, 6) = 'batch '")
MESSAGE_COLUMNS = (*(column.name for column in message_columns()), "traceparent")

# One row. Every write transaction locks it first, so writes are serial on both databases and across nodes.
control = Table(
    "control",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("generation", BigInteger, nullable=False),
    Column("last_run_id", BigInteger, nullable=False),
    Column("redeliveries", BigInteger, nullable=False),
    Column("revision_id", Integer),
    Column("revision_digest", Text),
    Column("pauses", Document, nullable=False),
    Column("commits", Document, nullable=False),  # Each writer's latest, for when the answer to a commit is lost.
    Column("history_time", Instant),
    Column("moved_to", Text),
)


rejections = Table(
    "rejections",
    metadata,
    Column("id", Id, primary_key=True),
    Column("received_at", Instant, nullable=False),
    Column("reason", Prose, nullable=False),
    Column("parent_id", BigInteger),
    Column("settled_at", Instant),
    Column("settled_as", Prose),
    *message_columns(),
    Column("traceparent", Text),
    Column("is_outgoing", Boolean),  # The broker refused to take it from us.
    Column("run_id", BigInteger),  # The run that its replay has become.
    partial_index("rejections_open", "id", where="settled_at IS NULL"),
    partial_index("rejections_settled", "settled_at", where="settled_at IS NOT NULL"),
    partial_index("rejections_by_parent", "parent_id", where="parent_id IS NOT NULL"),
    sqlite_autoincrement=True,
)


revisions = Table(
    "revisions",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("digest", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("host", Text, nullable=False),
    Column("root", Text, nullable=False),
    Column("changed_at", BigInteger, nullable=False),
    Column("loaded_at", Instant, nullable=False),
    Column("node", Text, nullable=False),
    Column("zone", Text, nullable=False),
    Column("summary", Prose, nullable=False),
    # What commands show of it without compiling it: limits by name, and its queues.
    Column("endpoints", Document, nullable=False),
    Column("rates", Document, nullable=False),
    Column("limits", Document, nullable=False),
    Column("queues", Document, nullable=False),
    Column("request_queue", Text, nullable=False),
    Column("changes", Document, nullable=False),
    Column("watches_files", Boolean),
    Column("labels", Document),
)

revision_sources = Table(
    "revision_sources",
    metadata,
    Column("revision_id", Integer, primary_key=True, autoincrement=False),
    Column("source", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("content", Text),
    Column("absence", Text),
)

contents = Table(
    "contents",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

nodes = Table(
    "nodes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("state", Text, nullable=False),
    Column("roles", Document, nullable=False),
    Column("transport", Text, nullable=False),
    Column("started_at", Instant, nullable=False),
    Column("heartbeat_at", Instant, nullable=False),
    Column("beats", BigInteger, nullable=False),
    Column("report", Document, nullable=False),
    Index("nodes_by_state", "state"),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Id, primary_key=True),
    Column("at", Instant, nullable=False),
    Column("user", Prose, nullable=False),
    Column("via", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", Prose, nullable=False),
    Column("comment", Prose),
    Column("origin", Prose),
    Column("detail", Prose),
    Column("run_id", BigInteger),
    Index("audit_by_time", "at"),
    Index("audit_by_user", "user", "id"),
    Index("audit_by_action", "action", "id"),
    partial_index("audit_by_run", "run_id", where="run_id IS NOT NULL"),
    partial_index("audit_of_batches", "id", where=ABOUT_A_BATCH.text),
    sqlite_autoincrement=True,
)

# All that a bulk action was done to. Its one entry in the audit log only counts them.
audit_subjects = Table(
    "audit_subjects",
    metadata,
    Column("entry_id", BigInteger, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("subject", Prose, nullable=False),
    Column("run_id", BigInteger),
    partial_index("audit_subjects_by_run", "run_id", where="run_id IS NOT NULL"),
    partial_index("audit_subjects_of_batches", "entry_id", where=ABOUT_A_BATCH.text),
    sqlite_with_rowid=False,
)


def all_tables() -> MetaData:
    """Returns the metadata once the core and every feature have added their tables to it."""
    import_module("orchestrator.runs.tables")
    modules_named("tables")
    return metadata
