"""Backing up a SQLite store, and moving one to PostgreSQL."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from sqlalchemy import Table, func, insert, select, update

from orchestrator.model.problems import Refusal
from orchestrator.model.runs import WAITING_STEPS, State
from orchestrator.operations.audit import Actor, record
from orchestrator.rules import pausing
from orchestrator.rules.catalog import Catalog
from orchestrator.rules.nodes import living_nodes
from orchestrator.rules.pauses import RESTORED
from orchestrator.store.backends.sqlite import Sqlite
from orchestrator.store.database import UNFINISHED_MOVE, Store
from orchestrator.store.tables import control, metadata, outbox, runs
from orchestrator.store.transaction import Transaction

_PORTION = 2000


def back_up(store: Store, actor: Actor, target: Path) -> None:
    """The copy is of one instant, appears whole or not at all, and is paused."""
    if not isinstance(store.backend, Sqlite):
        raise Refusal("this backs up a SQLite store; for PostgreSQL use its own pg_dump")
    if target.exists():
        raise Refusal(f"{target} already exists, and is left as it is")
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.touch(0o600)
        with closing(sqlite3.connect(store.name)) as source, closing(sqlite3.connect(draft)) as copy:
            source.backup(copy)
        _pause_copy(Store(str(draft), store.clock))
        draft.replace(target)
    except (OSError, sqlite3.Error) as error:
        raise Refusal(f"cannot write {target}: {getattr(error, 'strerror', error)}") from None
    finally:
        draft.unlink(missing_ok=True)
    with store.write() as tx:
        record(tx, actor, "back up", f"store to {target.absolute()}")


def _pause_copy(copy: Store) -> None:
    """What is queued or due in a copy may have been sent by the time that someone restores it."""
    with closing(copy), copy.write() as tx:
        if tx.revision_id:
            pausing.pause(tx, Catalog().live(tx), RESTORED, "restoring", None)
        # Were they followed to their ends again, their children would start again.
        reason = "it was under way when this backup was made, so it may have ended since, and started its children"
        doubt = {"state": State.UNKNOWN, "reason": reason, "ended_at": tx.now, "errand_at": None, "errand_owner": None}
        is_open = runs.c.state.in_([State.SENDING, State.RUNNING]) | runs.c.errand_at.is_not(None)
        tx.change(update(runs).where(is_open, runs.c.step.not_in(WAITING_STEPS)).values(doubt))
        tx.change(update(outbox).values(owner=None))


def move(store: Store, actor: Actor, url: str, say: Callable[[str], None]) -> str:
    """Returns the new store's name. The old one can still be read, but runs nothing any more."""
    if not isinstance(store.backend, Sqlite) or not url.startswith("postgres"):
        raise Refusal("this moves a SQLite store to PostgreSQL; give a URL such as postgresql://user@host/database")
    with closing(Store(url, store.clock, create=True)) as target:
        with store.read() as tx:
            _check_movable(tx, target)
        # The target is barred until the last commit, and the old store before it. A fault leaves none that runs.
        with target.write(is_moving=True) as into:
            if into.generation and into.moved_to != UNFINISHED_MOVE:
                raise Refusal(f"{target.name} already holds a store; give an empty database")
            into.has_changes, into.moved_to = True, UNFINISHED_MOVE
        with target.write(is_moving=True) as into, store.write(is_moving=True) as tx:
            _check_movable(tx, target)
            record(tx, actor, "move", f"store to {target.name}")
            for table in metadata.sorted_tables:
                if table is not control and (count := _copy_table(table, tx, into)):
                    say(f"{table.name}: {count:,}")
            for name in set(control.c.keys()) - {"id"}:
                setattr(into, name, getattr(tx, name))
            into.has_changes, into.moved_to, tx.moved_to = True, None, target.name
        return target.name


def _check_movable(tx: Transaction, target: Store) -> None:
    if tx.moved_to not in (None, target.name):
        raise Refusal(f"this store has already been moved to {tx.moved_to}")
    if nodes := living_nodes(tx):
        raise Refusal(f"node {nodes[0].id} is alive; stop every node first")


def _copy_table(table: Table, source: Transaction, target: Transaction) -> int:
    count = 0
    for rows in source.stream(select(table), _PORTION):
        target.change_each(insert(table), [row._asdict() for row in rows])
        count += len(rows)
    if count != target.scalar(select(func.count()).select_from(table)):
        raise Refusal(f"the table {table.name} was not copied whole; nothing was moved")
    if count and table.autoincrement_column is not None:
        sequence = func.pg_get_serial_sequence(table.name, "id")
        target.scalar(select(func.setval(sequence, select(func.max(table.c.id)).scalar_subquery())))
    return count
