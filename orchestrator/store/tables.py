"""The tables. A change here needs a migration; a test compares the two."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, Table, Text, text

from orchestrator.store.columns import Document, Id, Instant, Prose, Sortable

metadata = MetaData()


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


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


def _message_columns() -> list[Column[Any]]:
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


# Given a bare state, SQLite would prefer the index of states to this one's, and read the whole backlog.
READY = text("state || '' = 'queued' AND hold IS NULL")
UNFINISHED = text("state IN ('sending', 'running', 'unknown')")
OVERDUE = text("overdue_since IS NOT NULL AND ended_at IS NULL")
FAILED_UNSEEN = text("state || '' = 'failed' AND dismissed_by IS NULL")
ABOUT_A_BATCH = text("substr(subject, 1, 6) = 'batch '")
ATTEMPT_COLUMNS = (*(column.name for column in _attempt_columns()), "account")
MESSAGE_COLUMNS = (*(column.name for column in _message_columns()), "traceparent")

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
    Column("group", Text),  # Null, like the line, while its orchestration is removed or disabled.
    Column("line", Text),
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
    Column("tree", BigInteger),  # The run that it is or descends from, if something waits for all of those.
    Column("pool", Text),  # The batch and the application whose throttle counts it.
    Column("overdue_at", Instant),  # Null once it has been looked at.
    Column("overdue_since", Instant),
    Column("dismissed_by", Prose),
    Column("is_cancel_refused", Boolean),  # Its job went on although it was cancelled, and is still never retried.
    Column("is_orphan", Boolean),  # It was restored after lost commits, and its cause has yet to ask for it again.
    Index("runs_by_state", "state", "id"),
    Index("runs_by_identifier", "identifier", "id"),
    Index("runs_by_due", "due_at", "id"),
    Index("runs_by_identifier_and_due", "identifier", "due_at", "id"),
    _partial("runs_ready", "line", "priority", "id", where=READY.text),
    _partial("runs_by_timer", "timer", "state", "hold", "due_at", where="timer IS NOT NULL"),
    _partial("runs_unfinished", "identifier", "state", where=UNFINISHED.text),
    _partial("runs_by_tree", "tree", "state", where="tree IS NOT NULL"),
    _partial("runs_by_pool", "pool", "state", where="pool IS NOT NULL"),
    _partial("runs_with_polls", "group", "poll_at", where="poll_at IS NOT NULL"),
    _partial("runs_by_parent", "parent_id", where="parent_id IS NOT NULL"),
    _partial("runs_held", "hold", "timer", "priority", "due_at", where="hold IS NOT NULL"),
    _partial("runs_with_deadlines", "overdue_at", where="overdue_at IS NOT NULL"),
    _partial("runs_overdue", "id", where=OVERDUE.text),
    _partial("runs_failed", "id", where=FAILED_UNSEEN.text),
    _partial("runs_orphaned", "identifier", where="is_orphan IS NOT NULL"),
    _partial("runs_waking", "wake_at", where="wake_at IS NOT NULL"),
    _partial("runs_expiring", "expires_at", where="expires_at IS NOT NULL"),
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
)

# Trees in which a run has ended, until what waits for them has been told.
stirred = Table("stirred", metadata, Column("tree", BigInteger, nullable=False), Column("outputs", Document))

# Apart from the runs, so that a key can outlive its run, and many missed firings can share one.
keys = Table(
    "keys",
    metadata,
    Column("key", Sortable, primary_key=True),
    Column("run_id", BigInteger),  # Null for a firing that is sent but not yet received.
    Column("digest", LargeBinary),
    sqlite_with_rowid=False,
)

# Messages without an id that are committed, but that the broker may deliver again.
receipts = Table(
    "receipts",
    metadata,
    Column("id", Id, primary_key=True),
    Column("connection", Text, nullable=False),
    Column("fingerprint", LargeBinary, nullable=False),
    Column("kept_as", Text, nullable=False),
    sqlite_autoincrement=True,
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Id, primary_key=True),
    Column("owner", Text),
    Column("timer", Text),
    Column("due_at", Instant),
    Column("expires_at", Instant),
    Column("size", Integer, nullable=False),
    *_message_columns(),
    Column("traceparent", Text),
    Index("outbox_by_queue", "queue", "id"),
    _partial("outbox_by_timer", "timer", where="timer IS NOT NULL"),
    _partial("outbox_expiring", "expires_at", where="expires_at IS NOT NULL"),
    sqlite_autoincrement=True,
)

# Firings that were published to our own queues a moment ago, until it is checked that they have come back.
sent_firings = Table(
    "sent_firings",
    metadata,
    Column("identifier", Text, nullable=False),
    Column("due_at", Instant, nullable=False),
    Column("sent_at", Instant, nullable=False),
    Index("sent_firings_by_time", "sent_at"),
)

# How far each stream has been read. A stream keeps its messages, so an acknowledgement does not record that.
stream_offsets = Table(
    "stream_offsets",
    metadata,
    Column("queue", Text, primary_key=True),
    Column("generation", Integer, nullable=False),  # How often it was found to have been deleted and declared again.
    Column("last_offset", BigInteger),
    Column("last_digest", LargeBinary),
    Column("read_until", Instant),  # Instead of the offset, for a stream that a release without offsets has read.
    Column("head_offset", BigInteger),  # Of its oldest message.
    Column("head_digest", LargeBinary),
)

# The latest file of each name and folder that has started a run.
arrived_files = Table(
    "arrived_files",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("name_digest", LargeBinary, primary_key=True),
    Column("folder_digest", LargeBinary, primary_key=True),
    Column("location_digest", LargeBinary, nullable=False),
    Column("name", Prose, nullable=False),
    Column("version", Document, nullable=False),
    Column("noted_at", Instant, nullable=False),
    Column("removed_at", Instant),
    Index("arrived_files_by_location", "identifier", "location_digest"),
    _partial("arrived_files_removed", "removed_at", where="removed_at IS NOT NULL"),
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
    *_message_columns(),
    Column("traceparent", Text),
    Column("is_outgoing", Boolean),  # The broker refused to take it from us.
    _partial("rejections_open", "id", where="settled_at IS NULL"),
    _partial("rejections_settled", "settled_at", where="settled_at IS NOT NULL"),
    _partial("rejections_by_parent", "parent_id", where="parent_id IS NOT NULL"),
    sqlite_autoincrement=True,
)

# In these three, instants are whole seconds since 1970, as schedules count them.
timers = Table(
    "timers",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("is_active", Boolean, nullable=False),
    Column("anchor", BigInteger, nullable=False),
    Column("next_due", BigInteger),
    Column("last_due", BigInteger),
    Column("spent", Text, nullable=False),  # Days and months, with spaces between them.
    Column("touched_at", BigInteger, nullable=False),
    Column("wake_at", BigInteger),  # Null while it has nothing to send, or may not.
    Column("schedule", Text, nullable=False),
    Index("timers_waking", "wake_at"),
)

deferrals = Table(
    "deferrals",
    metadata,
    Column("id", Id, primary_key=True),
    Column("identifier", Text, nullable=False),
    Column("due", BigInteger, nullable=False),
    Column("wake_at", BigInteger),  # Null once it is sent.
    Column("deferred_by", Prose, nullable=False),
)

message_timers = Table(
    "message_timers",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("wake_at", BigInteger, nullable=False),
    Column("interval", BigInteger, nullable=False),
    Column("remaining", BigInteger),  # Null for no end.
    Column("ignore_missed", Boolean, nullable=False),
    Column("allow_overwrite", Boolean, nullable=False),
    Column("is_absolute", Boolean, nullable=False),
    Column("user", Prose),
    Column("fields", Text, nullable=False),
    Index("message_timers_waking", "wake_at"),
)

rate_marks = Table(
    "rate_marks",
    metadata,
    Column("group", Text, nullable=False),
    Column("at", Instant, nullable=False),
    Column("count", Integer, nullable=False),
    Index("rate_marks_by_group", "group", "at", "count"),
)

retired_queues = Table("retired_queues", metadata, Column("name", Text, primary_key=True))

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
    Column("throttles", Document),
    Column("watches_files", Boolean),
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
    Index("audit_by_time", "at"),
    _partial("audit_of_batches", "id", where=ABOUT_A_BATCH.text),
    sqlite_autoincrement=True,
)

# Every slice that a sliced load has begun. They are kept for good, as the proof of what is loaded.
slices = Table(
    "slices",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("starts_at", Instant, primary_key=True),
    Column("ends_at", Instant, nullable=False),
    Column("run_id", BigInteger),  # Null while it waits to be reloaded.
    Column("asked_by", Prose),
    Column("loaded_at", Instant),
    _partial("slices_unloaded", "identifier", "starts_at", where="loaded_at IS NULL"),
    _partial("slices_by_run", "run_id", where="run_id IS NOT NULL"),
)

# When each sliced load is next looked at, in whole seconds. One that waits for something else has no row.
loads = Table(
    "loads",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("wake_at", BigInteger, nullable=False),
    Index("loads_waking", "wake_at"),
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

# What has gone wrong, until the alerts have been told.
incidents = Table(
    "incidents",
    metadata,
    Column("event", Text, nullable=False),
    Column("subject", Prose, nullable=False),
    Column("reason", Prose, nullable=False),
    Column("page", Prose, nullable=False),
)

# When each alert was last sent, and what it has gathered since.
alerts = Table(
    "alerts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sent_at", Instant, nullable=False),
    Column("gathered", Document),
)

# For each timer with a deadline, the next firing that has to have started by then. Instants are whole seconds.
watches = Table(
    "watches",
    metadata,
    Column("identifier", Text, primary_key=True),
    Column("due", BigInteger),
    Column("wake_at", BigInteger),
    Column("lacking", BigInteger),  # The last firing that never started.
    Index("watches_waking", "wake_at"),
)

successes = Table(
    "successes", metadata, Column("identifier", Text, primary_key=True), Column("at", Instant, nullable=False)
)

accounts = Table(
    "accounts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("password_hash", Text, nullable=False),
    Column("created_at", Instant, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("label", Prose, nullable=False),
    Column("digest", LargeBinary, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("expires_at", Instant),
)

# What the API has answered to requests with an Idempotency-Key.
answers = Table(
    "answers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("request", LargeBinary, nullable=False),
    Column("at", Instant, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("answers_by_time", "at"),
)

batch_days = Table(
    "batch_days",
    metadata,
    Column("batch", Text, primary_key=True),
    Column("business_date", Sortable, primary_key=True),
    Column("opened_at", Instant, nullable=False),
    Column("opened_by", Prose, nullable=False),
    Column("closed_at", Instant),
    Column("closed_by", Prose),
    Column("had_failure", Boolean, nullable=False),
    _partial("batch_days_open", "batch", where="closed_at IS NULL"),
)

# One pass through a flow or a process. It is loaded when its day opens, which fixes its graph.
batch_executions = Table(
    "batch_executions",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),  # A job's id is this plus its position.
    Column("batch", Text, nullable=False),
    Column("business_date", Sortable, nullable=False),
    Column("cycle", Text, nullable=False),
    Column("flow", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("is_exclusive", Boolean, nullable=False),
    Column("serves_nightly", Boolean, nullable=False),
    Column("phase", Text, nullable=False),
    Column("request_id", BigInteger),  # The run of its cycle.
    Column("is_timed", Boolean),
    Column("requested_by", Prose),
    Column("parameters", Document),
    Column("due_at", Instant),
    Column("started_at", Instant),
    Column("ended_at", Instant),
    Index("batch_executions_by_day", "batch", "business_date", "cycle", "flow", "id"),
    Index("batch_executions_by_phase", "phase", "batch"),
    _partial("batch_executions_by_request", "request_id", where="request_id IS NOT NULL"),
)

batch_jobs = Table(
    "batch_jobs",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("execution_id", BigInteger, nullable=False),
    Column("name", Text, nullable=False),
    Column("signal", Text, nullable=False),  # Its business date and its path, by which other flows wait for it.
    Column("application", Text),
    Column("starts", Text, nullable=False),
    Column("step", Text, nullable=False),
    Column("arguments", Prose),
    Column("skip_on_error", Boolean, nullable=False),
    Column("disabled", Prose),  # Why.
    Column("after", Document, nullable=False),  # Positions in its flow, like the followers.
    Column("followers", Document, nullable=False),
    Column("needs", Document),  # Paths in other flows.
    Column("events", Document),
    Column("then", Document),
    Column("blockers", Integer, nullable=False),
    Column("awaits", Text),  # The first signal that it was found to lack.
    Column("arrived", Document),
    Column("held_by", Prose),
    Column("skipped_by", Prose),
    Column("run_id", BigInteger),
    Column("outputs", Document),
    Column("succeeded_at", Instant),
    Column("passed_at", Instant),  # It is over, and so is all that it follows in its flow.
    Column("announced_at", Instant),
    Index("batch_jobs_by_execution", "execution_id", "passed_at"),
    Index("batch_jobs_by_signal", "signal"),
    _partial("batch_jobs_by_run", "run_id", where="run_id IS NOT NULL"),
    _partial("batch_jobs_awaiting", "awaits", where="awaits IS NOT NULL"),
)

# What people have set over a batch's configuration.
batch_switches = Table(
    "batch_switches",
    metadata,
    Column("batch", Text, primary_key=True),
    Column("switch", Text, primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("value", Integer, nullable=False),
    Column("configured", Integer, nullable=False),  # The file's value at the time. An edit of that ends the switch.
    Column("set_by", Prose, nullable=False),
)
