"""Which queues a node reads just now."""

from collections.abc import Awaitable, Callable
from functools import partial

from sqlalchemy import func, select

from orchestrator.engine.node import Node
from orchestrator.model.runs import State
from orchestrator.revision.revision import Revision
from orchestrator.rules import outbox
from orchestrator.rules.reloading import forget_queue, retired_queue_names
from orchestrator.store.queries import fixed
from orchestrator.store.tables import runs
from orchestrator.store.transaction import Transaction

BACKLOG_LIMIT = 1_000_000
_REVIEW_SECONDS = 2.0
# Time for publishers and relays to finish with a queue's old name.
_RETIREMENT_SECONDS = 10.0
_QUEUED = select(func.count()).where(runs.c.state == fixed(State.QUEUED))


class Queues:
    def __init__(self, node: Node) -> None:
        self.wanted: frozenset[str] = frozenset()
        self.is_full = False
        self._node = node
        self._reviewed: tuple[int | None, float] = None, float("-inf")
        self._retired_since: dict[str, float] = {}
        self._queued_at_most = BACKLOG_LIMIT
        self._last_run_id = 0

    @property
    def is_due_for_review(self) -> bool:
        revision_id, at = self._reviewed
        return revision_id != self._node.revision_id or self._node.clock.monotonic() - at >= _REVIEW_SECONDS

    async def review(self, count_at_broker: Callable[[str], Awaitable[int]] | None = None) -> None:
        node = self._node
        revision_id, revision, retired, unsent = await node.write(self._look)
        now = node.clock.monotonic()
        self._reviewed = revision_id, now
        self.is_full = self._queued_at_most >= BACKLOG_LIMIT
        full = f"{BACKLOG_LIMIT:,} runs are queued, so Requests are left in their queue"
        node.set_trouble("backlog", full if self.is_full else None)
        self.wanted = (revision.consumed_queues | retired) - ({revision.request_queue} if self.is_full else set())
        self._retired_since = {name: self._retired_since.get(name, now) for name in retired}
        for name, since in self._retired_since.items():
            is_quiet = now - since >= _RETIREMENT_SECONDS and name not in unsent
            if is_quiet and not (count_at_broker and await count_at_broker(name)):
                await node.writer.write(partial(forget_queue, name=name))

    def _look(self, tx: Transaction, revision: Revision) -> tuple[int | None, Revision, set[str], list[str]]:
        # Counting reads the whole backlog, so it is done only when the limit could have been reached.
        self._queued_at_most += max(0, tx.last_run_id - self._last_run_id)
        self._last_run_id = tx.last_run_id
        if self._queued_at_most >= BACKLOG_LIMIT:
            self._queued_at_most = tx.scalar(_QUEUED)
        retired = retired_queue_names(tx)
        return tx.revision_id, revision, retired, outbox.waiting_queues(tx) if retired else []
