"""Waits for output that is on its way when a task ends, as it is after `exec > >(tee some.log)` in a script."""

import os
import select
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from orchestrator.actions.processes.tree import ProcessTree

if TYPE_CHECKING:
    import psutil

_FILTER_SECONDS = 2.0
# A process that has only just been forked does not look like a filter yet, and without /proc none does.
_BUSY_SECONDS = 0.05
_POLL_SECONDS = 0.005


def wait_for_filters(tree: ProcessTree, log: int, is_stopping: Callable[[], bool]) -> None:
    """Waits briefly for filters such as `tee` to finish, but not for other background processes."""
    processes, began, quiet_looks = tree.others(), time.monotonic(), 0
    # Two quiet checks are needed, since one could miss output that is moving from one filter to the next.
    while quiet_looks < 2 and not is_stopping() and (waited := time.monotonic() - began) < _FILTER_SECONDS:
        is_pending = any(_is_filtering(each, log) or (waited < _BUSY_SECONDS and _is_busy(each)) for each in processes)
        quiet_looks = 0 if is_pending else quiet_looks + 1
        time.sleep(_POLL_SECONDS)
        processes = tree.others()


def _is_filtering(process: "psutil.Process", log: int) -> bool:
    """Whether the process reads a pipe, can write to the log, and has not finished with its input."""
    with suppress(OSError):
        source, output, errors = (f"/proc/{process.pid}/fd/{number}" for number in range(3))
        if not stat.S_ISFIFO(os.stat(source).st_mode) or not os.readlink(source).startswith("pipe:"):
            return False  # Opening a named pipe would wake whoever waits to write to it.
        events = _events_of(source)
        if _leads_to(output, log):
            return bool(events) or _is_busy(process)
        return bool(events & select.POLLHUP) and _leads_to(errors, log)
    return False


def _events_of(pipe: str) -> int:
    """The pipe's poll events: POLLIN if it holds unread data, and POLLHUP if its last writer is gone."""
    descriptor = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    try:
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        return sum(events for _, events in poller.poll(0))
    finally:
        os.close(descriptor)


def _leads_to(path: str, log: int) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.stat(path), os.fstat(log))
    return False


def _is_busy(process: "psutil.Process") -> bool:
    import psutil

    with suppress(psutil.Error):
        return process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    return False
