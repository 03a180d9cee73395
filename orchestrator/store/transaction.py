"""One transaction, with the instant at which it began and what has to follow its commit."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from functools import cache
from typing import Any, TypeAlias

import sqlalchemy
from sqlalchemy import Connection, Executable, Insert, Update

from orchestrator.model.events import Event
from orchestrator.model.portions import in_portions
from orchestrator.model.runs import State
from orchestrator.store.backends import Backend

Row: TypeAlias = "sqlalchemy.Row[*tuple[Any, ...]]"

_MOST_VALUES = 900
_insert_into = cache(sqlalchemy.insert)


class Topic(Enum):
    """What a transaction changed that some loop waits for."""

    ANYTHING = auto()
    OUTBOX = auto()
    TIMERS = auto()
    REVISION = auto()
    PROGRESS = auto()
    WORKFLOWS = auto()
    """Progress that concerns workflows alone, which spares each of their steps a look at all other features."""
    REMOVED_STEP = auto()
    """A run is queued for a step that its orchestration no longer has."""


class Transaction:
    def __init__(self, connection: Connection, backend: Backend, now: datetime, control: Row) -> None:
        self._connection = connection
        self._backend = backend
        self.now = now
        self.second = int(now.replace(microsecond=0).timestamp())
        self.pauses: dict[str, dict[str, Any]] = control.pauses
        self.generation: int = control.generation
        self.last_run_id: int = control.last_run_id
        self.redeliveries: int = control.redeliveries
        self.revision_id: int | None = control.revision_id
        self.revision_digest: str | None = control.revision_digest
        self.commits: dict[str, int] = control.commits
        self.history_time: datetime | None = control.history_time
        self.moved_to: str | None = control.moved_to
        self.has_changes = False
        self.known_alive: set[str] = set()
        self.topics: set[Topic] = set()
        self.events: list[Event] = []
        self.on_commit: list[Callable[[], object]] = []
        """The writer's thread calls these after the commit, before its next transaction."""
        self.after_commit: list[Callable[[], object]] = []
        """The event loop calls these after the commit."""

    def rows(self, statement: Executable, **values: Any) -> Sequence[Row]:
        rows = self._connection.execute(statement, values).all()
        self.has_changes |= bool(rows) and statement.is_dml
        return rows

    def stream(self, statement: Executable, size: int) -> Iterator[Sequence[Row]]:
        return self._connection.execute(statement).partitions(size)

    def first(self, statement: Executable, **values: Any) -> "Row | None":
        return next(iter(self.rows(statement, **values)), None)

    def scalar(self, statement: Executable, **values: Any) -> Any:
        row = self.first(statement, **values)
        return None if row is None else row[0]

    def change(self, statement: Executable, **values: Any) -> int:
        count = self._connection.execute(statement, values).rowcount
        self.has_changes |= count != 0
        return count

    def change_each(self, statement: Insert | Update, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            # The backends keep what they have compiled by the statement's identity.
            known = _insert_into(statement.table) if isinstance(statement, Insert) else statement
            self._backend.change_each(self._connection, known, rows)
            self.has_changes = True

    def rows_among(self, statement: Executable, wanted: Collection[Any], **values: Any) -> list[Row]:
        if not wanted:
            return []
        return [row for some in in_portions(wanted, _MOST_VALUES) for row in self.rows(statement, among=some, **values)]

    def change_among(self, statement: Executable, wanted: Collection[Any], **values: Any) -> int:
        if not wanted:
            return 0
        return sum(self.change(statement, among=some, **values) for some in in_portions(wanted, _MOST_VALUES))

    def next_run_id(self) -> int:
        self.last_run_id += 1
        return self.last_run_id

    def note(self, event: str, level: int = logging.INFO, /, **values: object) -> None:
        self.events.append(Event(event, level, values))

    def note_run(self, run_id: int, identifier: str, state: State, reason: str, job_id: str | None = None) -> None:
        level = logging.WARNING if state in (State.FAILED, State.UNKNOWN) else logging.INFO
        values = {"run": run_id, "identifier": identifier, "job_id": job_id, "reason": reason}
        self.events.append(Event(f"run.{state}", level, values))
