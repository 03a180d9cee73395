"""Files in a folder of the host."""

import ctypes
import errno
import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from orchestrator.data.storage.filesystem import FileStatus, FileSystem, draft_folder

_AT_FDCWD, _RENAME_NOREPLACE = -100, 1


class OnHost(FileSystem):
    def fetched(self, name: str, mark: str) -> Path:
        return Path(self.within(name))

    def workshop(self, mark: str) -> Path:
        """A folder for drafts on the same file system, so that a rename publishes a draft."""
        self.make_folders(path := self.path(draft_folder(mark)))
        return Path(path)

    def stage(self, draft: Path, name: str, mark: str) -> None:
        self.make_folders(os.path.dirname(self.within(name)))
        sync(draft)

    def publish(self, draft: Path, name: str, mark: str, *, replace: bool = True) -> None:
        path = self.within(name)
        try:
            (os.replace if replace else self.rename_if_free)(str(draft), path)
        except OSError as error:
            if error.errno == errno.EXDEV:
                raise PermissionError(f"{name} is on another file system; name its folder in the location") from None
            raise
        sync_folder(Path(path).parent)

    def remove_drafts(self, mark: str) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            shutil.rmtree(self.path(draft_folder(mark)))

    def close(self) -> None:
        """A folder of the host has no connection to close."""

    def _scan(self, path: str) -> dict[str, FileStatus]:
        listed = {base: self._status(os.path.join(path, base), follow=False) for base in os.listdir(path)}
        return {base: found for base, found in listed.items() if found}

    def _status(self, path: str, *, follow: bool) -> FileStatus | None:
        try:
            found = os.stat(path, follow_symlinks=follow)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise
        return FileStatus(found.st_mode, found.st_size, found.st_mtime)

    def _real(self, path: str) -> PurePosixPath:
        return PurePosixPath(os.path.realpath(path))

    def make_folders(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def rename(self, path: str, unused: str) -> None:
        os.rename(path, unused)

    def rename_if_free(self, path: str, new: str) -> None:
        if _renamed_by_linux(path, new) or _renamed_by_link(path, new):
            return
        if os.path.lexists(new):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), new)
        os.rename(path, new)

    def unlink(self, path: str) -> None:
        os.unlink(path)


def _renamed_by_linux(path: str, new: str) -> bool:
    """Renames without replacing. Returns False if the system or the file system, such as NFS, cannot do that."""
    if not _renameat2():
        return False
    if _renameat2()(_AT_FDCWD, os.fsencode(path), _AT_FDCWD, os.fsencode(new), _RENAME_NOREPLACE) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM) or _is_same(path, new):
        return False
    raise OSError(code, os.strerror(code), new)


def _renamed_by_link(path: str, new: str) -> bool:
    """Renames by linking and unlinking. Returns False if no hard link can be made."""
    try:
        os.link(path, new, follow_symlinks=False)
    except FileExistsError:
        # A process that was killed may have made the link already.
        if not _is_same(path, new):
            raise
    except OSError as error:
        if error.errno in (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EMLINK):
            return False
        raise
    # The file already has its new name, so an error here must not suggest that nothing has happened.
    with suppress(OSError):
        os.unlink(path)
    return True


def _is_same(path: str, other: str) -> bool:
    with suppress(OSError):
        found = os.lstat(path)
        return found.st_nlink > 1 and os.path.samestat(found, os.lstat(other))
    return False


@cache
def _renameat2() -> Any:
    return getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(path: Path) -> None:
    """Syncs a folder if possible: a drop folder cannot be opened, and some file systems cannot sync folders."""
    with suppress(OSError):
        sync(path)
