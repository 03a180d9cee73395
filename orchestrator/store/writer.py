"""A node's one writer thread. It commits whatever has gathered since its last commit, with no timer."""

import asyncio
import queue
import secrets
import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, TypeVar

import structlog

from orchestrator.model.backoff import backoff
from orchestrator.model.problems import Refusal
from orchestrator.store.control import control_of
from orchestrator.store.database import Store
from orchestrator.store.outages import OUTAGES, is_past_a_limit
from orchestrator.store.prefetching import ReadPredictor
from orchestrator.store.rollbacks import MOST_WRITERS
from orchestrator.store.transaction import Row, Topic, Transaction

T = TypeVar("T")
_Step = Callable[[Transaction], None]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_REST_SECONDS = 1.0
_FOR_CLOSING_STEPS = {Topic.PROGRESS, Topic.WORKFLOWS, Topic.REMOVED_STEP, Topic.POLLS}
_SHORTEST_WAIT = 0.02
EARLY_SECONDS = 0.004
"""How long a transaction that has begun early keeps the lock while it waits for its write."""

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
    done: asyncio.Future[Any] | None
    is_a_look: bool = False
    only_prefetches: bool = False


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
        self._control: Row | None = None
        """The control row, as this writer last saw it."""
        self._known: set[Hashable] = set()
        self._predictor = ReadPredictor()
        self._catch_up_at: float | None = None
        """Others have committed, and this is when it next acts as if every topic had changed."""
        self._caught_up_at = -inf
        self._own_topics: frozenset[Topic] = frozenset()
        self.id = secrets.token_hex(6)
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()
        if store.backend.is_remote:
            threading.Thread(target=self._listen, name="listener", daemon=True).start()

    async def write(self, work: Callable[[Transaction], T]) -> T:
        """Returns once committed, however long the store is away. `work` may be rolled back and run again."""
        done: asyncio.Future[T] = self._loop.create_future()
        self._waiting.put(_Write(work, done))
        return await done

    async def look(self, work: Callable[[Transaction], T]) -> T:
        """Like `write`, for work that usually changes nothing. It takes the lock only if it does."""
        done: asyncio.Future[T] = self._loop.create_future()
        self._waiting.put(_Write(work, done, is_a_look=True))
        return await done

    @property
    def failed_step(self) -> str | None:
        """The error with which a closing step keeps failing."""
        return next((error for error, _ in self._failures.values()), None)

    def hear(self, topics: Collection[Topic]) -> None:
        """Has the node act on what was written beside the writer. Any thread may call this."""
        self._waiting.put(_Write(partial(_hear, topics), None, is_a_look=True))

    def follow_up(self, topic: Topic) -> None:
        """Has the closing steps run again soon, as if this topic had changed. Any thread may call this."""
        self._waiting.put(_Write(lambda tx: tx.topics.add(topic), None))

    def begin_early(self, prefetch: Callable[[Transaction], None]) -> None:
        """Begins the next transaction now, for a write that is expected within its first round trip."""
        if self._store.backend.is_remote:
            self._waiting.put(_Write(prefetch, None, only_prefetches=True))

    @contextmanager
    def acting_for_all_on(self, topic: Topic) -> Iterator[None]:
        """Meanwhile, no other node is woken when this one changes the topic."""
        self._own_topics |= {topic}
        try:
            yield
        finally:
            self._own_topics -= {topic}

    async def close(self) -> None:
        self._closing.set()
        self._waiting.put(None)
        await asyncio.to_thread(self._thread.join, 2)

    def _listen(self) -> None:
        for topics in self._store.announcements(self._closing):
            self.hear(topics)

    def _run(self) -> None:
        while not self._closing.is_set():
            group = self._gather(self._seconds_until_poll())
            try:
                if group or self._is_stale():
                    self._commit(group, self._healthy_steps(), looks_first=all(each.is_a_look for each in group))
                self._try_failed_parts_again()
            except Exception:
                self._commit_apart(group)

    def _gather(self, seconds: float) -> list[_Write]:
        try:
            gathered = [self._waiting.get(timeout=seconds)]
        except queue.Empty:
            return []
        gathered += [self._waiting.get() for _ in range(self._waiting.qsize())]
        return [write for write in gathered if write]

    def _seconds_until_poll(self) -> float:
        if self._catch_up_at is None:
            return self._store.backend.poll_seconds
        return max(self._catch_up_at - time.monotonic(), _SHORTEST_WAIT)

    def _is_stale(self) -> bool:
        if self._catch_up_at is not None:
            return True
        return self._store.generation() not in (None, self._control.generation if self._control else -1)

    def _commit_apart(self, group: list[_Write]) -> None:
        """One bad write must not fail its neighbours."""
        for write in (each for each in group if not each.only_prefetches):
            try:
                self._commit([write], ())
            except Exception as error:
                self._loop.call_soon_threadsafe(_settle, write.done, None, error)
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

    def _commit(self, group: list[_Write], closing_steps: Sequence[_Step], *, looks_first: bool = False) -> None:
        failures = 0
        in_doubt: tuple[Transaction, list[Any]] | None = None

        def perform(tx: Transaction) -> tuple[Transaction, list[Any]]:
            nonlocal in_doubt
            if in_doubt and tx.commits.get(self.id) == in_doubt[0].commits.get(self.id):
                return in_doubt  # That commit went through, and only its answer was lost.
            in_doubt = None
            results = self._perform(tx, group, closing_steps)
            in_doubt = (tx, results) if tx.has_changes else None
            return tx, results

        while not self._closing.is_set():
            try:
                # Only with the lock in hand can it tell what became of a commit in doubt.
                expected, looks_first = (None, False) if failures else (self._control, looks_first)
                tx, results = self._store.perform(perform, self._predictor, expected, looks_first=looks_first)
            except Unprepared as unprepared:
                with suppress(*OUTAGES):
                    unprepared.prepare()
            except OUTAGES as error:
                if is_past_a_limit(error):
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
                self._control, self._known = control_of(tx), tx.known
                for step in tx.on_commit:
                    step()
                self._loop.call_soon_threadsafe(self._deliver, tx, group, results)
                return

    def _perform(self, tx: Transaction, group: list[_Write], closing_steps: Sequence[_Step]) -> list[Any]:
        if control_of(tx) == self._control:
            tx.known |= self._known
        elif self._catch_up_at is None:
            self._catch_up_at = self._caught_up_at + self._store.backend.poll_seconds
        if self._catch_up_at is not None and self._catch_up_at <= time.monotonic():
            _hear(Topic, tx)
            tx.on_commit.append(self._note_caught_up)
        if len(group) == 1 and group[0].only_prefetches:
            group[0].work(tx)
            tx.confirm()
            group.clear()
            group += self._gather(EARLY_SECONDS)
        results = [None if write.only_prefetches else write.work(tx) for write in group]
        if closing_steps:
            tx.topics |= tx.heard & _FOR_CLOSING_STEPS
        for step in closing_steps:
            step(tx)
        if tx.has_changes:
            tx.topics.add(Topic.ANYTHING)
            tx.unannounced |= self._own_topics
            others = [pair for pair in tx.commits.items() if pair[0] != self.id]
            tx.commits = dict(others[-MOST_WRITERS:]) | {self.id: tx.generation + 1}
        return results

    def _note_caught_up(self) -> None:
        self._catch_up_at, self._caught_up_at = None, time.monotonic()

    def _deliver(self, tx: Transaction, group: list[_Write], results: list[Any]) -> None:
        try:
            # These start jobs, which are more urgent than whatever the writers do next.
            for step in tx.after_commit:
                step()
        finally:
            for write, result in zip(group, results, strict=True):
                _settle(write.done, result)
        self._on_commit(tx)


def _perform_parts(step: ClosingStep, parts: Collection[str], tx: Transaction) -> None:
    step.perform(tx, parts)


def _hear(topics: Iterable[Topic], tx: Transaction) -> None:
    tx.heard.update(topics)


def _settle(future: asyncio.Future[Any] | None, result: object = None, error: Exception | None = None) -> None:
    if future and not future.done():
        future.set_exception(error) if error else future.set_result(result)
