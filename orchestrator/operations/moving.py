"""Moving a SQLite store to PostgreSQL."""

from collections.abc import Callable
from contextlib import closing

from sqlalchemy import Table, func, insert, select

from orchestrator.model.problems import Refusal
from orchestrator.store.audit import Actor, record
from orchestrator.store.backends.sqlite import Sqlite
from orchestrator.store.database import UNFINISHED_MOVE, Store
from orchestrator.store.nodes import living_nodes
from orchestrator.store.tables import all_tables, control
from orchestrator.store.transaction import Transaction

_PORTION = 100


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
            for table in all_tables().sorted_tables:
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
