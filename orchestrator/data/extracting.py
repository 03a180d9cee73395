"""`<extract>`: drafts are written out of sight, then published, and the manifest last."""

import gzip
import hashlib
import io
import posixpath
import shutil
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from sqlalchemy import Connection

from orchestrator.data.databases import connected, errors_of
from orchestrator.data.failures import InDoubt, said_by
from orchestrator.data.layouts import unpacked_name
from orchestrator.data.orders import THREAD_NUMBER, WriteExtract
from orchestrator.data.querying import Stream, shares_of
from orchestrator.data.storage import Files, opened, storage_errors
from orchestrator.data.writing import Writer, writer_for
from orchestrator.model.fields import to_json
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal, counted, quoted
from orchestrator.model.runs import State, Thread, ThreadState
from orchestrator.model.tasks import Link

_NOTE_SECONDS = 0.5


def write_extract(order: WriteExtract, link: Link) -> Outcome:
    folder = order.drafts.folder
    assert folder
    if len(order.done) == (order.threads[0] if order.threads else 1):
        # A thread is done only once everything is published, so no more than the news of that was lost.
        return _success(folder.shown, list(order.done.values()))
    with opened(folder) as files, storage_errors(folder):
        threads = _Extract(order, link, files).run()
    link.settle(outcome := _success(folder.shown, threads))
    return outcome.but(is_clean=order.drafts.perform(link).state is State.SUCCEEDED)


def _success(shown: str, threads: list[Thread]) -> Outcome:
    names = list(dict.fromkeys(shown + thread.name.rpartition(" #")[0] for thread in threads))
    records = sum(thread.records for thread in threads)
    where = names[0] if len(names) == 1 else f"{len(names)} files in {shown}"
    outputs = {"File": names[0], "Files": names, "Records": records}
    return Outcome(State.SUCCEEDED, f"wrote {counted(records, 'record')} to {where}", outputs=outputs)


def _part(path: Path, mode: str = "w") -> IO[str]:
    return open(path, mode, encoding="utf-8", newline="")


