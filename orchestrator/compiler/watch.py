"""Notices that a configuration's files have changed, however they were saved."""

import asyncio
import os
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from orchestrator.config.sources import Snapshot, Source

_POLL_SECONDS = 3
_QUIET_SECONDS = 0.1
# Half an XML file does not load, but half a Python file may, and so does a folder that is half deployed.
_LONG_QUIET_SECONDS = 3.0
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileModifiedEvent,
    events.FileCreatedEvent,
    events.FileDeletedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
]


class Watcher(events.FileSystemEventHandler):
    """Events only hasten a look. Content decides, and a slow poll covers what sends no event."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._stirred = asyncio.Event()
        self._observer = Observer()
        self._watches: dict[str, ObservedWatch] = {}
        self._is_forced = False
        self._observer.start()

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()

    def force(self) -> None:
        self._is_forced = True
        self._stirred.set()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if not self._stirred.is_set():
            self._loop.call_soon_threadsafe(self._stirred.set)

    async def until_changed(self, known: Snapshot) -> bool:
        """Returns once the files differ from the snapshot and have been still for a moment: True if it was forced."""
        self._watch(known.folders())
        seen, still_for = known, 0.0
        while not self._is_forced:
            latest = await asyncio.to_thread(known.reread)
            still_for = still_for + _QUIET_SECONDS if latest == seen else 0
            if latest != known and still_for >= _quiet_needed(known, latest):
                return False
            seen = latest
            await asyncio.sleep(_QUIET_SECONDS)
            if seen == known:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stirred.wait(), _POLL_SECONDS)
                self._stirred.clear()
        self._is_forced = False
        return True

    def _watch(self, folders: set[str]) -> None:
        for folder in self._watches.keys() - folders:
            with suppress(KeyError):
                self._observer.unschedule(self._watches.pop(folder))
        for folder in folders - self._watches.keys():
            with suppress(OSError):
                self._watches[folder] = self._observer.schedule(self, folder, event_filter=_CHANGES)


def _quiet_needed(known: Snapshot, latest: Snapshot) -> float:
    for (source, name), answer in latest.answers.items():
        before = known.answers[source, name]
        has_vanished = isinstance(before, bytes) and isinstance(answer, str)
        if source is Source.FILE and answer != before and (has_vanished or os.path.splitext(name)[1] == ".py"):
            return _LONG_QUIET_SECONDS
    return _QUIET_SECONDS
