"""Opens a file that may be compressed, and refuses early one that unpacks to too much."""

import gzip
import hashlib
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from orchestrator.data.layouts import FileFormat, Layout, format_of, unpacked_name
from orchestrator.model.problems import Refusal

USUAL_LIMIT, USUAL_RATIO = 4 << 30, 500
MEMBER_LIMIT = 1000
LINE_LIMIT = 16 << 20
_ALWAYS_ALLOWED = 64 << 20
_BLOCK = 1 << 20


@dataclass(frozen=True)
class Member:
    label: str
    format: FileFormat
    open: Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Content:
    members: list[Member]
    digest: str
    """Of what it unpacks to, since packing the same rows again gives other bytes."""
    size: int

    def starts_with(self, size: int, digest: str) -> bool:
        found = hashlib.sha256()
        for member in self.members:
            with member.open() as file:
                while block := file.read(min(size, _BLOCK)):
                    found.update(block)
                    size -= len(block)
        return found.hexdigest() == digest


@contextmanager
def content_of(path: Path, name: str, layout: Layout, max_size: int | None) -> Iterator[Content]:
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
            digest, size = _digest(members, None if unpacked_name(name) == name else limit, too_large)
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError) as error:
            raise Refusal(f"{name} cannot be unpacked: {error}") from None
        yield Content(members, digest, size)


def _is_litter(name: str) -> bool:
    return name.startswith("__MACOSX/") or posixpath.basename(name).startswith(".")


def _format(label: str, name: str, layout: Layout) -> FileFormat:
    if not (found := layout.format or format_of(label) or format_of(name)):
        raise Refusal(f"the name {label} does not say its format; add <format>")
    return found


def _digest(members: list[Member], limit: int | None, too_large: Refusal) -> tuple[str, int]:
    digest, size = hashlib.sha256(), 0
    for member in members:
        unbroken = 0
        with member.open() as file:
            while block := file.read(_BLOCK):
                digest.update(block)
                size += len(block)
                if limit and size > limit:
                    raise too_large
                unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
                if unbroken >= LINE_LIMIT and member.format is not FileFormat.XML:
                    raise Refusal(f"{member.label} has a line of more than {LINE_LIMIT >> 20} MiB")
    return digest.hexdigest(), size
