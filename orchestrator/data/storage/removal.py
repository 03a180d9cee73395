"""Deletes or moves the files that an import has loaded, and never a file that it has not loaded."""

from orchestrator.data.addresses import FileEntry, Folder
from orchestrator.data.storage.files import Files
from orchestrator.data.storage.filesystem import FileSystem
from orchestrator.data.storage.removal_by_copy import RemovalByCopy
from orchestrator.data.storage.removal_by_rename import RemovalByRename
from orchestrator.data.storage.s3 import InS3


class Removal:
    """Deletes files or, given a target on the same storage, moves each to `prefix + name` below that folder."""

    def __init__(self, files: Files, target: Folder | None, prefix: str, run_id: int) -> None:
        self._way: RemovalByCopy | RemovalByRename
        if isinstance(files, InS3):
            self._way = RemovalByCopy(files, files.at(target) if target else None, prefix, run_id)
        else:
            assert isinstance(files, FileSystem)
            self._way = RemovalByRename(files, files.at(target) if target else None, prefix, run_id)

    def remove(self, entry: FileEntry) -> str | None:
        """Returns the file's name below the target, "" if it was deleted, or None if it was replaced or is gone."""
        return self._way.remove(entry)

    def recover(self, pattern: str) -> None:
        """Finishes or undoes removals that killed processes left behind. It is safe while another import runs."""
        self._way.recover(pattern)
