"""Each call takes one of the process's open files. Calls that hang must leave some for the store and the rest."""

import os
import resource
from contextlib import suppress

_ORIGINAL_LIMIT = "ORCHESTRATOR_OPEN_FILES"
_HIGHEST = (1 << 20, 10_240)  # macOS refuses more than the second.
# For the store, the broker, the pipes of workers and the console's connections.
_RESERVE = 640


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
    """How many submissions, and how many polls, this node may have under way."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    limit = _HIGHEST[0] if limit == resource.RLIM_INFINITY else limit
    free = limit - min(_RESERVE, limit // 2)
    return free - free // 4, free // 4
