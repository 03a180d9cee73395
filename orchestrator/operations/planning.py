"""What a file would change, and what each reload did change."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select

from orchestrator.revision.revision import Revision
from orchestrator.rules.catalog import Catalog
from orchestrator.rules.foresight import Change, changes_in, foresee
from orchestrator.store.database import Store
from orchestrator.store.tables import revisions


@dataclass(frozen=True)
class Reload:
    revision: int
    loaded_at: datetime
    node: str
    file: str
    summary: str
    changes: list[dict[str, Any]]


def plan(store: Store, catalog: Catalog, revision: Revision, period: timedelta) -> list[Change]:
    with store.read() as tx:
        return changes_in(tx, foresee(tx, catalog.live_if_it_compiles(tx), revision), period)


def reloads(store: Store, limit: int, number: int | None = None) -> list[Reload]:
    columns = revisions.c.id, revisions.c.loaded_at, revisions.c.node, revisions.c.root, revisions.c.summary
    query = select(*columns, revisions.c.changes).order_by(revisions.c.id.desc()).limit(limit or None)
    with store.read() as tx:
        return [Reload(*row) for row in tx.rows(query if number is None else query.where(revisions.c.id == number))]
