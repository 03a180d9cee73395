"""`<import>`: a file's rows are committed together with a note of it in the database's own ledger."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy import Connection

from orchestrator.data.addresses import Entry
from orchestrator.data.archives import Content, content_of
from orchestrator.data.databases import connected, errors_of, is_psycopg
from orchestrator.data.failures import BadLine, said_by
from orchestrator.data.filling import Filler, find_table
from orchestrator.data.ledger import Ledger
from orchestrator.data.manifests import BadManifest, Manifests, check_fact, check_stored
from orchestrator.data.orders import LoadFiles
from orchestrator.data.reading import Batch, batches_in
from orchestrator.data.storage import Files, data_files, opened, remove_drafts, storage_errors
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal, counted
from orchestrator.model.runs import State, Thread, ThreadState
from orchestrator.model.tasks import Link

_NOTE_SECONDS = 0.5
_MANIFEST_SECONDS = 5


def load_files(order: LoadFiles, link: Link) -> Outcome:
    with opened(order.folder) as files, storage_errors(order.folder), connected(order.database) as connection:
        try:
            outcome = _Import(order, link, files, connection).run()
        except errors_of(connection) as error:
            raise Refusal(f"the database refused: {said_by(error)}") from None
    remove_drafts(None, order.mark)
    return outcome.but(is_clean=True)


class _Import:
    def __init__(self, order: LoadFiles, link: Link, files: Files, connection: Connection) -> None:
        self._order, self._link, self._files, self._connection = order, link, files, connection
        table = find_table(connection, order.table)
        self._filler = Filler(connection, table, order.layout)
        self._ledger = Ledger(connection, order.ledger, table, order.mark)
        self._manifests = Manifests(files, order.mark)

    def run(self) -> Outcome:
        order, shown = self._order, self._order.folder.shown
        named = None if order.is_pattern else self._files.entry(order.name)
        if not order.is_pattern and not named:
            raise Refusal(f"there is no file {shown}{order.name}")
        is_awaited = order.awaits_manifest_until and datetime.now(UTC) < order.awaits_manifest_until
        if named and is_awaited and order.needs_manifest and not self._is_listed(named):
            return Outcome(State.QUEUED, f"waiting for a manifest that lists {named.name}", again_in=_MANIFEST_SECONDS)
        entries = [named] if named else data_files(self._files, order.name)
        loaded, failures = {}, []
        for number, entry in enumerate(entries, 1):
            thread = Thread(number, entry.name, ThreadState.RUNNING)
            try:
                with storage_errors(order.folder):
                    records = self._load_once(entry, thread)
                if records is not None:
                    loaded[shown + entry.name] = records
            except Refusal as refusal:
                self._connection.rollback()
                self._link.note(replace(thread, state=ThreadState.FAILED))
                self._link.log(f"error: {refusal}")
                failures.append(f"{refusal}; nothing of that file was loaded")
        said = [f"loaded {counted(sum(loaded.values()), 'record')} from {counted(len(loaded), 'file')}"] * bool(loaded)
        if repeats := len(entries) - len(loaded) - len(failures):
            said.append(f"left out {counted(repeats, 'file')} that had been loaded before")
        if failures:
            more = [f"{len(failures) - 1:,} more failed, as the log says"] if failures[1:] else []
            return Outcome(State.FAILED, "; ".join([failures[0], *more, *said]))
        outputs = {"Files": list(loaded), "Records": sum(loaded.values())}
        return Outcome(State.SUCCEEDED, "; ".join(said) or f"no file matches {shown}{order.name}", outputs=outputs)

    def _is_listed(self, entry: Entry) -> bool:
        try:
            return self._manifests.listing(entry) is not None
        except BadManifest as refusal:
            self._link.log(f"{refusal}; it may still be on its way")
            return False

    def _load_once(self, entry: Entry, thread: Thread) -> int | None:
        """None if it was loaded before, as its name, size and time show without reading it, or else its content."""
        order, name, ledger = self._order, entry.name, self._ledger
        by_stamp = ledger.stamp_mark(order.folder.shown, entry)
        if order.is_pattern and by_stamp and ledger.noted_as(by_stamp):
            return None
        listing = self._manifests.listing(entry)
        if order.needs_manifest and not listing:
            raise Refusal(f"no manifest beside {name} lists it")
        path = self._files.fetched(name, order.mark)
        with content_of(path, name, order.layout, order.max_size) as content:
            by_content = ledger.mark(content.digest, name * order.loads_copies)
            if listing:
                check_stored(listing, name, path)
            by_stamp = None if by_stamp and ledger.noted_as(by_stamp) else by_stamp
            self._link.note(thread)
            if is_new := ledger.enter(by_content, name):
                if ledger.has_grown(name, content):
                    way_out = "put the new rows in another file, or remove the old ones and the file's ledger entries"
                    raise Refusal(f"{name} has grown since it was loaded, so rows would be doubled; {way_out}")
                thread = self._fill_quickly(content, thread) or self._fill(content, thread)
                if thread.records:
                    ledger.note_rows_of(by_content, content)
            else:
                self._link.log(f"{name} was loaded before, as {ledger.noted_as(by_content)}")
        if listing and is_new:
            check_fact(listing, name, "records", thread.records)
        if self._files.entry(name) not in (entry, None):
            raise Refusal(f"{name} changed while it was being read")
        if not by_stamp or ledger.enter(by_stamp, name):
            self._connection.commit()
        elif is_new:
            raise Refusal(f"another import was loading {name} at the same time")
        self._link.note(replace(thread, state=ThreadState.DONE))
        return thread.records if is_new else None

    def _fill_quickly(self, content: Content, thread: Thread) -> Thread | None:
        """None if the database objects, which the careful way then traces to its row."""
        if is_psycopg(self._connection):
            with suppress(*errors_of(self._connection)), self._connection.begin_nested(), self._filler.streaming():
                return self._fill(content, thread, doubted=0)
        return None

    def _fill(self, content: Content, thread: Thread, doubted: int | None = None) -> Thread:
        """When the database refuses a batch, the file is loaded once more up to there, to find the row."""
        records, blank, position, noted_at = 0, 0, 0, time.monotonic()
        for member in content.members:
            try:
                for batch in batches_in(member, self._order.layout, self._filler):
                    position += 1
                    if position == doubted and isinstance(batch, Batch):
                        self._find_the_row(batch)
                    records += self._filler.take(batch)
                    blank += batch.blank_rows if isinstance(batch, Batch) else 0
                    if time.monotonic() - noted_at > _NOTE_SECONDS:
                        self._link.note(replace(thread, records=records))
                        noted_at = time.monotonic()
            except BadLine as error:
                raise Refusal(f"{member.label}, {error}") from None
            except errors_of(self._connection) as error:
                if doubted == 0:
                    raise
                self._connection.rollback()
                if doubted is None:
                    self._connection.begin()
                    self._fill(content, thread, position)
                raise Refusal(f"{member.label}: the database refused it: {said_by(error)}") from None
        if blank:
            self._link.log(f"{thread.name}: left out {counted(blank, 'row')} with no value at all")
        return replace(thread, records=records)

    def _find_the_row(self, batch: Batch) -> None:
        columns, values = self._filler.prepared(batch)
        for row in range(len(values[0])):
            try:
                self._filler.insert(columns, [each[row : row + 1] for each in values])
            except errors_of(self._connection) as error:
                said, _, context = said_by(error).partition(" CONTEXT: ")
                about = f"{said.partition('DETAIL: Failing')[0]} {' '.join(re.findall(r'column [^:]+', context))}"
                named = [
                    each.name for each in columns if re.search(rf"(?<![^\W_]){re.escape(each.name)}(?![^\W_])", about)
                ]
                raise BadLine(batch.line_of(row), f"the database refused it: {said}", ", ".join(named)) from None
