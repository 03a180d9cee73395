"""Opens a folder on its storage, and turns the storage's errors into a run's outcome."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from orchestrator.data.addresses import Folder
from orchestrator.data.failures import Unreachable, said_by
from orchestrator.data.storage.files import Files, spool
from orchestrator.data.storage.host import OnHost
from orchestrator.data.storage.s3 import InS3
from orchestrator.data.storage.sftp import NOTE, OverSftp
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import State


@contextmanager
def opened(folder: Folder) -> Iterator[Files]:
    storage = folder.storage
    if not storage.scheme:
        yield OnHost(folder)
        return
    for library in ("asyncssh", "botocore", "aiobotocore"):
        logging.getLogger(library).setLevel(logging.WARNING)
    try:
        files = InS3(folder) if storage.scheme == "s3" else OverSftp(folder)
    except ImportError:
        raise Refusal(
            f'the storage "{storage.name}" needs this package\'s extra `{storage.scheme}`; install it'
        ) from None
    except Exception as error:
        raise Unreachable(f'cannot reach the storage "{storage.name}": {said_by(error)}') from None
    with closing(files):
        yield files


def remove_drafts(folder: Folder | None, mark: str) -> Outcome:
    if folder:
        # Local disk space is freed even if the storage is unreachable. Only the notes are still needed.
        for path in spool(mark).glob("*"):
            if path.suffix != NOTE:
                with suppress(OSError):
                    path.unlink()
        with opened(folder) as files, storage_errors(folder):
            files.remove_drafts(mark)
    shutil.rmtree(spool(mark), ignore_errors=True)
    return Outcome(State.SUCCEEDED, "cleaned up")


@contextmanager
def storage_errors(folder: Folder) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or type(error).__module__.startswith(("asyncssh", "botocore", "aiohttp")):
            raise Refusal(f"{folder.shown}: {said_by(error)}") from None
        raise
