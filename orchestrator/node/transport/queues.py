"""Which queues a node reads just now."""

from itertools import takewhile

from sqlalchemy import func, select

from orchestrator.compiler.revision import Revision
from orchestrator.model.runs import State
from orchestrator.node.node import Node
from orchestrator.reloading.applying import retired_queue_names
from orchestrator.runs.records import runs
from orchestrator.store.nodes import Role, living_nodes
from orchestrator.store.queries import fixed
from orchestrator.store.transaction import Transaction

BACKLOG_LIMIT = 1_000_000
REVIEW_SECONDS = 2.0
_EPOCH_OF_PRIORITIES = 1_700_000_000  # A priority has 32 bits.
_QUEUED = select(func.count()).where(runs.c.state == fixed(State.QUEUED))


class Queues:
    def __init__(self, node: Node, *, are_shared: bool = False) -> None:
        """`are_shared` says that readers on several nodes each get some of a queue's messages, as from RabbitMQ."""
        self.wanted: frozenset[str] = frozenset()
        self.retired: set[str] = set()
        """The queues that only an earlier revision names."""
        self.is_full = False
        self.stands_by = False
        """Whether it leaves the request queue to another node, so that it is read in order."""
        self._are_shared = are_shared
        self._ordered: str | None = None
        self._node = node
        self._reviewed: tuple[int | None, float] = None, float("-inf")
        self._queued_at_most = BACKLOG_LIMIT
        self._last_run_id = 0

    @property
    def is_due_for_review(self) -> bool:
        revision_id, at = self._reviewed
        return revision_id != self._node.revision_id or self._node.clock.monotonic() - at >= REVIEW_SECONDS

    async def review(self) -> None:
        node = self._node
        revision_id, revision, self.retired = await node.look(self._look)
        self._reviewed = revision_id, node.clock.monotonic()
        self.is_full = self._queued_at_most >= BACKLOG_LIMIT
        full = f"{BACKLOG_LIMIT:,} runs are queued, so Requests are left in their queue"
        node.set_problem("backlog", full if self.is_full else None)
        consumed = revision.consumed_queues
        self.wanted = consumed - {revision.request_queue} if self.is_full else consumed | self.retired
        self.wanted -= {revision.request_queue} if self.stands_by else set()

    def priority_for(self, queue: str) -> int | None:
        """The reader that began last goes first, so that a frozen one which it replaces is dealt nothing more."""
        return int(self._node.clock.now().timestamp()) - _EPOCH_OF_PRIORITIES if queue == self._ordered else None

    def _look(self, tx: Transaction, revision: Revision) -> tuple[int | None, Revision, set[str]]:
        # Counting reads the whole backlog, so it is done only when the limit could have been reached.
        self._queued_at_most += max(0, tx.last_run_id - self._last_run_id)
        self._last_run_id = tx.last_run_id
        if self._queued_at_most >= BACKLOG_LIMIT:
            self._queued_at_most = tx.scalar(_QUEUED)
        self._ordered = revision.request_queue if self._are_shared and revision.needs_order else None
        self.stands_by = bool(self._ordered) and self._has_an_older_reader(tx, revision)
        return tx.revision_id, revision, retired_queue_names(tx)

    def _has_an_older_reader(self, tx: Transaction, revision: Revision) -> bool:
        """In any doubt this node reads too, which costs only the order."""
        older = takewhile(lambda each: each.id != self._node.id, living_nodes(tx))
        obstacles = {f"queue {revision.request_queue}", "BrokerIntake", "broker (consuming)"}
        return any(
            Role.FLOWS in each.roles and not each.report.has_left_broker and obstacles.isdisjoint(each.report.troubles)
            for each in older
        )
