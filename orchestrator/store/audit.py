"""Who did what."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import insert, select

from orchestrator.store.database import Store
from orchestrator.store.tables import ABOUT_A_BATCH, audit
from orchestrator.store.transaction import Transaction

_INSERT = insert(audit)


@dataclass(frozen=True)
class Actor:
    user: str
    via: str
    comment: str | None = None
    origin: str | None = None
    """The host or the address that it came from."""

    def __str__(self) -> str:
        return f"{self.user} ({self.comment})" if self.comment else self.user


@dataclass(frozen=True)
class Entry:
    id: int
    at: datetime
    user: str
    via: str
    action: str
    subject: str
    comment: str | None
    origin: str | None


def record(tx: Transaction, actor: Actor, action: str, *subjects: str) -> None:
    record_each(tx, action, [(actor, subject) for subject in subjects])


def record_each(tx: Transaction, action: str, done: Sequence[tuple[Actor, str]]) -> None:
    """Each actor comes with its subject."""
    tx.change_each(_INSERT, [{"at": tx.now, "action": action, "subject": each, **vars(actor)} for actor, each in done])


def entries_about_batch(store: Store, batch: str, since: datetime, until: datetime | None, limit: int) -> list[Entry]:
    is_its_own = (audit.c.subject + ",").startswith(f"batch {batch},", autoescape=True)
    query = select(audit).where(
        ABOUT_A_BATCH, is_its_own, audit.c.at >= since, *([audit.c.at <= until] if until else [])
    )
    with store.read() as tx:
        return [Entry(*row) for row in tx.rows(query.order_by(audit.c.id.desc()).limit(limit))]


def latest_entries(store: Store, limit: int, before: int | None = None) -> list[Entry]:
    query = select(audit).where(*([audit.c.id < before] if before else [])).order_by(audit.c.id.desc())
    with store.read() as tx:
        return [Entry(*row) for row in tx.rows(query.limit(limit or None))]
