"""Sends the API's busiest calls through the node's writer, so that they share commits with each other and the runs."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import to_json
from orchestrator.model.problems import Refusal
from orchestrator.node.halving import write_in_halves
from orchestrator.node.node import Node
from orchestrator.runs.idempotency import CallKey, once_each
from orchestrator.store.outages import Unavailable
from orchestrator.store.transaction import Transaction
from orchestrator.web.batching import LARGEST_BATCH, Batcher

T = TypeVar("T")
_Keyed = tuple[T, CallKey | None]

_LOOK_SECONDS = 0.2


class WriterCalls(Generic[T]):
    def __init__(
        self,
        node: Node,
        operation: Callable[[Transaction, Revision, Sequence[T]], Sequence[object]],
        most_in_a_commit: int = LARGEST_BATCH,
    ) -> None:
        """The operation returns a result or a refusal for each call. It must raise a refusal that follows a change."""
        self._node = node
        self._operation = operation
        self._batcher = Batcher(self._perform_all, most_in_a_commit)

    async def perform(self, asked: T, key: CallKey | None) -> bytes:
        """Returns the result as JSON, once it is committed."""
        return await self._batcher.ask((asked, key))

    async def _perform_all(self, calls: Sequence[_Keyed[T]]) -> list[bytes | Exception]:
        results: list[bytes | Exception] = []

        async def write(some: Sequence[_Keyed[T]]) -> None:
            results.extend(await self._commit(some))

        async def give_up(_: _Keyed[T], error: Exception) -> None:
            results.append(error)

        await write_in_halves(calls, write, give_up)
        return results

    async def _commit(self, calls: Sequence[_Keyed[T]]) -> Sequence[bytes | Refusal]:
        """The writer outwaits any outage. A caller is told instead, and nothing is started long after that."""
        wanted = list(calls)
        if not self._node.writer.outage:
            writing = asyncio.ensure_future(
                self._node.write(lambda tx, revision: self._once(tx, revision, list(wanted)))
            )
            try:
                while not self._node.writer.outage:
                    if (await asyncio.wait([writing], timeout=_LOOK_SECONDS))[0]:
                        return writing.result()
            finally:
                wanted.clear()
                writing.cancel()
        return [Unavailable("the store is away")] * len(calls)

    def _once(self, tx: Transaction, revision: Revision, calls: Sequence[_Keyed[T]]) -> list[bytes | Refusal]:
        def work(positions: Sequence[int]) -> list[bytes | Refusal]:
            results = self._operation(tx, revision, [calls[each][0] for each in positions])
            return [each if isinstance(each, Refusal) else to_json(each) for each in results]

        return once_each(tx, [key for _, key in calls], work)
