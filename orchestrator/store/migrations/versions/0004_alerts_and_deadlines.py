"""Alerts, deadlines, dismissed runs, last successes and trace context."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("sent_at", sa.BigInteger(), nullable=False),
        sa.Column("gathered", sa.Text()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "incidents",
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("page", sa.Text(), nullable=False),
    )
    op.create_table(
        "successes",
        sa.Column("identifier", sa.Text(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("identifier"),
    )
    op.create_table(
        "watches",
        sa.Column("identifier", sa.Text(), nullable=False),
        sa.Column("due", sa.BigInteger()),
        sa.Column("wake_at", sa.BigInteger()),
        sa.Column("lacking", sa.BigInteger()),
        sa.PrimaryKeyConstraint("identifier"),
    )
    op.create_index("watches_waking", "watches", ["wake_at"])
    op.create_index(
        "audit_of_batches",
        "audit",
        ["id"],
        sqlite_where=sa.text("substr(subject, 1, 6) = 'batch '"),
        postgresql_where=sa.text("substr(subject, 1, 6) = 'batch '"),
    )
    op.add_column("outbox", sa.Column("traceparent", sa.Text()))
    op.add_column("rejections", sa.Column("traceparent", sa.Text()))
    op.add_column("runs", sa.Column("overdue_at", sa.BigInteger()))
    op.add_column("runs", sa.Column("overdue_since", sa.BigInteger()))
    op.add_column("runs", sa.Column("dismissed_by", sa.Text()))
    op.create_index(
        "runs_failed",
        "runs",
        ["id"],
        sqlite_where=sa.text("state || '' = 'failed' AND dismissed_by IS NULL"),
        postgresql_where=sa.text("state || '' = 'failed' AND dismissed_by IS NULL"),
    )
    op.create_index(
        "runs_overdue",
        "runs",
        ["id"],
        sqlite_where=sa.text("overdue_since IS NOT NULL AND ended_at IS NULL"),
        postgresql_where=sa.text("overdue_since IS NOT NULL AND ended_at IS NULL"),
    )
    op.create_index(
        "runs_with_deadlines",
        "runs",
        ["overdue_at"],
        sqlite_where=sa.text("overdue_at IS NOT NULL"),
        postgresql_where=sa.text("overdue_at IS NOT NULL"),
    )
    op.execute("INSERT INTO successes SELECT identifier, max(ended_at) FROM runs WHERE state = 'succeeded' GROUP BY 1")
