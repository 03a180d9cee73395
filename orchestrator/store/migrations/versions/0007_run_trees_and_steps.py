"""Nested run trees, permits, the steps of the dependency engine, throttles, and one table of idempotency keys."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

from orchestrator.model.fields import from_json, to_json

revision = "0007"
down_revision = "0006"

_SORTABLE = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_PAGE = 2000
# A run that was started by the step before it among its orchestration's user exits.
_CONTINUES = """EXISTS (SELECT 1 FROM runs AS parent WHERE parent.id = runs.parent_id
    AND parent.identifier = runs.identifier AND parent.step || ' ' || runs.step IN ('before action', 'action after'))"""
_IS_OF_A_SLICE = """context LIKE '%"slice_start"%'
    AND identifier = (SELECT root.identifier FROM runs AS root WHERE root.id = runs.family)"""


def upgrade() -> None:
    _make_steps()
    _make_steps_for_exits()
    _change_runs()
    _take_flags_out_of_contexts()
    _make_completion_events()
    _make_throttles()
    _move_answers()


def _index(name: str, table: str, *columns: str, where: str | None = None) -> None:
    condition = sa.text(where) if where else None
    op.create_index(name, table, list(columns), sqlite_where=condition, postgresql_where=condition)


def _make_steps() -> None:
    for name in ("by_execution", "by_signal", "by_run", "awaiting"):
        op.drop_index(f"batch_jobs_{name}")
    op.rename_table("batch_jobs", "steps")
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER INDEX batch_jobs_pkey RENAME TO steps_pkey")
    op.add_column("steps", sa.Column("policy", sa.Text()))
    op.execute("UPDATE steps SET policy = 'batch'")
    _index("steps_by_execution", "steps", "execution_id", "passed_at")
    _index("steps_by_signal", "steps", "signal")
    _index("steps_by_run", "steps", "run_id", where="run_id IS NOT NULL")
    _index("steps_awaiting", "steps", "awaits", where="awaits IS NOT NULL")


def _make_steps_for_exits() -> None:
    """An `<after>` passes on the action's outputs. Its context named them among its fields; now a step holds them."""
    connection = op.get_bind()
    steps = sa.Table("steps", sa.MetaData(), autoload_with=connection)
    first = (connection.scalar(sa.text("SELECT max(id) FROM steps")) or 0) + 1
    unfinished = (
        "SELECT id, identifier, created_at, fields, context FROM runs WHERE step = 'after' AND state <> 'succeeded'"
    )
    for run in connection.execute(sa.text(unfinished)).all():
        fields, names = from_json(run.fields), json.loads(run.context or "{}").get("outputs", "").split()
        outputs = to_json({name: fields[name] for name in names if name in fields}).decode()
        both = {"execution_id": first, "signal": "", "starts": run.identifier, "skip_on_error": False, "blockers": 0}
        action = {"name": "action", "step": "action", "after": "[]", "followers": "[1]", "outputs": outputs}
        action |= {"succeeded_at": run.created_at, "passed_at": run.created_at}
        after = {"name": "after", "step": "after", "after": "[0]", "followers": "[]", "run_id": run.id}
        for number, row in enumerate((action, after), first):
            connection.execute(steps.insert(), both | row | {"id": number, "policy": "exits"})
        first += 2


