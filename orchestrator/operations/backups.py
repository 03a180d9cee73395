"""Backing up a SQLite store and restoring it, and putting any restored store on hold."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from orchestrator.compiler.catalog import Catalog
from orchestrator.model.clock import Clock
from orchestrator.model.problems import Refusal
from orchestrator.operations.holding import put_on_hold
from orchestrator.store.audit import Actor, record
from orchestrator.store.backends import backend_for
from orchestrator.store.backends.sqlite import Sqlite
from orchestrator.store.backends.sqlite_files import SIDE_FILES, copy_database, is_in_use, seal_backup
from orchestrator.store.database import Store
from orchestrator.store.nodes import end_all_lives, living_nodes
from orchestrator.store.opening import InUse, NoStore
from orchestrator.store.transaction import Transaction

_RESTORED = "it was restored from a backup, which lacks what was accepted and sent after it was made"


def back_up(store: Store, actor: Actor, target: Path) -> None:
    """The copy is of one instant, appears whole or not at all, and is on hold."""
    if not isinstance(store.backend, Sqlite):
        raise Refusal("this backs up a SQLite store; for PostgreSQL use its own pg_dump")
    if target.exists():
        raise Refusal(f"{target} already exists, and is left as it is")
    with _draft(Path(store.name), target) as draft:
        with closing(Store(str(draft), store.clock)) as copy, copy.write() as tx:
            _hold_copy(tx)
        seal_backup(draft)
        draft.replace(target)
    with store.write() as tx:
        record(tx, actor, "back up", f"store to {target.absolute()}")


def restore(location: str, clock: Clock, actor: Actor, backup: Path) -> Path | None:
    """Returns where the store that it has replaced is kept, if there was one."""
    backend = backend_for(location)
    if not isinstance(backend, Sqlite):
        raise Refusal("this restores a SQLite store; for PostgreSQL use pg_restore, and then `orchestrator store hold`")
    target = Path(os.path.realpath(backend.name))
    if target.exists() and target.samefile(backup):
        raise Refusal(f"{backup} is the store itself; name the backup, or move this file elsewhere first")
    last_run_id, pauses = _last_state(str(target), clock)
    is_folder_new = not target.parent.exists()
    with _draft(backup, target) as draft:
        with closing(_open_backup(draft, backup, clock)) as copy, copy.write() as tx:
            tx.last_run_id, tx.pauses = max(tx.last_run_id, last_run_id), tx.pauses | pauses
            _hold_copy(tx)
            record(tx, actor, "restore", f"store from {backup.absolute()}")
        seal_backup(draft)
        like = target if target.exists() else backup if is_folder_new else target.parent
        _give_to_the_daemons_user(draft, like, is_folder_new)
        kept = target.with_name(f"{target.name}.replaced-{clock.now():%Y%m%dT%H%M%S}") if target.exists() else None
        for suffix in ("", *SIDE_FILES) if kept else ():
            with suppress(FileNotFoundError):
                os.link(f"{target}{suffix}", f"{kept}{suffix}")
        # Should this be cut off here, the seal keeps the old log from being replayed into the backup.
        draft.replace(target)
        for suffix in SIDE_FILES:
            Path(f"{target}{suffix}").unlink(missing_ok=True)
    return kept


def hold(store: Store, catalog: Catalog, actor: Actor) -> None:
    with catalog.writing(store) as (tx, revision):
        put_on_hold(tx, revision, _RESTORED)
        record(tx, actor, "hold", "store")


def _give_to_the_daemons_user(draft: Path, its_file: Path, is_folder_new: bool) -> None:
    """Under `sudo`, the store would be left to root alone."""
    owner = its_file.stat()
    with suppress(PermissionError):
        for path in (draft, draft.parent) if is_folder_new else (draft,):
            os.chown(path, owner.st_uid, owner.st_gid)


def _hold_copy(tx: Transaction) -> None:
    put_on_hold(tx, Catalog().live(tx) if tx.revision_id else None, _RESTORED)
    end_all_lives(tx)


@contextmanager
def _draft(source: Path, target: Path) -> Iterator[Path]:
    """A copy of the source, beside the target."""
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(source)) as connection:
            copy_database(connection, draft)
        yield draft
    except (OSError, sqlite3.Error) as error:
        raise Refusal(f"cannot copy {source} to {target}: {getattr(error, 'strerror', error)}") from None
    finally:
        draft.unlink(missing_ok=True)


def _open_backup(draft: Path, backup: Path, clock: Clock) -> Store:
    with closing(sqlite3.connect(draft)) as connection:
        if (damage := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise Refusal(f"{backup} is damaged ({damage.splitlines()[-1]}); nothing was changed")
    try:
        return Store(str(draft), clock)
    except NoStore:
        raise Refusal(f"{backup} is not a store; nothing was changed") from None


def _last_state(path: str, clock: Clock) -> tuple[int, dict[str, dict[str, object]]]:
    """The last run's number and the pauses of the store that is replaced, if it can still be read."""
    try:
        with closing(Store(path, clock)) as old, old.read() as tx:
            alive = living_nodes(tx)
    except InUse:
        raise
    except (Refusal, DBAPIError):
        return 0, {}
    if tx.moved_to:
        raise Refusal(old.why_closed(tx.moved_to))
    if alive and is_in_use(path):
        raise Refusal(f"node {alive[0].id} is alive; stop every node first")
    return tx.last_run_id, tx.pauses
