"""The usual words for the columns of runs."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for index in ("runs_by_family", "runs_with_errands", "rate_marks_by_lane"):
        op.drop_index(index)
    names = {"lane": "group", "family": "tree", "deadline_at": "timeout_at"}
    for old, new in (names | {"errand_at": "poll_at", "errand_owner": "poll_owner"}).items():
        op.execute(f'ALTER TABLE runs RENAME COLUMN {old} TO "{new}"')
    op.execute('ALTER TABLE rate_marks RENAME COLUMN lane TO "group"')
    op.execute("ALTER TABLE stirred RENAME COLUMN family TO tree")
    for name, columns, where in (("runs_by_tree", ["tree", "state"], "tree"), ("runs_with_polls", ["group", "poll_at"], "poll_at")):
        condition = sa.text(f"{where} IS NOT NULL")
        op.create_index(name, "runs", columns, sqlite_where=condition, postgresql_where=condition)
    op.create_index("rate_marks_by_group", "rate_marks", ["group", "at", "count"])