def _change_runs() -> None:
    for name in ("runs_ready", "runs_by_family", "runs_with_errands", "rate_marks_by_lane"):
        op.drop_index(name)
    names = {"lane": "group", "line": "ready_queue", "deadline_at": "timeout_at"}
    for old, new in (names | {"errand_at": "poll_at", "errand_owner": "poll_owner"}).items():
        op.execute(f'ALTER TABLE runs RENAME COLUMN {old} TO "{new}"')
    op.execute('ALTER TABLE rate_marks RENAME COLUMN lane TO "group"')
    op.add_column("runs", sa.Column("tree", _SORTABLE))
    for name, kind in (
        ("action_kind", sa.Text),
        ("has_permit", sa.Boolean),
        ("is_alert", sa.Boolean),
        ("cause", sa.Text),
    ):
        op.add_column("runs", sa.Column(name, kind()))
    op.execute("UPDATE runs SET tree = CAST(family AS TEXT) || '/' WHERE family IS NOT NULL")
    op.execute(f"UPDATE runs SET expires_at = NULL WHERE expires_at IS NOT NULL AND ({_CONTINUES} OR {_IS_OF_A_SLICE})")
    op.execute("ALTER TABLE runs DROP COLUMN family")
    # Nothing asks for the kind of a run that has succeeded, and nearly all of a long history has.
    op.execute(
        """UPDATE runs SET action_kind = CASE
            WHEN "group" LIKE 'job %' THEN 'transaction'
            WHEN "group" LIKE 'flow %' OR "group" LIKE 'command %' OR "group" LIKE 'mail %' THEN 'process'
            ELSE 'remote' END
        WHERE state <> 'succeeded' AND "group" IS NOT NULL"""
    )
    for column in ('"group"', "ready_queue"):
        op.execute(f"UPDATE runs SET {column} = step || ' requests' WHERE {column} IN ('batch cycles', 'catching up')")
    _index("runs_ready", "runs", "ready_queue", "priority", "id", where="state || '' = 'queued' AND hold IS NULL")
    _index("runs_by_tree", "runs", "state", "tree", where="tree IS NOT NULL")
    _index("runs_with_permits", "runs", "identifier", where="has_permit IS NOT NULL")
    _index("runs_with_polls", "runs", "group", "poll_at", where="poll_at IS NOT NULL")
    _index("rate_marks_by_group", "rate_marks", "group", "at", "count")


def _take_flags_out_of_contexts() -> None:
    connection, last = op.get_bind(), 0
    page = sa.text(f"SELECT id, context FROM runs WHERE id > :last AND context IS NOT NULL ORDER BY id LIMIT {_PAGE}")
    change = sa.text("UPDATE runs SET context = :context, is_alert = :is_alert, cause = :cause WHERE id = :run")
    while rows := connection.execute(page, {"last": last}).all():
        changes: list[dict[str, Any]] = []
        for run_id, stored in rows:
            context = json.loads(stored)
            flags = {name: context.pop(name) for name in ("alert", "cause", "outputs") if name in context}
            if flags:
                values = {"is_alert": "alert" in flags or None, "cause": flags.get("cause")}
                changes.append(values | {"run": run_id, "context": json.dumps(context) if context else None})
        if changes:
            connection.execute(change, changes)
        last = rows[-1].id


def _make_completion_events() -> None:
    op.create_table(
        "completion_events",
        sa.Column("feature", sa.Text(), nullable=False),
        sa.Column("root_id", sa.BigInteger(), nullable=False),
        sa.Column("outputs", sa.Text()),
    )
    for feature in ("batches", "loads"):
        op.execute(f"INSERT INTO completion_events SELECT '{feature}', family, outputs FROM stirred")
    op.drop_table("stirred")


def _make_throttles() -> None:
    connection = op.get_bind()
    throttles = op.create_table(
        "throttles",
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("pool"),
    )
    configured = sa.text("SELECT throttles FROM revisions WHERE id = (SELECT revision_id FROM control)")
    by_hand = sa.text("SELECT batch || '/' || subject, value FROM batch_switches WHERE switch = 'throttle'")
    sizes = json.loads(connection.scalar(configured) or "{}") | {row[0]: row[1] for row in connection.execute(by_hand)}
    op.bulk_insert(throttles, [{"pool": pool, "size": size} for pool, size in sizes.items() if size])
    op.execute("ALTER TABLE revisions DROP COLUMN throttles")


def _move_answers() -> None:
    op.add_column("keys", sa.Column("answer", sa.LargeBinary()))
    op.add_column("keys", sa.Column("answered_at", sa.BigInteger()))
    _index("keys_answered", "keys", "answered_at", where="answered_at IS NOT NULL")
    op.execute(
        "INSERT INTO keys (key, digest, answer, answered_at) SELECT ' answer ' || id, request, body, at FROM answers"
    )
    op.drop_table("answers")
