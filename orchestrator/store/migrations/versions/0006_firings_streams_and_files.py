"""Sent firings, the offsets of streams, arrived files, refused messages and cancellations, and orphaned runs."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

# A node may have read messages until its next heartbeat was due.
_AFTER_THE_LAST_HEARTBEAT = 3_000_000


def upgrade() -> None:
    op.add_column("runs", sa.Column("is_cancel_refused", sa.Boolean()))
    op.add_column("runs", sa.Column("is_orphan", sa.Boolean()))
    is_orphan = sa.text("is_orphan IS NOT NULL")
    op.create_index("runs_orphaned", "runs", ["identifier"], sqlite_where=is_orphan, postgresql_where=is_orphan)
    op.add_column("rejections", sa.Column("is_outgoing", sa.Boolean()))
    op.add_column("revisions", sa.Column("watches_files", sa.Boolean()))
    op.create_table(
        "sent_firings",
        sa.Column("identifier", sa.Text(), nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.Column("sent_at", sa.BigInteger(), nullable=False),
    )
    op.create_index("sent_firings_by_time", "sent_firings", ["sent_at"])
    op.create_table(
        "arrived_files",
        sa.Column("identifier", sa.Text(), nullable=False),
        sa.Column("name_digest", sa.LargeBinary(), nullable=False),
        sa.Column("folder_digest", sa.LargeBinary(), nullable=False),
        sa.Column("location_digest", sa.LargeBinary(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("noted_at", sa.BigInteger(), nullable=False),
        sa.Column("removed_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("identifier", "name_digest", "folder_digest"),
    )
    op.create_index("arrived_files_by_location", "arrived_files", ["identifier", "location_digest"])
    op.create_index(
        "arrived_files_removed",
        "arrived_files",
        ["removed_at"],
        sqlite_where=sa.text("removed_at IS NOT NULL"),
        postgresql_where=sa.text("removed_at IS NOT NULL"),
    )
    offsets = op.create_table(
        "stream_offsets",
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("last_offset", sa.BigInteger()),
        sa.Column("last_digest", sa.LargeBinary()),
        sa.Column("read_until", sa.BigInteger()),
        sa.Column("head_offset", sa.BigInteger()),
        sa.Column("head_digest", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("queue"),
    )
    # Any queue that has been read may be a stream, whose old Requests must not run again.
    connection = op.get_bind()
    if last_heartbeat := connection.scalar(
        sa.text("SELECT max(heartbeat_at) FROM nodes WHERE transport <> 'embedded'")
    ):
        names = {
            name for each in connection.scalars(sa.text("SELECT queues FROM revisions")) for name in json.loads(each)
        }
        read_until = last_heartbeat + _AFTER_THE_LAST_HEARTBEAT
        op.bulk_insert(offsets, [{"queue": name, "generation": 0, "read_until": read_until} for name in names])
