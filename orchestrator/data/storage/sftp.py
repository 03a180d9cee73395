"""Files on an SFTP server, which may allow little more than to upload and to rename."""

import errno
import hashlib
import os
import posixpath
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from orchestrator.data.addresses import FileEntry, Folder
from orchestrator.data.storage.filesystem import FileStatus, FileSystem, draft_folder
from orchestrator.data.storage.sftp_session import Failure, SftpSession

# When a draft replaces a file in two steps, these suffixes mark the old file and a note of its name.
_OLD, NOTE = ".old", ".name"
# One draft for each thread, and one for the manifest.
_MOST_DRAFTS = 65
# Times are whole seconds, by the server's clock. So a file this young may share its stamp with its successor.
_YOUNG_SECONDS = 60


class OverSftp(FileSystem):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self._session = SftpSession(folder.storage)
        self._staged: dict[str, str] = {}
        self._read: dict[str, tuple[float, str]] = {}

    def close(self) -> None:
        self._session.close()

    def fetched(self, name: str, mark: str) -> Path:
        began = time.time()
        self._download(self.within(name), copy := self._download_path(name, mark))
        self._read[name] = began, _digest(copy)
        return copy

    def digest_when_read(self, entry: FileEntry) -> str:
        began, digest = self._read.get(entry.name, (0, ""))
        return digest if began - entry.changed < _YOUNG_SECONDS else ""

    def digest_now(self, name: str) -> str:
        with tempfile.NamedTemporaryFile() as copy:
            self._download(self.path(name), Path(copy.name))
            return _digest(Path(copy.name))

    def stage(self, draft: Path, name: str, mark: str) -> None:
        self.make_folders(posixpath.dirname(self.within(name)))
        folder = self.path(draft_folder(mark))
        with suppress(PermissionError, FileExistsError, Failure):
            self._session.call("mkdir", folder)
        # Where no folder can be made, the drafts are hidden files.
        staged = f"{folder}{'/' if self.exists(folder) else '_'}{len(self._staged)}"
        self._upload(draft, staged)
        self._staged[name] = staged

    def publish(self, draft: Path, name: str, mark: str, *, replace: bool = True) -> None:
        staged = self._staged[name]
        try:
            if not (replace and self._renamed_over(staged, self.path(name))):
                self._publish_by_rename(staged, name, mark, replace)
        except Failure as failure:
            if self.exists(staged):
                raise PermissionError(str(failure)) from None
            raise

    def _publish_by_rename(self, staged: str, name: str, mark: str, replace: bool) -> None:
        path = self.path(name)
        try:
            self.rename_if_free(staged, path)
            return
        except FileExistsError:
            if not replace:
                raise
        if (old := self._status(path, follow=False)) and stat.S_ISDIR(old.mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        (note := self._local_note(staged, mark)).write_text(name, encoding="utf-8")
        self._upload(note, staged + NOTE)
        try:
            with suppress(FileNotFoundError):
                self.rename_if_free(path, staged + _OLD)
            self.rename_if_free(staged, path)
        except OSError:
            # What fails here or below is left to `remove_drafts`.
            with suppress(OSError):
                self.rename_if_free(staged + _OLD, path)
            raise
        with suppress(OSError):
            self.unlink(staged + _OLD)

    def _settle_old(self, staged: str, mark: str) -> None:
        """Puts back a file that was moved aside for this draft, unless the draft or another file has replaced it."""
        if not self.exists(old := staged + _OLD):
            return
        # Only the draft shows whether it was published: the new file may have been collected since.
        if self._status(staged, follow=False):
            path = self.path(self._noted_name(staged, mark))
            with suppress(FileExistsError):
                self.rename_if_free(old, path)
                return
        self.unlink(old)

    def _noted_name(self, staged: str, mark: str) -> str:
        if not (note := self._local_note(staged, mark)).exists():
            try:
                self._download(staged + NOTE, fetched := self._download_path("", mark))
            except PermissionError:
                way_out = f"rename it to the name in {staged}{NOTE}, which this user may not read"
                raise PermissionError(f"{staged}{_OLD} is a file that was about to be replaced; {way_out}") from None
            fetched.replace(note)
        return note.read_text(encoding="utf-8")

    def _local_note(self, staged: str, mark: str) -> Path:
        """The path of the note's local copy, since a drop folder may not let the server's copy be read."""
        return self.workshop(mark) / (posixpath.basename(staged) + NOTE)

    def remove_drafts(self, mark: str) -> None:
        hidden = draft_folder(mark)
        has_folder = self.exists(self.path(hidden))
        for staged in self._drafts_in(hidden, "") if has_folder else self._drafts_in("", f"{hidden}_"):
            self._settle_old(staged, mark)
            for path in (staged, staged + NOTE):
                if (is_there := self.exists(path)) is not False:
                    with suppress(FileNotFoundError if is_there else OSError):
                        self.unlink(path)
        if has_folder is not False:
            with suppress(FileNotFoundError if has_folder else OSError):
                self._session.call("rmdir", self.path(hidden))

    def _drafts_in(self, folder: str, start: str) -> list[str]:
        try:
            bases = {base.removesuffix(_OLD).removesuffix(NOTE) for base in self.scan(folder) if base.startswith(start)}
        except PermissionError:
            bases = {f"{start}{number}" for number in range(_MOST_DRAFTS)}
        return [self.path(posixpath.join(folder, base)) for base in sorted(bases)]

    def _download(self, path: str, copy: Path) -> None:
        self._session.call("get", path, str(copy), follow_symlinks=True, sparse=False)

    def _upload(self, copy: Path, path: str) -> None:
        self._session.call("put", str(copy), path, sparse=False)

    def _scan(self, path: str) -> dict[str, FileStatus]:
        try:
            listed = self._session.call("readdir", path)
        except Failure as failure:
            # Some servers have no other answer for what they forbid.
            raise PermissionError(str(failure)) from None
        return {each.filename: _status_of(each.attrs) for each in listed if each.filename not in ("", ".", "..")}

    def _status(self, path: str, *, follow: bool) -> FileStatus | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return _status_of(self._session.call("stat" if follow else "lstat", path))
        return None

    def _real(self, path: str) -> PurePosixPath:
        whole = PurePosixPath(path)
        for each in (whole, *whole.parents):
            with suppress(FileNotFoundError):
                return PurePosixPath(self._session.call("realpath", str(each)), whole.relative_to(each))
        return whole

    def make_folders(self, path: str) -> None:
        if path in ("", ".", "/") or self.exists(path):
            return
        self.make_folders(posixpath.dirname(path))
        try:
            self._session.call("mkdir", path)
        except OSError:
            if self.exists(path) is False:
                raise

    def rename(self, path: str, unused: str) -> None:
        # OpenSSH's plain rename links and then unlinks, which would delete a file that arrives in between.
        if not self._renamed_over(path, unused):
            self._session.call("rename", path, unused)

    def _renamed_over(self, path: str, new: str) -> bool:
        """Renames over an existing file. Returns False if the server lacks the extension for it, or refuses."""
        with suppress(PermissionError, FileExistsError, Failure):
            self._session.call("posix_rename", path, new)
            return True
        return False

    def rename_if_free(self, path: str, new: str) -> None:
        # The protocol forbids a rename to replace a file, but some servers do it.
        if not self.exists(new):
            try:
                self._session.call("rename", path, new)
                return
            except Failure:
                if self.exists(new) is False:
                    raise
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), new)

    def unlink(self, path: str) -> None:
        self._session.call("remove", path)


def _digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _status_of(attributes: Any) -> FileStatus:
    return FileStatus(attributes.permissions or 0, attributes.size or 0, float(attributes.mtime or 0))