class _Extract:
    def __init__(self, order: WriteExtract, link: Link, files: Files) -> None:
        self._order, self._link, self._files, self._mark = order, link, files, order.drafts.mark
        is_tsv = unpacked_name(order.name).lower().endswith(".tsv")
        self._layout = replace(order.layout, delimiter=order.layout.delimiter or ("\t" if is_tsv else ","))
        count = order.threads[0] if order.threads else 1
        self._names = [order.name.replace(THREAD_NUMBER, str(number)) for number in range(1, count + 1)]
        self._is_joined = len(set(self._names)) < count
        self._has_failed = False

    def run(self) -> list[Thread]:
        self._check_free()
        self._workshop = self._files.workshop(self._mark)
        threads, writer = self._write_drafts()
        drafts = {name: self._workshop / str(number) for number, name in enumerate(self._names, 1)}
        records = {name: thread.records for name, thread in zip(self._names, threads, strict=True)}
        if self._is_joined:
            drafts, records = (
                {self._names[0]: self._joined(writer)},
                {self._names[0]: sum(each.records for each in threads)},
            )
        if self._order.manifest:
            name = posixpath.join(posixpath.dirname(self._names[0]), self._order.manifest)
            drafts[name] = self._manifest(drafts, records, posixpath.dirname(name))
        for name, draft in drafts.items():
            self._files.stage(draft, name, self._mark)
        self._check_free()
        self._publish(drafts, threads)
        return threads

    def _check_free(self) -> None:
        for name in () if self._order.may_overwrite else self._names:
            if self._files.entry(name):
                raise Refusal(f"{self._files.folder.shown}{name} is already there, and <overwrite> is false")

    def _write_drafts(self) -> tuple[list[Thread], Writer]:
        with self._reading() as leader:
            try:
                shares = shares_of(leader, self._order.query, self._order.threads)
                if len(shares) == 1:
                    written = [self._write_share(leader, 1, shares[0])]
                else:
                    # Only PostgreSQL can show every thread the data as of one moment.
                    is_postgres = leader.dialect.name == "postgresql"
                    snapshot = leader.exec_driver_sql("SELECT pg_export_snapshot()").scalar() if is_postgres else None
                    if not snapshot:
                        leader.rollback()
                    with ThreadPoolExecutor(len(shares)) as pool:
                        written = list(pool.map(lambda each: self._follow(snapshot, *each), enumerate(shares, 1)))
            except errors_of(leader) as error:
                raise Refusal(f"the query failed: {said_by(error)}") from None
        return [thread for thread, _ in written], written[0][1]

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        with connected(self._order.database, only_reads=True) as connection:
            is_postgres = connection.dialect.name == "postgresql"
            yield connection.execution_options(isolation_level="REPEATABLE READ") if is_postgres else connection

    def _follow(self, snapshot: str | None, number: int, share: Any) -> tuple[Thread, Writer]:
        with self._reading() as connection:
            if snapshot:
                connection.exec_driver_sql(f"SET TRANSACTION SNAPSHOT '{snapshot}'")
            return self._write_share(connection, number, share)

    def _write_share(self, connection: Connection, number: int, share: Any) -> tuple[Thread, Writer]:
        thread = Thread(number, f"{self._names[number - 1]} #{number}", ThreadState.RUNNING)
        self._link.note(thread)
        records, noted_at = 0, time.monotonic()
        path = self._workshop / str(number)
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(closing(Stream(connection, share, self._order.query, self._layout)))
                writer = writer_for(self._layout, stream.names)
                file = stack.enter_context(_part(path) if self._is_joined else self._file(path, number, writer))
                for text, count in stack.enter_context(closing(stream.texts(writer))):
                    if self._has_failed:
                        return thread, writer
                    file.write(text)
                    records += count
                    if time.monotonic() - noted_at > _NOTE_SECONDS:
                        self._link.note(replace(thread, records=records))
                        noted_at = time.monotonic()
        except Exception:
            self._has_failed = True
            self._link.note(replace(thread, state=ThreadState.FAILED, records=records))
            raise
        self._link.note(thread := replace(thread, state=ThreadState.WRITTEN, records=records))
        return thread, writer

    @contextmanager
    def _file(self, path: Path, number: int, writer: Writer) -> Iterator[IO[str]]:
        name, encoding = posixpath.basename(self._names[number - 1]), self._layout.encoding
        with ExitStack() as stack:
            stored: Any = stack.enter_context(open(path, "wb"))
            if name.lower().endswith(".gz"):
                stored = stack.enter_context(gzip.GzipFile(unpacked_name(name), "wb", 6, stored))
            elif name.lower().endswith(".zip"):
                archive = stack.enter_context(zipfile.ZipFile(stored, "w"))
                member = zipfile.ZipInfo(unpacked_name(name), time.localtime()[:6])
                member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
                stored = stack.enter_context(archive.open(member, "w", force_zip64=True))
            file = stack.enter_context(io.TextIOWrapper(stored, encoding, newline=""))
            try:
                file.write(writer.head)
                yield file
                file.write(writer.tail)
            except UnicodeEncodeError as error:
                sign = quoted(error.object[error.start : error.end])
                raise Refusal(f"the data holds {sign}, which {encoding} cannot carry; change <encoding>") from None

    def _joined(self, writer: Writer) -> Path:
        with self._file(joined := self._workshop / "joined", 1, writer) as file:
            for part in (self._workshop / str(number + 1) for number in range(len(self._names))):
                with _part(part, "r") as text:
                    shutil.copyfileobj(text, file, 1 << 20)
                part.unlink()
        return joined

    def _manifest(self, drafts: dict[str, Path], records: dict[str, int], beside: str) -> Path:
        listed = []
        for name, draft in drafts.items():
            with open(draft, "rb") as file:
                facts = {"bytes": draft.stat().st_size, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
            listed.append({"name": posixpath.relpath(f"/{name}", f"/{beside}"), "records": records[name], **facts})
        (path := self._workshop / "manifest").write_bytes(to_json({"files": listed}) + b"\n")
        return path

    def _publish(self, drafts: dict[str, Path], threads: list[Thread]) -> None:
        """Someone may collect a file as soon as it is there, so from here on nothing is repeated unasked."""
        for thread in threads:
            self._link.note(replace(thread, state=ThreadState.COMMITTING))
        for position, (name, draft) in enumerate(drafts.items()):
            try:
                self._files.publish(draft, name, self._mark)
            except Exception as error:
                if position or not isinstance(error, PermissionError | IsADirectoryError | FileNotFoundError):
                    raise InDoubt(f"publishing {name} failed: {said_by(error)}; files may have appeared") from None
                for thread in threads:
                    self._link.note(replace(thread, state=ThreadState.FAILED))
                raise
        for thread in threads:
            self._link.note(replace(thread, state=ThreadState.DONE))
