"""`was`: all that the store holds under a former name moves to the new one."""

from sqlalchemy import ColumnElement, case, delete, exists, func, literal, select, update

from orchestrator.store.tables import (
    arrived_files,
    deferrals,
    keys,
    message_timers,
    outbox,
    runs,
    sent_firings,
    slices,
    successes,
    timers,
    watches,
)
from orchestrator.store.transaction import Transaction


def rename(tx: Transaction, old: str, new: str) -> None:
    def renamed(key: ColumnElement[str]) -> ColumnElement[str]:
        return literal(new).concat(func.substr(key, len(old) + 1))

    if tx.first(select(timers).where(timers.c.identifier == old, timers.c.is_active)):
        tx.change(delete(timers).where(timers.c.identifier == new, ~timers.c.is_active))
    for table in (timers, message_timers, slices, successes, watches):
        other = table.alias()
        is_free = ~exists().where(other.c.identifier == new)
        tx.change(update(table).where(table.c.identifier == old, is_free).values(identifier=new))
    of_new_name = select(arrived_files.c.name_digest).where(arrived_files.c.identifier == new).correlate(None)
    is_old_file = arrived_files.c.identifier == old
    tx.change(delete(arrived_files).where(is_old_file, arrived_files.c.name_digest.in_(of_new_name)))
    tx.change(update(arrived_files).where(is_old_file).values(identifier=new))
    tx.change(update(sent_firings).where(sent_firings.c.identifier == old).values(identifier=new))
    tx.change(update(deferrals).where(deferrals.c.identifier == old).values(identifier=new))
    tx.change(update(outbox).where(outbox.c.timer == old).values(timer=new))
    tx.change(update(runs).where(runs.c.timer == old).values(timer=new))
    # An attempt that has begun is followed under its own revision, which knows it by the old name.
    known_as = case((runs.c.attempts > 0, func.coalesce(runs.c.known_as, old)))
    tx.change(update(runs).where(runs.c.identifier == old).values(identifier=new, known_as=known_as))
    has_old_key = runs.c.identifier == new, func.substr(runs.c.key, 1, len(old) + 1) == f"{old} "
    tx.change(update(runs).where(*has_old_key).values(key=renamed(runs.c.key)))
    is_old = keys.c.key >= f"{old} ", keys.c.key < f"{old}!"
    taken = keys.alias()
    tx.change(delete(keys).where(*is_old, exists().where(taken.c.key == renamed(keys.c.key))))
    tx.change(update(keys).where(*is_old).values(key=renamed(keys.c.key)))
    if pause := tx.pauses.get(f"orchestration {old}"):
        tx.pauses = {name: each for name, each in tx.pauses.items() if each is not pause} | {
            f"orchestration {new}": pause
        }
