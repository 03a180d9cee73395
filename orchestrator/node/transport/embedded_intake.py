"""Intake without a broker: a message leaves the outbox in the commit that gives it a run."""

from collections.abc import Sequence

import structlog

from orchestrator.compiler.revision import Revision
from orchestrator.messaging import outbox
from orchestrator.messaging.intake import accept_from_outbox
from orchestrator.messaging.rejections import reject
from orchestrator.model.messages import Message
from orchestrator.node.halving import write_in_halves
from orchestrator.node.node import Node, wait_for
from orchestrator.node.transport.queues import Queues
from orchestrator.store.transaction import Topic, Transaction

log = structlog.get_logger()


class EmbeddedIntake:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._queues = Queues(node)
        self._posted = node.listen(Topic.OUTBOX)
        self._is_stopping = False

    def stop(self) -> None:
        self._is_stopping = True
        self._posted.set()

    async def run(self) -> None:
        with self._node.writer.acting_for_all_on(Topic.OUTBOX):
            await self._accept_until_stopped()

    async def _accept_until_stopped(self) -> None:
        while not self._is_stopping:
            if self._queues.is_due_for_review:
                await self._queues.review()
            try:
                has_more = await self._node.look(self._accept_oldest)
            except Exception:
                numbers, has_more = list(await self._node.writer.write(self._oldest)), True
                await write_in_halves(numbers, self._accept, self._reject)
            if not has_more:
                await wait_for(self._posted, 5)

    def _oldest(self, tx: Transaction) -> dict[int, Message]:
        return outbox.oldest(tx, self._queues.wanted.__contains__)

    def _accept_oldest(self, tx: Transaction, revision: Revision) -> bool:
        if messages := self._oldest(tx):
            tx.require_lock()
            accept_from_outbox(tx, revision, messages)
        return bool(messages)

    async def _accept(self, numbers: Sequence[int]) -> None:
        await self._node.write(
            lambda tx, revision: accept_from_outbox(tx, revision, outbox.messages_numbered(tx, numbers))
        )

    async def _reject(self, number: int, error: Exception) -> None:
        def set_aside(tx: Transaction) -> None:
            for message in outbox.messages_numbered(tx, [number]).values():
                reject(tx, message, f"an internal error: {error!r:.300}")
            outbox.remove(tx, [number])

        log.exception("message.not_handled")
        await self._node.writer.write(set_aside)
