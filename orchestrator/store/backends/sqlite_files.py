"""The files of a SQLite store. SQLite itself does not notice when they are deleted, replaced or mixed up."""

import os
import sqlite3
import tempfile
import time
import zlib
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.model.problems import Refusal
from orchestrator.store.outages import Unavailable

LOG = "-wal"
_OVERWRITTEN = ".overwritten"
SIDE_FILES = (LOG, "-shm")
# Each look lets go of the GIL, which slows a busy writer. What is committed between two looks is in the saved copy.
_LOOK_SECONDS = 0.05


class StoreFiles:
    def __init__(self, path: str) -> None:
        """`path` has no links in it, so that swapping one is not taken for a deletion."""
        self._path = path
        self._log = path + LOG
        self._connections: set[object] = set()
        self._identity: tuple[object, object] | None = None
        self._seen_at = float("-inf")
        self._missed_since: float | None = None
        self._saved: str | None = None
        self._written_at: int | None = None

    def opened(self, connection: sqlite3.Connection) -> None:
        if not self._connections:
            connection.execute("PRAGMA schema_version").fetchall()  # The log exists only once something is read.
            self._identity = self._identify()
        self._connections.add(connection)

    def closed(self, connection: sqlite3.Connection) -> None:
        self._connections.discard(connection)

    def are_in_place(self) -> bool:
        """Commits to a deleted file succeed, and are gone."""
        now = time.monotonic()
        if not self._identity or now - self._seen_at < _LOOK_SECONDS:
            return True
        self._move_backup_aside()
        found = self._identify()
        # The last connection to close removes the log.
        if found == self._identity or (found[0] == self._identity[0] and not self._connections):
            self._seen_at, self._missed_since, self._saved = now, None, None
            return True
        self._missed_since = self._missed_since or now
        return False

    def check(self, *, afresh: bool = False) -> None:
        if afresh:
            self._seen_at = float("-inf")
        if not self.are_in_place():
            raise self.gone()

    def gone(self) -> Unavailable:
        what = f"the store {self._path} has been deleted or replaced while in use, so nothing is accepted or started"
        if self._is_overwritten():
            return Unavailable(f"{what}. Stop every node, and give the backup to `orchestrator store restore`")
        way_out = "Stop every node, and give that copy to `orchestrator store restore`"
        return Unavailable(f"{what}. What it held is saved as {self._saved}. {way_out}" if self._saved else what)

    def save_copy(self, source: sqlite3.Connection) -> None:
        """An open connection still has it all. The copy is not put in the store's folder, which is being deleted."""
        if time.monotonic() - (self._missed_since or 0) < 2 * _LOOK_SECONDS:
            return  # Another node may not have looked yet, and still commits.
        if self._is_overwritten():
            return  # The connection sees a mixture of the store and the backup.
        for target in _places_for_copy(self._path, f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{os.getpid()}"):
            with suppress(OSError, sqlite3.Error):
                if not self._saved:
                    copy_database(source, target)
                    self._saved = str(target)

    def adopt_backup(self) -> None:
        """A backup has no log, so one that lies beside it is another store's, and would be replayed into it."""
        has_log = False
        with suppress(OSError):
            has_log = os.path.getsize(self._log) > 0
        if not _is_backup(self._path):
            return
        if has_log:
            raise Refusal(
                f"{self._path} is a backup, and the {LOG} file beside it belongs to the store that it replaced; "
                "give the backup to `orchestrator store restore` instead of copying it"
            )
        with suppress(sqlite3.Error), closing(sqlite3.connect(self._path, timeout=30)) as connection:
            connection.execute("PRAGMA user_version = 0")

    def _move_backup_aside(self) -> None:
        """If one was copied into the open file. SQLite writes no log into a file that has been moved."""
        with suppress(OSError):
            found = os.stat(self._path)
            is_changed, self._written_at = found.st_ctime_ns != self._written_at, found.st_ctime_ns
            is_open = self._identity and self._identity[0] == (found.st_dev, found.st_ino) and self._connections
            if is_changed and is_open and _is_backup(self._path):
                os.replace(self._path, self._path + _OVERWRITTEN)

    def _is_overwritten(self) -> bool:
        return bool(self._identity and self._identity[0] == _inode(self._path + _OVERWRITTEN))

    def _identify(self) -> tuple[object, object]:
        return _inode(self._path), _inode(self._log)


def check_not_deleted(path: str) -> None:
    """A node that lost its store is often restarted before anyone has read its log."""
    if os.path.exists(path):
        return
    saved = [each for place in _places_for_copy(path, "*") for each in sorted(place.parent.glob(place.name))]
    on_purpose = f"To start a new store on purpose, create the empty file {path}"
    if saved:
        raise Refusal(
            f"there is no store at {path}, but a node saved a deleted one as {saved[-1]}; "
            f"give that to `orchestrator store restore`. {on_purpose}"
        )
    if os.path.exists(path + LOG):
        raise Refusal(
            f"the store {path} is gone, and has left its {LOG} file; "
            f"give a backup to `orchestrator store restore`. {on_purpose}"
        )


def _places_for_copy(path: str, when: str) -> list[Path]:
    name = f"orchestrator-{zlib.crc32(os.fsencode(path)):08x}-{when}.db"
    return [Path(path).parent.parent / name, Path(tempfile.gettempdir(), name)]


def _is_backup(path: str) -> bool:
    # An unreadable file is reported when it is opened.
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{Path(path).as_uri()}?immutable=1", uri=True)) as plain:
        return bool(plain.execute("PRAGMA user_version").fetchone()[0])
    return False


def copy_database(source: sqlite3.Connection, target: Path) -> None:
    """Copies the database as of one instant, into a new file that only its owner can read."""
    target.touch(0o600, exist_ok=False)
    try:
        with closing(sqlite3.connect(target)) as copy:
            source.backup(copy)
    except sqlite3.Error:
        target.unlink()
        raise


def seal_backup(path: Path) -> None:
    """Leaves it as one file, with a mark by which `adopt_backup` knows it."""
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")
        connection.execute("PRAGMA user_version = 1")


def is_in_use(path: str) -> bool:
    """Whether any connection has it open."""
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as connection:
        try:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            return True
    return False


def _inode(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino
