"""The table in a user's database that remembers which files were loaded."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import BigInteger, Column, MetaData, String, Table, inspect, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from orchestrator.data.addresses import Entry
from orchestrator.data.backends import base
from orchestrator.data.content import Content

_CLOCK_SKEW_SECONDS = 60


@dataclass(frozen=True)
class LedgerEntry:
    file: str
    loaded_at: datetime
    run_id: int | None
    records: int | None
    """None in a ledger that has no such column."""
    has_rows: bool
    """False for a copy of another file, and for an empty one."""


class Ledger:
    """A file has one row for its content, and one for each name, size and time under which it was seen."""

    def __init__(self, backend: base.Backend, written: str, target: base.Table, sheet: str | None) -> None:
        self._backend, self._connection, self._target = backend, backend.connection, target
        self._sheet = f" [{sheet.casefold()}]" if sheet else ""
        schema, _, name = written.rpartition(".")
        inspector = inspect(self._connection)
        self.exists = inspector.has_table(name, schema or None)
        # An earlier release's ledger lacks this column, and its owner may be another user.
        columns = inspector.get_columns(name, schema or None) if self.exists else ()
        self._has_records = not self.exists or any(each["name"].lower() == "records" for each in columns)
        self._table = Table(
            name,
            MetaData(),
            Column("mark", String(64), primary_key=True),
            Column("file_name", String(400), index=True),
            *(Column(each, String(400)) for each in ("target", "attempt", "loaded_at", "sha256")),
            *(Column(each, BigInteger) for each in ("bytes", "records")[: 1 + self._has_records]),
            schema=schema or None,
            mysql_engine="InnoDB",
            mariadb_engine="InnoDB",
        )

    def create(self) -> None:
        try:
            self._table.create(self._connection, checkfirst=True)
        except DBAPIError:
            self._connection.rollback()
            self._table.create(self._connection, checkfirst=True)  # Another import may have created it just then.
        self._backend.check_rolls_back(self._table.schema, self._table.name)
        self._connection.commit()
        self.exists = True

    def _stored(self, name: str) -> str:
        return ascii(name + self._sheet)[1:-1][-400:]

    def mark(self, *facts: str) -> str:
        text = "\0".join([self._target.name.lower(), self._target.schema or "", *facts])
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()

    def stamp_mark(self, folder: str, entry: Entry) -> str | None:
        """None while the file could still be replaced within the second that its time tells."""
        is_vague = entry.changed.is_integer() and not entry.version
        is_young = entry.changed > datetime.now(UTC).timestamp() - _CLOCK_SKEW_SECONDS
        return None if is_vague and is_young else self.mark(folder, entry.name + self._sheet, entry.stamp)

    def noted_as(self, mark: str) -> str | None:
        name: str | None = self._connection.scalar(select(self._table.c.file_name).filter_by(mark=mark))
        self._connection.rollback()
        return name and self._as_written(name)

    def _as_written(self, stored: str) -> str:
        return stored.encode().decode("unicode_escape", "replace").removesuffix(self._sheet)

    def enter(self, mark: str, name: str, attempt: str) -> bool:
        """It waits for another import that is loading the same file, and is False if that one commits."""
        row = {"mark": mark, "target": self._target.full_name, "file_name": self._stored(name), "attempt": attempt}
        try:
            self._connection.execute(self._table.insert(), row | {"loaded_at": datetime.now(UTC).isoformat()})
        except IntegrityError:
            self._connection.rollback()
            return False
        return True

    def note_rows_of(self, mark: str, content: Content, records: int) -> None:
        facts = {"bytes": content.size, "sha256": content.digest} | ({"records": records} if self._has_records else {})
        self._connection.execute(self._table.update().filter_by(mark=mark), facts)

    def _rows(self, *conditions: Any) -> Sequence[Any]:
        """The newest first. MySQL compares without regard to case, so the table's name is compared again here."""
        own = self._table.c
        query = select(self._table).where(own.target == self._target.full_name, *conditions)
        rows = self._connection.execute(query.order_by(own.loaded_at.desc())) if self.exists else ()
        return [row for row in rows if row.target == self._target.full_name]

    def _rows_named(self, name: str) -> list[Any]:
        stored = self._stored(name)
        return [row for row in self._rows(self._table.c.file_name == stored) if row.file_name == stored]

    def has_grown(self, name: str, content: Content) -> bool:
        """Whether it starts with the last file of its name that gave rows."""
        last = next((row for row in self._rows_named(name) if row.bytes), None)
        return last is not None and last.bytes < content.size and content.starts_with(last.bytes, last.sha256)

    def entries(self, *, name: str | None = None, run_id: int | None = None) -> list[LedgerEntry]:
        """One for each time that a file was met, the newest first."""
        of_run = [self._table.c.attempt.startswith(f"{run_id}_", autoescape=True)] if run_id else []
        found: dict[tuple[str, str], LedgerEntry] = {}
        for row in self._rows_named(name) if name else self._rows(*of_run):
            if row.file_name.endswith(ascii(self._sheet)[1:-1]) and (
                row.bytes or (row.file_name, row.attempt) not in found
            ):
                number = row.attempt.partition("_")[0]
                found[row.file_name, row.attempt] = LedgerEntry(
                    self._as_written(row.file_name),
                    datetime.fromisoformat(row.loaded_at),
                    int(number) if number.isdigit() else None,
                    getattr(row, "records", None) if row.bytes else 0,
                    bool(row.bytes),
                )
        self._connection.rollback()
        return list(found.values())

    def forget(self, name: str) -> None:
        """The row for its content goes last, so that a file which is forgotten in part is not left out by its time."""
        for row in sorted(self._rows_named(name), key=lambda row: bool(row.bytes)):
            self._connection.execute(self._table.delete().filter_by(mark=row.mark))
