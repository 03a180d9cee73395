"""Tasks that each end in an outcome, and the recording of those outcomes in groups."""

import asyncio
import time
import traceback
from collections.abc import Callable, Coroutine, Sequence
from math import inf
from typing import Any, Generic, TypeVar

import structlog

from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.node.halving import write_in_halves
from orchestrator.node.node import Node
from orchestrator.store.transaction import Transaction
from orchestrator.store.writer import EARLY_SECONDS

T = TypeVar("T")

_LONGEST_PATIENCE, _QUICK_SECONDS, _FEW = 0.005, 0.02, 64

log = structlog.get_logger()


class TaskGroup(Generic[T]):
    def __init__(
        self, node: Node, record: Callable[[Transaction, Revision, Sequence[tuple[T, Outcome]]], None]
    ) -> None:
        self._node = node
        self._rule = record
        self._running: dict[asyncio.Task[None], float] = {}
        """When each began."""
        self._commit_seconds = 0.0
        self._last_began = 0.0
        """When the task began that has reported last."""
        self._last_seconds = inf
        self._finished: list[tuple[T, Outcome]] = []
        self._recording: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def expects_soon(self, count: int) -> bool:
        """Whether that many tasks, if they began now, would report together within a moment."""
        return self._last_seconds < EARLY_SECONDS and count + len(self._running) <= _FEW

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running[task] = time.monotonic()
        task.add_done_callback(self._running.pop)

    def report(self, subject: T, outcome: Outcome) -> None:
        self._finished.append((subject, outcome))
        self._last_began = self._running.get(task, 0.0) if (task := asyncio.current_task()) else 0.0
        self._last_seconds = time.monotonic() - self._last_began
        if self._recording is None:
            self._recording = asyncio.create_task(self._record_finished())

    async def drain(self) -> None:
        # A claim may be on its way from the writer; one more commit is sure to come after it.
        if not self._node.writer.outage:
            await self._node.writer.write(lambda _: None)
        while pending := self._running.keys() | ({self._recording} if self._recording else set()):
            await asyncio.wait(pending)

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        if self._recording:
            await asyncio.wait([self._recording], timeout=2)

    async def _record_finished(self) -> None:
        try:
            while self._finished:
                await self._wait_for_others()
                results, self._finished, began = self._finished, [], time.monotonic()
                await write_in_halves(results, self._record, self._record_as_unknown)
                self._commit_seconds = time.monotonic() - began
        finally:
            self._recording = None

    async def _wait_for_others(self) -> None:
        """Calls that began together tend to end together, and a commit for all costs little more than for one.

        It waits only while few calls are open and the last was quick, and for a part of the time that a commit takes.
        """
        since = time.monotonic() - _QUICK_SECONDS
        if self._last_began > since and len(self._running) <= _FEW:
            recent = [task for task, began in self._running.items() if began > since and not task.done()]
            if recent:
                await asyncio.wait(recent, timeout=min(self._commit_seconds / 2, _LONGEST_PATIENCE))

    async def _record(self, results: Sequence[tuple[T, Outcome]]) -> None:
        await self._node.write(lambda tx, revision: self._rule(tx, revision, results))

    async def _record_as_unknown(self, result: tuple[T, Outcome], _error: Exception) -> None:
        subject, outcome = result
        log.exception("run.not_recorded", state=outcome.state, reason=outcome.reason)
        reason = f"an internal error kept its outcome ({outcome.state}) from being stored"
        try:
            await self._record([(subject, Outcome(State.UNKNOWN, reason, is_final=True))])
        except Exception:
            log.exception("run.not_recorded", state=State.UNKNOWN, reason=reason)


def log_internal_error(run_id: int, error: Exception) -> str:
    """An exception's text may hold a secret, so only its type and its place are told."""
    place = "".join(traceback.format_tb(error.__traceback__))
    log.error("run.not_handled", run=run_id, exception=f"{place}{type(error).__name__}")
    return f"an internal error ({type(error).__name__})"
