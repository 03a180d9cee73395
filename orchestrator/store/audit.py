"""Who did what."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, cast

from sqlalchemy import ColumnElement, Table, and_, bindparam, delete, insert, or_, select, union_all, update

from orchestrator.model.problems import counted
from orchestrator.store.database import Store
from orchestrator.store.queries import among, distinct_values
from orchestrator.store.records import delete_some
from orchestrator.store.tables import ABOUT_A_BATCH, audit, audit_subjects
from orchestrator.store.transaction import Transaction

_MOST_NAMED = 3
_PRUNED_AT_ONCE = 500
_TIMING = "skip", "defer", "move", "undo", "replan", "reschedule", "pause", "resume"

_INSERT = insert(audit)
_INSERT_FOR_ITS_ID = _INSERT.returning(audit.c.id)
_CHANGE = update(audit).where(audit.c.id == bindparam("entry"))


@dataclass(frozen=True)
class Actor:
    user: str
    via: str
    comment: str | None = None
    origin: str | None = None
    """The host or the address that it came from."""

    def __str__(self) -> str:
        return f"{self.user} ({self.comment})" if self.comment else self.user


class Subject(NamedTuple):
    """What an action was done to. The entry is also found by the run."""

    text: str
    run_id: int | None = None

    @classmethod
    def of_run(cls, run_id: int, part: str | None = None) -> "Subject":
        return cls(f"run {run_id}, {part}" if part else f"run {run_id}", run_id)


@dataclass(frozen=True)
class Entry:
    id: int
    at: datetime
    user: str
    via: str
    action: str
    subject: str
    comment: str | None
    origin: str | None
    detail: str | None
    """What was decided, as in `as succeeded`."""
    run_id: int | None
    """The run that it concerns, unless it concerns several."""


@dataclass(frozen=True)
class AuditFilter:
    user: str | None = None
    run_id: int | None = None
    action: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def record(tx: Transaction, actor: Actor, action: str, subject: str | Subject, detail: str | None = None) -> None:
    about = Subject(subject) if isinstance(subject, str) else subject
    tx.change_each(_INSERT, [_row(tx, actor, action, about, detail)])


def record_each(tx: Transaction, action: str, done: Sequence[tuple[Actor, Subject]]) -> None:
    """Records separate calls that share a commit. Each actor comes with its subject."""
    tx.change_each(_INSERT, [_row(tx, actor, action, subject, None) for actor, subject in done])


def _row(tx: Transaction, actor: Actor, action: str, subject: Subject, detail: str | None) -> dict[str, object]:
    about = {"subject": subject.text, "run_id": subject.run_id, "detail": detail}
    return {"at": tx.now, "action": action, **about, **vars(actor)}


class BulkEntry:
    """The one entry of an action on many things. It grows with each commit, so it never says more than was done."""

    def __init__(self, actor: Actor, action: str, noun: str, detail: str | None = None) -> None:
        self.actor, self._action, self._noun, self._detail = actor, action, noun, detail
        self._id: int | None = None
        self._count = self._stored = 0
        self._first: list[Subject] = []

    def add(self, tx: Transaction, subjects: Sequence[Subject], detail: str | None = None) -> None:
        """`detail` says what became of a subject, and is kept only while there is no other."""
        if not subjects:
            return
        unstored = [*self._first[self._stored : self._count], *subjects]
        self._first, self._count = [*self._first, *subjects][:_MOST_NAMED], self._count + len(subjects)
        if self._count == 1:
            row = _row(tx, self.actor, self._action, subjects[0], detail or self._detail)
        else:
            named = "; ".join(each.text for each in self._first) + ("; ..." if self._count > _MOST_NAMED else "")
            whole = Subject(f"{counted(self._count, self._noun)}: {named}")
            row = _row(tx, self.actor, self._action, whole, self._detail)
        if self._id:
            tx.change(_CHANGE, entry=self._id, **{name: row[name] for name in ("subject", "run_id", "detail")})
        else:
            self._id = tx.first_of_each(_INSERT_FOR_ITS_ID, [row])[0].id
        if self._count > 1:
            rows = [
                {"position": position, "subject": each.text, "run_id": each.run_id, "entry_id": self._id}
                for position, each in enumerate(unstored, self._stored)
            ]
            tx.change_each(insert(audit_subjects), rows)
            self._stored = self._count


def latest_entries(
    store: Store, limit: int, before: int | None = None, chosen: AuditFilter | None = None
) -> list[Entry]:
    chosen = chosen or AuditFilter()
    return _entries(
        store,
        limit,
        *([audit.c.id < before] if before else []),
        *([audit.c.user == chosen.user] if chosen.user is not None else []),
        *([audit.c.action == chosen.action] if chosen.action is not None else []),
        *([audit.c.at >= chosen.since] if chosen.since else []),
        *([audit.c.at < chosen.until] if chosen.until else []),
        *([concerning(lambda table: table.c.run_id == chosen.run_id)] if chosen.run_id else []),
    )


def entries_about_batch(store: Store, batch: str, since: datetime, until: datetime | None, limit: int) -> list[Entry]:
    """Also gives those about the timers and the pauses of its cycles, whose identifiers begin with its name."""

    def is_its_own(table: Table) -> ColumnElement[bool]:
        return and_(ABOUT_A_BATCH, (table.c.subject + ",").startswith(f"batch {batch},", autoescape=True))

    period = audit.c.at >= since, *([audit.c.at <= until] if until else [])
    is_a_cycle = (
        audit.c.subject.startswith(f"{kind} {batch}.", autoescape=True) for kind in ("timer", "orchestration")
    )
    found = _entries(store, limit, concerning(is_its_own), *period)
    found += _entries(store, limit, audit.c.action.in_(_TIMING), or_(*is_a_cycle), *period)
    return sorted(found, key=lambda entry: -entry.id)[:limit]


def concerning(is_wanted: Callable[[Table], ColumnElement[bool]]) -> ColumnElement[bool]:
    """Whether an entry has a subject, of its own or in bulk, that meets the condition."""
    own = audit.alias()
    in_bulk = select(audit_subjects.c.entry_id).where(is_wanted(audit_subjects))
    return audit.c.id.in_(union_all(select(own.c.id).where(is_wanted(cast(Table, own))), in_bulk))


def _entries(store: Store, limit: int, *conditions: ColumnElement[bool]) -> list[Entry]:
    query = select(audit).where(*conditions).order_by(audit.c.id.desc()).limit(limit or None)
    with store.read() as tx:
        return [Entry(*row) for row in tx.rows(query)]


def known_actions(store: Store) -> list[str]:
    with store.read() as tx:
        return [row.value for row in tx.rows(distinct_values(audit.c.action))]


def prune_entries(tx: Transaction, cutoff: datetime) -> bool:
    """Returns whether there may be more."""
    old = select(audit.c.id).where(audit.c.at < cutoff).order_by(audit.c.at).limit(_PRUNED_AT_ONCE)
    numbers = [row.id for row in tx.rows(old)]
    if numbers and delete_some(tx, audit_subjects, audit_subjects.c.entry_id.in_(numbers)):
        return True
    tx.change_among(delete(audit).where(among(audit.c.id)), numbers)
    return len(numbers) == _PRUNED_AT_ONCE
