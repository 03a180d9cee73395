"""What every storage can do with the files of one folder."""

import copy
import posixpath
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from orchestrator.data.addresses import FileEntry, Folder, matches
from orchestrator.model.problems import Refusal

CONNECT_SECONDS = 10


class Files(ABC):
    """Names are paths below the folder. A draft is hidden from patterns until it is published."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def at(self, folder: Folder) -> Self:
        """Another folder of the same storage, over the same connection."""
        other = copy.copy(self)
        other.folder = folder
        return other

    def path(self, name: str) -> str:
        return posixpath.join(self.folder.path, name).rstrip("/") or "/"

    def matching(self, pattern: str) -> list[FileEntry]:
        listed = (each for folder in self.folders_of(pattern) for each in self._listed(folder))
        found = (entry for entry, is_folder in listed if not is_folder and matches(entry.name, pattern))
        return sorted(found, key=lambda entry: entry.name)

    def folders_of(self, pattern: str) -> list[str]:
        """The folders that may hold matches. A level without a wildcard is not listed, so it needs no permission."""
        folders = [""]
        for part in pattern.split("/")[:-1]:
            if "*" in part or "?" in part:
                below = (entry.name for folder in folders for entry, is_folder in self._listed(folder) if is_folder)
                folders = [name for name in below if matches(posixpath.basename(name), part)]
            else:
                folders = [posixpath.join(folder, part) for folder in folders]
        return folders

    def has_folder(self) -> bool:
        return self.entry("") is not None

    def workshop(self, mark: str) -> Path:
        """A folder of this host for drafts."""
        spool(mark).mkdir(mode=0o700, exist_ok=True)
        return spool(mark)

    def _download_path(self, name: str, mark: str) -> Path:
        return self.workshop(mark) / ("manifest" if "manifest" in name.lower() else "fetched")

    @abstractmethod
    def _listed(self, folder: str) -> Iterator[tuple[FileEntry, bool]]:
        """Yields a folder's entries, each with whether it is a folder. A missing folder has no entries."""

    @abstractmethod
    def entry(self, name: str) -> FileEntry | None:
        """The file's entry, or None if it is missing. Raises PermissionError if the storage does not say."""

    @abstractmethod
    def is_taken(self, name: str) -> bool:
        """Whether the name exists. False if the storage does not say."""

    @abstractmethod
    def fetched(self, name: str, mark: str) -> Path:
        """The path of a local file with the named file's content."""

    @abstractmethod
    def stage(self, draft: Path, name: str, mark: str) -> None:
        """Does every step of publishing that can still be undone."""

    @abstractmethod
    def publish(self, draft: Path, name: str, mark: str, *, replace: bool = True) -> None:
        """After PermissionError, IsADirectoryError, FileNotFoundError or FileExistsError, nothing was published."""

    @abstractmethod
    def remove_drafts(self, mark: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


def spool(mark: str) -> Path:
    return Path(tempfile.gettempdir(), f"orchestrator_{mark}")


def data_files(files: Files, pattern: str) -> list[FileEntry]:
    """The files that match the pattern. Manifests are included only if the pattern asks for manifests."""
    if not files.has_folder():
        raise Refusal(f"there is no folder {files.folder.shown}")
    return [each for each in files.matching(pattern) if is_manifest(pattern) or not is_manifest(each.name)]


def is_manifest(name: str) -> bool:
    return name.lower().removesuffix(".json").endswith("manifest")
