"""Opens a file that may be compressed, and refuses it early if it unpacks to too many bytes."""

import gzip
import hashlib
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.data.formats.batches import PlainCsv, RowBatch, TargetColumns
from orchestrator.data.formats.delimited import read_csv
from orchestrator.data.formats.fixed_width import read_fixed_width
from orchestrator.data.formats.json_records import read_json_array, read_json_lines
from orchestrator.data.formats.members import LINE_LIMIT, Member
from orchestrator.data.formats.xml_records import read_xml
from orchestrator.data.layouts import WORKBOOKS, FileFormat, Layout, format_of, unpacked_name
from orchestrator.model.problems import Refusal

if TYPE_CHECKING:
    from orchestrator.data.formats.workbooks import Sheet

USUAL_LIMIT, USUAL_RATIO = 4 << 30, 500
MEMBER_LIMIT = 1000
_ALWAYS_ALLOWED = 64 << 20
_BLOCK = 1 << 20
_READERS: dict[FileFormat, Callable[[Member, Layout, TargetColumns], Iterator[RowBatch | PlainCsv]]] = {
    FileFormat.CSV: read_csv,
    FileFormat.FIXED: read_fixed_width,
    FileFormat.JSONL: read_json_lines,
    FileFormat.JSON: read_json_array,
    FileFormat.XML: read_xml,
}


class Content:
    digest: str
    """The digest of the unpacked content, since packing the same rows again gives different bytes."""
    size: int

    def __init__(self, members: list[Member], layout: Layout, target: TargetColumns, limit: int) -> None:
        self.members, self._layout, self._target, self._limit = members, layout, target, limit
        self._open_sheet: tuple[Member, Sheet] | None = None

    def batches(self, member: Member) -> Iterator[RowBatch | PlainCsv]:
        if member.format in WORKBOOKS:
            return self._sheet(member).batches(self._target)
        return _READERS[member.format](member, self._layout, self._target)

    def _sheet(self, member: Member) -> "Sheet":
        from orchestrator.data.formats.workbooks import Sheet

        if not self._open_sheet or self._open_sheet[0] is not member:
            self._open_sheet = member, Sheet(member, self._layout, self._target, self._limit)
        return self._open_sheet[1]

    def blocks(self) -> Iterator[bytes]:
        for member in self.members:
            yield from self._sheet(member).blocks() if member.format in WORKBOOKS else _blocks_of(member)

    def starts_with(self, size: int, digest: str) -> bool:
        found = hashlib.sha256()
        for block in self.blocks():
            found.update(block[:size])
            if (size := size - len(block)) <= 0:
                break
        return found.hexdigest() == digest


@contextmanager
def content_of(path: Path, name: str, layout: Layout, target: TargetColumns, max_size: int | None) -> Iterator[Content]:
    limit = max_size or min(USUAL_LIMIT, max(path.stat().st_size * USUAL_RATIO, _ALWAYS_ALLOWED))
    too_large = Refusal(f"{name} unpacks to more than {limit:,} bytes; if that is right, raise <max_size>")
    with ExitStack() as stack:
        try:
            openers: dict[str, Any] = {name: partial(gzip.open if name.lower().endswith(".gz") else open, path, "rb")}
            if name.lower().endswith(".zip"):
                archive = stack.enter_context(zipfile.ZipFile(path))
                listed = [each for each in archive.infolist() if not each.is_dir() and not _is_litter(each.filename)]
                if not 0 < len(listed) <= MEMBER_LIMIT or len({each.filename for each in listed}) < len(listed):
                    raise Refusal(f"{name} holds {len(listed):,} files; it may hold 1 to {MEMBER_LIMIT:,}, named apart")
                if sum(each.file_size for each in listed) > limit:
                    raise too_large
                openers = {f"{name}/{each.filename}": partial(archive.open, each) for each in listed}
            members = [Member(label, _format(label, name, layout), opener) for label, opener in openers.items()]
            content, digest, size = Content(members, layout, target, limit), hashlib.sha256(), 0
            for block in content.blocks():
                digest.update(block)
                if (size := size + len(block)) > limit and unpacked_name(name) != name:
                    raise too_large
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError) as error:
            raise Refusal(f"{name} cannot be unpacked: {error}") from None
        content.digest, content.size = digest.hexdigest(), size
        yield content


def _is_litter(name: str) -> bool:
    return name.startswith("__MACOSX/") or posixpath.basename(name).startswith(".")


def _format(label: str, name: str, layout: Layout) -> FileFormat:
    if not (found := layout.format or format_of(label) or format_of(name)):
        raise Refusal(f"the name {label} does not say its format; add <format>")
    return found


def _blocks_of(member: Member) -> Iterator[bytes]:
    unbroken, has_lines = 0, member.format not in (FileFormat.XML, FileFormat.JSON)
    with member.open() as file:
        while block := file.read(_BLOCK):
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            if unbroken >= LINE_LIMIT and has_lines:
                raise Refusal(f"{member.label} has a line of more than {LINE_LIMIT >> 20} MiB")
            yield block
