"""The table of the dependency engine."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text

from orchestrator.store.columns import Document, Id, Instant, Prose
from orchestrator.store.tables import metadata, partial_index

steps = Table(
    "steps",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column(
        "execution_id", BigInteger, nullable=False
    ),  # The id of its graph's first step. The others count on from it.
    Column("name", Text, nullable=False),
    Column("signal", Text, nullable=False),  # The name by which steps of other graphs wait for it.
    Column("application", Text),
    Column("starts", Text, nullable=False),
    Column("step", Text, nullable=False),
    Column("arguments", Prose),
    Column("skip_on_error", Boolean, nullable=False),
    Column("disabled", Prose),  # Why it is disabled.
    Column("after", Document, nullable=False),  # Positions in its graph, like the followers.
    Column("followers", Document, nullable=False),
    Column("needs", Document),  # Steps of other graphs.
    Column("events", Document),
    Column("then", Document),
    Column("blockers", Integer, nullable=False),  # How many of the steps in `after` have not passed.
    Column("awaits", Text),  # The first signal that it was found to lack.
    Column("arrived", Document),
    Column("held_by", Prose),
    Column("skipped_by", Prose),
    Column("run_id", BigInteger),
    Column("outputs", Document),
    Column("succeeded_at", Instant),
    Column("passed_at", Instant),  # It is over, and so is every step that it follows in its graph.
    Column("announced_at", Instant),
    Column("policy", Text),
    Index("steps_by_execution", "execution_id", "passed_at"),
    Index("steps_by_signal", "signal"),
    partial_index("steps_by_run", "run_id", where="run_id IS NOT NULL"),
    partial_index("steps_awaiting", "awaits", where="awaits IS NOT NULL"),
)
