"""What a file would change, and what each reload did change."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select

from orchestrator.model.problems import NotFound, Refusal
from orchestrator.operations.audit import Actor, record
from orchestrator.revision.revision import Revision
from orchestrator.rules.catalog import Catalog
from orchestrator.rules.foresight import Change, changes_in, foresee
from orchestrator.rules.reloading import apply_revision, live_record
from orchestrator.store.database import Store
from orchestrator.store.tables import revisions

LONGEST_PERIOD = timedelta(days=366)


@dataclass(frozen=True)
class Reload:
    revision: int
    loaded_at: datetime
    node: str
    file: str
    summary: str
    changes: list[dict[str, Any]]


def plan(store: Store, catalog: Catalog, revision: Revision, period: timedelta) -> list[Change]:
    if period > LONGEST_PERIOD:
        raise Refusal(f"the period may be at most P{LONGEST_PERIOD.days}D")
    with store.read() as tx:
        return changes_in(tx, foresee(tx, catalog.live_if_it_compiles(tx), revision), period)


def apply(store: Store, catalog: Catalog, actor: Actor, revision: Revision) -> int | None:
    """Makes it the live one on purpose. Returns its number, or None if it is live already."""
    with store.read() as tx:
        catalog.live_if_it_compiles(tx)
    with store.write() as tx:
        if (live := live_record(tx)) and live.fingerprint == revision.snapshot.fingerprint:
            return None
        apply_revision(tx, catalog, revision, f"{actor.via}, by {actor.user}")
        record(tx, actor, "apply", f"revision {tx.revision_id}")
        return tx.revision_id


def reloads(store: Store, limit: int, before: int | None = None) -> list[Reload]:
    """Newest first."""
    columns = revisions.c.id, revisions.c.loaded_at, revisions.c.node, revisions.c.root, revisions.c.summary
    query = select(*columns, revisions.c.changes).order_by(revisions.c.id.desc()).limit(limit or None)
    with store.read() as tx:
        is_bounded = before and before <= (tx.revision_id or 0)
        return [Reload(*row) for row in tx.rows(query.where(revisions.c.id < before) if is_bounded else query)]


def reload_numbered(store: Store, number: int) -> Reload:
    found = reloads(store, 1, before=number + 1)
    if not found or found[0].revision != number:
        raise NotFound(f"there is no revision {number}")
    return found[0]
