"""Files in a folder of the host, in S3 or on an SFTP server."""

import logging
import os
import posixpath
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any

from orchestrator.data.addresses import Entry, Folder, matches
from orchestrator.data.failures import Unreachable, said_by
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal, quoted
from orchestrator.model.runs import State

_CONNECT_SECONDS = 10


class Files(ABC):
    """Names are paths below the folder. A draft is hidden from patterns until it is published."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def matching(self, pattern: str) -> list[Entry]:
        parts, found = pattern.split("/"), [Entry("", 0, 0)]
        for depth in range(1, len(parts) + 1):
            below = (each for above in found for each in self._listed(above.name))
            wanted = "/".join(parts[:depth])
            found = [
                each for each, is_folder in below if is_folder == (depth < len(parts)) and matches(each.name, wanted)
            ]
        return sorted(found, key=lambda entry: entry.name)

    def _path(self, name: str) -> str:
        return posixpath.join(self.folder.path, name).rstrip("/") or "/"

    def _leads_out(self, name: str) -> Refusal:
        return Refusal(f"{quoted(name)} is reached by a link that leads out of {self.folder.shown}")

    @abstractmethod
    def _listed(self, folder: str) -> Iterator[tuple[Entry, bool]]:
        """Each with whether it is a folder. One that does not exist has nothing."""

    @abstractmethod
    def entry(self, name: str) -> Entry | None: ...

    @abstractmethod
    def fetched(self, name: str, mark: str) -> Path:
        """A file of this host with its content."""

    @abstractmethod
    def workshop(self, mark: str) -> Path:
        """A folder of this host for drafts."""

    @abstractmethod
    def stage(self, draft: Path, name: str, mark: str) -> None:
        """Does all of publishing that can be undone."""

    @abstractmethod
    def publish(self, draft: Path, name: str, mark: str) -> None: ...

    @abstractmethod
    def remove_drafts(self, mark: str) -> None: ...


def _draft_folder(mark: str) -> str:
    return f".partial_{mark}"


def _spool(mark: str) -> Path:
    return Path(tempfile.gettempdir(), f"orchestrator_{mark}")


class _OnHost(Files):
    def _within(self, name: str) -> Path:
        path = Path(self._path(name))
        if not path.resolve().is_relative_to(Path(self.folder.path).resolve()):
            raise self._leads_out(name)
        return path

    def _listed(self, folder: str) -> Iterator[tuple[Entry, bool]]:
        with suppress(FileNotFoundError), os.scandir(self._path(folder)) as entries:
            for each in entries:
                if each.is_symlink() and not os.path.exists(each.path):
                    continue
                if (each.is_file() or each.is_dir()) and (entry := self.entry(posixpath.join(folder, each.name))):
                    yield entry, each.is_dir()

    def entry(self, name: str) -> Entry | None:
        try:
            found = os.stat(self._path(name))
        except FileNotFoundError:
            return None
        return Entry(name, found.st_size, found.st_mtime)

    def fetched(self, name: str, mark: str) -> Path:
        return self._within(name)

    def workshop(self, mark: str) -> Path:
        """On the same file system, so that a rename publishes a draft."""
        (path := Path(self._path(_draft_folder(mark)))).mkdir(parents=True, exist_ok=True)
        return path

    def stage(self, draft: Path, name: str, mark: str) -> None:
        self._within(name).parent.mkdir(parents=True, exist_ok=True)
        _sync(draft)

    def publish(self, draft: Path, name: str, mark: str) -> None:
        folder = draft.replace(self._within(name)).parent
        # The file is there by now. A drop folder cannot be opened, and some file systems sync no folder.
        with suppress(OSError):
            _sync(folder)

    def remove_drafts(self, mark: str) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            shutil.rmtree(self._path(_draft_folder(mark)))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Remote(Files):
    """Through fsspec, but only by those of its calls that read no wildcards in a name."""

    def __init__(self, folder: Folder, system: Any) -> None:
        super().__init__(folder)
        self._system = system

    def _listed(self, folder: str) -> Iterator[tuple[Entry, bool]]:
        with suppress(FileNotFoundError):
            for found in self._system.ls(self._path(folder), detail=True):
                name = posixpath.join(folder, posixpath.basename(found["name"].rstrip("/")))
                if not found["name"].endswith("/"):
                    yield _entry(name, found), found["type"] == "directory"

    def entry(self, name: str) -> Entry | None:
        try:
            return _entry(name, self._system.info(self._path(name)))
        except FileNotFoundError:
            return None

    def fetched(self, name: str, mark: str) -> Path:
        copy = self.workshop(mark) / ("manifest" if "manifest" in name.lower() else "fetched")
        self._system.get_file(self._path(name), str(copy))
        return copy

    def workshop(self, mark: str) -> Path:
        _spool(mark).mkdir(mode=0o700, exist_ok=True)
        return _spool(mark)


def _entry(name: str, found: dict[str, Any]) -> Entry:
    changed = found.get("LastModified") or found.get("mtime") or 0
    seconds = changed.timestamp() if isinstance(changed, datetime) else changed
    return Entry(name, found["size"], float(int(seconds)), found.get("ETag", ""))


class _InS3(_Remote):
    def stage(self, draft: Path, name: str, mark: str) -> None:
        """An object appears only once its upload is complete."""

    def publish(self, draft: Path, name: str, mark: str) -> None:
        self._system.put_file(str(draft), self._path(name))

    def remove_drafts(self, mark: str) -> None:
        """They are all on this host."""

    def check(self) -> None:
        if not self._system.exists(bucket := self.folder.path.partition("/")[0]):
            self._system.ls(bucket)


class _OverSftp(_Remote):
    def close(self) -> None:
        self._system.loop.call_soon_threadsafe(self._system.client.close)

    async def _real(self, path: str) -> PurePosixPath:
        """Or of the nearest folder above it that exists. sshfs has no call for this, but lends its channels."""
        from asyncssh import SFTPNoSuchFile

        async with self._system._pool.get() as channel:
            for each in (PurePosixPath(path), *PurePosixPath(path).parents):
                with suppress(SFTPNoSuchFile):
                    return PurePosixPath(await channel.realpath(str(each)))
        return PurePosixPath(path)

    def _check_within(self, name: str) -> None:
        from fsspec.asyn import sync

        real, root = (sync(self._system.loop, self._real, self._path(each)) for each in (name, ""))
        if not real.is_relative_to(root):
            raise self._leads_out(name)

    def fetched(self, name: str, mark: str) -> Path:
        self._check_within(name)
        return super().fetched(name, mark)

    def stage(self, draft: Path, name: str, mark: str) -> None:
        self._check_within(name)
        for folder in (posixpath.dirname(name), _draft_folder(mark)):
            self._system.makedirs(self._path(folder), exist_ok=True)
        self._system.put_file(str(draft), self._path(f"{_draft_folder(mark)}/{draft.name}"))

    def publish(self, draft: Path, name: str, mark: str) -> None:
        self._system.mv(self._path(f"{_draft_folder(mark)}/{draft.name}"), self._path(name))

    def remove_drafts(self, mark: str) -> None:
        if self.entry(_draft_folder(mark)):
            for entry, is_folder in list(self._listed(_draft_folder(mark))):
                if not is_folder:
                    self._system.rm_file(self._path(entry.name))
            self._system.rmdir(self._path(_draft_folder(mark)))


def _connect(folder: Folder) -> Files:
    storage, options = folder.storage, dict(folder.storage.options)
    if storage.scheme == "s3":
        from s3fs import S3FileSystem

        client = {"region_name": options.pop("region")}
        patience = {"connect_timeout": _CONNECT_SECONDS, "retries": {"total_max_attempts": 1}}
        system = S3FileSystem(
            **options, secret=storage.secret, client_kwargs=client, config_kwargs=patience, use_listings_cache=False
        )
        system.retries = 2
        (files := _InS3(folder, system)).check()
        return files
    from sshfs import SSHFileSystem

    key = options.pop("key")
    login = {"client_keys": [key], "passphrase": storage.secret} if key else {"password": storage.secret}
    # Left to itself, sshfs would trust any host.
    options["known_hosts"] = options["known_hosts"] or os.path.expanduser("~/.ssh/known_hosts")
    return _OverSftp(
        folder, SSHFileSystem(**options, **login, connect_timeout=_CONNECT_SECONDS, skip_instance_cache=True)
    )


@contextmanager
def opened(folder: Folder) -> Iterator[Files]:
    storage = folder.storage
    if not storage.scheme:
        yield _OnHost(folder)
        return
    for library in ("asyncssh", "botocore", "aiobotocore"):
        logging.getLogger(library).setLevel(logging.WARNING)
    try:
        files = _connect(folder)
    except ImportError:
        raise Refusal(
            f'the storage "{storage.name}" needs this package\'s extra `{storage.scheme}`; install it'
        ) from None
    except Exception as error:
        raise Unreachable(f'cannot reach the storage "{storage.name}": {said_by(error)}') from None
    try:
        yield files
    finally:
        if isinstance(files, _OverSftp):
            files.close()


def remove_drafts(folder: Folder | None, mark: str) -> Outcome:
    shutil.rmtree(_spool(mark), ignore_errors=True)
    if folder:
        with opened(folder) as files, storage_errors(folder):
            files.remove_drafts(mark)
    return Outcome(State.SUCCEEDED, "cleaned up")


def data_files(files: Files, pattern: str) -> list[Entry]:
    """A manifest is taken only by a pattern that asks for manifests."""
    if not isinstance(files, _InS3) and not files.entry(""):
        raise Refusal(f"there is no folder {files.folder.shown}")
    return [each for each in files.matching(pattern) if is_manifest(pattern) or not is_manifest(each.name)]


def is_manifest(name: str) -> bool:
    return name.lower().removesuffix(".json").endswith("manifest")


@contextmanager
def storage_errors(folder: Folder) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or type(error).__module__.startswith(("asyncssh", "botocore", "aiohttp")):
            raise Refusal(f"{folder.shown}: {said_by(error)}") from None
        raise
