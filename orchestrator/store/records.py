"""Reads and changes that the tables of several packages need."""

from sqlalchemy import ColumnElement, Table, delete, exists, select, tuple_, update

from orchestrator.store.tables import revisions
from orchestrator.store.transaction import Row, Transaction

_PORTION = 500


def live_record(tx: Transaction) -> "Row | None":
    return tx.first(select(revisions).where(revisions.c.id == tx.revision_id))


def rename_unless_taken(tx: Transaction, table: Table, old: str, new: str) -> None:
    """Moves the rows of an orchestration to its new name, unless that name has rows of its own."""
    is_free = ~exists().where(table.alias().c.identifier == new)
    tx.change(update(table).where(table.c.identifier == old, is_free).values(identifier=new))


def delete_some(tx: Transaction, table: Table, is_old: ColumnElement[bool]) -> bool:
    """Deletes a portion of the rows, so that the store is not held for long. Returns whether there may be more."""
    key = table.primary_key.columns
    chosen = select(*key).where(is_old).limit(_PORTION).correlate(None)
    return tx.count_changed(delete(table).where(tuple_(*key).in_(chosen))) == _PORTION
