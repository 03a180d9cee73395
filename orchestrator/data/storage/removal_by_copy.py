"""Removal in S3, which has no rename: a copy and a delete, each on condition that the ETag is still the same.

A hidden note beside the file says where the first process meant to move it. Any other process follows the note, and
knows the copy by its token, so the file is not copied twice.
"""

import json
import posixpath
import re
from contextlib import suppress
from typing import Any

from orchestrator.data.addresses import FileEntry, matches
from orchestrator.data.storage.removal_names import HIDDEN, fingerprint, names_for, no_free_name
from orchestrator.data.storage.s3 import TOKEN, InS3, code_of, entry_of

_NOTE = re.compile(rf"{re.escape(HIDDEN)}([0-9a-f]{{16}})_(.+)")
_KEPT = ("CacheControl", "ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType")
# The most bytes that one request can copy.
_PART_SIZE = 5 << 30


class RemovalByCopy:
    def __init__(self, files: InS3, target: InS3 | None, prefix: str, run_id: int) -> None:
        self._files, self._target, self._prefix, self._run_id = files, target, prefix, run_id

    def remove(self, entry: FileEntry) -> str | None:
        if not self._target:
            return "" if self._delete(entry) else None
        if not self._head_of(entry):
            return None
        folder, base = posixpath.split(entry.name)
        note = posixpath.join(folder, f"{HIDDEN}{self._fingerprint(entry)}_{base}")
        if moved := self._copy(entry, *self._agreed(note)):
            self._delete(entry)
        self._forget(note)
        return moved

    def recover(self, pattern: str) -> None:
        notes = []
        # Without a listing, `remove` still finds the note of its own file.
        with suppress(PermissionError):
            for folder in self._files.folders_of(pattern) if self._target else ():
                notes += self._files.hidden_in(folder)
        for note in notes:
            folder, base = posixpath.split(note)
            if (found := _NOTE.fullmatch(base)) and matches(name := posixpath.join(folder, found[2]), pattern):
                if (head := self._files.head(name)) and self._fingerprint(entry := entry_of(name, head)) == found[1]:
                    self.remove(entry)
                else:
                    self._forget(note)

    def _fingerprint(self, entry: FileEntry) -> str:
        assert self._target
        return fingerprint(self._files.path(entry.name), entry.stamp, self._target.path(""))

    def _head_of(self, entry: FileEntry) -> dict[str, Any]:
        """The object's metadata. Empty unless the object is still the entry's version."""
        head = self._files.head(entry.name)
        return head if head and entry_of(entry.name, head).stamp == entry.stamp else {}

    def _agreed(self, note: str) -> tuple[str, int]:
        """Writes the note, and returns the prefix and the run's id to use. An existing note takes precedence."""
        own = self._prefix, self._run_id
        try:
            self._files.call("put_object", note, Body=json.dumps(own).encode(), IfNoneMatch="*")
        except OSError as error:
            if code_of(error) in ("PreconditionFailed", "ConditionalRequestConflict"):
                with suppress(FileNotFoundError, PermissionError):
                    prefix, run_id = json.loads(self._files.read(note))
                    return prefix, run_id
            elif not isinstance(error, PermissionError):
                raise
        return own

    def _forget(self, note: str) -> None:
        with suppress(FileNotFoundError, PermissionError):
            self._files.call("delete_object", note)

    def _copy(self, entry: FileEntry, prefix: str, run_id: int) -> str | None:
        assert self._target
        token = self._fingerprint(entry)
        for name in names_for(prefix + entry.name, run_id):
            if not self._target.is_taken(name):
                if not (head := self._head_of(entry)):
                    return None
                try:
                    self._copy_to(name, entry, head)
                    return name
                except OSError as error:
                    # Either condition may have failed, or the file is gone.
                    if not self._head_of(entry):
                        return None
                    if code_of(error) != "PreconditionFailed":
                        raise
            if self._target.head(name).get("Metadata", {}).get(TOKEN) == token:
                return name
        raise no_free_name(prefix + entry.name)

    def _copy_to(self, name: str, entry: FileEntry, head: dict[str, Any]) -> None:
        assert self._target
        call = self._target.call
        source = {"CopySource": self._files.address(entry.name), "CopySourceIfMatch": entry.version}
        kept = {each: head[each] for each in _KEPT if each in head}
        kept["Metadata"] = head.get("Metadata", {}) | {TOKEN: self._fingerprint(entry)}
        if entry.size <= _PART_SIZE:
            call("copy_object", name, **source, **kept, MetadataDirective="REPLACE", IfNoneMatch="*")
            return
        upload, parts = call("create_multipart_upload", name, **kept)["UploadId"], []
        try:
            for number, start in enumerate(range(0, entry.size, _PART_SIZE), 1):
                span = f"bytes={start}-{min(start + _PART_SIZE, entry.size) - 1}"
                part = call(
                    "upload_part_copy", name, **source, UploadId=upload, PartNumber=number, CopySourceRange=span
                )
                parts.append({"PartNumber": number, "ETag": part["CopyPartResult"]["ETag"]})
            call("complete_multipart_upload", name, UploadId=upload, MultipartUpload={"Parts": parts}, IfNoneMatch="*")
        except OSError:
            with suppress(OSError):
                call("abort_multipart_upload", name, UploadId=upload)
            raise

    def _delete(self, entry: FileEntry) -> bool:
        # Some stores ignore the condition, and a new version may have the same ETag.
        if not self._head_of(entry):
            return False
        try:
            self._files.call("delete_object", entry.name, IfMatch=entry.version)
        except OSError as error:
            if code_of(error) in ("PreconditionFailed", "ConditionalRequestConflict") or not self._head_of(entry):
                return False
            if isinstance(error, PermissionError):
                raise PermissionError(f"removing {entry.name} needs the permission s3:DeleteObject") from None
            raise
        return True
