"""The table in a user's database that remembers which files were loaded."""

import hashlib
from datetime import UTC, datetime

from sqlalchemy import BigInteger, Column, Connection, MetaData, String, Table, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from orchestrator.data.addresses import Entry
from orchestrator.data.archives import Content

_CLOCK_SKEW_SECONDS = 60


def _storable(name: str) -> str:
    return ascii(name)[1:-1][-400:]


class Ledger:
    def __init__(self, connection: Connection, written: str, target: Table, attempt: str) -> None:
        self._connection, self._target, self._attempt = connection, target, attempt
        schema, _, name = written.rpartition(".")
        self._table = Table(
            name,
            MetaData(),
            Column("mark", String(64), primary_key=True),
            Column("file_name", String(400), index=True),
            *(Column(each, String(400)) for each in ("target", "attempt", "loaded_at", "sha256")),
            Column("bytes", BigInteger),
            schema=schema or None,
        )
        try:
            self._table.create(connection, checkfirst=True)
        except DBAPIError:
            connection.rollback()
            self._table.create(connection, checkfirst=True)  # Another import may have created it just then.
        connection.commit()

    def mark(self, *facts: str) -> str:
        text = "\0".join([self._target.name.lower(), self._target.schema or "", *facts])
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()

    def stamp_mark(self, folder: str, entry: Entry) -> str | None:
        """None while the file could still be replaced within the second that its time tells."""
        is_vague = entry.changed.is_integer() and not entry.version
        is_young = entry.changed > datetime.now(UTC).timestamp() - _CLOCK_SKEW_SECONDS
        return None if is_vague and is_young else self.mark(folder, entry.name, entry.stamp)

    def noted_as(self, mark: str) -> str | None:
        name: str | None = self._connection.scalar(select(self._table.c.file_name).filter_by(mark=mark))
        self._connection.rollback()
        return name

    def enter(self, mark: str, name: str) -> bool:
        """It waits for another import that is loading the same file, and is False if that one commits."""
        row = {"mark": mark, "target": self._target.fullname, "file_name": _storable(name), "attempt": self._attempt}
        try:
            self._connection.execute(self._table.insert(), row | {"loaded_at": datetime.now(UTC).isoformat()})
        except IntegrityError:
            self._connection.rollback()
            return False
        return True

    def note_rows_of(self, mark: str, content: Content) -> None:
        self._connection.execute(
            self._table.update().filter_by(mark=mark), {"bytes": content.size, "sha256": content.digest}
        )

    def has_grown(self, name: str, content: Content) -> bool:
        """Whether it starts with the last file of its name that gave rows."""
        own = self._table.c
        earlier = select(own.bytes, own.sha256).filter_by(file_name=_storable(name), target=self._target.fullname)
        last = self._connection.execute(earlier.where(own.bytes > 0).order_by(own.loaded_at.desc()).limit(1)).first()
        return last is not None and last.bytes < content.size and content.starts_with(last.bytes, last.sha256)
