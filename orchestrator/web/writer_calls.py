"""Sends the API's starts through the node's writer, so that they share commits with each other and with the runs."""

import asyncio
from collections.abc import Sequence

from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import to_json
from orchestrator.model.problems import Refusal
from orchestrator.node.halving import write_in_halves
from orchestrator.node.node import Node
from orchestrator.operations.starting import Start, start_each
from orchestrator.runs.idempotency import CallKey, once_each
from orchestrator.store.outages import Unavailable
from orchestrator.store.transaction import Transaction
from orchestrator.web.batching import Batcher

KeyedStart = tuple[Start, CallKey | None]

_LOOK_SECONDS = 0.2


class Starts:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._batcher = Batcher(self._start_all)

    async def start(self, start: Start, key: CallKey | None) -> bytes:
        """Returns the answer as JSON, once it is committed."""
        return await self._batcher.ask((start, key))

    async def _start_all(self, starts: Sequence[KeyedStart]) -> list[bytes | Exception]:
        results: list[bytes | Exception] = []

        async def write(some: Sequence[KeyedStart]) -> None:
            results.extend(await self._commit(some))

        async def give_up(_: KeyedStart, error: Exception) -> None:
            results.append(error)

        await write_in_halves(starts, write, give_up)
        return results

    async def _commit(self, starts: Sequence[KeyedStart]) -> Sequence[bytes | Refusal]:
        """The writer outwaits any outage. A caller is told instead, and nothing is started long after that."""
        wanted = list(starts)
        if not self._node.writer.outage:
            writing = asyncio.ensure_future(self._node.write(lambda tx, revision: _start(tx, revision, list(wanted))))
            try:
                while not self._node.writer.outage:
                    if (await asyncio.wait([writing], timeout=_LOOK_SECONDS))[0]:
                        return writing.result()
            finally:
                wanted.clear()
                writing.cancel()
        return [Unavailable("the store is away")] * len(starts)


def _start(tx: Transaction, revision: Revision, starts: Sequence[KeyedStart]) -> list[bytes | Refusal]:
    def work(positions: Sequence[int]) -> list[bytes | Refusal]:
        results = start_each(tx, revision, [starts[each][0] for each in positions])
        return [each if isinstance(each, Refusal) else to_json(each) for each in results]

    return once_each(tx, [key for _, key in starts], work)
