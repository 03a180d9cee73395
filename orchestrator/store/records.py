"""Rows that nearly everything reads. They are apart from the rules, which a command that only reads need not import."""

from sqlalchemy import func, select

from orchestrator.store.tables import deferrals, loads, message_timers, revisions, runs, timers
from orchestrator.store.transaction import Row, Transaction

_BULKY = ("fields", "request", "reply", "last_reply", "log", "outputs", "key")

RUNS = select(*(column for column in runs.c if column.name not in _BULKY))
"""The rows that the rules take as runs."""

NEXT_WAKINGS = select(
    *(select(func.min(table.c.wake_at)).scalar_subquery() for table in (timers, deferrals, message_timers, loads))
)
"""When AutoTrigger next has work of each kind."""


def live_record(tx: Transaction) -> "Row | None":
    return tx.first(select(revisions).where(revisions.c.id == tx.revision_id))
