"""What a file would change, and what each reload did change."""

import os
from dataclasses import dataclass
from datetime import datetime, timedelta
from difflib import unified_diff
from itertools import islice
from typing import Any

from sqlalchemy import literal, select

from orchestrator.compiler.catalog import Catalog, stored_snapshot
from orchestrator.compiler.revision import Revision
from orchestrator.config.sources import Source
from orchestrator.model.problems import NotFound, Refusal
from orchestrator.reloading.applying import apply_revision
from orchestrator.reloading.plan import Change, changes_in, plan_reload
from orchestrator.reloading.precedence import check_environment
from orchestrator.store.audit import Actor, record
from orchestrator.store.columns import Document
from orchestrator.store.database import Store
from orchestrator.store.records import live_record
from orchestrator.store.tables import revisions

_MOST_LINES = 2000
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
        return changes_in(tx, plan_reload(tx, catalog.live_if_it_compiles(tx), revision), period)


def apply(store: Store, catalog: Catalog, actor: Actor, revision: Revision, replace: bool = False) -> int | None:
    """Makes it the live one on purpose. Returns its number, or None if it is live already.

    Unless `replace` is given, it has to have been read in the environment that the live revision was read in.
    """
    with store.read() as tx:
        catalog.live_if_it_compiles(tx)
    with store.write() as tx:
        live = live_record(tx)
        is_same_file = live and os.path.realpath(live.root) == os.path.realpath(revision.snapshot.root)
        if live and is_same_file and live.fingerprint == revision.snapshot.fingerprint:
            return None
        if not replace:
            check_environment(tx, revision.snapshot)
        apply_revision(tx, catalog, revision, f"{actor.via}, by {actor.user}")
        record(tx, actor, "apply", f"revision {tx.revision_id}")
        return tx.revision_id


def reloads(store: Store, limit: int, before: int | None = None, *, with_changes: bool = True) -> list[Reload]:
    """Lists the reloads, the newest first."""
    columns = revisions.c.id, revisions.c.loaded_at, revisions.c.node, revisions.c.root, revisions.c.summary
    query = (
        select(*columns, revisions.c.changes if with_changes else literal([], Document))
        .order_by(revisions.c.id.desc())
        .limit(limit or None)
    )
    with store.read() as tx:
        is_bounded = before and before <= (tx.revision_id or 0)
        return [Reload(*row) for row in tx.rows(query.where(revisions.c.id < before) if is_bounded else query)]


def file_differences(store: Store, number: int) -> dict[str, list[str]]:
    """A unified diff for each file that the revision changed. It is empty once the files have been pruned."""
    with store.read() as tx:
        old, new = (stored_snapshot(tx, each).answers for each in (number - 1, number))
    if not new or (not old and number > 1):
        return {}
    changed = sorted(
        each for each in old.keys() | new.keys() if each[0] is Source.FILE and old.get(each) != new.get(each)
    )
    differences = {}
    for question in changed:
        texts = (each.get(question) for each in (old, new))
        was, now = (each.decode(errors="replace").splitlines() if isinstance(each, bytes) else [] for each in texts)
        differences[os.path.normpath(question[1])] = list(islice(unified_diff(was, now, lineterm=""), 2, _MOST_LINES))
    return {name: lines for name, lines in differences.items() if lines}


def reload_numbered(store: Store, number: int) -> Reload:
    found = reloads(store, 1, before=number + 1)
    if not found or found[0].revision != number:
        raise NotFound(f"there is no revision {number}")
    return found[0]
