"""Refuses what a person decided on a page if someone else has since acted on the same thing.

A page carries the number of the last audit entry. Unlike a state, that also shows a change that was made and undone.
"""

from collections.abc import Sequence

from sqlalchemy import func, select

from orchestrator.model.problems import Refusal
from orchestrator.runs.records import runs_by_id
from orchestrator.store.database import Store
from orchestrator.store.tables import audit, audit_subjects
from orchestrator.store.transaction import Row, Transaction


def last_entry(store: Store) -> int:
    with store.read() as tx:
        return tx.scalar(select(func.max(audit.c.id))) or 0


def check_untouched(store: Store, seen: int, subject: str, *actions: str) -> None:
    """`subject` is one or more whole parts of an entry's, such as `run 7` in `batch SHOP, run 7`."""
    with store.read() as tx:
        for entry in _done_since(tx, seen, actions, subject):
            if f", {subject}," in f", {entry.subject},":  # SQLite's LIKE ignores case.
                raise _out_of_date(entry)


def check_runs_untouched(store: Store, seen: int, identifier: str, *actions: str) -> None:
    """Looks at all the runs of an orchestration."""
    with store.read() as tx:
        entries = _done_since(tx, seen, actions)
        names = {run.id: run.identifier for run in runs_by_id(tx, {each.run_id for each in entries if each.run_id})}
        for entry in entries:
            if names.get(entry.run_id) == identifier or entry.subject == f"timer {identifier}":
                raise _out_of_date(entry)


def _done_since(tx: Transaction, seen: int, actions: Sequence[str], mentioning: str = "") -> list[Row]:
    """Returns a row for each subject, newest first."""
    subject = func.coalesce(audit_subjects.c.subject, audit.c.subject)
    run_id = func.coalesce(audit_subjects.c.run_id, audit.c.run_id)
    query = (
        select(audit.c.user, audit.c.action, audit.c.comment, subject.label("subject"), run_id.label("run_id"))
        .outerjoin(audit_subjects, audit_subjects.c.entry_id == audit.c.id)
        .where(audit.c.id > seen, audit.c.action.in_(actions), subject.contains(mentioning, autoescape=True))
    )
    return list(tx.rows(query.order_by(audit.c.id.desc())))


def _out_of_date(entry: Row) -> Refusal:
    comment = f" ({entry.comment})" if entry.comment else ""
    return Refusal(
        f'that page is out of date: {entry.user} has since done "{entry.action}" on {entry.subject}{comment}; '
        "look at it again"
    )
