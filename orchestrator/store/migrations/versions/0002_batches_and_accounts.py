"""Batch schedules, accounts and tokens."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_SORTABLE = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "accounts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "answers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("request", sa.LargeBinary(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("answers_by_time", "answers", ["at"])
    op.create_table(
        "batch_days",
        sa.Column("batch", sa.Text(), nullable=False),
        sa.Column("business_date", _SORTABLE, nullable=False),
        sa.Column("opened_at", sa.BigInteger(), nullable=False),
        sa.Column("opened_by", sa.Text(), nullable=False),
        sa.Column("closed_at", sa.BigInteger()),
        sa.Column("closed_by", sa.Text()),
        sa.Column("had_failure", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("batch", "business_date"),
    )
    op.create_index(
        "batch_days_open",
        "batch_days",
        ["batch"],
        sqlite_where=sa.text("closed_at IS NULL"),
        postgresql_where=sa.text("closed_at IS NULL"),
    )
    op.create_table(
        "batch_executions",
        sa.Column("id", _ID, autoincrement=False, nullable=False),
        sa.Column("batch", sa.Text(), nullable=False),
        sa.Column("business_date", _SORTABLE, nullable=False),
        sa.Column("cycle", sa.Text(), nullable=False),
        sa.Column("flow", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("is_exclusive", sa.Boolean(), nullable=False),
        sa.Column("serves_nightly", sa.Boolean(), nullable=False),
        sa.Column("phase", sa.Text(), nullable=False),
        sa.Column("request_id", sa.BigInteger()),
        sa.Column("is_timed", sa.Boolean()),
        sa.Column("requested_by", sa.Text()),
        sa.Column("parameters", sa.Text()),
        sa.Column("due_at", sa.BigInteger()),
        sa.Column("started_at", sa.BigInteger()),
        sa.Column("ended_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("batch_executions_by_day", "batch_executions", ["batch", "business_date", "cycle", "flow", "id"])
    op.create_index("batch_executions_by_phase", "batch_executions", ["phase", "batch"])
    op.create_index(
        "batch_executions_by_request",
        "batch_executions",
        ["request_id"],
        sqlite_where=sa.text("request_id IS NOT NULL"),
        postgresql_where=sa.text("request_id IS NOT NULL"),
    )
    op.create_table(
        "batch_jobs",
        sa.Column("id", _ID, autoincrement=False, nullable=False),
        sa.Column("execution_id", sa.BigInteger(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("signal", sa.Text(), nullable=False),
        sa.Column("application", sa.Text()),
        sa.Column("starts", sa.Text(), nullable=False),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("arguments", sa.Text()),
        sa.Column("skip_on_error", sa.Boolean(), nullable=False),
        sa.Column("disabled", sa.Text()),
        sa.Column("after", sa.Text(), nullable=False),
        sa.Column("followers", sa.Text(), nullable=False),
        sa.Column("needs", sa.Text()),
        sa.Column("events", sa.Text()),
        sa.Column("then", sa.Text()),
        sa.Column("blockers", sa.Integer(), nullable=False),
        sa.Column("awaits", sa.Text()),
        sa.Column("arrived", sa.Text()),
        sa.Column("held_by", sa.Text()),
        sa.Column("skipped_by", sa.Text()),
        sa.Column("run_id", sa.BigInteger()),
        sa.Column("outputs", sa.Text()),
        sa.Column("succeeded_at", sa.BigInteger()),
        sa.Column("passed_at", sa.BigInteger()),
        sa.Column("announced_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "batch_jobs_awaiting",
        "batch_jobs",
        ["awaits"],
        sqlite_where=sa.text("awaits IS NOT NULL"),
        postgresql_where=sa.text("awaits IS NOT NULL"),
    )
    op.create_index("batch_jobs_by_execution", "batch_jobs", ["execution_id", "passed_at"])
    op.create_index(
        "batch_jobs_by_run",
        "batch_jobs",
        ["run_id"],
        sqlite_where=sa.text("run_id IS NOT NULL"),
        postgresql_where=sa.text("run_id IS NOT NULL"),
    )
    op.create_index("batch_jobs_by_signal", "batch_jobs", ["signal"])
    op.create_table(
        "batch_switches",
        sa.Column("batch", sa.Text(), nullable=False),
        sa.Column("switch", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("value", sa.Integer(), nullable=False),
        sa.Column("configured", sa.Integer(), nullable=False),
        sa.Column("set_by", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("batch", "switch", "subject"),
    )
    op.create_table("stirred", sa.Column("family", sa.BigInteger(), nullable=False), sa.Column("outputs", sa.Text()))
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.add_column("attempts", sa.Column("account", sa.Text()))
    op.add_column("audit", sa.Column("origin", sa.Text()))
    op.create_index(
        "rejections_by_parent",
        "rejections",
        ["parent_id"],
        sqlite_where=sa.text("parent_id IS NOT NULL"),
        postgresql_where=sa.text("parent_id IS NOT NULL"),
    )
    op.add_column("revisions", sa.Column("throttles", sa.Text()))
    op.add_column("runs", sa.Column("account", sa.Text()))
    op.add_column("runs", sa.Column("context", sa.Text()))
    op.add_column("runs", sa.Column("family", sa.BigInteger()))
    op.add_column("runs", sa.Column("pool", sa.Text()))
    op.create_index(
        "runs_by_family",
        "runs",
        ["family", "state"],
        sqlite_where=sa.text("family IS NOT NULL"),
        postgresql_where=sa.text("family IS NOT NULL"),
    )
    op.create_index(
        "runs_by_pool",
        "runs",
        ["pool", "state"],
        sqlite_where=sa.text("pool IS NOT NULL"),
        postgresql_where=sa.text("pool IS NOT NULL"),
    )
