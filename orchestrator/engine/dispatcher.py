"""Claims queued runs, performs them, and has their outcomes recorded."""

import asyncio
from collections.abc import Sequence
from functools import partial

import structlog

from orchestrator.actions.action import Action, Tools
from orchestrator.actions.flows.workers import Workers
from orchestrator.actions.http.action import HttpAction
from orchestrator.actions.http.client import HttpClient
from orchestrator.actions.parameters import Unmappable
from orchestrator.engine.gates import Gates
from orchestrator.engine.lease import Lease
from orchestrator.engine.node import Node
from orchestrator.model.fields import from_json
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Claim, Job, State
from orchestrator.revision.revision import Revision
from orchestrator.rules.claims import claim_runs
from orchestrator.rules.outcomes import record_outcomes
from orchestrator.rules.sweep import runs_to_stop, sweep
from orchestrator.store.transaction import Transaction

_SWEEP_SECONDS = 0.2

log = structlog.get_logger()


class Dispatcher:
    def __init__(self, node: Node, lease: Lease) -> None:
        self._node = node
        self._lease = lease
        self._tools = Tools(HttpClient(), Workers())
        self._gates = Gates(node, self._tools.http)
        self._at_work: set[asyncio.Task[None]] = set()
        self._finished: list[tuple[Claim, Outcome]] = []
        self._recording: asyncio.Task[None] | None = None
        self._is_draining = False
        node.writer.closing_step = self._claim

    async def run(self) -> None:
        """Claims need no loop of their own: every commit ends with one, this sweep's too."""
        known = None
        while True:
            revision, to_stop = await self._node.write(self._sweep)
            if revision is not known:
                self._gates.reconsider(dict(revision.endpoints))
                known = revision
            for run_id, by in to_stop.items():
                self._tools.workers.stop(run_id, Outcome(State.CANCELLED, f"cancelled by {by}; the flow was killed"))
            self._gates.start_probes()
            await asyncio.sleep(_SWEEP_SECONDS)

    def stop_claiming(self) -> None:
        self._is_draining = True

    async def drain(self) -> None:
        # A claim may be on its way from the writer; one more commit is sure to come after it.
        await self._node.writer.write(lambda _: None)
        while pending := self._at_work | ({self._recording} if self._recording else set()):
            await asyncio.wait(pending)

    async def close(self) -> None:
        for task in self._at_work:
            task.cancel()
        await asyncio.gather(*self._at_work, return_exceptions=True)
        if self._recording:
            await asyncio.wait([self._recording], timeout=2)
        self._gates.close()
        await self._tools.workers.close()
        await self._tools.http.close()

    def _sweep(self, tx: Transaction, revision: Revision) -> tuple[Revision, dict[int, str]]:
        sweep(tx, revision)
        return revision, runs_to_stop(tx, self._node.id) if self._at_work else {}

    def _claim(self, tx: Transaction) -> None:
        if self._is_draining or not self._lease.is_held:
            return
        revision = self._node.catalog.live(tx)
        if claims := claim_runs(tx, revision, self._node.id, self._gates.limit_of):
            tx.after_commit.append(partial(self._launch, revision, claims))

    def _launch(self, revision: Revision, claims: Sequence[Claim]) -> None:
        for claim in claims:
            task = asyncio.create_task(self._perform(claim, revision.action(claim.identifier, claim.step)))
            self._at_work.add(task)
            task.add_done_callback(self._at_work.discard)

    async def _perform(self, claim: Claim, action: Action | None) -> None:
        try:
            outcome = await self._attempt(claim, action)
        except Unmappable as refusal:
            outcome = Outcome(State.FAILED, str(refusal))
        except Exception as error:
            log.exception("run.not_handled", run=claim.run_id)
            outcome = Outcome(State.UNKNOWN, f"an internal error ({type(error).__name__}); the job may have started")
        self._finished.append((claim, outcome))
        if self._recording is None:
            self._recording = asyncio.create_task(self._record_finished())

    async def _attempt(self, claim: Claim, action: Action | None) -> Outcome:
        if action is None:
            return Outcome(State.QUEUED, "its orchestration has changed")
        if claim.owner != self._node.id or not self._lease.is_held:
            return Outcome(State.QUEUED, "its node had lost touch with the store")
        if reason := self._gates.reason_if_shut(action.lane):
            return Outcome(State.QUEUED, reason)
        job = Job(claim.run_id, claim.identifier, claim.due_at, from_json(claim.fields_json), claim.submission_key)
        outcome = await action.submit(job, self._tools)
        if isinstance(action, HttpAction):
            self._gates.learn(action.endpoint, outcome)
        return outcome

    async def _record_finished(self) -> None:
        try:
            while self._finished:
                results, self._finished = self._finished, []
                await self._record(results)
        finally:
            self._recording = None

    async def _record(self, results: Sequence[tuple[Claim, Outcome]], *, is_last_resort: bool = False) -> None:
        try:
            await self._node.write(partial(record_outcomes, results=results))
        except Exception:
            # Halving finds the outcome that broke its portion, so that the others are recorded.
            if len(results) > 1:
                await self._record(results[: len(results) // 2])
                await self._record(results[len(results) // 2 :])
                return
            claim, outcome = results[0]
            log.exception("run.not_recorded", run=claim.run_id, state=outcome.state, reason=outcome.reason)
            if not is_last_resort:
                bare = Outcome(State.UNKNOWN, f"an internal error kept its outcome ({outcome.state}) from being stored")
                await self._record([(claim, bare)], is_last_resort=True)
