"""The conditions of the partial indexes on runs. A query has to repeat one to use its index."""

from sqlalchemy import text

# Given a bare state, SQLite would prefer the index of states to this one's, and read the whole backlog.
READY = text("state || '' = 'queued' AND hold IS NULL")
UNFINISHED = text("state IN ('sending', 'running', 'unknown')")
OVERDUE = text("overdue_since IS NOT NULL AND ended_at IS NULL")
MISSED_DEADLINE = text("coalesce(missed_deadline_at, overdue_since) IS NOT NULL")
OUT_OF_TIME = text("(due_at > created_at OR due_at < created_at - 86400000000)")
"""It was created before it was due, or over a day later, as a backfill is."""
FAILED_UNSEEN = text("state || '' = 'failed' AND dismissed_by IS NULL")
HAS_PERMIT = text("has_permit IS NOT NULL")
QUEUED_WITH_KEY = text("concurrency_key IS NOT NULL AND state || '' = 'queued'")
UNFINISHED_WITH_KEY = text("concurrency_key IS NOT NULL AND state || '' IN ('sending', 'running', 'unknown')")
HELD_FOR_KEY = text("hold || '' = 'key'")
