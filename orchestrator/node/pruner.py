"""Prunes old history now and then, leaving the store to other work between its steps."""

import asyncio
from datetime import datetime, timedelta
from functools import partial

from orchestrator.compiler.revision import Revision
from orchestrator.node.node import Node
from orchestrator.runs.retention import age_history, prune_runs, prune_the_rest
from orchestrator.store.transaction import Transaction

_LONGEST_REST = 60.0
_BETWEEN_STEPS = 0.05


async def prune(node: Node) -> None:
    looked_at = node.clock.monotonic()
    while True:
        lived, looked_at = node.clock.monotonic() - looked_at, node.clock.monotonic()
        cutoff, keep = await node.write(partial(_cutoff, lived=timedelta(seconds=lived)))
        after: int | None = 0
        while after is not None:
            after = await node.writer.look(partial(prune_runs, cutoff=cutoff, after=after))
            await asyncio.sleep(_BETWEEN_STEPS)
        while await node.writer.write(partial(prune_the_rest, cutoff=cutoff)):  # noqa: ASYNC110
            await asyncio.sleep(_BETWEEN_STEPS)
        await asyncio.sleep(min(keep.total_seconds() / 4, _LONGEST_REST))


def _cutoff(tx: Transaction, revision: Revision, lived: timedelta) -> tuple[datetime, timedelta]:
    return age_history(tx, lived) - revision.keep_history, revision.keep_history
