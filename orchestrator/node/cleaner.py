"""Performs the cleanups that are owed, each under the revision of its attempt."""

from functools import partial

from orchestrator.actions.protocol import Tools
from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Claim, State
from orchestrator.node.node import Node
from orchestrator.node.task_group import TaskGroup, log_internal_error
from orchestrator.runs.cleanups import record_cleanups, take_cleanups
from orchestrator.runs.pauses import RESTORED
from orchestrator.store.nodes import is_alive
from orchestrator.store.transaction import Transaction


class Cleaner:
    def __init__(self, node: Node, tools: Tools) -> None:
        self.tasks: TaskGroup[Claim] = TaskGroup(node, record_cleanups)
        self._node = node
        self._tools = tools

    def take(self, tx: Transaction, revision: Revision) -> None:
        if not self.tasks.is_busy and RESTORED not in tx.pauses and is_alive(tx, self._node.id):
            for claim in take_cleanups(tx, self._node.id):
                tx.after_commit.append(partial(self._start, claim, revision, tx.revision_id))

    def _start(self, claim: Claim, revision: Revision, revision_id: int | None) -> None:
        self._tools.follow(revision.secrets, revision.endpoints)
        self.tasks.start(self._perform(claim, revision, revision_id))

    async def _perform(self, claim: Claim, revision: Revision, revision_id: int | None) -> None:
        try:
            action = (await self._node.revision_cache.orchestration_of(claim, revision_id, revision)).steps[claim.step]
            outcome = await action.clean_up(claim.job(lambda: True), self._tools)
        except Exception as error:
            outcome = Outcome(State.FAILED, log_internal_error(claim.run_id, error))
        self.tasks.report(claim, outcome)
