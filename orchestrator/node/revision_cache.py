"""The orchestrations of earlier revisions, for the attempts that began under them."""

import asyncio
from functools import partial

from orchestrator.compiler.catalog import stored_snapshot
from orchestrator.compiler.compiler import compile_snapshot
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Claim
from orchestrator.store.database import Store

_MOST_KEPT = 20_000
_LINGER_SECONDS = 30


class RevisionCache:
    """It keeps those that were asked for, and a whole revision only for a moment, since that may be large."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: dict[tuple[int, str], Compiled] = {}
        self._compiling: dict[int, asyncio.Task[Revision]] = {}

    def clear(self) -> None:
        self._kept, self._compiling = {}, {}

    async def orchestration_of(self, claim: Claim, live_id: int | None, live: Revision) -> Compiled:
        """Raises a Refusal if this release cannot compile the claim's revision."""
        number = claim.pinned_revision
        if number is None:
            return live.find(claim.identifier)
        key = number, claim.identifier
        if key not in self._kept:
            revision = live if number == live_id else await asyncio.shield(self._revision(number))
            self._kept[key] = revision.find(claim.identifier)
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return self._kept[key]

    def _revision(self, number: int) -> asyncio.Task[Revision]:
        if number not in self._compiling:
            task = self._compiling[number] = asyncio.create_task(asyncio.to_thread(self._compile, number))
            task.add_done_callback(partial(self._let_go, number))
        return self._compiling[number]

    def _let_go(self, number: int, task: asyncio.Task[Revision]) -> None:
        """The store may be back at the next try, but a revision that does not compile stays so."""
        is_settled = not task.cancelled() and isinstance(task.exception(), Refusal | None)
        task.get_loop().call_later(_LINGER_SECONDS if is_settled else 0, self._compiling.pop, number, None)

    def _compile(self, number: int) -> Revision:
        with self._store.read() as tx:
            snapshot = stored_snapshot(tx, number)
        return compile_snapshot(snapshot).require()
