"""Raises an alert's event for each health problem that has lasted for a few seconds."""

import asyncio
from functools import partial

from orchestrator.model.alarms import Alarm, Incident
from orchestrator.model.clock import Timing
from orchestrator.monitoring.health import Kind, problems_of, shared_problems
from orchestrator.node.heartbeat import Lease
from orchestrator.node.node import Node
from orchestrator.runs.incidents import report
from orchestrator.store.nodes import living_nodes
from orchestrator.store.transaction import Transaction


class HealthWatch:
    def __init__(self, node: Node, lease: Lease, timing: Timing) -> None:
        self._node = node
        self._lease = lease
        self._timing = timing
        self._since: dict[tuple[str, str], float | None] = {}
        """When each problem was first seen, or None once it has been reported."""
        self._shared: list[Incident] = []

    async def watch_shared(self) -> None:
        """Watches the problems that all nodes share, in a loop of its own, since it waits while the store is away."""
        while True:
            await asyncio.sleep(self._timing.lasting_problem_seconds / 2)
            self._shared = await self._node.writer.look(self._look)

    async def run(self) -> None:
        node = self._node
        while True:
            await asyncio.sleep(self._timing.health_check_seconds)
            step = node.writer.failed_step
            node.set_problem("dispatcher", step and f"an internal error, {step}, keeps runs waiting; the log has more")
            if lasting := self._lasting([*self._shared, *self._own()]):
                # If it is the store that is away, this waits, and the alert follows its return.
                await node.writer.write(partial(report, found=lasting))

    def _look(self, tx: Transaction) -> list[Incident]:
        """The oldest node speaks for all."""
        alive = living_nodes(tx)
        problems = shared_problems(tx, alive) if alive and alive[0].id == self._node.id else ()
        return [
            Incident(
                Alarm.UNHEALTHY,
                f"queue {each.subject}" if each.kind is Kind.UNREAD_QUEUE else each.subject,
                each.reason,
            )
            for each in problems
        ]

    def _own(self) -> list[Incident]:
        node = self._node
        found = [Incident(Alarm.UNHEALTHY, each.subject, each.reason) for each in problems_of(node.report)]
        for subject, reason in (node.report.unanswered | node.report.polling).items():
            found.append(Incident(Alarm.ENDPOINT_DOWN, subject.partition(" ")[0], reason))
        if node.writer.outage or not self._lease.is_held:
            cause = node.writer.outage or "it does not answer"
            found.append(Incident(Alarm.UNHEALTHY, "the store", f"node {node.id} could not write to it: {cause}"))
        return found

    def _lasting(self, found: list[Incident]) -> list[Incident]:
        now, long_enough = self._node.clock.monotonic(), self._timing.lasting_problem_seconds
        present = {(each.event, each.subject): each for each in found}
        self._since = {key: self._since.get(key, now) for key in present}
        due = [key for key, since in self._since.items() if since is not None and now - since >= long_enough]
        self._since |= dict.fromkeys(due)
        return [present[key] for key in due]
