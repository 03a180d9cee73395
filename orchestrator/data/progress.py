"""Tells the daemon how far a thread has come, without a commit for every batch."""

import time
from collections.abc import Callable
from dataclasses import replace

from orchestrator.model.runs import Thread
from orchestrator.model.tasks import Link

_NOTE_SECONDS = 0.5


def progress_reporter(link: Link, thread: Thread) -> Callable[[int], None]:
    """Returns a function that takes the number of records so far, and reports it from time to time."""
    noted_at = time.monotonic()

    def report(records: int) -> None:
        nonlocal noted_at
        if time.monotonic() - noted_at > _NOTE_SECONDS:
            link.note(replace(thread, records=records))
            noted_at = time.monotonic()

    return report
