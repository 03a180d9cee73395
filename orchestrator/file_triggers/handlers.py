"""Keeps the records of arrived files in step with renames, and prunes those of files that are long gone."""

from datetime import datetime

from sqlalchemy import delete, select, update

from orchestrator.file_triggers.tables import arrived_files
from orchestrator.runs.handlers import Handlers
from orchestrator.store.records import delete_some
from orchestrator.store.transaction import Transaction


class _FileTriggers(Handlers):
    def renamed(self, tx: Transaction, old: str, new: str) -> None:
        of_new_name = select(arrived_files.c.name_digest).where(arrived_files.c.identifier == new).correlate(None)
        is_old = arrived_files.c.identifier == old
        tx.change(delete(arrived_files).where(is_old, arrived_files.c.name_digest.in_(of_new_name)))
        tx.change(update(arrived_files).where(is_old).values(identifier=new))

    def prune(self, tx: Transaction, cutoff: datetime) -> bool:
        return delete_some(tx, arrived_files, arrived_files.c.removed_at < cutoff)


HANDLERS = _FileTriggers()
