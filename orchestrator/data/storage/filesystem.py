"""What the host and an SFTP server have in common, and S3 lacks: folders, links and renames."""

import posixpath
import stat
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from orchestrator.data.addresses import FileEntry
from orchestrator.data.storage.files import Files
from orchestrator.model.problems import Refusal, quoted


@dataclass(frozen=True)
class FileStatus:
    mode: int
    size: int
    changed: float


class FileSystem(Files):
    """Files with folders. A `name` is relative to the folder, and a `path` is not. Every error is an OSError."""

    def entry(self, name: str) -> FileEntry | None:
        found = self._status(self.path(name), follow=True)
        return FileEntry(name, found.size, found.changed) if found else None

    def is_taken(self, name: str) -> bool:
        return bool(self.exists(self.path(name)))

    def exists(self, path: str) -> bool | None:
        """Whether the path exists, or None if the storage does not say. A broken link exists."""
        with suppress(PermissionError):
            return self._status(path, follow=False) is not None
        return None

    def within(self, name: str) -> str:
        """The name's path. Refuses a name that a link leads out of both the folder and the storage's root."""
        real, bounds = self._real(self.path(name)), (self.path(""), self.folder.storage.root)
        if not any(real.is_relative_to(self._real(each)) for each in bounds if each):
            raise Refusal(f"{quoted(name)} is reached by a link that leads out of {self.folder.shown}")
        return self.path(name)

    def digest_when_read(self, entry: FileEntry) -> str:
        """The digest of the fetched content, if its stamp may equal the next version's. Otherwise empty."""
        return ""

    def digest_now(self, name: str) -> str:
        """The digest of the file's current content, to compare with `digest_when_read`."""
        return ""

    def _listed(self, folder: str) -> Iterator[tuple[FileEntry, bool]]:
        for base, listed in self.scan(folder).items():
            name = posixpath.join(folder, base)
            found = self._target_of(name) if stat.S_ISLNK(listed.mode) else listed
            if found and (stat.S_ISREG(found.mode) or stat.S_ISDIR(found.mode)):
                yield FileEntry(name, found.size, found.changed), stat.S_ISDIR(found.mode)

    def _target_of(self, link: str) -> FileStatus | None:
        try:
            return self._status(self.path(link), follow=True)
        except OSError:
            # A broken link is skipped, but a lost connection must not be mistaken for one.
            self._status(self.path(link), follow=False)
            return None

    def scan(self, folder: str) -> dict[str, FileStatus]:
        """Everything in the folder, including hidden files. Links are not followed."""
        try:
            return self._scan(self.path(folder))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except PermissionError:
            raise PermissionError(f"there is no permission to list the folder {self.path(folder)}") from None

    @abstractmethod
    def _scan(self, path: str) -> dict[str, FileStatus]: ...

    @abstractmethod
    def _status(self, path: str, *, follow: bool) -> FileStatus | None: ...

    @abstractmethod
    def _real(self, path: str) -> PurePosixPath:
        """The path with every link resolved. It need not exist."""

    @abstractmethod
    def make_folders(self, path: str) -> None: ...

    @abstractmethod
    def rename(self, path: str, unused: str) -> None:
        """Renames atomically, so that a file that a sender puts at `path` meanwhile is renamed or left alone."""

    @abstractmethod
    def rename_if_free(self, path: str, new: str) -> None:
        """Renames the file, or raises FileExistsError if the new name is taken."""

    @abstractmethod
    def unlink(self, path: str) -> None: ...


def draft_folder(mark: str) -> str:
    return f".partial_{mark}"
