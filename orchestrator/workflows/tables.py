"""The tables of the dependency engine and of workflows."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text, text

from orchestrator.store.columns import Document, Id, Instant, Prose
from orchestrator.store.tables import metadata, partial_index

IS_OF_A_THEN = text("policy = 'then'")
IS_STUCK_UNDOING = text("phase = 'undo_failed'")
IS_UNFINISHED_ITEM = text("state <> 'succeeded'")

_OF_WORKFLOWS = (
    Column("state", Text),
    Column("reason", Prose),
    Column("question", Prose),
    Column("started_at", Instant),
    Column("ended_at", Instant),
    Column("wake_at", Instant),
    Column("fields", Text),  # Those that its items have in common.
    Column("item_count", Integer),
    Column("running_items", Integer),
    Column("done_items", Integer),
    Column("failed_items", Integer),
    Column("output_size", BigInteger),
)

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
    Column("awaits", Text),  # The first signal that it was found to lack. In a workflow: a Signal, or an approval.
    Column("arrived", Document),
    Column("held_by", Prose),
    Column("skipped_by", Prose),
    Column("run_id", BigInteger),
    Column("outputs", Document),
    Column("succeeded_at", Instant),
    Column("passed_at", Instant),  # It is over, and so is every step that it follows in its graph.
    Column("announced_at", Instant),
    Column("policy", Text),
    *_OF_WORKFLOWS,
    Index("steps_by_execution", "execution_id", "passed_at"),
    Index("steps_by_signal", "signal"),
    partial_index("steps_by_run", "run_id", where="run_id IS NOT NULL"),
    partial_index("steps_awaiting", "awaits", where="awaits IS NOT NULL"),
    partial_index("steps_waking", "wake_at", where="wake_at IS NOT NULL"),
    partial_index("steps_of_then", "id", where=IS_OF_A_THEN.text),
)
GRAPH_COLUMNS = tuple(steps.c)[: -len(_OF_WORKFLOWS)]
"""Those that every kind of graph uses."""

# `records.py` explains these columns.
workflows = Table(
    "workflows",
    metadata,
    Column("run_id", Id, primary_key=True, autoincrement=False),
    Column("execution_id", BigInteger, nullable=False),
    Column("digest", Text, nullable=False),
    Column("depth", Integer, nullable=False),
    Column("cause", Text, nullable=False),
    Column("followers", Document, nullable=False),
    Column("has_after", Boolean, nullable=False),
    Column("phase", Text, nullable=False),
    Column("failure", Prose),
    Column("cancelled_by", Prose),
    Column("is_final", Boolean, nullable=False),
    Column("has_undone", Boolean, nullable=False),
    Column("restarts", Boolean, nullable=False),
    Column("repeats_dismissed", Boolean, nullable=False),
    Index("workflows_by_execution", "execution_id"),
    Index("workflows_by_digest", "digest"),
    partial_index("workflows_not_undone", "run_id", where=IS_STUCK_UNDOING.text),
)

definitions = Table(
    "workflow_definitions", metadata, Column("digest", Text, primary_key=True), Column("document", Text, nullable=False)
)

# Each run that a step starts has a row. A step without `for_each` has one item.
items = Table(
    "workflow_items",
    metadata,
    Column("step_id", BigInteger, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),  # From 1. What undoes item N is item -N.
    Column(
        "execution_id", BigInteger, nullable=False
    ),  # Of the workflow that would undo it, which may be an outer one.
    Column("state", Text, nullable=False),
    Column("reason", Prose),
    Column("run_id", BigInteger),
    Column("fields", Text),  # Besides those of its step.
    Column("outputs", Text),
    Column("needs", Document),  # Earlier runs, of which its flows have yielded duplicates.
    Column("undo_order", BigInteger),  # The commit in which its work succeeded, for as long as it could be undone.
    partial_index("workflow_items_by_run", "run_id", where="run_id IS NOT NULL"),
    partial_index("workflow_items_unfinished", "step_id", "state", "position", where=IS_UNFINISHED_ITEM.text),
    partial_index("workflow_items_to_undo", "execution_id", "undo_order", "run_id", where="undo_order IS NOT NULL"),
    sqlite_with_rowid=False,
)

# Signals that have come before their waits.
signals = Table(
    "workflow_signals",
    metadata,
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
    Column("name", Text, primary_key=True),
    Column("fields", Document, nullable=False),
    Column("received_at", Instant, nullable=False),
)
