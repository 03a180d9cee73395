"""A node's one writer thread. It commits whatever has gathered since its last commit, with no timer."""

import asyncio
import queue
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import structlog

from orchestrator.model.problems import Refusal
from orchestrator.store.database import Store
from orchestrator.store.outages import OUTAGES
from orchestrator.store.rollbacks import MOST_WRITERS
from orchestrator.store.transaction import Topic, Transaction

T = TypeVar("T")
_Step = Callable[[Transaction], None]

_POLL_SECONDS = 0.07
_LONGEST_PAUSE = 2.0
_PAST_A_LIMIT = "54"  # The driver counts these among its outages, but waiting mends none.

log = structlog.get_logger()


class Unprepared(Exception):
    """Work raises this to have something slow done without the lock, and is then run again."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        self.prepare = prepare


@dataclass(frozen=True, slots=True)
class _Write:
    work: Callable[[Transaction], Any]
    done: asyncio.Future[Any]


class Writer:
    def __init__(self, store: Store, on_commit: Callable[[Transaction], None]) -> None:
        self.closing_steps: list[_Step] = []
        """They end every transaction, so that what they start shares a commit with what made it possible."""
        self.outage: str | None = None
        """Why the store cannot be written just now."""
        self.failed_step: str | None = None
        """The error with which a closing step keeps failing."""
        self._store = store
        self._on_commit = on_commit
        self._loop = asyncio.get_running_loop()
        self._waiting: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._generation = -1
        self._known_alive: set[str] = set()
        self.id = secrets.token_hex(6)
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()

    async def write(self, work: Callable[[Transaction], T]) -> T:
        """Returns once committed, however long the store is away. `work` may be rolled back and run again."""
        done: asyncio.Future[T] = self._loop.create_future()
        self._waiting.put(_Write(work, done))
        return await done

    def nudge(self) -> None:
        """Has it look at once for what was written beside it. Any thread may call this."""
        self._waiting.put(None)

    async def close(self) -> None:
        self._closing.set()
        self._waiting.put(None)
        await asyncio.to_thread(self._thread.join, 2)

    def _run(self) -> None:
        while not self._closing.is_set():
            group = self._gather()
            try:
                if group or self._is_stale():
                    self._commit(group, self.closing_steps)
                    self.failed_step = None
            except Exception:
                self._commit_apart(group)

    def _gather(self) -> list[_Write]:
        try:
            gathered = [self._waiting.get(timeout=_POLL_SECONDS)]
        except queue.Empty:
            return []
        gathered += [self._waiting.get() for _ in range(self._waiting.qsize())]
        return [write for write in gathered if write]

    def _is_stale(self) -> bool:
        return self._store.generation() not in (None, self._generation)

    def _commit_apart(self, group: list[_Write]) -> None:
        """One bad write must not fail its neighbours."""
        for write in group:
            try:
                self._commit([write], ())
            except Exception as error:
                self._loop.call_soon_threadsafe(_settle, write.done, write.done.set_exception, error)
        has_failed = False
        for step in self.closing_steps:
            try:
                self._commit([], [step])
            except Exception as error:
                has_failed = True
                if not isinstance(error, Refusal):  # Of that, whoever wrote has been told.
                    log.exception("store.closing_step_failed")
                    self.failed_step = type(error).__name__
        if has_failed:
            self._closing.wait(1)

    def _commit(self, group: list[_Write], closing_steps: Sequence[_Step]) -> None:
        pause = 0.0
        in_doubt: tuple[Transaction, list[Any]] | None = None
        while not self._closing.is_set():
            try:
                with self._store.write() as tx:
                    if in_doubt and tx.commits.get(self.id) == in_doubt[0].commits.get(self.id):
                        # That commit went through, and only its answer was lost.
                        tx, results = in_doubt
                    else:
                        in_doubt = None
                        results = self._perform(tx, group, closing_steps)
                        in_doubt = (tx, results) if tx.has_changes else None
            except Unprepared as unprepared:
                with suppress(*OUTAGES):
                    unprepared.prepare()
            except OUTAGES as error:
                if (getattr(error.orig, "sqlstate", None) or "").startswith(_PAST_A_LIMIT):
                    raise
                if (cause := str(error.orig).strip()) != self.outage:
                    log.error("store.unavailable", cause=cause)
                self.outage = cause
                pause = min(pause * 2 or 0.1, _LONGEST_PAUSE)
                self._closing.wait(pause)
            else:
                if pause:
                    log.info("store.available")
                self.outage = None
                self._generation, self._known_alive = tx.generation, tx.known_alive
                for step in tx.on_commit:
                    step()
                self._loop.call_soon_threadsafe(self._deliver, tx, group, results)
                return

    def _perform(self, tx: Transaction, group: list[_Write], closing_steps: Sequence[_Step]) -> list[Any]:
        if tx.generation != self._generation:
            tx.topics.update(Topic)
        else:
            tx.known_alive |= self._known_alive  # Nobody else has written, so nobody has declared a node dead.
        results = [write.work(tx) for write in group]
        for step in closing_steps:
            step(tx)
        if tx.has_changes:
            tx.topics.add(Topic.ANYTHING)
            others = [pair for pair in tx.commits.items() if pair[0] != self.id]
            tx.commits = dict(others[-MOST_WRITERS:]) | {self.id: tx.generation + 1}
        return results

    def _deliver(self, tx: Transaction, group: list[_Write], results: list[Any]) -> None:
        try:
            # These start jobs, which are more urgent than whatever the writers do next.
            for step in tx.after_commit:
                step()
        finally:
            for write, result in zip(group, results, strict=True):
                _settle(write.done, write.done.set_result, result)
        self._on_commit(tx)


def _settle(future: asyncio.Future[Any], setter: Callable[[Any], None], value: Any) -> None:
    if not future.done():
        setter(value)
