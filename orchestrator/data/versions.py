"""Tells a file that has arrived again from one that was only touched, or whose mount was missing for a while."""

import ctypes
import hashlib
import os
import struct
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

_AT_FDCWD, _STATX_BTIME, _STATX_SIZE, _BTIME_OFFSET = -100, 0x800, 256, 80


@dataclass(frozen=True)
class FileVersion:
    stamp: str
    """The file's size, its time and, in S3, its ETag."""
    folder: str
    folder_created: int | None = None
    """A time in nanoseconds, like the next two. A copy keeps none of them, and only local folders have them."""
    created: int | None = None
    touched: int | None = None
    digest: str | None = None

    def replaces(self, earlier: "FileVersion", *, was_removed: bool) -> bool:
        if self.stamp != earlier.stamp or _differ(self.digest, earlier.digest):
            return True
        if was_removed:
            return self.touched is None or self.touched != earlier.touched
        # A folder that is moved to another disk, or restored, has new copies of all its files.
        is_same_folder = (self.folder, self.folder_created) == (earlier.folder, earlier.folder_created)
        return is_same_folder and _differ(self.created, earlier.created)

    def is_delivered_after(self, instant: datetime) -> bool:
        return bool(self.folder_created and self.folder_created < instant.timestamp() * 1e9 < (self.created or 0))


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


def times_of(path: str) -> tuple[int | None, int | None]:
    """When the file was created, and when its content, name, mode or owner last changed."""
    try:
        found = os.stat(path)
    except OSError:
        return None, None
    if (seconds := getattr(found, "st_birthtime", None)) is not None:
        return int(seconds * 1e9), found.st_ctime_ns
    return _created_on_linux(path), found.st_ctime_ns


def digest_of_file(path: str) -> str | None:
    with suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _created_on_linux(path: str) -> int | None:
    """The file's creation time from statx, since Python's `stat` lacks it. None if the file system lacks it too."""
    answer = ctypes.create_string_buffer(_STATX_SIZE)
    if not _statx() or _statx()(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer) != 0:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", answer, _BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds) if struct.unpack_from("I", answer)[0] & _STATX_BTIME else None


@cache
def _statx() -> Any:
    return getattr(ctypes.CDLL(None), "statx", None)
