"""A node's heartbeat, and its watch over the heartbeats of the others."""

from collections.abc import Sequence
from functools import partial

import structlog

from orchestrator.model.clock import Timing
from orchestrator.node import rescue
from orchestrator.node.node import Node, new_node_id, wait_for
from orchestrator.store import nodes
from orchestrator.store.nodes import Role
from orchestrator.timers.pausing import end_timed_pauses

log = structlog.get_logger()


class Lease:
    """Silence is measured on this node's own monotonic clock, so neither skew nor a jump can kill a node."""

    def __init__(self, node: Node, roles: Sequence[Role], transport: str, timing: Timing) -> None:
        self._node = node
        self._timing = timing
        self._join = partial(nodes.join, roles=roles, transport=transport)
        self._renewed_at = self._watched_at = float("-inf")
        self._last_seen: dict[tuple[str, int], float] = {}

    @property
    def is_held(self) -> bool:
        return self._node.clock.monotonic() - self._renewed_at < self._timing.lease_seconds

    def is_held_by(self, owner: str) -> bool:
        return owner == self._node.id and self.is_held

    async def take(self) -> None:
        asked_at = self._node.clock.monotonic()
        await self._node.writer.write(partial(self._join, node=self._node.id))
        self._renewed_at = asked_at

    async def keep(self) -> None:
        node = self._node
        while True:
            await wait_for(node.report_changed, self._timing.heartbeat_seconds)
            node.event_log.sum_up()
            asked_at = node.clock.monotonic()
            others = await node.writer.write(partial(nodes.beat, node=node.id, report=node.report))
            if others is None:
                log.warning("node.rejoining", cause="the others had declared this node dead, or the store went back")
                node.id = new_node_id()
                self._last_seen.clear()
                await self.take()
                continue
            if node.clock.monotonic() - self._renewed_at > self._timing.lease_seconds / 2:
                self._discount_gap()
            self._renewed_at = asked_at
            await self._watch(others)
            if any(each["until"] for each in node.pauses.values()):
                await node.look(end_timed_pauses)

    def _discount_gap(self) -> None:
        """The store was away or slow, or this node was frozen. The others' silence meanwhile counts as one beat's."""
        gap = self._node.clock.monotonic() - self._watched_at
        unproven = max(gap - self._timing.heartbeat_seconds, 0)
        self._last_seen = {heard: since + unproven for heard, since in self._last_seen.items()}

    async def _watch(self, others: dict[str, int]) -> None:
        now = self._watched_at = self._node.clock.monotonic()
        self._last_seen = {heard: self._last_seen.get(heard, now) for heard in others.items()}
        for (other, beats), since in self._last_seen.items():
            if now - since >= self._timing.lease_seconds:
                await self._node.write(partial(rescue.declare_dead, node=other, beats=beats))
