"""The table in a user's database that remembers which files were loaded."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from sqlalchemy import BigInteger, Column, MetaData, String, Table, inspect, select
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.schema import CreateColumn

from orchestrator.data.addresses import FileEntry
from orchestrator.data.backends import base
from orchestrator.data.content import Content
from orchestrator.data.orders import ImportTarget

_CLOCK_SKEW_SECONDS = 60
_LATER_COLUMNS: dict[str, Any] = {"records": BigInteger, "folder": String(400)}
"""A ledger of release 0.2.0 lacks these columns, and stays without them if the import's user may not alter it."""


@dataclass(frozen=True)
class LedgerEntry:
    file: str
    """The file's name relative to the import's own folder, or else its whole location."""
    loaded_at: datetime
    run_id: int | None
    records: int | None
    has_rows: bool
    """False for a copy of another file, and for an empty one."""


def _qualified(schema: str, name: str) -> str:
    return f"{schema}.{name}" if schema else name


def _storable(text: str) -> str:
    return ascii(text)[1:-1][-400:]


def _as_written(stored: str) -> str:
    return stored.encode().decode("unicode_escape", "replace")


class Ledger:
    """A file has one row for its content, and one for each name, size and time under which it was seen."""

    def __init__(self, backend: base.DataBackend, into: ImportTarget, target: base.Table) -> None:
        self._backend, self._connection = backend, backend.connection
        self._sheet = f" [{into.sheet.casefold()}]" if into.sheet else ""
        self._folder = _storable(into.folder or "./")
        schema, _, self._name = into.ledger.rpartition(".")
        self._schema = schema or None
        # The schema is left out where it is the ledger's own, so that both can be restored under another name.
        place, own = backend.place_of(target.schema, target.name), backend.place_of(self._schema, self._name)
        name = target.name.lower() if backend.connection.dialect.name == "sqlite" else target.name
        schema = "" if place.schema == own.schema else place.schema
        self._spelling, self._own_target = (name, f"{schema}."), _qualified(schema, target.name)
        # Release 0.2.0 identified the table by how the configuration wrote it, in lower case.
        self._old_spellings = [(target.name.lower(), each) for each in (place.schema, *[""] * place.is_visible)]
        self._old_targets = [_qualified(each, target.name) for _, each in self._old_spellings]
        self._reflect()

    def _reflect(self) -> None:
        inspector = inspect(self._connection)
        self._exists = inspector.has_table(self._name, self._schema)
        found = inspector.get_columns(self._name, self._schema) if self._exists else ()
        self._lacking = _LATER_COLUMNS.keys() - {each["name"].lower() for each in found} if found else set()
        self._table = Table(
            self._name,
            MetaData(),
            Column("mark", String(64), primary_key=True),
            Column("file_name", String(400), index=True),
            *(Column(each, String(400)) for each in ("target", "attempt", "loaded_at", "sha256")),
            Column("bytes", BigInteger),
            *(Column(name, kind) for name, kind in _LATER_COLUMNS.items() if name not in self._lacking),
            schema=self._schema,
            mysql_engine="InnoDB",
            mariadb_engine="InnoDB",
        )

    def create(self) -> None:
        try:
            self._table.create(self._connection, checkfirst=True)
        except DBAPIError:
            self._connection.rollback()
            self._table.create(self._connection, checkfirst=True)  # Another import may have created it just then.
        self._backend.check_rolls_back(self._schema, self._name)
        self._connection.commit()
        self._exists = True
        if self._lacking:
            self._add_columns()

    def _add_columns(self) -> None:
        for name in self._lacking:
            column = CreateColumn(Column(name, _LATER_COLUMNS[name])).compile(self._connection)
            with suppress(DBAPIError), self._connection.begin():
                self._connection.exec_driver_sql(
                    f"ALTER TABLE {self._backend.quoted_name(self._schema, self._name)} ADD {column}"
                )
        self._reflect()
        self._connection.rollback()

    def _present(self, **values: Any) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in self._lacking}

    def _row(self, mark: str) -> Any:
        row = self._connection.execute(select(self._table).filter_by(mark=mark)).first()
        self._connection.rollback()
        return row

    def _is_own(self, row: Any) -> bool:
        return row.target == self._own_target or (
            row.target in self._old_targets and getattr(row, "folder", None) is None
        )

    def mark(self, *facts: str) -> str:
        def digest(spelling: tuple[str, str]) -> str:
            return hashlib.sha256("\0".join([*spelling, *facts]).encode(errors="replace")).hexdigest()

        old = (digest(each) for each in self._old_spellings if self._has_old_rows)
        return next((each for each in old if (row := self._row(each)) and self._is_own(row)), digest(self._spelling))

    @cached_property
    def _has_old_rows(self) -> bool:
        own = self._table.c
        query = select(own.mark).where(own.target.in_(self._old_targets)).limit(1)
        found = self._connection.scalar(query if "folder" in self._lacking else query.where(own.folder.is_(None)))
        self._connection.rollback()
        return found is not None

    def stamp_mark(self, folder: str, entry: FileEntry) -> str | None:
        """The mark for a file's size and time. None while the file could still be replaced in the same second."""
        is_vague = entry.changed.is_integer() and not entry.version
        is_young = entry.changed > datetime.now(UTC).timestamp() - _CLOCK_SKEW_SECONDS
        return None if is_vague and is_young else self.mark(folder, entry.name + self._sheet, entry.stamp)

    def noted_as(self, mark: str) -> str | None:
        return (row := self._row(mark)) and self._file_of(row)

    def _file_of(self, row: Any) -> str:
        folder = getattr(row, "folder", None)
        name = row.file_name if folder is None else (folder + row.file_name).removeprefix(self._folder)
        return _as_written(name).removesuffix(self._sheet)

    def enter(self, mark: str, name: str, attempt: str) -> bool:
        """Adds a row. Waits for another import that is loading the same file, and returns False if that commits."""
        row = self._present(mark=mark, target=self._own_target, attempt=attempt, folder=self._folder)
        row |= {"file_name": _storable(name + self._sheet), "loaded_at": datetime.now(UTC).isoformat()}
        try:
            self._connection.execute(self._table.insert(), row)
        except IntegrityError:
            self._connection.rollback()
            return False
        return True

    def note_rows_of(self, mark: str, content: Content, records: int) -> None:
        facts = self._present(bytes=content.size, sha256=content.digest, records=records)
        self._connection.execute(self._table.update().filter_by(mark=mark), facts)

    def _rows(self, *conditions: Any) -> list[Any]:
        """The target table's rows, newest first. MySQL ignores case, so the table's name is compared again here."""
        own = self._table.c
        query = (
            select(self._table)
            .where(own.target.in_([self._own_target, *self._old_targets]), *conditions)
            .order_by(own.loaded_at.desc())
        )
        return [row for row in (self._connection.execute(query) if self._exists else ()) if self._is_own(row)]

    def _is_named(self, name: str) -> Any:
        """A condition for any ending of the file's path, since another pattern may have noted more or less of it."""
        parts = (self._folder + _storable(name + self._sheet)).split("/")
        return self._table.c.file_name.in_(["/".join(parts[start:]) for start in range(len(parts))])

    def has_grown(self, name: str, content: Content) -> bool:
        """Whether the content extends the last loaded file of the same name, from any folder or from its own."""
        loaded = self._rows(self._is_named(name), self._table.c.bytes > 0)
        named_alike = [row for row in loaded if row.file_name == _storable(name + self._sheet)]
        lasts = {*named_alike[:1], *[row for row in loaded if self._file_of(row) == name][:1]}
        return any(row.bytes < content.size and content.starts_with(row.bytes, row.sha256) for row in lasts)

    def knows(self, name: str) -> bool:
        return any(each.file == name for each in self._entries(self._is_named(name)))

    def entries(self, run_id: int | None = None) -> list[LedgerEntry]:
        """One entry for each time that a file was seen, newest first."""
        return self._entries(*([self._table.c.attempt.startswith(f"{run_id}_", autoescape=True)] if run_id else []))

    def _entries(self, *conditions: Any) -> list[LedgerEntry]:
        found: dict[tuple[str, str], LedgerEntry] = {}
        for row in self._rows(*conditions):
            if (key := (self._file_of(row), row.attempt)) not in found or row.bytes:
                run, loaded_at = row.attempt.partition("_")[0], datetime.fromisoformat(row.loaded_at)
                records = getattr(row, "records", None) if row.bytes else 0
                found[key] = LedgerEntry(
                    key[0], loaded_at, int(run) if run.isdigit() else None, records, bool(row.bytes)
                )
        self._connection.rollback()
        return list(found.values())

    def forget(self, files: list[str], run_id: int | None) -> None:
        """Deletes files' rows. Content rows go last, so that a partly forgotten file is not skipped by its time."""
        for row in sorted(self._rows(), key=lambda row: bool(row.bytes)):
            if self._file_of(row) in files and not (run_id and row.bytes and not row.attempt.startswith(f"{run_id}_")):
                self._connection.execute(self._table.delete().filter_by(mark=row.mark))
