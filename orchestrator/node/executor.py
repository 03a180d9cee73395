"""The half of a node that performs runs: the dispatcher, the tracker, and the tools that they share."""

import asyncio
from contextlib import suppress

from orchestrator.actions.http.sessions import Sessions
from orchestrator.actions.processes.workers import Workers
from orchestrator.actions.protocol import Tools
from orchestrator.node.dispatcher import Dispatcher
from orchestrator.node.heartbeat import Lease
from orchestrator.node.node import Node
from orchestrator.node.open_files import files_for_calls, worker_limit
from orchestrator.node.tracker import Tracker
from orchestrator.secrets.vault import Vault

# A poll can be repeated by any node, so a stop does not wait long for one.
_POLL_SECONDS = 2


class Executor:
    def __init__(self, node: Node, lease: Lease) -> None:
        vault = Vault()
        self._tools = Tools(vault, Sessions(vault, node.clock), Workers(worker_limit()))
        for_submissions, for_polls = files_for_calls()
        self.dispatcher = Dispatcher(node, lease, self._tools, for_submissions)
        self.tracker = Tracker(node, lease, self._tools, for_polls)

    async def drain(self) -> None:
        self.dispatcher.is_draining = self.tracker.is_draining = True
        await self.dispatcher.tasks.drain()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.tracker.tasks.drain(), _POLL_SECONDS)

    async def close(self) -> None:
        self.dispatcher.is_draining = self.tracker.is_draining = True
        # Together, since the dispatcher's task group waits out the grace of commands and flows, and records their ends.
        await asyncio.gather(*(each.tasks.close() for each in (self.dispatcher, self.tracker, self.dispatcher.cleaner)))
        for half in (self.dispatcher, self.tracker):
            half.breakers.close()
        await self._tools.workers.close()
        await self._tools.sessions.close()
