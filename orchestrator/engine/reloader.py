"""Applies each good edit of the configuration, and reports each bad one."""

import asyncio
import sys
from functools import partial

import structlog

from orchestrator.config.memo import Memo
from orchestrator.config.sources import Snapshot
from orchestrator.engine.node import Node
from orchestrator.model.problems import Position, Problem
from orchestrator.revision.compiler import Compilation, compile_file
from orchestrator.revision.watch import Watcher
from orchestrator.rules.reloading import apply_revision

_SWITCH_SECONDS = 0.0002

log = structlog.get_logger()


def _compile(known: Snapshot, memo: Memo | None) -> Compilation:
    # While this thread computes, the others must get their turns quickly, or timers would be late.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        compilation = compile_file(known.root, after=memo)
        if compilation.revision:
            compilation.revision.warm_up()
    except Exception as error:
        log.exception("config.not_compiled")
        problem = Problem(Position(known.root, 1), f"an internal error: {error!r:.300}")
        return Compilation(known.reread(), (problem,), None)
    finally:
        sys.setswitchinterval(usual)
    return compilation


class Reloader:
    def __init__(self, node: Node, first: Compilation) -> None:
        self._node = node
        self._latest = first
        self._memo = first.memo
        self.watcher = Watcher()

    async def apply(self) -> None:
        node, compilation = self._node, self._latest
        for problem in compilation.problems:
            if problem.is_error:
                log.error("config.refused", problem=str(problem), live_revision=node.revision_id)
            else:
                log.warning("config.warning", problem=str(problem))
        if compilation.revision:
            await node.writer.write(
                partial(apply_revision, catalog=node.catalog, revision=compilation.revision, node=node.id)
            )
            if node.report.config_error:
                log.info("config.repaired", revision=node.revision_id)
        node.tell(config_error=compilation.error_text or None)

    async def run(self) -> None:
        while True:
            is_forced = await self.watcher.until_changed(self._latest.snapshot)
            self._node.reloads += is_forced
            compilation = await asyncio.to_thread(_compile, self._latest.snapshot, None if is_forced else self._memo)
            # Files that changed while they were being read may be a mixture of two edits.
            if await asyncio.to_thread(compilation.snapshot.reread) != compilation.snapshot:
                continue
            self._latest, self._memo = compilation, compilation.memo or self._memo
            try:
                await self.apply()
            except Exception as error:
                log.exception("config.not_applied")
                self._node.tell(config_error=f"{compilation.snapshot.root}:1: an internal error: {error!r:.300}")
