"""A file of an extract while it is being written, with its compression."""

import gzip
import io
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from orchestrator.data.formats.writing import Rows, RowWriter
from orchestrator.data.layouts import FileFormat, unpacked_name
from orchestrator.model.problems import Refusal, quoted

Write = Callable[[Rows | str], None]
"""Takes rows, or the text of whole rows."""


@contextmanager
def draft(path: Path, name: str, writer: RowWriter) -> Iterator[Write]:
    layout = writer.layout
    with _packed(path, name) as stored:
        if layout.format is FileFormat.XLSX:
            from orchestrator.data.formats.xlsx import XlsxFile

            book = XlsxFile(stored, path.parent, layout.sheet, writer.names if layout.has_header else None)
            try:
                yield lambda rows: book.write(writer.names, writer.formatted(rows))
            finally:
                book.close()
            return
        with io.TextIOWrapper(stored, layout.encoding, newline="") as file:
            is_first = True

            def write(rows: Rows | str) -> None:
                nonlocal is_first
                text = _as_text(rows, writer)
                file.write(text.removeprefix(writer.separator) if is_first else text)
                is_first = is_first and not text

            try:
                file.write(writer.head)
                yield write
                file.write(writer.tail)
            except UnicodeEncodeError as error:
                sign = quoted(error.object[error.start : error.end])
                raise Refusal(
                    f"the data holds {sign}, which {layout.encoding} cannot carry; change <encoding>"
                ) from None


@contextmanager
def part(path: Path, writer: RowWriter) -> Iterator[Write]:
    """Writes one thread's rows to a file of their own, to be joined with those of the other threads."""
    with open(path, "w", encoding="utf-8", newline="") as file:

        def write(rows: Rows | str) -> None:
            file.write(_as_text(rows, writer))

        yield write


def _as_text(rows: Rows | str, writer: RowWriter) -> str:
    return rows if isinstance(rows, str) else writer.text_of(writer.formatted(rows))


def append_part(path: Path, write: Write) -> None:
    with open(path, encoding="utf-8", newline="") as file:
        while text := file.read(1 << 20):
            write(text)
    path.unlink()


@contextmanager
def _packed(path: Path, name: str) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        stored: Any = stack.enter_context(open(path, "wb"))
        if name.lower().endswith(".gz"):
            stored = stack.enter_context(gzip.GzipFile(unpacked_name(name), "wb", 6, stored))
        elif name.lower().endswith(".zip"):
            archive = stack.enter_context(zipfile.ZipFile(stored, "w"))
            member = zipfile.ZipInfo(unpacked_name(name), time.localtime()[:6])
            member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
            stored = stack.enter_context(archive.open(member, "w", force_zip64=True))
        yield stored
