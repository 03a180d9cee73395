"""`<import>`: a file's rows are committed together with a note of it in the database's own ledger."""

from dataclasses import replace
from datetime import UTC, datetime

from orchestrator.data.addresses import FileEntry, matches
from orchestrator.data.backends import connected
from orchestrator.data.backends.base import DataBackend
from orchestrator.data.column_names import ColumnNames
from orchestrator.data.content import Content, content_of
from orchestrator.data.failures import LostConnection, said_by
from orchestrator.data.file_loads import FileLoad
from orchestrator.data.filling import Filler
from orchestrator.data.ledger import Ledger
from orchestrator.data.manifests import BadManifest, Manifests, check_fact, check_stored
from orchestrator.data.orders import LoadFiles
from orchestrator.data.progress import progress_reporter
from orchestrator.data.storage.connecting import opened, remove_drafts, storage_errors
from orchestrator.data.storage.files import Files, data_files
from orchestrator.data.storage.removal import Removal
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal, counted
from orchestrator.model.runs import State, Thread, ThreadState
from orchestrator.model.tasks import Link

_MANIFEST_SECONDS = 5


def load_files(order: LoadFiles, link: Link) -> Outcome:
    with opened(order.folder) as files, storage_errors(order.folder), connected(order.into.database) as backend:
        try:
            outcome = _Import(order, link, files, backend).run()
        except LostConnection as error:
            raise Refusal(
                f"the connection to the database was lost: {error}; a retry loads only what is missing"
            ) from None
        except backend.errors as error:
            raise Refusal(f"the database refused: {said_by(error)}") from None
    remove_drafts(None, order.mark)
    return outcome.but(is_clean=True)


class _Import:
    def __init__(self, order: LoadFiles, link: Link, files: Files, backend: DataBackend) -> None:
        self._order, self._link, self._files, self._backend = order, link, files, backend
        self._table = backend.find_table(order.into.table)
        self._names = ColumnNames(self._table, order.layout)
        backend.prepare_to_load(self._table)
        self._ledger = Ledger(backend, order.into, self._table)
        self._ledger.create()
        self._manifests = Manifests(files, order.mark)
        self._removal = order.removal and Removal(files, order.removal.folder, order.removal.prefix, order.run_id)
        self._failures: list[str] = []
        self._repeats = 0
        # An earlier attempt may have died between a commit and its note, so the ledger is asked.
        earlier = self._ledger.entries(order.run_id) if order.is_repeated else ()
        self._loaded = {
            each.file: each.records or getattr(order.done.get(each.file), "records", 0)
            for each in earlier
            if each.has_rows and matches(each.file, order.name)
        }

    def run(self) -> Outcome:
        order = self._order
        if self._removal:
            self._removal.recover(order.name)
        named = None if order.is_pattern else self._files.entry(order.name)
        if not order.is_pattern and not named:
            return self._without_its_file()
        is_awaited = order.awaits_manifest_until and datetime.now(UTC) < order.awaits_manifest_until
        if named and is_awaited and order.needs_manifest and not self._is_listed(named):
            return Outcome(State.QUEUED, f"waiting for a manifest that lists {named.name}", again_in=_MANIFEST_SECONDS)
        for number, entry in enumerate([named] if named else data_files(self._files, order.name), 1):
            self._take(entry, Thread(number, entry.name, ThreadState.RUNNING))
        if self._manifests.unlisted:
            self._link.log("the folder cannot be listed, so no file was compared with a manifest")
        return self._outcome()

    def _without_its_file(self) -> Outcome:
        order = self._order
        # A run for a file's arrival may start after another run has taken all the files of the pattern.
        is_taken = order.removal and order.awaits_manifest_until and self._ledger.knows(order.name)
        if not self._loaded and not is_taken and order.name not in order.done:
            raise Refusal(f"there is no file {order.folder.shown}{order.name}")
        self._repeats = 0 if self._loaded else 1
        return self._outcome()

    def _outcome(self) -> Outcome:
        shown, records = self._order.folder.shown, sum(self._loaded.values())
        said = [f"loaded {counted(records, 'record')} from {counted(len(self._loaded), 'file')}"] * bool(self._loaded)
        if self._repeats:
            said.append(f"left out {counted(self._repeats, 'file')} that had been loaded before")
        if failures := self._failures:
            more = [f"{len(failures) - 1:,} more failed, as the log says"] if failures[1:] else []
            return Outcome(State.FAILED, "; ".join([failures[0], *more, *said]))
        outputs = {"Files": [shown + name for name in self._loaded], "Records": records}
        return Outcome(
            State.SUCCEEDED, "; ".join(said) or f"no file matches {shown}{self._order.name}", outputs=outputs
        )

    def _is_listed(self, entry: FileEntry) -> bool:
        try:
            return self._manifests.listing(entry) is not None
        except BadManifest as refusal:
            self._link.log(f"{refusal}; it may still be on its way")
            return False

    def _take(self, entry: FileEntry, thread: Thread) -> None:
        try:
            with storage_errors(self._order.folder):
                is_own = self._load_unless_taken(entry, thread)
        except Refusal as refusal:
            self._backend.roll_back()
            self._link.note(replace(thread, state=ThreadState.FAILED))
            if self._backend.has_kept_changes:
                raise Refusal(f"{refusal}; what {entry.name} has put in a table without transactions stays") from None
            self._fail(f"{refusal}; nothing of that file was loaded")
            return
        try:
            with storage_errors(self._order.folder):
                if is_own is not None:
                    self._remove(entry, is_own=is_own)
        except Refusal as refusal:
            self._fail(f"{entry.name} is loaded, but could not be removed: {refusal}; a retry does only that")

    def _load_unless_taken(self, entry: FileEntry, thread: Thread) -> bool | None:
        """Loads the file. Returns None if another run has loaded and removed it since it was listed."""
        try:
            return self._load_once(entry, thread)
        except FileNotFoundError:
            self._backend.roll_back()
            if not self._removal or not self._ledger.knows(entry.name):
                raise
        self._repeats += 1
        self._link.note(replace(thread, state=ThreadState.DONE))
        return None

    def _fail(self, reason: str) -> None:
        self._link.log(f"error: {reason}")
        self._failures.append(reason)

    def _remove(self, entry: FileEntry, *, is_own: bool) -> None:
        if not self._removal or not (wanted := self._order.removal):
            return
        if not wanted.folder and not is_own:
            self._link.log(f"{entry.name} is not deleted, since it was left out as a copy of another file")
        elif (moved := self._removal.remove(entry)) is not None:
            self._link.log(
                f"moved {entry.name} to {wanted.folder.shown}{moved}" if wanted.folder else f"deleted {entry.name}"
            )

    def _load_once(self, entry: FileEntry, thread: Thread) -> bool:
        """Loads the file unless the ledger has it. Returns whether its content was ever loaded under this name."""
        order, name, ledger = self._order, entry.name, self._ledger
        by_stamp = ledger.stamp_mark(order.folder.shown, entry)
        # A file is never removed just because its size and time match the ledger.
        if order.is_pattern and not order.removal and by_stamp and ledger.noted_as(by_stamp):
            self._repeats += name not in self._loaded
            return False
        listing = self._manifests.listing(entry)
        if order.needs_manifest and not listing:
            raise Refusal(f"no manifest beside {name} lists it")
        filler = Filler(self._backend, self._table, self._names, order.layout)
        path = self._files.fetched(name, order.mark)
        with content_of(path, name, order.layout, filler, order.max_size) as content:
            if listing:
                check_stored(listing, name, path)
            by_content = ledger.mark(content.digest, name * order.loads_copies)
            by_stamp = None if by_stamp and ledger.noted_as(by_stamp) else by_stamp
            self._link.note(thread)
            load = FileLoad(self._backend, self._table, filler, content)

            def transaction() -> int | None:
                records = None
                if ledger.enter(by_content, name, order.mark):
                    records = self._fill(load, content, thread)
                    if records:
                        ledger.note_rows_of(by_content, content, records)
                    if listing:
                        check_fact(listing, name, "records", records)
                self._commit(entry, by_stamp, is_new=records is not None)
                return records

            records = load.run(transaction)
        self._link.note(replace(thread, state=ThreadState.DONE, records=records or 0))
        if records is None:
            self._repeats += name not in self._loaded
            self._link.log(f"{name} was loaded before, as {(first_name := ledger.noted_as(by_content))}")
            return first_name == name
        self._loaded[name] = self._loaded.get(name, 0) + records
        for remark in filler.remarks:
            self._link.log(f"{name}: {remark}")
        return True

    def _fill(self, load: FileLoad, content: Content, thread: Thread) -> int:
        if self._ledger.has_grown(thread.name, content):
            way_out = "put the new rows in another file, or remove the old ones and run `orchestrator imports forget`"
            raise Refusal(f"{thread.name} has grown since it was loaded, so rows would be doubled; {way_out}")
        return load.fill(progress_reporter(self._link, thread))

    def _commit(self, entry: FileEntry, by_stamp: str | None, *, is_new: bool) -> None:
        if self._files.entry(entry.name) not in (entry, None):
            raise Refusal(f"{entry.name} changed while it was being read")
        if not by_stamp or self._ledger.enter(by_stamp, entry.name, self._order.mark):
            self._backend.connection.commit()
        elif is_new:
            raise Refusal(f"another import was loading {entry.name} at the same time")
