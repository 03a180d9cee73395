"""Notices that a configuration's files have changed, however they were saved."""

import asyncio
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from orchestrator.config.sources import Snapshot

_POLL_SECONDS = 2
_QUIET_SECONDS = 0.25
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

    async def until_changed(self, known: Snapshot) -> None:
        """Returns once the files differ from the snapshot and have been still for a moment."""
        self._watch(known.folders())
        seen = known
        while not self._is_forced:
            latest = await asyncio.to_thread(known.reread)
            if latest == seen != known:
                break
            seen = latest
            await asyncio.sleep(_QUIET_SECONDS)
            if seen == known:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stirred.wait(), _POLL_SECONDS)
                self._stirred.clear()
        self._is_forced = False

    def _watch(self, folders: set[str]) -> None:
        for folder in self._watches.keys() - folders:
            with suppress(KeyError):
                self._observer.unschedule(self._watches.pop(folder))
        for folder in folders - self._watches.keys():
            with suppress(OSError):
                self._watches[folder] = self._observer.schedule(self, folder, event_filter=_CHANGES)
