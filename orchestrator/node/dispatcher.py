"""Claims queued runs, performs them, and has their outcomes recorded."""

import asyncio
from functools import partial

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.actions.protocol import Tools
from orchestrator.compiler.revision import Revision
from orchestrator.model.alarms import Alarm, Incident
from orchestrator.model.outcomes import OUT_OF_TOUCH, Outcome
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import ActionKind, Claim, State, Thread
from orchestrator.node.circuit_breakers import CircuitBreakers
from orchestrator.node.cleaner import Cleaner
from orchestrator.node.heartbeat import Lease
from orchestrator.node.late_claims import LateClaims
from orchestrator.node.node import Node, wait_for
from orchestrator.node.sweep import sweep
from orchestrator.node.task_group import TaskGroup, log_internal_error
from orchestrator.runs.cancelling import runs_to_stop
from orchestrator.runs.claims import Claimed, claim_runs
from orchestrator.runs.expiry import has_work_in_hand
from orchestrator.runs.incidents import report
from orchestrator.runs.outcomes import prefetch_for_outcomes, record_outcomes
from orchestrator.runs.rates import count_later
from orchestrator.runs.slots import Allowance
from orchestrator.runs.threads import earlier_threads, note_thread
from orchestrator.store.transaction import Topic, Transaction

_SWEEP_SECONDS = 0.2
_IDLE_SECONDS = 30
_TOO_LATE = Outcome(State.QUEUED, "the store was slow, so it waits for its rate again")
_STILL_DOWN_SECONDS = 15
# A resend may go to a server that the live revision no longer has, whose breaker no claim consults.
_RESEND_WAIT_SECONDS = 2.0


