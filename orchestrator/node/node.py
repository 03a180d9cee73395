"""What the loops of one process share."""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import structlog

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.model.events import Event
from orchestrator.node.counters import Counters
from orchestrator.node.event_log import EventLog
from orchestrator.node.revision_cache import RevisionCache
from orchestrator.node.rollback import RecentClaims, recover
from orchestrator.runs.advancing import advance_as_needed, has_progressed
from orchestrator.runs.handlers import handlers_by_feature
from orchestrator.runs.pauses import RESTORED
from orchestrator.store.database import Store
from orchestrator.store.nodes import Report
from orchestrator.store.rollbacks import LastSeen
from orchestrator.store.transaction import Topic, Transaction
from orchestrator.store.writer import ClosingStep, Unprepared, Writer

T = TypeVar("T")

log = structlog.get_logger()


def new_node_id() -> str:
    return f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(3)}"


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Waits for the event, which it clears, or for the time."""
    if not event.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await event.wait()
    event.clear()


class Node:
    def __init__(self, store: Store) -> None:
        self.id = new_node_id()
        self.clock = store.clock
        self.catalog = Catalog()
        self.event_log = EventLog()
        self.counters = Counters()
        self.report = Report()
        self.report_changed = asyncio.Event()
        self.revision_id: int | None = None
        self.reloads = 0
        self.pauses: dict[str, dict[str, Any]] = {}
        self.recent_claims = RecentClaims()
        self.revision_cache = RevisionCache(store)
        self.store = store.watched(self._recover)
        self.writer = Writer(self.store, self._on_commit)
        self._loop = asyncio.get_running_loop()
        self._listeners: list[tuple[Topic, asyncio.Event]] = []

    async def write(self, work: Callable[[Transaction, Revision], T]) -> T:
        """The work gets the revision that is live in its own transaction."""
        return await self.writer.write(lambda tx: work(tx, self._live(tx)))

    async def look(self, work: Callable[[Transaction, Revision], T]) -> T:
        """Like `write`, for work that usually changes nothing. It takes the store's lock only if it does."""
        return await self.writer.look(lambda tx: work(tx, self._live(tx)))

    def close_each_commit_with(self, step: Callable[[Transaction, Revision], None]) -> None:
        self.writer.closing_steps.append(ClosingStep(lambda tx, _: step(tx, self._live(tx)), [step.__qualname__]))

    def advance_features_in_each_commit(self) -> None:
        def perform(tx: Transaction, features: Collection[str]) -> None:
            if has_progressed(tx):
                advance_as_needed(tx, self._live(tx), features)

        self.writer.closing_steps.append(ClosingStep(perform, list(handlers_by_feature())))

    def listen(self, topic: Topic) -> asyncio.Event:
        self._listeners.append((topic, asyncio.Event()))
        return self._listeners[-1][1]

    def tell(self, **changes: Any) -> None:
        """Changes what `status` shows of this node."""
        if (report := replace(self.report, **changes)) != self.report:
            self.report = report
            self.report_changed.set()

    def set_problem(self, subject: str, cause: str | None) -> None:
        others = {name: text for name, text in self.report.troubles.items() if name != subject}
        if cause and subject not in self.report.troubles:
            log.error("trouble.began", subject=subject, cause=cause)
        elif not cause and subject in self.report.troubles:
            log.info("trouble.ended", subject=subject)
        self.tell(troubles=others | {subject: cause} if cause else others)

    def _live(self, tx: Transaction) -> Revision:
        if not self.catalog.has_live(tx):
            raise Unprepared(partial(self.catalog.load, self.store))
        return self.catalog.live(tx)

    def _recover(self, tx: Transaction, seen: LastSeen) -> None:
        recover(tx, seen, self.catalog, self.id, self.recent_claims.after(tx.commits.get(self.writer.id, 0)))
        tx.on_commit.append(self.recent_claims.clear)
        tx.on_commit.append(partial(self._loop.call_soon_threadsafe, self.take_note, tx.events))
        tx.on_commit.append(partial(self._loop.call_soon_threadsafe, self.report_changed.set))

    def _on_commit(self, tx: Transaction) -> None:
        if tx.pauses.get(RESTORED) != self.pauses.get(RESTORED):
            self.revision_cache.clear()  # The numbers of lost revisions are given out again.
        is_foreign = self.revision_id not in (None, tx.revision_id) and all(
            each.name != "config.loaded" for each in tx.events
        )
        if is_foreign:
            log.info("config.followed", revision=tx.revision_id, cause="another node has loaded it")
        self.revision_id, self.pauses = tx.revision_id, tx.pauses
        for topic, event in self._listeners:
            if topic in tx.topics or topic in tx.heard:
                event.set()
        self.take_note(tx.events)

    def take_note(self, events: Sequence[Event]) -> None:
        self.counters.count_endings(events)
        self.event_log.write(events)
