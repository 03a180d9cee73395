"""Applies each good edit of the configuration, and reports each bad one."""

import asyncio
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import structlog

from orchestrator.compiler.compiler import Compilation
from orchestrator.compiler.revision import Revision
from orchestrator.compiler.trial import TrialCompiler
from orchestrator.compiler.watch import Watcher
from orchestrator.config.memo import Memo
from orchestrator.config.sources import Snapshot
from orchestrator.model.alarms import Alarm, Incident
from orchestrator.model.problems import Position, Problem
from orchestrator.node.node import Node
from orchestrator.reloading.applying import apply_revision
from orchestrator.reloading.precedence import should_apply_edit, should_take_own_paths
from orchestrator.runs.incidents import report
from orchestrator.store.outages import OUTAGES
from orchestrator.store.records import live_record
from orchestrator.store.transaction import Transaction

_SWITCH_SECONDS = 0.0002
_AWAITING_SECONDS = 1.0

log = structlog.get_logger()


def _compile(trial: TrialCompiler, known: Snapshot, memo: Memo | None) -> Compilation:
    # While this thread computes, the others must get their turns quickly, or timers would be late.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        compilation = trial.compile(known.root, memo)
        if compilation.revision:
            compilation.revision.warm_up()
    except Exception as error:
        log.exception("config.not_compiled")
        problem = Problem(Position(known.root, 1), f"an internal error: {error!r:.300}")
        return Compilation(known.reread(), (problem,), None)
    finally:
        sys.setswitchinterval(usual)
    return compilation


def _is_still_due(
    is_due: Callable[[Transaction, Snapshot, str], bool], known: int | None, tx: Transaction, own: Snapshot, node: str
) -> bool:
    """`reschedule` may have written the file since this node read it, which was while `known` was live."""
    return (tx.revision_id == known or own.reread() == own) and is_due(tx, own, node)


class Reloader:
    def __init__(self, node: Node, first: Compilation) -> None:
        self._node = node
        self._latest = first
        self._memo = first.memo
        self.watcher = Watcher()
        self.trial = TrialCompiler()
        self.file = first.snapshot.root

    def close(self) -> None:
        self.watcher.close()
        self.trial.close()

    async def apply(self, is_due: Callable[[Transaction, Snapshot, str], bool]) -> None:
        node, compilation = self._node, self._latest
        for problem in compilation.problems:
            if problem.is_error:
                log.error("config.refused", problem=str(problem), live_revision=node.revision_id)
            else:
                log.warning("config.warning", problem=str(problem))
        if revision := compilation.revision:
            await asyncio.to_thread(self._compile_predecessor, revision)
            await node.writer.write(partial(self._apply, revision=revision, is_due=is_due))
            node.tell(fingerprint=revision.snapshot.fingerprint, digest=revision.snapshot.digest)
            if node.report.config_error:
                log.info("config.repaired", revision=node.revision_id)
        if compilation.error_text and compilation.error_text != node.report.config_error:
            incident = Incident(Alarm.CONFIG_ERROR, "an edit", compilation.error_text)
            await node.writer.write(partial(report, found=[incident]))
        node.tell(config_error=compilation.error_text or None)

    def _compile_predecessor(self, revision: Revision) -> None:
        """Compiles the live revision before the write that compares the two, since other nodes wait for that write."""
        with suppress(*OUTAGES), self._node.store.read() as tx:
            if tx.revision_digest != revision.snapshot.digest:
                self._node.catalog.live_if_it_compiles(tx)

    def _apply(self, tx: Transaction, revision: Revision, is_due: Callable[[Transaction, Snapshot, str], bool]) -> None:
        node = self._node
        if revision.snapshot.digest == tx.revision_digest or is_due(tx, revision.snapshot, node.id):
            apply_revision(tx, node.catalog, revision, node.id)
        elif (live := live_record(tx)) and live.fingerprint != revision.snapshot.fingerprint:
            way_out = "`orchestrator apply` makes it the live one"
            tx.note("config.superseded", logging.WARNING, file=revision.snapshot.root, by=live.id, way_out=way_out)

    async def await_other_nodes(self) -> None:
        """A node that starts on a new release beside nodes of the old one makes it live once those have gone."""
        node, compilation = self._node, self._latest
        own, live = compilation.snapshot, await node.writer.look(live_record)
        if not (live and live.fingerprint == own.fingerprint and live.digest != own.digest):
            return
        while node.revision_id == live.id and self._latest is compilation:
            if await node.writer.look(partial(should_take_own_paths, own=own, node=node.id)):
                await self.apply(lambda tx, *about: tx.revision_id == live.id and should_take_own_paths(tx, *about))
            await asyncio.sleep(_AWAITING_SECONDS)

    async def run(self) -> None:
        while True:
            is_forced = await self.watcher.until_changed(self._latest.snapshot)
            self._node.reloads += is_forced
            compilation = await asyncio.to_thread(
                _compile, self.trial, self._latest.snapshot, None if is_forced else self._memo
            )
            known = self._node.revision_id
            # Files that changed while they were being read may be a mixture of two edits.
            if await asyncio.to_thread(compilation.snapshot.reread) != compilation.snapshot:
                continue
            # A HUP, or a broken file that is put back as it was, is no edit, and must not undo another node's.
            is_edit = compilation.snapshot.fingerprint != self._node.report.fingerprint
            self._latest, self._memo = compilation, compilation.memo or self._memo
            try:
                await self.apply(partial(_is_still_due, should_apply_edit if is_edit else should_take_own_paths, known))
            except Exception as error:
                log.exception("config.not_applied")
                self._node.tell(config_error=f"{compilation.snapshot.root}:1: an internal error: {error!r:.300}")
