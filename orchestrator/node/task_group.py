"""Tasks that each end in an outcome, and the recording of those outcomes in groups."""

import asyncio
import traceback
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Generic, TypeVar

import structlog

from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.node.halving import write_in_halves
from orchestrator.node.node import Node
from orchestrator.store.transaction import Transaction

T = TypeVar("T")

log = structlog.get_logger()


class TaskGroup(Generic[T]):
    def __init__(
        self, node: Node, record: Callable[[Transaction, Revision, Sequence[tuple[T, Outcome]]], None]
    ) -> None:
        self._node = node
        self._rule = record
        self._running: set[asyncio.Task[None]] = set()
        self._finished: list[tuple[T, Outcome]] = []
        self._recording: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    def report(self, subject: T, outcome: Outcome) -> None:
        self._finished.append((subject, outcome))
        if self._recording is None:
            self._recording = asyncio.create_task(self._record_finished())

    async def drain(self) -> None:
        # A claim may be on its way from the writer; one more commit is sure to come after it.
        if not self._node.writer.outage:
            await self._node.writer.write(lambda _: None)
        while pending := self._running | ({self._recording} if self._recording else set()):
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
                results, self._finished = self._finished, []
                await write_in_halves(results, self._record, self._record_as_unknown)
        finally:
            self._recording = None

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
