"""Calls and workers take the process's open files. However many hang, they must leave some for the store."""

import os
import resource
from contextlib import suppress

from orchestrator.actions.groups import WORKER_LIMIT

_ORIGINAL_LIMIT = "ORCHESTRATOR_OPEN_FILES"
_HIGHEST = (1 << 20, 10_240)  # macOS refuses more than the second.
# For the store, the broker, the pipes of workers and the console's connections.
_RESERVE = 640
# The part of it that a node needs without any worker.
_LEAST_RESERVE = 48
# Two sockets and a pipe, of which the node holds both ends while the worker starts.
_FILES_PER_WORKER = 6
_FEWEST_CALLS = 4


def raise_limit() -> None:
    """Workers go back to the original limit, since programs that use select() break above it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.environ[_ORIGINAL_LIMIT] = str(soft)
    for highest in _HIGHEST:
        with suppress(ValueError, OSError):
            wanted = highest if hard == resource.RLIM_INFINITY else min(hard, highest)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return


def files_for_calls() -> tuple[int, int]:
    """Returns how many submissions, and how many polls, this node may have open."""
    limit = _limit()
    reserve = max(min(_RESERVE, limit // 2), _LEAST_RESERVE + _FILES_PER_WORKER * (worker_limit() or WORKER_LIMIT))
    free = max(limit - reserve, _FEWEST_CALLS)
    return free - free // 4, free // 4


def worker_limit() -> int | None:
    """How many workers fit into half of the files that the node can spare. None if the usual number do."""
    fitting = (_limit() - _LEAST_RESERVE) // 2 // _FILES_PER_WORKER
    return max(fitting, 1) if fitting < WORKER_LIMIT else None


def _limit() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _HIGHEST[0] if limit == resource.RLIM_INFINITY else limit
