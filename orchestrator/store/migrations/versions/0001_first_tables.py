"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "attempts",
        sa.Column("run_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("submission_key", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text()),
        sa.Column("revision_id", sa.Integer()),
        sa.Column("started_at", sa.BigInteger()),
        sa.Column("ended_at", sa.BigInteger()),
        sa.Column("status", sa.Integer()),
        sa.Column("job_id", sa.Text()),
        sa.Column("request", sa.Text()),
        sa.Column("reply", sa.Text()),
        sa.Column("last_reply", sa.Text()),
        sa.Column("log", sa.Text()),
        sa.PrimaryKeyConstraint("run_id", "number"),
    )
    op.create_table(
        "audit",
        sa.Column("id", _ID, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("via", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("comment", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "contents",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "control",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.Column("last_run_id", sa.BigInteger(), nullable=False),
        sa.Column("redeliveries", sa.BigInteger(), nullable=False),
        sa.Column("revision_id", sa.Integer()),
        sa.Column("revision_digest", sa.Text()),
        sa.Column("pauses", sa.Text(), nullable=False),
        sa.Column("commits", sa.Text(), nullable=False),
        sa.Column("history_time", sa.BigInteger()),
        sa.Column("moved_to", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "deferrals",
        sa.Column("id", _ID, nullable=False),
        sa.Column("identifier", sa.Text(), nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column("wake_at", sa.BigInteger()),
        sa.Column("deferred_by", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "keys",
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("run_id", sa.BigInteger()),
        sa.Column("digest", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("key"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "message_timers",
        sa.Column("identifier", sa.Text(), nullable=False),
        sa.Column("wake_at", sa.BigInteger(), nullable=False),
        sa.Column("interval", sa.BigInteger(), nullable=False),
        sa.Column("remaining", sa.BigInteger()),
        sa.Column("ignore_missed", sa.Boolean(), nullable=False),
        sa.Column("allow_overwrite", sa.Boolean(), nullable=False),
        sa.Column("is_absolute", sa.Boolean(), nullable=False),
        sa.Column("user", sa.Text()),
        sa.Column("fields", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("identifier"),
    )
    op.create_index("message_timers_waking", "message_timers", ["wake_at"])
    op.create_table(
        "nodes",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("roles", sa.Text(), nullable=False),
        sa.Column("transport", sa.Text(), nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("heartbeat_at", sa.BigInteger(), nullable=False),
        sa.Column("beats", sa.BigInteger(), nullable=False),
        sa.Column("report", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("nodes_by_state", "nodes", ["state"])
    op.create_table(
        "outbox",
        sa.Column("id", _ID, nullable=False),
        sa.Column("owner", sa.Text()),
        sa.Column("timer", sa.Text()),
        sa.Column("due_at", sa.BigInteger()),
        sa.Column("expires_at", sa.BigInteger()),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("is_result", sa.Boolean(), nullable=False),
        sa.Column("content_type", sa.Text()),
        sa.Column("message_id", sa.Text()),
        sa.Column("correlation_id", sa.Text()),
        sa.Column("reply_to", sa.Text()),
        sa.Column("user", sa.Text()),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("outbox_by_queue", "outbox", ["queue", "id"])
    op.create_index(
        "outbox_by_timer",
        "outbox",
        ["timer"],
        sqlite_where=sa.text("timer IS NOT NULL"),
        postgresql_where=sa.text("timer IS NOT NULL"),
    )
    op.create_index(
        "outbox_expiring",
        "outbox",
        ["expires_at"],
        sqlite_where=sa.text("expires_at IS NOT NULL"),
        postgresql_where=sa.text("expires_at IS NOT NULL"),
    )
    op.create_table(
        "rate_marks",
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
    )
    op.create_index("rate_marks_by_lane", "rate_marks", ["lane", "at", "count"])
    op.create_table(
        "receipts",
        sa.Column("id", _ID, nullable=False),
        sa.Column("connection", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("kept_as", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "rejections",
        sa.Column("id", _ID, nullable=False),
        sa.Column("received_at", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("parent_id", sa.BigInteger()),
        sa.Column("settled_at", sa.BigInteger()),
        sa.Column("settled_as", sa.Text()),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("is_result", sa.Boolean(), nullable=False),
        sa.Column("content_type", sa.Text()),
        sa.Column("message_id", sa.Text()),
        sa.Column("correlation_id", sa.Text()),
        sa.Column("reply_to", sa.Text()),
        sa.Column("user", sa.Text()),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "rejections_open",
        "rejections",
        ["id"],
        sqlite_where=sa.text("settled_at IS NULL"),
        postgresql_where=sa.text("settled_at IS NULL"),
    )
    op.create_table("retired_queues", sa.Column("name", sa.Text(), nullable=False), sa.PrimaryKeyConstraint("name"))
    op.create_table(
        "revision_sources",
        sa.Column("revision_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("content", sa.Text()),
        sa.Column("absence", sa.Text()),
        sa.PrimaryKeyConstraint("revision_id", "source", "name"),
    )
    op.create_table(
        "revisions",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("root", sa.Text(), nullable=False),
        sa.Column("changed_at", sa.BigInteger(), nullable=False),
        sa.Column("loaded_at", sa.BigInteger(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("zone", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("endpoints", sa.Text(), nullable=False),
        sa.Column("rates", sa.Text(), nullable=False),
        sa.Column("limits", sa.Text(), nullable=False),
        sa.Column("queues", sa.Text(), nullable=False),
        sa.Column("request_queue", sa.Text(), nullable=False),
        sa.Column("changes", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "runs",
        sa.Column("id", _ID, autoincrement=False, nullable=False),
        sa.Column("identifier", sa.Text(), nullable=False),
        sa.Column("known_as", sa.Text()),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("user", sa.Text()),
        sa.Column("parent_id", sa.BigInteger()),
        sa.Column("depth", sa.Integer(), nullable=False),
        sa.Column("timer", sa.Text()),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("lane", sa.Text()),
        sa.Column("line", sa.Text()),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("hold", sa.Text()),
        sa.Column("wake_at", sa.BigInteger()),
        sa.Column("expires_at", sa.BigInteger()),
        sa.Column("deadline_at", sa.BigInteger()),
        sa.Column("errand_at", sa.BigInteger()),
        sa.Column("errand_owner", sa.Text()),
        sa.Column("in_doubt", sa.Boolean()),
        sa.Column("pinned_revision", sa.Integer()),
        sa.Column("resends", sa.Integer(), nullable=False),
        sa.Column("missed", sa.BigInteger()),
        sa.Column("missed_from", sa.BigInteger()),
        sa.Column("retried_by", sa.Text()),
        sa.Column("cancelled_by", sa.Text()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("submission_key", sa.Text(), nullable=False),
        sa.Column("message_id", sa.Text()),
        sa.Column("correlation_id", sa.Text()),
        sa.Column("reply_to", sa.Text()),
        sa.Column("result_type", sa.Text()),
        sa.Column("key", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("owner", sa.Text()),
        sa.Column("revision_id", sa.Integer()),
        sa.Column("started_at", sa.BigInteger()),
        sa.Column("ended_at", sa.BigInteger()),
        sa.Column("status", sa.Integer()),
        sa.Column("job_id", sa.Text()),
        sa.Column("request", sa.Text()),
        sa.Column("reply", sa.Text()),
        sa.Column("last_reply", sa.Text()),
        sa.Column("log", sa.Text()),
        sa.Column("outputs", sa.Text()),
        sa.Column("fields", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("runs_by_due", "runs", ["due_at", "id"])
    op.create_index("runs_by_identifier", "runs", ["identifier", "id"])
    op.create_index("runs_by_identifier_and_due", "runs", ["identifier", "due_at", "id"])
    op.create_index(
        "runs_by_parent",
        "runs",
        ["parent_id"],
        sqlite_where=sa.text("parent_id IS NOT NULL"),
        postgresql_where=sa.text("parent_id IS NOT NULL"),
    )
    op.create_index("runs_by_state", "runs", ["state", "id"])
    op.create_index(
        "runs_by_timer",
        "runs",
        ["timer", "state", "hold", "due_at"],
        sqlite_where=sa.text("timer IS NOT NULL"),
        postgresql_where=sa.text("timer IS NOT NULL"),
    )
    op.create_index(
        "runs_expiring",
        "runs",
        ["expires_at"],
        sqlite_where=sa.text("expires_at IS NOT NULL"),
        postgresql_where=sa.text("expires_at IS NOT NULL"),
    )
    op.create_index(
        "runs_held",
        "runs",
        ["hold", "timer", "priority", "due_at"],
        sqlite_where=sa.text("hold IS NOT NULL"),
        postgresql_where=sa.text("hold IS NOT NULL"),
    )
    op.create_index(
        "runs_ready",
        "runs",
        ["line", "priority", "id"],
        sqlite_where=sa.text("state || '' = 'queued' AND hold IS NULL"),
        postgresql_where=sa.text("state || '' = 'queued' AND hold IS NULL"),
    )
    op.create_index(
        "runs_unfinished",
        "runs",
        ["identifier", "state"],
        sqlite_where=sa.text("state IN ('sending', 'running', 'unknown')"),
        postgresql_where=sa.text("state IN ('sending', 'running', 'unknown')"),
    )
    op.create_index(
        "runs_waking",
        "runs",
        ["wake_at"],
        sqlite_where=sa.text("wake_at IS NOT NULL"),
        postgresql_where=sa.text("wake_at IS NOT NULL"),
    )
    op.create_index(
        "runs_with_errands",
        "runs",
        ["lane", "errand_at"],
        sqlite_where=sa.text("errand_at IS NOT NULL"),
        postgresql_where=sa.text("errand_at IS NOT NULL"),
    )
    op.create_table(
        "timers",
        sa.Column("identifier", sa.Text(), nullable=False),
        sa.Column("is_active", sa.Boolean(), nullable=False),
        sa.Column("anchor", sa.BigInteger(), nullable=False),
        sa.Column("next_due", sa.BigInteger()),
        sa.Column("last_due", sa.BigInteger()),
        sa.Column("spent", sa.Text(), nullable=False),
        sa.Column("touched_at", sa.BigInteger(), nullable=False),
        sa.Column("wake_at", sa.BigInteger()),
        sa.Column("schedule", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("identifier"),
    )
    op.create_index("timers_waking", "timers", ["wake_at"])
    op.execute(
        "INSERT INTO control (id, generation, last_run_id, redeliveries, pauses, commits) "
        "VALUES (1, 0, 0, 0, '{}', '{}')"
    )
