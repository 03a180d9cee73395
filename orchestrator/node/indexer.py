"""Sorts the log of the search index as it grows, so that a search has little to read."""

import asyncio

from orchestrator.node.node import Node
from orchestrator.runs.search_index import sort_log

_LOOK_SECONDS = 2.0


async def keep_index_sorted(node: Node) -> None:
    while True:
        if not await node.writer.look(sort_log):
            await asyncio.sleep(_LOOK_SECONDS)
