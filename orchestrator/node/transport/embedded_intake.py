"""Intake without a broker: a message leaves the outbox in the commit that gives it a run."""

from functools import partial

import structlog

from orchestrator.compiler.revision import Revision
from orchestrator.messaging import outbox
from orchestrator.messaging.intake import accept_from_outbox
from orchestrator.messaging.rejections import reject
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
        most = outbox.PORTION
        while not self._is_stopping:
            if self._queues.is_due_for_review:
                await self._queues.review()
            try:
                has_more = await self._node.write(partial(accept_from_outbox, queues=self._queues.wanted, most=most))
                most = min(most * 2, outbox.PORTION)
            except Exception as error:
                # Halving finds the message that broke its portion, so that it holds up no other.
                if most == 1:
                    log.exception("message.not_handled")
                    await self._node.write(partial(self._reject_oldest, reason=f"an internal error: {error!r:.300}"))
                has_more, most = True, max(most // 2, 1)
            if not has_more:
                await wait_for(self._posted, 5)

    def _reject_oldest(self, tx: Transaction, _revision: Revision, reason: str) -> None:
        for number, message in outbox.oldest(tx, self._queues.wanted.__contains__, 1).items():
            reject(tx, message, reason)
            outbox.remove(tx, [number])
