"""One transaction, with the instant at which it began and what has to follow its commit."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from functools import cache
from operator import itemgetter
from typing import Any, cast

import sqlalchemy
from sqlalchemy import Column, Delete, Executable, Insert, Select, Table, Update

from orchestrator.model.events import Event
from orchestrator.model.portions import in_portions
from orchestrator.model.runs import State
from orchestrator.store.backends.compiling import Row
from orchestrator.store.backends.session import Columns, Result, Session
from orchestrator.store.prefetching import ReadPredictor

__all__ = ["Restart", "Row", "Topic", "Transaction"]

_MOST_VALUES = 1024
_insert_into = cache(sqlalchemy.insert)


class Restart(BaseException):
    """The work has to be run again under the lock. It has changed nothing, and no rule may catch this."""


class Topic(Enum):
    """What a transaction changed that some loop waits for."""

    ANYTHING = auto()
    OUTBOX = auto()
    TIMERS = auto()
    REVISION = auto()
    PROGRESS = auto()
    POLLS = auto()
    """It is time to look for jobs to track."""
    WORKFLOWS = auto()
    """Progress that concerns workflows alone, which spares each of their steps a look at all other features."""
    REMOVED_STEP = auto()
    """A run is queued for a step that its orchestration no longer has."""


class Transaction:
    """Changes may be sent together with a later statement, which then raises their errors."""

    def __init__(
        self,
        session: Session,
        now: datetime,
        control: Row,
        *,
        may_change: bool = True,
        predictor: ReadPredictor | None = None,
        check_control: Callable[[], None] | None = None,
    ) -> None:
        """With `check_control`, `control` is only expected. That is checked before anything is changed or acted on."""
        self._session = session
        self._may_change = may_change
        self._predictor = predictor
        if predictor:
            predictor.note_break()
        self._check_control = check_control
        self._has_changes = False
        self._uncounted: list[Result] = []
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
        self.known: set[Hashable] = set()
        """Facts that the writer keeps from one commit to the next, until another process has written."""
        self.topics: set[Topic] = set()
        self.heard: set[Topic] = set()
        """What other processes have changed, or may have."""
        self.unannounced = {Topic.POLLS}
        """The topics that other processes need not hear of at once."""
        self.done_sending: set[int] = set()
        """The runs that this transaction has moved on from `sending`."""
        self.enqueued_for: Counter[Any] = Counter()
        """How many runs it has put into each ready queue."""
        self.events: list[Event] = []
        self.on_commit: list[Callable[[], object]] = []
        """The writer's thread calls these after the commit, before its next transaction."""
        self.after_commit: list[Callable[[], object]] = []
        """The event loop calls these after the commit."""

    @property
    def has_changes(self) -> bool:
        if not self._has_changes and self._uncounted:
            self._session.wait()
            self._has_changes, self._uncounted = any(each.count for each in self._uncounted), []
        return self._has_changes

    @has_changes.setter
    def has_changes(self, value: bool) -> None:
        if value:
            self.require_lock()
        self._has_changes, self._uncounted = value, []

    def confirm(self) -> None:
        """Raises Restart unless the control row is as this transaction has taken it to be."""
        if self._check_control:
            self._check_control()
            self._check_control = None

    @property
    def is_confirmed(self) -> bool:
        return not self._check_control

    def rows(self, statement: Executable, **values: Any) -> Sequence[Row]:
        if statement.is_dml:
            result = self._send(statement, values)
            self._session.wait()
            return result.rows
        likely = self._predictor.note_read(statement, values, self.now) if self._predictor else ()
        rows = self._session.read(statement, values, likely)
        self.confirm()
        return rows

    def prefetch(self, query: Executable, **values: Any) -> None:
        """Has a query that will probably be asked share the next round trip."""
        self._session.prefetch(query, values)

    def take(self, query: Select[Any], **values: Any) -> Sequence[Row]:
        """Returns the rows of one table, and deletes them. Finding none needs no lock. `query` must be a constant."""
        if rows := self.rows(query, **values):
            self.change(_deleting(query), **values)
            self.has_changes = True
        return rows

    def stream(self, statement: Executable, size: int) -> Iterator[Sequence[Row]]:
        """Yields the rows in portions. It is for SQLite, whose session holds no statement back."""
        return cast(Iterator[Sequence[Row]], self._session.connection.execute(statement).partitions(size))

    def first(self, statement: Executable, **values: Any) -> "Row | None":
        return next(iter(self.rows(statement, **values)), None)

    def scalar(self, statement: Executable, **values: Any) -> Any:
        row = self.first(statement, **values)
        return None if row is None else row[0]

    def change(self, statement: Executable, **values: Any) -> None:
        self._send(statement, values)

    def count_changed(self, statement: Executable, **values: Any) -> int:
        """Like `change`, but it waits to learn how many rows have changed."""
        result = self._send(statement, values)
        self._session.wait()
        return result.count

    def first_of_each(self, statement: Executable, each_values: Sequence[Mapping[str, Any]]) -> list[Row]:
        """Performs a change that returns one row, once for each set of values, in one round trip."""
        if results := [self._send(statement, values) for values in each_values]:
            self._session.wait()
        return [result.rows[0] for result in results]

    def change_each(
        self, statement: Insert | Update, rows: Sequence[Mapping[str, Any]], spares: Collection[Executable] = ()
    ) -> None:
        """`spares` names prefetched queries whose users can do with what they gave before this change."""
        if rows:
            names = list(rows[0])
            values = zip(*map(itemgetter(*names, names[0]), rows), strict=True)  # With one name, it gives no tuples.
            self.change_columns(statement, dict(zip(names, values, strict=False)), spares)

    def change_columns(self, statement: Insert | Update, given: Columns, spares: Collection[Executable] = ()) -> None:
        """Like `change_each`, for a caller that has its values by column. It must have at least one row."""
        self.has_changes = True
        # The backends keep what they have compiled by the statement's identity.
        statement = _insert_into(statement.table) if isinstance(statement, Insert) else statement
        self._session.send_each(statement, given, len(next(iter(given.values()))), spares)

    def rows_among(self, statement: Executable, wanted: Collection[Any], **values: Any) -> list[Row]:
        if not wanted:
            return []
        return [row for some in in_portions(wanted, _MOST_VALUES) for row in self.rows(statement, among=some, **values)]

    def prefetch_among(self, query: Executable, wanted: Collection[Any]) -> None:
        for some in in_portions(wanted, _MOST_VALUES):
            self.prefetch(query, among=some)

    def take_among(self, query: Select[Any], wanted: Collection[Any]) -> list[Row]:
        return [row for some in in_portions(wanted, _MOST_VALUES) for row in self.take(query, among=some)]

    def change_among(self, statement: Executable, wanted: Collection[Any], **values: Any) -> None:
        for some in in_portions(wanted, _MOST_VALUES) if wanted else ():
            self.change(statement, among=some, **values)

    def count_changed_among(self, statement: Executable, wanted: Collection[Any], **values: Any) -> int:
        return sum(self.count_changed(statement, among=some, **values) for some in in_portions(wanted, _MOST_VALUES))

    def _send(self, statement: Executable, values: Mapping[str, Any]) -> Result:
        self.require_lock()
        self._uncounted.append(result := self._session.send(statement, values))
        return result

    def require_lock(self) -> None:
        """Every change does this first. Work that knows it will change something can do so sooner."""
        if not self._may_change:
            raise Restart
        self.confirm()
        if self._predictor:
            self._predictor.note_break()

    def analyze(self, *columns: Column[Any]) -> None:
        self.require_lock()
        self._session.analyze(columns)

    def next_run_id(self) -> int:
        self.last_run_id += 1
        return self.last_run_id

    def note(self, event: str, level: int = logging.INFO, /, **values: object) -> None:
        self.events.append(Event(event, level, values))

    def note_run(self, run_id: int, identifier: str, state: State, reason: str, job_id: str | None = None) -> None:
        level = logging.WARNING if state in (State.FAILED, State.UNKNOWN) else logging.INFO
        values = {"run": run_id, "identifier": identifier, "job_id": job_id, "reason": reason}
        self.events.append(Event(f"run.{state}", level, values))


@cache
def _deleting(query: Select[Any]) -> Delete:
    [table] = query.get_final_froms()
    return sqlalchemy.delete(cast(Table, table)).where(*([] if query.whereclause is None else [query.whereclause]))
