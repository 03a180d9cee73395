"""Finds what a manifest beside a file says about the file, and checks the file against it."""

import hashlib
import json
import posixpath
from pathlib import Path
from typing import Any

from orchestrator.data.addresses import FileEntry, mentions
from orchestrator.data.storage.files import Files, is_manifest
from orchestrator.model.problems import Refusal

_SIZE_LIMIT = 16 << 20
# A manifest is written after its files. One that is much older belongs to an earlier file with the same name.
_EARLIEST_SECONDS = 3600


class BadManifest(Refusal):
    pass


class Manifests:
    def __init__(self, files: Files, mark: str) -> None:
        self._files, self._mark = files, mark
        self.unlisted = False
        """Whether a folder could not be listed, so that a manifest in it would not be found."""
        self._beside: dict[str, list[FileEntry]] = {}
        self._read: dict[str, dict[str, dict[str, Any]] | str] = {}

    def listing(self, entry: FileEntry) -> tuple[str, dict[str, Any]] | None:
        """The name of the newest manifest that lists the file, and what the manifest says about it."""
        folder, name = posixpath.split(entry.name)
        if folder not in self._beside:
            self._beside[folder] = sorted(self._found_in(folder), key=lambda each: -each.changed)
        recent = [each for each in self._beside[folder] if each.changed >= entry.changed - _EARLIEST_SECONDS]
        for manifest in (each for each in recent if each.size <= _SIZE_LIMIT):
            listed = self._listed_in(manifest)
            if isinstance(listed, dict) and name in listed:
                return manifest.name, listed[name]
            if isinstance(listed, str) and (
                mentions(listed, name) or mentions(posixpath.basename(manifest.name), name.partition(".")[0])
            ):
                raise BadManifest(f'{manifest.name} is not JSON of the form {{"files": [{{"name": ...}}]}}')
        for manifest in (each for each in recent if each.size > _SIZE_LIMIT):
            raise Refusal(f"the manifest {manifest.name} may list it, but is larger than {_SIZE_LIMIT >> 20} MiB")
        return None

    def _found_in(self, folder: str) -> list[FileEntry]:
        try:
            return [each for each in self._files.matching(posixpath.join(folder, "*")) if is_manifest(each.name)]
        except PermissionError:
            self.unlisted = True
            return []

    def _listed_in(self, manifest: FileEntry) -> dict[str, dict[str, Any]] | str:
        """The manifest's entries by file name, or its text if it cannot be parsed."""
        if manifest.name not in self._read:
            content = self._files.fetched(manifest.name, self._mark).read_bytes()
            try:
                self._read[manifest.name] = {each["name"]: each for each in json.loads(content)["files"]}
            except (ValueError, LookupError, TypeError, RecursionError):
                self._read[manifest.name] = content.decode(errors="replace")
        return self._read[manifest.name]


def check_stored(listing: tuple[str, dict[str, Any]], name: str, path: Path) -> None:
    check_fact(listing, name, "bytes", path.stat().st_size)
    with open(path, "rb") as file:
        check_fact(listing, name, "sha256", hashlib.file_digest(file, "sha256").hexdigest())


def check_fact(listing: tuple[str, dict[str, Any]], name: str, fact: str, found: object) -> None:
    manifest, facts = listing
    if str(facts.get(fact, found)).strip().lower() != str(found):
        raise Refusal(f"{name} does not match the manifest {manifest}: {fact} is {found}, and not {facts[fact]!s:.70}")
