"""A node's one writer thread. It commits whatever has gathered since its last commit, with no timer."""

import asyncio
import queue
import secrets
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, TypeVar

import structlog

from orchestrator.model.backoff import backoff
from orchestrator.model.problems import Refusal
from orchestrator.store.database import Store
from orchestrator.store.outages import OUTAGES
from orchestrator.store.rollbacks import MOST_WRITERS
from orchestrator.store.transaction import Topic, Transaction

T = TypeVar("T")
_Step = Callable[[Transaction], None]

_POLL_SECONDS = 0.07
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_REST_SECONDS = 1.0
_PAST_A_LIMIT = "54"  # The driver counts these among its outages, but waiting mends none.

log = structlog.get_logger()


class Unprepared(Exception):
    """Work raises this to have something slow done without the lock, and is then run again."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        self.prepare = prepare


@dataclass(frozen=True)
class ClosingStep:
    """It ends every transaction, so that what it starts shares a commit with what made that possible."""

    perform: Callable[[Transaction, Collection[str]], None]
    """It is given the parts that it should perform."""
    parts: Sequence[str]
    """After a failed commit each is tried alone. One that fails then is left out for a moment, and the others go on."""


@dataclass(frozen=True, slots=True)
class _Write:
    work: Callable[[Transaction], Any]
    done: asyncio.Future[Any]


class Writer:
    def __init__(self, store: Store, on_commit: Callable[[Transaction], None]) -> None:
        self.closing_steps: list[ClosingStep] = []
        self.outage: str | None = None
        """Why the store cannot be written just now."""
        self._failures: dict[str, tuple[str, float]] = {}
        """The error with which each part of a closing step has failed, and until when it is left out."""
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

    @property
    def failed_step(self) -> str | None:
        """The error with which a closing step keeps failing."""
        return next((error for error, _ in self._failures.values()), None)

    def nudge(self) -> None:
        """Has it look at once for what was written beside it. Any thread may call this."""
        self._waiting.put(None)

    def follow_up(self, topic: Topic) -> None:
        """Has the closing steps run again soon, as if this topic had changed. Any thread may call this."""
        self._waiting.put(_Write(lambda tx: tx.topics.add(topic), self._loop.create_future()))

    async def close(self) -> None:
        self._closing.set()
        self._waiting.put(None)
        await asyncio.to_thread(self._thread.join, 2)

    def _run(self) -> None:
        while not self._closing.is_set():
            group = self._gather()
            try:
                if group or self._is_stale():
                    self._commit(group, self._healthy_steps())
                self._try_failed_parts_again()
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
        for step in self.closing_steps:
            for part in (each for each in step.parts if each not in self._failures):
                self._try_alone(step, part)

    def _healthy_steps(self) -> list[_Step]:
        healthy = ((step, [part for part in step.parts if part not in self._failures]) for step in self.closing_steps)
        return [partial(_perform_parts, step, parts) for step, parts in healthy if parts]

    def _try_failed_parts_again(self) -> None:
        for step in self.closing_steps if self._failures else ():
            for part in (each for each in step.parts if self._failures.get(each, ("", inf))[1] <= time.monotonic()):
                self._try_alone(step, part)

    def _try_alone(self, step: ClosingStep, part: str) -> None:
        def perform(tx: Transaction) -> None:
            tx.topics.add(Topic.PROGRESS)  # The writes that it would have followed have been committed without it.
            step.perform(tx, [part])

        # The loop reads the failures, so the mapping is replaced rather than changed.
        try:
            self._commit([], [perform])
            self._failures = {name: each for name, each in self._failures.items() if name != part}
        except Exception as error:
            if not isinstance(error, Refusal):  # Of that, whoever wrote has been told.
                log.exception("store.closing_step_failed", part=part)
            self._failures = self._failures | {part: (type(error).__name__, time.monotonic() + _REST_SECONDS)}

    def _commit(self, group: list[_Write], closing_steps: Sequence[_Step]) -> None:
        failures = 0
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
                failures += 1
                self._closing.wait(backoff(failures, _FIRST_PAUSE, _LONGEST_PAUSE))
            else:
                if failures:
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


def _perform_parts(step: ClosingStep, parts: Collection[str], tx: Transaction) -> None:
    step.perform(tx, parts)


def _settle(future: asyncio.Future[Any], setter: Callable[[Any], None], value: Any) -> None:
    if not future.done():
        setter(value)
