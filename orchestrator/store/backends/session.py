"""What a transaction needs of a connection."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from sqlalchemy import Column, Connection, Executable, Insert, Update

from orchestrator.store.backends.compiling import Row

AS_ONE_VALUE = "as_one_value"

Read: TypeAlias = tuple[Executable, Mapping[str, Any]]

Columns = Mapping[str, Sequence[Any]]
"""The values of many rows, by the name of their column or parameter."""


@dataclass(slots=True)
class Result:
    """It is filled in by the time that its session's `wait` returns."""

    rows: Sequence[Row] = ()
    count: int = 0
    """How many rows the statement has changed."""
    has_arrived: bool = False
    """Only a session that holds statements back keeps track of this."""


class Session(Protocol):
    """Statements take effect in order. They may be held back until `wait`, which raises the error of any of them."""

    connection: Connection
    round_trips: int

    def begin_read(self) -> None: ...

    def begin_write(self) -> None: ...

    def send(self, statement: Executable, values: Mapping[str, Any]) -> Result: ...

    def send_each(
        self, statement: Insert | Update, given: Columns, count: int, spares: Collection[Executable] = ()
    ) -> None:
        """Each column has `count` values. What was fetched for the queries in `spares` stays good."""

    def wait(self) -> None: ...

    def read(self, statement: Executable, values: Mapping[str, Any], likely: Iterable[Read] = ()) -> Sequence[Row]:
        """If this takes a round trip, the `likely` reads are prefetched in it."""

    def prefetch(self, statement: Executable, values: Mapping[str, Any]) -> None:
        """Says that this will probably be read, so that it can share a round trip. It changes no result."""

    def analyze(self, columns: Sequence[Column[Any]]) -> None:
        """Refreshes the planner's statistics of these columns of one table."""

    def commit(self, notification: str | None) -> None:
        """Those who listen to the store get the notification, if the database can send one."""

    def rollback(self) -> None: ...
