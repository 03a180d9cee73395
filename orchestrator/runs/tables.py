"""The tables of runs. No other package may import them; `records.py` has what others may read."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Table, Text

from orchestrator.runs.conditions import (
    FAILED_UNSEEN,
    HAS_PERMIT,
    HELD_FOR_KEY,
    MISSED_DEADLINE,
    OUT_OF_TIME,
    OVERDUE,
    QUEUED_WITH_KEY,
    READY,
    UNFINISHED,
    UNFINISHED_WITH_KEY,
)
from orchestrator.store.columns import Document, Id, Instant, Prose, Sortable
from orchestrator.store.tables import metadata, partial_index


def _attempt_columns() -> list[Column[Any]]:
    return [
        Column("owner", Text),
        Column("revision_id", Integer),
        Column("started_at", Instant),
        Column("ended_at", Instant),
        Column("status", Integer),
        Column("job_id", Prose),
        Column("request", Prose),
        Column("reply", Prose),
        Column("last_reply", Prose),
        Column("log", Prose),
    ]


ATTEMPT_COLUMNS = (*(column.name for column in _attempt_columns()), "account")

# The latest attempt lives in its run's row, so that the usual run is one row.
runs = Table(
    "runs",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("identifier", Text, nullable=False),
    Column("known_as", Text),  # Its name in the revision of its attempt, if it has been renamed since.
    Column("step", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("user", Prose),
    Column("parent_id", BigInteger),
    Column("depth", Integer, nullable=False),
    Column("timer", Text),  # Whose firing this run is, or descends from.
    Column("due_at", Instant, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("group", Text),  # Its concurrency group. Null while its orchestration is removed or disabled.
    Column("ready_queue", Text),  # Null while it is paused, too.
    Column("priority", Integer, nullable=False),
    Column("hold", Text),
    Column("wake_at", Instant),
    Column("expires_at", Instant),
    Column("timeout_at", Instant),
    Column("poll_at", Instant),  # When its job is next polled or looked up.
    Column("poll_owner", Text),
    Column("in_doubt", Boolean),  # It repeats an attempt that may have started the job.
    Column("pinned_revision", Integer),
    Column("resends", Integer, nullable=False),
    Column("missed", BigInteger),
    Column("missed_from", Instant),
    Column("retried_by", Prose),
    Column("cancelled_by", Prose),
    Column("attempts", Integer, nullable=False),
    Column("submission_key", Text, nullable=False),
    Column("message_id", Prose),
    Column("correlation_id", Prose),
    Column("reply_to", Prose),
    Column("result_type", Text),
    Column("key", Text),  # Its message's, which is pruned with it.
    Column("reason", Prose),
    *_attempt_columns(),
    Column("outputs", Text),
    Column("fields", Text, nullable=False),
    Column("account", Prose),
    Column("context", Document),
    Column("pool", Text),  # The batch and the application whose throttle counts it.
    Column("overdue_at", Instant),  # Null once it has been looked at.
    Column("overdue_since", Instant),
    Column("dismissed_by", Prose),
    Column("is_cancel_refused", Boolean),  # Its job went on although it was cancelled, and is still never retried.
    Column("is_orphan", Boolean),  # It was restored after lost commits, and its cause has yet to ask for it again.
    Column("tree", Sortable),  # The roots of the trees that it is in, outermost first, as in `12/57/`.
    Column("action_kind", Text),
    Column("has_permit", Boolean),  # It continues a run that has begun, and keeps its place within the limits.
    Column("is_alert", Boolean),  # It is an alert's run, or descends from one.
    Column("cause", Text),  # Names what asked for it, in a way that holds if the store loses its last commits.
    Column("workflow_id", BigInteger),  # The run of the workflow whose step's tree it is in.
    Column("concurrency_key", Text),  # Under `<concurrency per>`: a field's name, and a digest with its value.
    Column("turn", BigInteger),  # Its place among the runs with that key: the id of its Request's first run.
    Column("missed_deadline_at", Instant),  # The first deadline by which it had not succeeded. A retry keeps it.
    Column("repaired_from", Text),  # The states in which a person has retried or resolved it, each before a space.
    Index("runs_by_state", "state", "id"),
    Index("runs_by_identifier", "identifier", "id"),
    Index("runs_by_due", "due_at", "id"),
    Index("runs_by_identifier_and_due", "identifier", "due_at", "id"),
    partial_index("runs_ready", "ready_queue", "priority", "id", where=READY.text),
    partial_index("runs_by_timer", "timer", "state", "hold", "due_at", where="timer IS NOT NULL"),
    partial_index("runs_unfinished", "identifier", "state", where=UNFINISHED.text),
    partial_index("runs_by_tree", "state", "tree", where="tree IS NOT NULL"),
    partial_index("runs_with_permits", "identifier", where=HAS_PERMIT.text),
    partial_index("runs_queued_by_key", "concurrency_key", "turn", where=QUEUED_WITH_KEY.text),
    partial_index("runs_unfinished_by_key", "concurrency_key", where=UNFINISHED_WITH_KEY.text),
    partial_index("runs_held_by_key", "concurrency_key", "turn", where=HELD_FOR_KEY.text),
    partial_index("runs_by_pool", "pool", "state", where="pool IS NOT NULL"),
    partial_index("runs_with_polls", "group", "poll_at", where="poll_at IS NOT NULL"),
    partial_index("runs_by_parent", "parent_id", where="parent_id IS NOT NULL"),
    partial_index("runs_held", "hold", "timer", "priority", "due_at", where="hold IS NOT NULL"),
    partial_index("runs_with_deadlines", "overdue_at", where="overdue_at IS NOT NULL"),
    partial_index("runs_overdue", "id", where=OVERDUE.text),
    partial_index("runs_out_of_time", "created_at", where=OUT_OF_TIME.text),
    partial_index("runs_late", "id", where=MISSED_DEADLINE.text),
    partial_index("runs_failed", "tree", "identifier", "id", where=FAILED_UNSEEN.text),
    partial_index("runs_orphaned", "identifier", where="is_orphan IS NOT NULL"),
    partial_index("runs_waking", "wake_at", where="wake_at IS NOT NULL"),
    partial_index("runs_expiring", "expires_at", where="expires_at IS NOT NULL"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("state", Text, nullable=False),
    Column("reason", Prose),
    Column("submission_key", Text, nullable=False),
    *_attempt_columns(),
    Column("account", Prose),
    Column("fields", Text),  # Those that it was sent with, if a person has corrected them for the next attempt.
)

rate_marks = Table(
    "rate_marks",
    metadata,
    Column("group", Text, nullable=False),
    Column("at", Instant, nullable=False),
    Column("count", Integer, nullable=False),
    Index("rate_marks_by_group", "group", "at", "count"),
)

threads = Table(
    "threads",
    metadata,
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
    Column("attempt", Integer, primary_key=True, autoincrement=False),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("name", Prose, nullable=False),
    Column("state", Text, nullable=False),
    Column("records", BigInteger, nullable=False),
    Column("rerun", Integer, nullable=False),
    Column("started_at", Instant, nullable=False),
    Column("changed_at", Instant, nullable=False),
)

# Attempts of data actions that may have left work tables or half-written files behind.
cleanups = Table(
    "cleanups",
    metadata,
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
    Column("attempt", Integer, primary_key=True, autoincrement=False),
    Column("identifier", Text, nullable=False),
    Column("submission_key", Text, nullable=False),
    Column("rerun", Integer, nullable=False),
    Column("revision_id", Integer, nullable=False),
    Column("due_at", Instant, nullable=False),
    Column("owner", Text),
    Column("tries", Integer, nullable=False),
)

successes = Table(
    "successes", metadata, Column("identifier", Text, primary_key=True), Column("at", Instant, nullable=False)
)

# Apart from the runs, so that a key can outlive its run, and many missed firings can share one.
keys = Table(
    "keys",
    metadata,
    Column("key", Sortable, primary_key=True),
    Column("run_id", BigInteger),  # Null for a firing that is sent but not yet received.
    Column("digest", LargeBinary),
    Column("answer", LargeBinary),  # What the API or the console answered to the request with this key.
    Column("answered_at", Instant),
    partial_index("keys_answered", "answered_at", where="answered_at IS NOT NULL"),
    sqlite_with_rowid=False,
)


# A tree in which a run has ended, until the feature that may be waiting for it has looked.
completion_events = Table(
    "completion_events",
    metadata,
    Column("feature", Text, nullable=False),
    Column("root_id", BigInteger, nullable=False),
    Column("outputs", Document),
    Column("news", Text),
)

# How many runs of each pool may be unfinished at once. A pool without a row has no limit.
throttles = Table(
    "throttles", metadata, Column("pool", Text, primary_key=True), Column("size", Integer, nullable=False)
)

# The search index. A commit only appends to the log, which is sorted into a segment once it has grown.
search_log = Table(
    "search_log",
    metadata,
    Column("id", Id, primary_key=True),
    Column("entries", LargeBinary, nullable=False),
)

search_segments = Table(
    "search_segments",
    metadata,
    Column("segment", BigInteger, primary_key=True, autoincrement=False),
    Column("last_run_id", BigInteger, nullable=False),  # No entry of it, or of an earlier one, is for a later run.
    Column("created_at", Instant, nullable=False),
)

search_buckets = Table(
    "search_buckets",
    metadata,
    Column("bucket", Integer, primary_key=True, autoincrement=False),
    Column("segment", BigInteger, primary_key=True, autoincrement=False),
    Column("entries", LargeBinary, nullable=False),
)
