"""A file that has arrived starts one run, whichever nodes see it and however often.

Each node acts on a listing of its own, which may be older than what another has noted since. So a listing changes only
the records that were noted before it began.
"""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from datetime import datetime

from sqlalchemy import bindparam, delete, insert, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.data.addresses import Folder, matches
from orchestrator.data.versions import FileVersion
from orchestrator.file_triggers.tables import arrived_files
from orchestrator.model.fields import to_json
from orchestrator.model.runs import Origin
from orchestrator.runs.enqueue import Check, enqueue_or_fail
from orchestrator.runs.idempotency import digest_of, find_keys, forget_keys
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.records import runs
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.timers.plans import SETBACK

_ITS_OWN = arrived_files.c.identifier == bindparam("of")
_NAMED = _ITS_OWN, among(arrived_files.c.name_digest)
_IN_FOLDER = arrived_files.c.folder_digest == bindparam("within")
_FIND = select(arrived_files).where(*_NAMED).order_by(arrived_files.c.noted_at)
_LOCATED = select(arrived_files).where(_ITS_OWN, among(arrived_files.c.location_digest))
_PRESENT = (
    select(arrived_files.c.name, arrived_files.c.version)
    .where(_ITS_OWN, arrived_files.c.removed_at.is_(None))
    .order_by(arrived_files.c.noted_at)
)
_RUN_TIMES = select(runs.c.id, runs.c.created_at).where(among(runs.c.id))


def present_files(tx: Transaction, identifier: str, pattern: str) -> dict[str, FileVersion]:
    """Returns the files that have had their runs, and were still there at the last look."""
    rows = (row for row in tx.rows(_PRESENT, of=identifier) if matches(row.name, pattern))
    return {row.name: replace(FileVersion(**row.version), digest=None) for row in rows}


def admit_files(
    tx: Transaction,
    revision: Revision,
    identifier: str,
    folder: Folder,
    files: Mapping[str, FileVersion],
    listed_at: datetime,
) -> list[str]:
    """Returns the names that are settled. The others have to be listed again."""
    compiled = revision.find_enabled(identifier)
    identifier = compiled.identifier
    within, records = digest_of(folder.shown.encode()), _records_of(tx, identifier, folder, files)
    settled = {
        name: each
        for name, each in files.items()
        if all(_is_older(tx, row, listed_at) for row in records.get(name, ()))
    }
    known = _known_by_their_keys(tx, identifier, {name: each for name, each in settled.items() if name not in records})
    new = {}
    for name, version in settled.items():
        is_new = name not in known and all(
            version.replaces(FileVersion(**row.version), was_removed=row.removed_at is not None)
            for row in records.get(name, ())
        )
        if is_new:
            fields = to_json({"File": folder.shown + name}).decode()
            new[name] = NewRun(identifier, compiled.step_of_request, Origin.MESSAGE, tx.now, fields)
            new[name].context = {
                "file_name": posixpath.basename(name),
                "file_path": posixpath.join(folder.path, name),
            }
            new[name].cause = digest_of(to_json([fields, version.stamp, version.digest, version.created])).hex()
    enqueue_or_fail(tx, revision, list(new.values()), skip=Check.UNDECLARED_FIELDS)
    for name, run in new.items():
        tx.note("file.arrived", identifier=identifier, file=folder.shown + name, run=run.id)
    tx.change_among(delete(arrived_files).where(*_NAMED, _IN_FOLDER), _digests(settled), of=identifier, within=within)
    common = {"identifier": identifier, "folder_digest": within, "noted_at": tx.now}
    rows = [
        {"name_digest": digest, "location_digest": _location_of(folder, name), "name": name, "version": asdict(version)}
        | common
        for digest, (name, version) in zip(_digests(settled), settled.items(), strict=True)
    ]
    tx.change_each(insert(arrived_files), rows)
    return list(settled)


def note_removed(
    tx: Transaction, revision: Revision, identifier: str, folder: Folder, names: Collection[str], listed_at: datetime
) -> list[str]:
    """Returns the names that are settled."""
    identifier = revision.find(identifier).identifier
    # One that was seen in another folder, before an edit, may still be there.
    place = {"of": identifier, "within": digest_of(folder.shown.encode())}
    records = tx.rows_among(_FIND.where(_IN_FOLDER), _digests(names), **place)
    newer = {row.name for row in records if not _is_older(tx, row, listed_at)}
    removed = [row.name_digest for row in records if row.name not in newer and not row.removed_at]
    tx.change_among(
        update(arrived_files).where(*_NAMED, _IN_FOLDER), removed, **place, removed_at=tx.now, noted_at=tx.now
    )
    return [name for name in names if name not in newer]


def _records_of(tx: Transaction, identifier: str, folder: Folder, names: Collection[str]) -> dict[str, list[Row]]:
    """An edit may have changed the folder, or how much of a path the pattern covers, and changed that back."""
    within, by_location = digest_of(folder.shown.encode()), {_location_of(folder, name): name for name in names}
    found = [(row.name, row) for row in tx.rows_among(_FIND, _digests(names), of=identifier)]
    found += [(by_location[row.location_digest], row) for row in tx.rows_among(_LOCATED, by_location, of=identifier)]
    records: dict[str, list[Row]] = {}
    for name, row in sorted(found, key=lambda each: each[1].noted_at):
        # What was seen elsewhere counts only since the last time here.
        records[name] = [row] if row.folder_digest == within else [*records.get(name, ()), row]
    return records


def _location_of(folder: Folder, name: str) -> bytes:
    return digest_of((folder.shown + name).encode())


def _digests(names: Collection[str]) -> list[bytes]:
    """PostgreSQL indexes no long text."""
    return [digest_of(name.encode()) for name in names]


def _is_older(tx: Transaction, record: Row, listed_at: datetime) -> bool:
    # A time in the future was read from a wrong clock.
    return not listed_at <= record.noted_at <= tx.now + SETBACK


def _known_by_their_keys(tx: Transaction, identifier: str, files: Mapping[str, FileVersion]) -> set[str]:
    """A store of format 0005 has a key for each name, size and time that has started a run."""
    names = {
        f"{identifier} file {digest_of(f'{name} {each.stamp}'.encode()).hex()}": name for name, each in files.items()
    }
    keys = find_keys(tx, names)
    forget_keys(tx, keys)
    began = {run.id: run.created_at for run in tx.rows_among(_RUN_TIMES, [row.run_id for row in keys.values()])}
    return {
        names[key]
        for key, row in keys.items()
        if row.run_id not in began or not files[names[key]].is_delivered_after(began[row.run_id])
    }


def refresh_statistics(tx: Transaction) -> None:
    """Until autovacuum notices a large delivery, PostgreSQL would read all of its records for each portion of files."""
    tx.analyze(*arrived_files.c["identifier", "name_digest", "folder_digest", "location_digest"])
