"""`<extract>`: drafts are written out of sight, then published, and the manifest last."""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.data.backends import connected
from orchestrator.data.backends.base import CsvLines, DataBackend
from orchestrator.data.failures import InDoubt, outcome_of, said_by
from orchestrator.data.formats import drafts
from orchestrator.data.formats.writing import BadValue, RowWriter, writer_for
from orchestrator.data.layouts import FileFormat, is_tsv
from orchestrator.data.orders import THREAD_NUMBER, WriteExtract
from orchestrator.data.progress import progress_reporter
from orchestrator.data.splitting import Split, split_of
from orchestrator.data.storage.connecting import opened, remove_drafts, storage_errors
from orchestrator.data.storage.files import Files
from orchestrator.model.fields import to_json
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal, counted
from orchestrator.model.runs import State, Thread, ThreadState
from orchestrator.model.tasks import Link


def write_extract(order: WriteExtract, link: Link) -> Outcome:
    folder = order.drafts.folder
    assert folder
    if len(order.done) == (order.threads[0] if order.threads else 1):
        # A thread is done only once everything is published, so only the report of that success was lost.
        return _success(folder.shown, list(order.done.values()))
    with opened(folder) as files, storage_errors(folder):
        threads = _Extract(order, link, files).run()
    link.settle(outcome := _success(folder.shown, threads))
    return outcome.but(is_clean=outcome_of(lambda: remove_drafts(folder, order.drafts.mark)).state is State.SUCCEEDED)


def _success(shown: str, threads: list[Thread]) -> Outcome:
    names = list(dict.fromkeys(shown + thread.name.rpartition(" #")[0] for thread in threads))
    records = sum(thread.records for thread in threads)
    where = names[0] if len(names) == 1 else f"{len(names)} files in {shown}"
    outputs = {"File": names[0], "Files": names, "Records": records}
    return Outcome(State.SUCCEEDED, f"wrote {counted(records, 'record')} to {where}", outputs=outputs)


