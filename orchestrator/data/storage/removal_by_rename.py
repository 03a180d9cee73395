"""Removal on the host and over SFTP.

A file is first claimed: renamed to a hidden name, where no sender can replace it. Only there is it compared with the
version that was loaded, and then removed or put back. The hidden name says all that another process needs to go on.
Each step takes the claim's name away, so of two processes only one can take it.
"""

import errno
import posixpath
import re
import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.data.addresses import FileEntry, matches
from orchestrator.data.storage.filesystem import FileSystem
from orchestrator.data.storage.host import sync, sync_folder
from orchestrator.data.storage.removal_names import HIDDEN, fingerprint, names_for, no_free_name

_CLAIM = re.compile(rf"{re.escape(HIDDEN)}(\d+)_([0-9a-f]{{16}})([0-9a-f]{{8}})([0-9a-f]{{8}}|)_(.+)")


@dataclass(frozen=True)
class _Claim:
    name: str
    run_id: int
    loaded: str
    """The fingerprint of the version that may be removed."""
    token: str
    copy: str = ""
    """The name of a whole copy on the target's file system, once there is one."""

    @property
    def hidden(self) -> str:
        folder, base = posixpath.split(self.name)
        return posixpath.join(folder, f"{HIDDEN}{self.run_id}_{self.loaded}{self.token}{self.copy}_{base}")


class RemovalByRename:
    def __init__(self, files: FileSystem, target: FileSystem | None, prefix: str, run_id: int) -> None:
        self._files, self._target, self._prefix, self._run_id = files, target, prefix, run_id
        # Claimed files that were not loaded, and cannot be put back while a newer file has their name.
        self._waiting: set[_Claim] = set()

    def remove(self, entry: FileEntry) -> str | None:
        files = self._files
        files.within(posixpath.dirname(entry.name))
        if not (found := files.entry(entry.name)) or found.stamp != entry.stamp:
            return None
        digest = files.digest_when_read(entry)
        claim = _Claim(entry.name, self._run_id, self._fingerprint(entry, digest), secrets.token_hex(4))
        try:
            files.rename(files.path(claim.name), files.path(claim.hidden))
        except FileNotFoundError:
            return None
        moved = self._settle(claim)
        for waiting in [each for each in self._waiting if each.name == entry.name]:
            self._put_back(waiting)
        return moved

    def recover(self, pattern: str) -> None:
        for folder in self._files.folders_of(pattern):
            for found in filter(None, map(_CLAIM.fullmatch, self._files.scan(folder))):
                run_id, loaded, token, copy, base = found.groups()
                if matches(name := posixpath.join(folder, base), pattern):
                    self._files.within(folder)
                    self._settle(_Claim(name, int(run_id), loaded, token, copy))

    def _fingerprint(self, entry: FileEntry, digest: str) -> str:
        """The fingerprint includes the target, so that an import that deletes never finishes one that moves."""
        return fingerprint(entry.stamp, digest, self._target.path("") if self._target else "")

    def _settle(self, claim: _Claim) -> str | None:
        if claim.copy:
            return self._finish_copy(claim)
        try:
            if self._is_loaded(claim):
                return self._finish(claim)
        except Exception as error:
            if isinstance(error, FileNotFoundError) and self._files.exists(self._files.path(claim.hidden)) is False:
                return None
            with suppress(OSError):
                self._put_back(claim)
            raise
        self._put_back(claim)
        return None

    def _is_loaded(self, claim: _Claim) -> bool:
        if not (found := self._files.entry(claim.hidden)):
            return False
        if claim.loaded == self._fingerprint(found, ""):
            return True
        return claim.loaded == self._fingerprint(found, self._files.digest_now(claim.hidden))

    def _put_back(self, claim: _Claim) -> None:
        try:
            with suppress(FileNotFoundError):
                self._files.rename_if_free(self._files.path(claim.hidden), self._files.path(claim.name))
            self._waiting.discard(claim)
        except FileExistsError:
            self._waiting.add(claim)

    def _finish(self, claim: _Claim) -> str | None:
        path = self._files.path(claim.hidden)
        if not self._target:
            self._files.unlink(path)
            return ""
        try:
            return self._move(path, claim)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        return self._finish_copy(self._copy(claim))

    def _move(self, path: str, claim: _Claim) -> str:
        assert self._target
        wanted = self._prefix + claim.name
        self._target.make_folders(self._target.within(posixpath.dirname(wanted)))
        for name in names_for(wanted, claim.run_id):
            with suppress(FileExistsError):
                self._target.rename_if_free(path, self._target.path(name))
                return name
        raise no_free_name(wanted)

    def _copies(self, claim: _Claim) -> Path:
        """A hidden folder on the target's file system. Only the host moves between file systems."""
        assert self._target
        return Path(self._target.path(f"{HIDDEN}{claim.loaded}{claim.token}"))

    def _copy(self, claim: _Claim) -> _Claim:
        """Several processes may copy at once. The one that renames the claim decides whose copy counts."""
        copied, path = replace(claim, copy=secrets.token_hex(4)), self._files.path(claim.hidden)
        (copies := self._copies(claim)).mkdir(exist_ok=True)
        copy = copies / copied.copy
        try:
            shutil.copyfile(path, copy, follow_symlinks=False)
            if not copy.is_symlink():
                sync(copy)
            with suppress(OSError):
                shutil.copystat(path, copy, follow_symlinks=False)
            for folder in (copies, copies.parent):
                sync_folder(folder)
            self._files.rename(path, self._files.path(copied.hidden))
        except OSError:
            if not self._files.exists(self._files.path(copied.hidden)):
                self._discard(copy, claim)
            raise
        sync_folder(Path(path).parent)
        return copied

    def _discard(self, copy: Path, claim: _Claim) -> None:
        copy.unlink(missing_ok=True)
        # Another process that has made a copy for this claim still needs the folder, even if it is empty.
        others = set(self._files.scan(posixpath.dirname(claim.name))) - {posixpath.basename(claim.hidden)}
        if not any(claim.loaded + claim.token in base for base in others):
            with suppress(OSError):
                copy.parent.rmdir()

    def _finish_copy(self, claim: _Claim) -> str | None:
        # If that folder is missing, the copy is for another target, or its disk is unavailable.
        if not self._target or not (copies := self._copies(claim)).is_dir():
            return None
        moved, copy = None, str(copies / claim.copy)
        try:
            moved = self._move(copy, claim)
            sync_folder(Path(self._target.path(moved)).parent)
        except FileNotFoundError:
            if self._target.exists(copy) is not False:
                raise
        with suppress(FileNotFoundError):
            self._files.unlink(self._files.path(claim.hidden))
        shutil.rmtree(copies, ignore_errors=True)
        return moved
