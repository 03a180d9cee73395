"""Refuses what a person decided on a page if someone else has since acted on the same thing.

A page carries the number of the last audit entry. Unlike a state, that also shows a change that was made and undone.
"""

from sqlalchemy import ColumnElement, func, select

from orchestrator.model.problems import Refusal
from orchestrator.runs.records import runs_by_id
from orchestrator.store.database import Store
from orchestrator.store.tables import audit
from orchestrator.store.transaction import Row, Transaction


def last_entry(store: Store) -> int:
    with store.read() as tx:
        return tx.scalar(select(func.max(audit.c.id))) or 0


def check_untouched(store: Store, seen: int, subject: str, *actions: str) -> None:
    """`subject` is one or more whole parts of an entry's, such as `run 7` in `batch SHOP, run 7`."""
    is_about_it = (", " + audit.c.subject + ",").contains(f", {subject},", autoescape=True)
    with store.read() as tx:
        for entry in _entries_after(tx, seen, is_about_it, audit.c.action.in_(actions)):
            if f", {subject}," in f", {entry.subject},":  # SQLite's LIKE ignores case.
                raise _out_of_date(entry)


def check_not_started(store: Store, seen: int, identifier: str) -> None:
    with store.read() as tx:
        for entry in _entries_after(tx, seen, audit.c.action == "start"):
            kind, _, name = entry.subject.rpartition(", ")[2].partition(" ")
            started = [run.identifier for run in runs_by_id(tx, [int(name)])] if kind == "run" else [name]
            if identifier in started:
                raise _out_of_date(entry)


def _entries_after(tx: Transaction, seen: int, *conditions: ColumnElement[bool]) -> list[Row]:
    return list(tx.rows(select(audit).where(audit.c.id > seen, *conditions).order_by(audit.c.id.desc())))


def _out_of_date(entry: Row) -> Refusal:
    comment = f" ({entry.comment})" if entry.comment else ""
    return Refusal(
        f'that page is out of date: {entry.user} has since done "{entry.action}" on {entry.subject}{comment}; '
        "look at it again"
    )
