"""Watches for files. A worker does the listing, so that a hung mount or server holds nothing else up."""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial

from orchestrator.actions.processes.workers import Order, Workers
from orchestrator.data.addresses import Folder, is_readable
from orchestrator.data.tasks import DigestFiles, ListFiles
from orchestrator.data.versions import FileVersion
from orchestrator.file_triggers.arrivals import admit_files, note_removed, present_files, refresh_statistics
from orchestrator.file_triggers.configuration import Arrivals
from orchestrator.model.fields import Fields
from orchestrator.model.portions import in_portions
from orchestrator.model.problems import Refusal, quoted
from orchestrator.model.runs import State
from orchestrator.model.tasks import Task
from orchestrator.node.node import Node, wait_for
from orchestrator.node.task_group import log_internal_error
from orchestrator.secrets.vault import Vault
from orchestrator.store.transaction import Topic

_LISTING_TIMEOUT = timedelta(minutes=2)
_READING_TIMEOUT = timedelta(hours=1)
_LISTINGS_AT_ONCE = 4
_PORTION = 500


@dataclass
class _Watched:
    node: str
    """The node's id changes when the store has gone back, and may then have forgotten some of the files."""
    settled: dict[str, FileVersion]
    """The files that have had their runs."""
    since: dict[tuple[str, FileVersion], float] = field(default_factory=dict)
    """When each file that has not had its run was first seen as it is now."""


class FileSensor:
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
                watched = revision.triggers(Arrivals).items()
                self._follow({name: each for name, each in watched if revision.orchestrations[name].settings.enabled})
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
            self._node.set_problem(f"files of {name}", None)
        for name in wanted.keys() - self._watching.keys():
            self._watching[name] = wanted[name], asyncio.create_task(self._watch(name, wanted[name]))
        return ended

    async def _watch(self, name: str, arrivals: Arrivals) -> None:
        watched = None
        while True:
            problem, wait = None, arrivals.every.total_seconds()
            try:
                present = partial(present_files, identifier=name, pattern=arrivals.pattern)
                if not watched or watched.node != self._node.id:
                    watched = _Watched(self._node.id, await self._node.writer.write(present))
                wait = max(wait, await self._look(name, arrivals, watched))
            except _Away as away:
                problem, wait = str(away), max(wait, away.seconds)
            except Refusal as refusal:
                problem = str(refusal)
            except Exception as error:
                problem = log_internal_error(0, error)
            self._node.set_problem(f"files of {name}", problem and self._workers.scrubber.scrub(problem))
            await asyncio.sleep(wait)

    async def _look(self, name: str, arrivals: Arrivals, watched: _Watched) -> float:
        secrets = {each.name: self._vault.read(each) for each in arrivals.secrets}
        for value in secrets.values():
            self._workers.scrubber.learn(value)
        clock, folder = self._node.clock, arrivals.location.folder(secrets)
        began, listed_at = clock.monotonic(), clock.now()
        async with self._turns:
            files: dict[str, FileVersion] = await self._ask(ListFiles(folder, arrivals.pattern), _LISTING_TIMEOUT)
        now = clock.monotonic()
        for gone in in_portions(watched.settled.keys() - files.keys(), _PORTION):
            note = partial(note_removed, identifier=name, folder=folder, names=gone, listed_at=listed_at)
            for each in await self._node.write(note):
                del watched.settled[each]
        changed = (each for each in files.items() if watched.settled.get(each[0]) != each[1] and is_readable(each[0]))
        watched.since = {each: watched.since.get(each, now) for each in changed}
        oldest = began - arrivals.stable.total_seconds()
        portions = in_portions((each[0] for each, since in watched.since.items() if since <= oldest), _PORTION)
        for done, stable in enumerate(portions):
            if done > 1 and done.bit_count() == 1:  # Each time that the number of admitted files has doubled.
                await self._node.writer.write(refresh_statistics)
            versions = await self._with_digests(folder, {each: files[each] for each in stable})
            admit = partial(admit_files, identifier=name, folder=folder, files=versions, listed_at=listed_at)
            watched.settled |= {each: files[each] for each in await self._node.write(admit)}
        if unreadable := [each for each in files if not is_readable(each)]:
            raise Refusal(f"the name {quoted(unreadable[0])} is not plain UTF-8 text; rename the file")
        return now - began  # A huge folder is left alone for as long as its listing took.

    async def _with_digests(self, folder: Folder, files: dict[str, FileVersion]) -> dict[str, FileVersion]:
        """Leaves out those that have changed since they were listed. Files on a server are not fetched for this."""
        if folder.storage.scheme:
            return files
        read = await self._ask(DigestFiles(folder, tuple(files)), _READING_TIMEOUT)
        return {
            name: replace(files[name], digest=digest)
            for name, (digest, times) in read.items()
            if times == (files[name].created, files[name].touched)
        }

    async def _ask(self, task: Task, timeout: timedelta) -> Fields:
        outcome = await self._workers.run(Order(task, timeout, "listing", "files"))
        if outcome.state is not State.SUCCEEDED:
            raise _Away(outcome.reason, outcome.retry_after or 0)
        return outcome.outputs or {}


class _Away(Exception):
    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds
