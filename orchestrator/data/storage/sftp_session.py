"""A connection to an SFTP server, whose calls block and raise the same errors as the host's."""

import errno
import os
from typing import Any

from orchestrator.data.addresses import StorageAddress
from orchestrator.data.storage.files import CONNECT_SECONDS

_ERRNO_OF = {
    "SFTPNoSuchFile": errno.ENOENT,
    "SFTPNoSuchPath": errno.ENOENT,
    "SFTPLinkLoop": errno.ENOENT,
    "SFTPPermissionDenied": errno.EACCES,
    "SFTPWriteProtect": errno.EACCES,
    "SFTPOpUnsupported": errno.EACCES,
    "SFTPFileAlreadyExists": errno.EEXIST,
    "SFTPNotADirectory": errno.ENOTDIR,
    "SFTPFileIsADirectory": errno.EISDIR,
}


class Failure(OSError):
    """The server answered that a request failed. Most servers do not say why."""


class SftpSession:
    def __init__(self, storage: StorageAddress) -> None:
        from fsspec.asyn import sync
        from sshfs import SSHFileSystem

        options = dict(storage.options)
        key = options.pop("key")
        login = {"client_keys": [key], "passphrase": storage.secret} if key else {"password": storage.secret}
        # By default, sshfs would trust any host.
        options["known_hosts"] = options["known_hosts"] or os.path.expanduser("~/.ssh/known_hosts")
        self._system = SSHFileSystem(**options, **login, connect_timeout=CONNECT_SECONDS, skip_instance_cache=True)
        # The calls of sshfs itself set permissions, and fall back on shell commands. A drop folder allows neither.
        self._client = sync(self._system.loop, self._system.client.start_sftp_client, path_errors="surrogateescape")

    def call(self, request: str, path: str, *more: Any, **options: Any) -> Any:
        """Calls a method of asyncssh's SFTPClient, and turns its errors into OSErrors."""
        from asyncssh import Error, SFTPError, SFTPFailure
        from fsspec.asyn import sync

        try:
            return sync(self._system.loop, getattr(self._client, request), path, *more, **options)
        except Error as error:
            about = more[0] if request == "put" else path
            if isinstance(error, SFTPError) and (code := _ERRNO_OF.get(type(error).__name__)):
                raise OSError(code, os.strerror(code), about) from None
            if isinstance(error, SFTPFailure):
                raise Failure(f"{about}: the server refused to {request} it: {error.reason}") from None
            raise OSError(error.reason) from None

    def close(self) -> None:
        self._system.loop.call_soon_threadsafe(self._system.client.close)
