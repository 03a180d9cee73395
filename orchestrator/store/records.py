"""Rows that nearly everything reads. They are apart from the rules, which a command that only reads need not import."""

from sqlalchemy import select

from orchestrator.store.tables import revisions, runs
from orchestrator.store.transaction import Row, Transaction

_BULKY = ("fields", "request", "reply", "last_reply", "log", "outputs", "key")

STANDING = select(*(column for column in runs.c if column.name not in _BULKY))
"""The rows that the rules take as runs."""


def live_record(tx: Transaction) -> "Row | None":
    return tx.first(select(revisions).where(revisions.c.id == tx.revision_id))
