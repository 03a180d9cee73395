"""Indexes by which old audit entries and settled rejections are found."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    is_settled = sa.text("settled_at IS NOT NULL")
    op.create_index("audit_by_time", "audit", ["at"])
    op.create_index(
        "rejections_settled", "rejections", ["settled_at"], sqlite_where=is_settled, postgresql_where=is_settled
    )
