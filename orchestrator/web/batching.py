"""Lets requests that come at the same time share one visit to the store."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from orchestrator.node.node import wait_for

Q = TypeVar("Q")
A = TypeVar("A")

# Callers that are answered together come back together, and a visit for all costs little more than for one.
_PATIENCE_SECONDS = 0.003
LARGEST_BATCH = 32


class Batcher(Generic[Q, A]):
    """A question never joins a batch that has begun, so its answer is no older than it is."""

    def __init__(
        self, answer_all: Callable[[Sequence[Q]], Awaitable[Sequence[A | Exception]]], largest: int = LARGEST_BATCH
    ) -> None:
        self._largest = largest
        self._answer_all = answer_all
        self._waiting: list[tuple[Q, asyncio.Future[A]]] = []
        self._working: asyncio.Task[None] | None = None
        self._callers = 1
        """How many were lately asking at once."""
        self._is_full = asyncio.Event()

    async def ask(self, question: Q) -> A:
        answer: asyncio.Future[A] = asyncio.get_running_loop().create_future()
        self._waiting.append((question, answer))
        if len(self._waiting) >= self._callers:
            self._is_full.set()
        self._working = self._working or asyncio.create_task(self._work())
        return await answer

    async def _work(self) -> None:
        try:
            while self._waiting:
                if len(self._waiting) < self._callers:
                    self._is_full.clear()
                    await wait_for(self._is_full, _PATIENCE_SECONDS)
                batch, self._waiting = self._waiting[: self._largest], self._waiting[self._largest :]
                try:
                    results = await self._answer_all([question for question, _ in batch])
                except Exception as error:
                    results = [error] * len(batch)
                self._callers = min(len(batch) + len(self._waiting), self._largest)
                for (_, answer), result in zip(batch, results, strict=True):
                    if not answer.done():
                        answer.set_exception(result) if isinstance(result, Exception) else answer.set_result(result)
        finally:
            self._working = None
