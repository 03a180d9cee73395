"""Who did what."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import insert, select

from orchestrator.store.database import Store
from orchestrator.store.tables import audit
from orchestrator.store.transaction import Transaction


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
    entry = {"at": tx.now, "action": action, **vars(actor)}
    tx.change_each(insert(audit), [entry | {"subject": subject} for subject in subjects])


def latest_entries(store: Store, limit: int, before: int | None = None) -> list[Entry]:
    query = select(audit).where(*([audit.c.id < before] if before else [])).order_by(audit.c.id.desc())
    with store.read() as tx:
        return [Entry(*row) for row in tx.rows(query.limit(limit or None))]
