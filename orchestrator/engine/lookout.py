"""Watches for files. A worker does the listing, so that a hung mount or server holds nothing else up."""

import asyncio
from datetime import timedelta
from functools import partial
from itertools import islice

from orchestrator.actions.data.arrivals import Arrivals
from orchestrator.actions.processes.workers import Order, Workers
from orchestrator.data.addresses import is_readable
from orchestrator.data.orders import ListFiles
from orchestrator.engine.crew import log_internal_error
from orchestrator.engine.node import Node, wait_for
from orchestrator.model.problems import Refusal, quoted
from orchestrator.model.runs import State
from orchestrator.rules.arrivals import admit_files
from orchestrator.secrets.vault import Vault
from orchestrator.store.transaction import Topic

_LISTING_TIMEOUT = timedelta(minutes=2)
_LISTINGS_AT_ONCE = 4
_PORTION = 500


class Lookout:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._edited = node.listen(Topic.REVISION)
        self._vault, self._workers = Vault(), Workers()
        self._turns = asyncio.Semaphore(_LISTINGS_AT_ONCE)
        self._watching: dict[str, tuple[Arrivals, asyncio.Task[None]]] = {}

    async def run(self) -> None:
        try:
            while True:
                revision_id, revision = await self._node.write(lambda tx, live: (tx.revision_id, live))
                self._vault.live = revision.secrets
                enabled = (each for each in revision.orchestrations.values() if each.settings.enabled)
                self._follow({each.identifier: each.arrivals for each in enabled if each.arrivals})
                while self._node.revision_id == revision_id:
                    await wait_for(self._edited, 60)
        finally:
            await asyncio.gather(*self._follow({}), return_exceptions=True)
            await self._workers.close()

    def _follow(self, wanted: dict[str, Arrivals]) -> list[asyncio.Task[None]]:
        """Returns the watches that it has ended."""
        stale = [name for name, (arrivals, _) in self._watching.items() if wanted.get(name) != arrivals]
        ended = [self._watching.pop(name)[1] for name in stale]
        for name, task in zip(stale, ended, strict=True):
            task.cancel()
            self._node.set_trouble(f"files of {name}", None)
        for name in wanted.keys() - self._watching.keys():
            self._watching[name] = wanted[name], asyncio.create_task(self._watch(name, wanted[name]))
        return ended

    async def _watch(self, name: str, arrivals: Arrivals) -> None:
        since: dict[tuple[str, str], float | None] = {}
        while True:
            trouble, wait = None, arrivals.every.total_seconds()
            try:
                wait = max(wait, await self._look(name, arrivals, since))
            except _Away as away:
                trouble, wait = str(away), max(wait, away.seconds)
            except Refusal as refusal:
                trouble = str(refusal)
            except Exception as error:
                trouble = log_internal_error(0, error)
            self._node.set_trouble(f"files of {name}", trouble and self._workers.scrubber.scrub(trouble))
            await asyncio.sleep(wait)

    async def _look(self, name: str, arrivals: Arrivals, since: dict[tuple[str, str], float | None]) -> float:
        """`since` says when each file was first seen as it is, or None once it has its run."""
        secrets = {each.name: self._vault.read(each) for each in arrivals.secrets}
        for value in secrets.values():
            self._workers.scrubber.learn(value)
        folder, began = arrivals.location.folder(secrets), self._node.clock.monotonic()
        async with self._turns:
            listed = await self._workers.run(
                Order(ListFiles(folder, arrivals.pattern), _LISTING_TIMEOUT, "listing", "files")
            )
        if listed.state is not State.SUCCEEDED:
            raise _Away(listed.reason, listed.retry_after or 0)
        now, files = self._node.clock.monotonic(), (listed.outputs or {}).items()
        for gone in since.keys() - files:
            del since[gone]
        oldest = began - arrivals.stable.total_seconds()
        stable = iter(
            [
                each
                for each in files
                if (at := since.setdefault(each, now)) is not None and at <= oldest and is_readable(each[0])
            ]
        )
        while portion := dict(islice(stable, _PORTION)):
            await self._node.write(partial(admit_files, identifier=name, folder=folder, stamps=portion))
            since.update(dict.fromkeys(portion.items()))
        if unreadable := [each for each, _ in files if not is_readable(each)]:
            raise Refusal(f"the name {quoted(unreadable[0])} is not plain UTF-8 text; rename the file")
        return now - began  # A huge folder is left alone for as long as its listing took.


class _Away(Exception):
    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds
