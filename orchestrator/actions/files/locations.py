"""Where a file is: `file-storage://alias/bucket/name`, or a path. No value can lead out of what is written."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.actions.parameters import Binding, Unmappable
from orchestrator.actions.place_settings import Storage
from orchestrator.actions.places import storage_address
from orchestrator.actions.scope import Scope
from orchestrator.actions.templates import Template, compile_template
from orchestrator.config.sources import beside
from orchestrator.data.addresses import Folder, StorageAddress, is_readable
from orchestrator.data.orders import THREAD_NUMBER
from orchestrator.model.problems import Position, quoted
from orchestrator.model.runs import Job

_SCHEME = "file-storage://"


@dataclass(frozen=True)
class Location:
    storage: Storage | None
    base: str
    """The folders that hold no placeholder and no wildcard."""
    shown: str
    rest: Template

    @property
    def places(self) -> tuple[Storage, ...]:
        return (self.storage,) if self.storage else ()

    def folder(self, secrets: Mapping[str, str]) -> Folder:
        address = storage_address(self.storage, secrets) if self.storage else StorageAddress("", "", "")
        return Folder(address, os.path.join(address.root, self.base), self.shown)

    def name_for(self, job: Job) -> str:
        return checked_name(self.rest.fill(job, _fit))


def _fit(binding: Binding, text: str) -> str:
    if re.search(r"[/\\*?]", text):
        raise binding.refusal(f"{quoted(text)} cannot be a part of a file's name, which takes none of / \\ * ?")
    if THREAD_NUMBER in text and binding.name != THREAD_NUMBER.strip("{}"):
        raise binding.refusal(f"{quoted(text)} cannot be a part of a file's name")
    return text


def checked_name(name: str) -> str:
    if not is_readable(name) or any(not part or part.startswith(".") or "\\" in part for part in name.split("/")):
        raise Unmappable(
            f"{quoted(name)} cannot be a file's name here: no part of it may be empty, or start with a dot"
        )
    return name


def fixed_folder(written: str) -> str:
    """The folders that hold no placeholder and no wildcard."""
    fixed = re.split(r"[{*?]", written.replace("\\", "/"), maxsplit=1)[0]
    return fixed[: fixed.rfind("/") + 1]


def compile_location(written: str, at: Position, known: Mapping[str, Binding], scope: Scope) -> Location | None:
    text, head = written.replace("\\", "/"), fixed_folder(written)
    rest = compile_template(text[len(head) :], at, known, scope)
    for binding in rest.bindings:
        if binding.secrets:
            scope.problems.error(binding.at, "a secret cannot be a part of a file's name")
    try:
        checked_name("".join(piece if isinstance(piece, str) else "x" for piece in rest.pieces))
        if "**" in text:
            raise Unmappable("** is not supported; write */ for each level of folders")
        if "://" not in text:
            base = beside(at.file, head)
            return Location(None, base, os.path.join(os.path.normpath(base), ""), rest)
        return _in_storage(head, rest, scope)
    except Unmappable as refusal:
        scope.problems.error(at, str(refusal))
        return None


def _in_storage(head: str, rest: Template, scope: Scope) -> Location:
    alias, _, folders = head.removeprefix(_SCHEME).partition("/")
    if not head.startswith(_SCHEME) or not folders:
        raise Unmappable(
            f"write a location as {_SCHEME}alias/bucket/name, with no placeholder or wildcard in the bucket"
        )
    if alias not in scope.storages:
        fix = scope.problems.hint(alias, scope.storages) or "; declare a <Storage>"
        raise Unmappable(f'storage "{alias}" is not declared{fix}')
    storage = scope.storages[alias]
    return Location(storage, checked_name(storage.bucket_prefix + folders.removesuffix("/")), head, rest)
