"""Lets requests that come at the same time share one visit to the store."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Q = TypeVar("Q")
A = TypeVar("A")


class Batcher(Generic[Q, A]):
    """A question never joins a batch that has begun, so its answer is no older than it is."""

    def __init__(self, answer_all: Callable[[Sequence[Q]], Awaitable[Sequence[A | Exception]]]) -> None:
        self._answer_all = answer_all
        self._waiting: list[tuple[Q, asyncio.Future[A]]] = []
        self._working: asyncio.Task[None] | None = None

    async def ask(self, question: Q) -> A:
        answer: asyncio.Future[A] = asyncio.get_running_loop().create_future()
        self._waiting.append((question, answer))
        self._working = self._working or asyncio.create_task(self._work())
        return await answer

    async def _work(self) -> None:
        try:
            while batch := [each for each in self._waiting if not each[1].done()]:
                self._waiting = []
                try:
                    results = await self._answer_all([question for question, _ in batch])
                except Exception as error:
                    results = [error] * len(batch)
                for (_, answer), result in zip(batch, results, strict=True):
                    if not answer.done():
                        answer.set_exception(result) if isinstance(result, Exception) else answer.set_result(result)
        finally:
            self._working = None