class Dispatcher:
    def __init__(self, node: Node, lease: Lease, tools: Tools, files: int) -> None:
        self.tasks: TaskGroup[Claim] = TaskGroup(node, record_outcomes)
        self.breakers = CircuitBreakers(node, tools, "endpoints")
        self.cleaner = Cleaner(node, tools)
        self.is_draining = False
        self._down: set[str] = set()
        self._unreachable: dict[str, tuple[str, float]] = {}
        """For groups without a circuit breaker: why their server cannot be used, and until when that is shown."""
        self._late_claims = LateClaims()
        self._files = files
        self._short_of_files: str | None = None
        self._node = node
        self._loop = asyncio.get_running_loop()
        self._lease = lease
        self._tools = tools
        self._changed = node.listen(Topic.ANYTHING)
        self._nudged = asyncio.Event()
        self._nudge: asyncio.TimerHandle | None = None
        node.advance_features_in_each_commit()
        node.close_each_commit_with(self._claim)

    async def run(self) -> None:
        """Claims need no loop of their own: every commit ends with one, this sweep's too."""
        while True:
            revision, to_stop, is_busy = await self._node.look(self._sweep)
            for run_id, by in to_stop.items():
                self._tools.workers.cancel(run_id, by)
            self.breakers.forget_removed(revision)
            self.breakers.review(revision)
            self._report()
            await wait_for(self._nudged, _SWEEP_SECONDS)
            if not is_busy:
                await wait_for(self._changed, _IDLE_SECONDS)

    def _report(self) -> None:
        node, now = self._node, self._node.clock.monotonic()
        self._unreachable = {group: each for group, each in self._unreachable.items() if each[1] > now}
        node.tell(unreachable={group: why for group, (why, _) in self._unreachable.items()})
        lack = f"runs for {self._short_of_files} wait for a free file; raise this process's limit on open files"
        node.set_problem("open files", lack if self._short_of_files else None)

    def _sweep(self, tx: Transaction, revision: Revision) -> tuple[Revision, dict[int, str], bool]:
        sweep(tx, revision)
        tx.topics |= {Topic.PROGRESS, Topic.POLLS}
        self.cleaner.take(tx, revision)
        return revision, runs_to_stop(tx, self._node.id) if self.tasks.is_busy else {}, has_work_in_hand(tx)

    def _claim(self, tx: Transaction, revision: Revision) -> None:
        if not self.is_draining and self._lease.is_held:
            held_up: list[str] = []
            allowance_of, outages = partial(self._allowance_of, held_up), self._node.report.endpoints
            claimed = claim_runs(tx, revision, self._node.id, allowance_of, outages, self._files)
            self._short_of_files = claimed.short_of_files or min(held_up, default=None)
            if not (self._short_of_files or outages or claimed.is_out_of_workers):
                tx.unannounced.add(Topic.ANYTHING)  # It has left nothing that another node could start.
            if claimed.has_more:
                tx.on_commit.append(partial(self._node.writer.follow_up, Topic.WORKFLOWS))
            is_idle = not (self.tasks.is_busy or tx.done_sending)
            if claimed.claims and is_idle and tx.revision_id == self._node.revision_id:
                self._loop.call_soon_threadsafe(self._get_ready, revision, claimed.claims[0])
            if claimed.claims and tx.done_sending and self.tasks.expects_soon(len(claimed.claims)):
                prefetch = partial(prefetch_for_outcomes, revision=revision, claims=claimed.claims)
                tx.on_commit.append(partial(self._node.writer.begin_early, prefetch))
            if claimed.claims or claimed.again_in:
                tx.on_commit.append(partial(self._node.recent_claims.add, claimed.claims, tx))
                tx.after_commit.append(partial(self._launch, revision, tx, claimed))

    def _allowance_of(self, held_up: list[str], group: ConcurrencyGroup) -> Allowance:
        workers = self._tools.workers
        if workers.limit is None or group.kind is ActionKind.REMOTE:
            return self.breakers.allowance_of(group)
        if workers.is_full:
            held_up.append(group.name)
        return Allowance(0 if workers.is_full else min(group.concurrency, workers.limit))

    def _get_ready(self, revision: Revision, claim: Claim) -> None:
        """An idle node has no connection to the server, and can open one while the claim is synced to disk."""
        if action := revision.action(claim.identifier, claim.step):
            self._tools.follow(revision.secrets, revision.endpoints)
            action.get_ready(self._tools)

    def _launch(self, revision: Revision, tx: Transaction, claimed: Claimed) -> None:
        now = self._node.clock.now()
        self._tools.follow(revision.secrets, revision.endpoints)
        self._node.counters.count_starts(claimed.claims, now)
        late: set[int] = set()
        for group, run_ids in claimed.rated.values():
            verdict = self._late_claims.judge(group, len(run_ids), now - tx.now, now)
            late.update(run_ids[verdict.allowed :])
            if verdict.needs_recount:
                recount = partial(count_later, group=group.name, claimed_at=tx.now, sent_at=now)
                self.tasks.start(self._node.writer.write(recount))
        for claim in claimed.claims:
            if claim.run_id in late:
                self._node.recent_claims.forget(claim)
                self.tasks.report(claim, _TOO_LATE)
            else:
                self.tasks.start(self._perform(claim, revision, tx.revision_id))
        if claimed.again_in:
            if self._nudge:
                self._nudge.cancel()
            self._nudge = self._loop.call_later(claimed.again_in.total_seconds() + 0.001, self._nudged.set)

    async def _perform(self, claim: Claim, revision: Revision, revision_id: int | None) -> None:
        try:
            outcome = await self._attempt(claim, revision, revision_id)
        except Exception as error:
            reason = f"{log_internal_error(claim.run_id, error)}; the job may have started"
            outcome = Outcome(State.UNKNOWN, reason, is_final=True)
        if outcome.state is State.QUEUED:
            self._node.recent_claims.forget(claim)
            outcome = outcome.but(again_in=_RESEND_WAIT_SECONDS) if claim.pinned_revision else outcome
        self.tasks.report(claim, outcome)
        if self._down or self._unreachable or outcome.fault or outcome.retry_after:
            await self._note_outage(claim, outcome, revision)

    async def _note_outage(self, claim: Claim, outcome: Outcome, revision: Revision) -> None:
        """Once for each outage. An alert that cannot be delivered is no news to deliver."""
        action = revision.action(claim.identifier, claim.step)
        name = action.group.name if action else ""
        if not (outcome.fault or outcome.retry_after):
            if outcome.state is not State.QUEUED:
                self._down.discard(name)
                self._unreachable.pop(name, None)
            return
        if action and not action.server:
            until = self._node.clock.monotonic() + (outcome.retry_after or 0) + _STILL_DOWN_SECONDS
            self._unreachable[name] = outcome.reason, until
        if name not in self._down and not claim.is_alert:
            self._down.add(name)
            incident = Incident(Alarm.ENDPOINT_DOWN, name, outcome.reason)
            await self._node.writer.write(partial(report, found=[incident]))

    async def _note(self, claim: Claim, thread: Thread) -> bool:
        return await self._node.writer.write(partial(note_thread, claim=claim, thread=thread))

    async def _attempt(self, claim: Claim, revision: Revision, revision_id: int | None) -> Outcome:
        try:
            compiled = await self._node.revision_cache.orchestration_of(claim, revision_id, revision)
        except Refusal as refusal:
            return Outcome(State.FAILED, f"its revision no longer loads: {refusal}", is_final=True)
        action = compiled.steps[claim.step]
        may_send = partial(self._lease.is_held_by, claim.owner)
        if not may_send():
            return OUT_OF_TOUCH
        if action.server and (reason := self.breakers.admit(action.server, claim.identifier)):
            return Outcome(State.QUEUED, reason)
        job = claim.job(may_send)
        if action.group.kind is ActionKind.TRANSACTION:
            done = {} if claim.attempt == 1 else await self._node.writer.look(partial(earlier_threads, claim=claim))
            if done is None:
                return Outcome(State.QUEUED, "its last attempt has yet to be cleaned up", again_in=1)
            job = job.but(done=done, note=partial(self._note, claim))
        outcome = await action.submit(job, self._tools)
        if action.server:
            self.breakers.learn(action.server, claim.identifier, outcome, is_answered=outcome.status is not None)
        return compiled.with_what_follows(claim.step, outcome)
