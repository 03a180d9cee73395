"""The tables of batches. Their jobs are steps of the dependency engine."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text

from orchestrator.store.columns import Document, Id, Instant, Prose, Sortable
from orchestrator.store.tables import metadata, partial_index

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
    partial_index("batch_days_open", "batch", where="closed_at IS NULL"),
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
    partial_index("batch_executions_by_request", "request_id", where="request_id IS NOT NULL"),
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