class _Extract:
    def __init__(self, order: WriteExtract, link: Link, files: Files) -> None:
        self._order, self._link, self._files, self._mark = order, link, files, order.drafts.mark
        self._layout = replace(order.layout, delimiter=order.layout.delimiter or ("\t" if is_tsv(order.name) else ","))
        count = order.threads[0] if order.threads else 1
        self._names = [order.name.replace(THREAD_NUMBER, str(number)) for number in range(1, count + 1)]
        self._is_joined = len(set(self._names)) < count
        self._has_failed = False

    def run(self) -> list[Thread]:
        self._check_free()
        self._workshop = self._files.workshop(self._mark)
        threads = self._write_drafts()
        written, records = dict[str, Path](), dict.fromkeys(self._names, 0)
        for name, thread in zip(self._names, threads, strict=True):
            written.setdefault(name, self._workshop / str(thread.number))
            records[name] += thread.records
        if self._order.manifest:
            name = posixpath.join(posixpath.dirname(self._names[0]), self._order.manifest)
            written[name] = self._manifest(written, records, posixpath.dirname(name))
        for name, draft in written.items():
            self._files.stage(draft, name, self._mark)
        self._check_free()
        self._publish(written, threads)
        return threads

    def _check_free(self) -> None:
        for name in () if self._order.may_overwrite else self._names:
            if self._files.is_taken(name):
                raise self._taken(name)

    def _taken(self, name: str) -> Refusal:
        return Refusal(f"{self._files.folder.shown}{name} is already there, and <overwrite> is false")

    def _write_drafts(self) -> list[Thread]:
        # The query is put inside brackets, so a newline keeps a final comment from swallowing the closing one.
        statement = replace(self._order.query, text=f"{self._order.query.text}\n")
        with self._reading() as backend:
            try:
                query = backend.bound(statement)
                if not self._order.threads:
                    return self._in_turns(backend, query, None)
                split = split_of(backend, query, *self._order.threads)
                can_be_joined = not self._is_joined or self._layout.format is not FileFormat.XLSX
                snapshot = backend.share_snapshot() if split.count > 1 and can_be_joined else None
                if snapshot and (ranges := split.ranges(backend)):
                    return self._at_once(*ranges, snapshot)
                return self._in_turns(backend, split.in_order, split)
            except backend.errors as error:
                said = said_by(error)
                way_out = "; an extract changes nothing, so do that in a <sql> step" * bool(
                    re.search("(?i)read.?only", said)
                )
                raise Refusal(f"the query failed: {said}{way_out}") from None

    @contextmanager
    def _reading(self) -> Iterator[DataBackend]:
        with connected(self._order.database) as backend:
            backend.only_read()
            backend.sign(self._mark, 0)
            yield backend

    def _in_turns(self, backend: DataBackend, query: Any, split: Split | None) -> list[Thread]:
        """One query feeds all threads, which is the only way to give them one state of the data on most databases."""
        threads = [self._begin(1)]
        with self._noting_failure(threads), ExitStack() as stack:
            total = split.total(backend) if split else 0
            names, batches = backend.query(query, self._layout, may_give_lines=not split)
            writer, parts = self._writer(names), split.in_turns(batches, total) if split else [batches]
            stack.callback(batches.close)
            files = stack.enter_context(ExitStack())
            for number, part in enumerate(parts, 1):
                threads += [self._begin(number)] if number > 1 else []
                if number == 1 or not self._is_joined:
                    files.close()
                    write = files.enter_context(self._draft(number, writer))
                threads[-1] = self._write(threads[-1], part, write)
        return threads

    def _at_once(self, ranges: list[Any], total: int, snapshot: str) -> list[Thread]:
        with ThreadPoolExecutor(len(ranges)) as pool:
            written = list(pool.map(lambda each: self._write_range(snapshot, *each), enumerate(ranges, 1)))
        threads = [thread for thread, _ in written]
        if (found := sum(thread.records for thread in threads)) != total:
            cause = f"the threads found {counted(found, 'row')}, and the whole query has {total:,}"
            raise Refusal(f"{cause}; it must give the same rows each time, so remove what is random, or <threads>")
        if self._is_joined:
            with self._draft(1, written[0][1]) as write:
                for thread in threads:
                    drafts.append_part(self._workshop / f"part {thread.number}", write)
        return threads

    def _write_range(self, snapshot: str, number: int, query: Any) -> tuple[Thread, RowWriter]:
        thread = self._begin(number)
        with self._noting_failure([thread]), self._reading() as backend:
            backend.join_snapshot(snapshot)
            backend.bound(self._order.query)  # Binding may set the session's time zone.
            names, batches = backend.query(query, self._layout, may_give_lines=True)
            writer = self._writer(names)
            file = (
                drafts.part(self._workshop / f"part {number}", writer)
                if self._is_joined
                else self._draft(number, writer)
            )
            with closing(batches), file as write:
                return self._write(thread, batches, write), writer

    def _writer(self, names: list[str]) -> RowWriter:
        return writer_for(self._layout, names, self._order.database.zone)

    def _draft(self, number: int, writer: RowWriter) -> Any:
        return drafts.draft(self._workshop / str(number), posixpath.basename(self._names[number - 1]), writer)

    def _begin(self, number: int) -> Thread:
        self._link.note(thread := Thread(number, f"{self._names[number - 1]} #{number}", ThreadState.RUNNING))
        return thread

    @contextmanager
    def _noting_failure(self, threads: list[Thread]) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._has_failed = True
            self._link.note(replace(threads[-1], state=ThreadState.FAILED))
            raise

    def _write(self, thread: Thread, batches: Iterable[Any], write: drafts.Write) -> Thread:
        records, report = 0, progress_reporter(self._link, thread)
        for batch in batches:
            if self._has_failed:
                return thread
            content, count = batch if isinstance(batch, CsvLines) else (batch, len(batch))
            try:
                write(content)
            except BadValue as error:
                where = f"thread {thread.number}, " * bool(self._order.threads)
                raise Refusal(f"{where}row {records + error.row + 1:,}, {error}") from None
            records += count
            report(records)
        self._link.note(thread := replace(thread, state=ThreadState.WRITTEN, records=records))
        return thread

    def _manifest(self, written: dict[str, Path], records: dict[str, int], beside: str) -> Path:
        listed = []
        for name, draft in written.items():
            with open(draft, "rb") as file:
                facts = {"bytes": draft.stat().st_size, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
            listed.append({"name": posixpath.relpath(f"/{name}", f"/{beside}"), "records": records[name], **facts})
        (path := self._workshop / "manifest").write_bytes(to_json({"files": listed}) + b"\n")
        return path

    def _publish(self, written: dict[str, Path], threads: list[Thread]) -> None:
        """Publishes the files. Someone may collect one at once, so from here on nothing is retried automatically."""
        for thread in threads:
            self._link.note(replace(thread, state=ThreadState.COMMITTING))
        for position, (name, draft) in enumerate(written.items()):
            try:
                self._files.publish(
                    draft, name, self._mark, replace=self._order.may_overwrite or name not in self._names
                )
            except Exception as error:
                if position or not isinstance(
                    error, PermissionError | IsADirectoryError | FileNotFoundError | FileExistsError
                ):
                    raise InDoubt(f"publishing {name} failed: {said_by(error)}; files may have appeared") from None
                for thread in threads:
                    self._link.note(replace(thread, state=ThreadState.FAILED))
                if isinstance(error, FileExistsError) and not self._order.may_overwrite:
                    raise self._taken(name) from None
                raise
        for thread in threads:
            self._link.note(replace(thread, state=ThreadState.DONE))
