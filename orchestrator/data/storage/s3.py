"""Objects in S3, with an access key that may be allowed only to put and get them."""

import errno
import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.data.addresses import FileEntry, Folder
from orchestrator.data.storage.files import CONNECT_SECONDS, Files

# Each object that is written carries a token, by which a later request recognises it.
TOKEN = "orchestrator-token"


class InS3(Files):
    def __init__(self, folder: Folder) -> None:
        from s3fs import S3FileSystem

        super().__init__(folder)
        options = dict(folder.storage.options)
        client = {"region_name": options.pop("region")}
        patience = {"connect_timeout": CONNECT_SECONDS, "retries": {"total_max_attempts": 1}}
        self._system = S3FileSystem(
            **options,
            secret=folder.storage.secret,
            client_kwargs=client,
            config_kwargs=patience,
            use_listings_cache=False,
        )
        self._system.retries = 2
        try:
            self._page(self._prefix(""), MaxKeys=1)
        except PermissionError as error:
            # Wrong credentials and a missing bucket have codes of their own, which a HEAD request would not show.
            if code_of(error) != "AccessDenied":
                raise

    def close(self) -> None:
        """Nothing is closed: s3fs keeps its connections for the next run."""

    def address(self, name: str) -> dict[str, str]:
        bucket, _, key = self.path(name).partition("/")
        return {"Bucket": bucket, "Key": key}

    def call(self, request: str, name: str, **arguments: Any) -> Any:
        return self._system.call_s3(request, **self.address(name), **arguments)

    def head(self, name: str) -> dict[str, Any]:
        """The object's metadata. Empty if the object is missing or may not be read."""
        with suppress(FileNotFoundError, PermissionError):
            return dict(self.call("head_object", name))
        return {}

    def read(self, name: str) -> bytes:
        return bytes(self._system.cat_file(self.path(name)))

    def has_folder(self) -> bool:
        return True

    def _prefix(self, folder: str) -> str:
        return posixpath.join(self.address(folder)["Key"], "")

    def _page(self, prefix: str, **arguments: Any) -> Any:
        bucket = self.address("")["Bucket"]
        return self._system.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, Delimiter="/", **arguments)

    def _listed(self, folder: str) -> Iterator[tuple[FileEntry, bool]]:
        prefix, onwards = self._prefix(folder), dict[str, str]()
        while True:
            try:
                page = self._page(prefix, **onwards)
            except PermissionError as error:
                if code_of(error) != "AccessDenied":
                    raise
                raise PermissionError(
                    f"a pattern needs the permission s3:ListBucket for {self.path(folder)}/"
                ) from None
            for each in page.get("CommonPrefixes", ()):
                yield FileEntry(posixpath.join(folder, each["Prefix"][len(prefix) : -1]), 0, 0), True
            for each in page.get("Contents", ()):
                yield entry_of(posixpath.join(folder, each["Key"][len(prefix) :]), each), False
            if not page.get("IsTruncated"):
                return
            onwards = {"ContinuationToken": page["NextContinuationToken"]}

    def hidden_in(self, folder: str) -> list[str]:
        return [entry.name for entry, _ in self._listed(folder) if posixpath.basename(entry.name).startswith(".")]

    def entry(self, name: str) -> FileEntry | None:
        try:
            return entry_of(name, self.call("head_object", name))
        except FileNotFoundError:
            return None
        except PermissionError:
            if (is_listed := self._is_listed(name)) is False:
                return None
        if is_listed:
            raise PermissionError(f"reading {name} needs the permission s3:GetObject")
        raise PermissionError(
            f"there is no file {name}, or the permission s3:GetObject is missing; without s3:ListBucket, "
            "S3 does not say which"
        )

    def _is_listed(self, name: str) -> bool | None:
        """Whether a listing shows the object, or None if listing is not allowed."""
        key = self.address(name)["Key"]
        with suppress(PermissionError):
            return any(each["Key"] == key for each in self._page(key, MaxKeys=1).get("Contents", ()))
        return None

    def is_taken(self, name: str) -> bool:
        try:
            return bool(self.call("head_object", name))
        except FileNotFoundError:
            return False
        except PermissionError:
            return bool(self._is_listed(name))

    def fetched(self, name: str, mark: str) -> Path:
        self._system.get_file(self.path(name), str(copy := self._download_path(name, mark)))
        return copy

    def stage(self, draft: Path, name: str, mark: str) -> None:
        """Nothing is staged: an object appears only once its upload is complete."""

    def publish(self, draft: Path, name: str, mark: str, *, replace: bool = True) -> None:
        taken = FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), name)
        # Some S3 servers ignore the If-None-Match condition, so the name is checked first.
        if not replace and self.is_taken(name):
            raise taken
        try:
            self._upload(draft, name, "overwrite" if replace else "create")
        except OSError as error:
            if code_of(error) == "PreconditionFailed":
                raise taken from None
            if code_of(error) == "AccessDenied":
                raise PermissionError(f"writing {name} needs the permission s3:PutObject; S3 says: {error}") from None
            if replace or code_of(error) != "NotImplemented":
                raise
            # Other servers refuse the condition. Then the file is uploaded only if the server says the name is free.
            if self.entry(name):
                raise taken from None
            self._upload(draft, name, "overwrite")

    def _upload(self, draft: Path, name: str, mode: str) -> None:
        metadata = {TOKEN: uuid.uuid4().hex}
        # If s3fs repeated a request that may only create, the repeat would find the name taken by the first.
        retries, self._system.retries = self._system.retries, 1 if mode == "create" else self._system.retries
        try:
            self._system.put_file(str(draft), self.path(name), mode=mode, Metadata=metadata)
        except OSError as error:
            # The object may be there although the answer was lost.
            if self.head(name).get("Metadata", {}).get(TOKEN) == metadata[TOKEN]:
                return
            # s3fs also aborts a failed multipart upload, and an error of the abort hides the original error.
            if getattr(error.__cause__, "operation_name", "") == "AbortMultipartUpload" and error.__context__:
                raise error.__context__ from error.__context__.__cause__
            raise
        finally:
            self._system.retries = retries

    def remove_drafts(self, mark: str) -> None:
        """Nothing to remove in S3: all drafts are on this host."""


def entry_of(name: str, found: dict[str, Any]) -> FileEntry:
    """An entry from a listing or a HEAD request. Times are cut to seconds, since only a listing has fractions."""
    size = found["Size"] if "Size" in found else found["ContentLength"]
    return FileEntry(name, size, float(int(found["LastModified"].timestamp())), found.get("ETag", ""))


def code_of(error: OSError) -> str:
    """S3's own name for an error that s3fs has translated."""
    return str(getattr(error.__cause__, "response", {}).get("Error", {}).get("Code", ""))
