"""The search index, what reports count, and an audit log that can be filtered."""

import re
from array import array
from typing import Any

import sqlalchemy as sa
from alembic import op

from orchestrator.model.fields import from_json
from orchestrator.store.search_entries import JOB_ID, MESSAGE_ID, USER, entries_for, in_buckets

revision = "0009"
down_revision = "0008"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_ABOUT_A_BATCH = "substr(subject, 1, 6) = 'batch '"
_RUNS_AT_ONCE, _SEGMENT_ENTRIES = 100, 32_768


def upgrade() -> None:
    op.add_column("revisions", sa.Column("labels", sa.Text()))
    op.add_column("rejections", sa.Column("run_id", sa.BigInteger()))
    op.execute(
        "UPDATE rejections SET run_id = CAST(substr(settled_as, 17) AS BIGINT) "
        "WHERE substr(settled_as, 1, 16) = 'replayed as run '"
    )
    _change_audit()
    _change_runs()
    _make_search_index()


def _index(name: str, table: str, *columns: str, where: str | None = None) -> None:
    condition = sa.text(where) if where else None
    op.create_index(name, table, list(columns), sqlite_where=condition, postgresql_where=condition)


def _change_runs() -> None:
    op.add_column("runs", sa.Column("missed_deadline_at", sa.BigInteger()))
    op.add_column("runs", sa.Column("repaired_from", sa.Text()))
    op.add_column("attempts", sa.Column("fields", sa.Text()))
    # The steps of one orchestration inherit `overdue_since`, and miss their deadline once.
    op.execute(
        "UPDATE runs SET missed_deadline_at = overdue_since WHERE overdue_since IS NOT NULL AND NOT EXISTS "
        "(SELECT 1 FROM runs AS earlier WHERE earlier.id = runs.parent_id AND earlier.identifier = runs.identifier "
        "AND earlier.step <> runs.step AND earlier.overdue_since = runs.overdue_since)"
    )
    # A deferred firing has `retried_by` too.
    has_entry = "EXISTS (SELECT 1 FROM audit WHERE audit.run_id = runs.id AND action = 'retry')"
    is_retried = f"retried_by IS NOT NULL AND (origin <> 'timed' OR timer IS NULL OR {has_entry})"
    for state in ("failed", "unknown", "cancelled"):
        op.execute(
            f"UPDATE runs SET repaired_from = coalesce(repaired_from, '') || '{state} ' "
            f"WHERE id IN (SELECT run_id FROM attempts WHERE state = '{state}') "
            f"AND ({is_retried} OR substr(reason, 1, 12) = 'resolved as ')"
        )
    _index("runs_out_of_time", "runs", "created_at", where="(due_at > created_at OR due_at < created_at - 86400000000)")
    _index("runs_late", "runs", "id", where="coalesce(missed_deadline_at, overdue_since) IS NOT NULL")
    op.drop_index("runs_failed", "runs")
    _index("runs_failed", "runs", "tree", "identifier", "id", where="state || '' = 'failed' AND dismissed_by IS NULL")


def _change_audit() -> None:
    op.add_column("audit", sa.Column("detail", sa.Text()))
    op.add_column("audit", sa.Column("run_id", sa.BigInteger()))
    is_plain = "substr(subject, 1, 4) = 'run ' AND subject = replace(subject, ',', '')"
    op.execute(f"UPDATE audit SET run_id = CAST(substr(subject, 5) AS BIGINT) WHERE {is_plain}")
    store = op.get_bind()
    others = sa.text("SELECT id, subject FROM audit WHERE run_id IS NULL AND subject <> replace(subject, 'run ', '')")
    for number, subject in store.execute(others).all():
        if found := re.search(r"(?:^|, )run (\d{1,15})(?:,|$)", subject):
            store.execute(
                sa.text("UPDATE audit SET run_id = :run WHERE id = :id"), {"run": int(found[1]), "id": number}
            )
    _index("audit_by_user", "audit", "user", "id")
    _index("audit_by_action", "audit", "action", "id")
    _index("audit_by_run", "audit", "run_id", where="run_id IS NOT NULL")
    op.create_table(
        "audit_subjects",
        sa.Column("entry_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("run_id", sa.BigInteger()),
        sqlite_with_rowid=False,
    )
    _index("audit_subjects_by_run", "audit_subjects", "run_id", where="run_id IS NOT NULL")
    _index("audit_subjects_of_batches", "audit_subjects", "entry_id", where=_ABOUT_A_BATCH)


def _make_search_index() -> None:
    op.create_table(
        "search_log", sa.Column("id", _ID, primary_key=True), sa.Column("entries", sa.LargeBinary(), nullable=False)
    )
    segments = op.create_table(
        "search_segments",
        sa.Column("segment", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("last_run_id", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
    )
    buckets = op.create_table(
        "search_buckets",
        sa.Column("bucket", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("segment", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("entries", sa.LargeBinary(), nullable=False),
    )
    entries, segment = array("Q"), 0
    rows = _runs_after(0)
    while rows:
        last = rows[-1]
        entries += _entries_of(rows)
        rows = _runs_after(last.id)
        if entries and (len(entries) >= _SEGMENT_ENTRIES or not rows):
            segment += 1
            op.bulk_insert(segments, [{"segment": segment, "last_run_id": last.id, "created_at": last.created_at}])
            op.bulk_insert(
                buckets,
                [{"bucket": bucket, "segment": segment, "entries": some} for bucket, some in in_buckets(entries)],
            )
            entries = array("Q")


def _runs_after(run_id: int) -> list[Any]:
    columns = 'id, created_at, fields, outputs, job_id, message_id, "user"'
    query = sa.text(f"SELECT {columns} FROM runs WHERE id > :id ORDER BY id LIMIT {_RUNS_AT_ONCE}")
    return list(op.get_bind().execute(query, {"id": run_id}))


def _entries_of(rows: list[Any]) -> "array[int]":
    query = sa.text("SELECT run_id, job_id FROM attempts WHERE run_id BETWEEN :first AND :last")
    earlier = op.get_bind().execute(query, {"first": rows[0].id, "last": rows[-1].id})
    documents = [(run_id, {JOB_ID: job_id}) for run_id, job_id in earlier]
    for run_id, _, fields, outputs, job_id, message_id, user in rows:
        documents += [(run_id, from_json(each)) for each in (fields, outputs) if each]
        documents.append((run_id, {JOB_ID: job_id, MESSAGE_ID: message_id, USER: user}))
    return entries_for(documents)
