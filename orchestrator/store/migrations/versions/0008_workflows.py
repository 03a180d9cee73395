"""Workflows, and concurrency keys."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("runs", sa.Column("workflow_id", sa.BigInteger()))
    op.add_column("runs", sa.Column("concurrency_key", sa.Text()))
    op.add_column("runs", sa.Column("turn", sa.BigInteger()))
    has_key = "concurrency_key IS NOT NULL AND state || ''"
    _index("runs_queued_by_key", "runs", "concurrency_key", "turn", where=f"{has_key} = 'queued'")
    _index("runs_unfinished_by_key", "runs", "concurrency_key", where=f"{has_key} IN ('sending', 'running', 'unknown')")
    _index("runs_held_by_key", "runs", "concurrency_key", "turn", where="hold || '' = 'key'")
    op.add_column("completion_events", sa.Column("news", sa.Text()))
    _change_steps()
    _make_workflows()
    _make_items()
    op.create_table(
        "workflow_signals",
        sa.Column("run_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("fields", sa.Text(), nullable=False),
        sa.Column("received_at", sa.BigInteger(), nullable=False),
    )


def _index(name: str, table: str, *columns: str, where: str | None = None) -> None:
    condition = sa.text(where) if where else None
    op.create_index(name, table, list(columns), sqlite_where=condition, postgresql_where=condition)


def _change_steps() -> None:
    for names, kind in (
        (("state", "reason", "question"), sa.Text),
        (("started_at", "ended_at", "wake_at"), sa.BigInteger),
        (("fields",), sa.Text),
        (("item_count", "running_items", "done_items", "failed_items"), sa.Integer),
        (("output_size",), sa.BigInteger),
    ):
        for name in names:
            op.add_column("steps", sa.Column(name, kind()))
    _index("steps_waking", "steps", "wake_at", where="wake_at IS NOT NULL")
    _index("steps_of_then", "steps", "id", where="policy = 'then'")


def _make_workflows() -> None:
    op.create_table(
        "workflows",
        sa.Column("run_id", _ID, primary_key=True, autoincrement=False),
        sa.Column("execution_id", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("depth", sa.Integer(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("followers", sa.Text(), nullable=False),
        sa.Column("has_after", sa.Boolean(), nullable=False),
        sa.Column("phase", sa.Text(), nullable=False),
        sa.Column("failure", sa.Text()),
        sa.Column("cancelled_by", sa.Text()),
        *(
            sa.Column(name, sa.Boolean(), nullable=False)
            for name in ("is_final", "has_undone", "restarts", "repeats_dismissed")
        ),
    )
    _index("workflows_by_execution", "workflows", "execution_id")
    _index("workflows_by_digest", "workflows", "digest")
    _index("workflows_not_undone", "workflows", "run_id", where="phase = 'undo_failed'")
    op.create_table(
        "workflow_definitions",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("document", sa.Text(), nullable=False),
    )


def _make_items() -> None:
    op.create_table(
        "workflow_items",
        sa.Column("step_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("execution_id", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("run_id", sa.BigInteger()),
        sa.Column("fields", sa.Text()),
        sa.Column("outputs", sa.Text()),
        sa.Column("needs", sa.Text()),
        sa.Column("undo_order", sa.BigInteger()),
        sqlite_with_rowid=False,
    )
    _index("workflow_items_by_run", "workflow_items", "run_id", where="run_id IS NOT NULL")
    _index("workflow_items_unfinished", "workflow_items", "step_id", "state", "position", where="state <> 'succeeded'")
    _index(
        "workflow_items_to_undo",
        "workflow_items",
        "execution_id",
        "undo_order",
        "run_id",
        where="undo_order IS NOT NULL",
    )
