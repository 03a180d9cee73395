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


def record(tx: Transaction, actor: Actor, action: str, *subjects: str) -> None:
    entry = {"at": tx.now, "user": actor.user, "via": actor.via, "comment": actor.comment, "action": action}
    tx.change_each(insert(audit), [entry | {"subject": subject} for subject in subjects])


def latest_entries(store: Store, limit: int) -> list[Entry]:
    with store.read() as tx:
        return [Entry(*row) for row in tx.rows(select(audit).order_by(audit.c.id.desc()).limit(limit or None))]
