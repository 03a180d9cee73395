"""What a worker finds out about a watched folder."""

import posixpath
from collections.abc import Iterable

from orchestrator.data.addresses import Folder
from orchestrator.data.storage.connecting import opened, storage_errors
from orchestrator.data.storage.files import data_files
from orchestrator.data.versions import FileVersion, digest_of_file, times_of
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State


def list_files(folder: Folder, pattern: str) -> Outcome:
    def times(name: str) -> tuple[int | None, int | None]:
        return (None, None) if folder.storage.scheme else times_of(posixpath.join(folder.path, name))

    with opened(folder) as files, storage_errors(folder):
        entries, created = data_files(files, pattern), times("")[0]
    versions = {each.name: FileVersion(each.stamp, folder.shown, created, *times(each.name)) for each in entries}
    return Outcome(State.SUCCEEDED, "", outputs=versions)


def digest_files(folder: Folder, names: Iterable[str]) -> Outcome:
    """Each file's digest, with its times after the read, which show whether it is still the file that was listed."""
    paths = {name: posixpath.join(folder.path, name) for name in names}
    return Outcome(
        State.SUCCEEDED, "", outputs={name: (digest_of_file(path), times_of(path)) for name, path in paths.items()}
    )
