"""Follows jobs to their end, cancels them, and settles doubt: each under the revision that its attempt began with."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import structlog

from orchestrator.actions.action import Action, Lane, Tools
from orchestrator.actions.http.action import HttpAction
from orchestrator.engine.crew import Crew, log_internal_error
from orchestrator.engine.gates import Gates
from orchestrator.engine.lease import Lease
from orchestrator.engine.node import Node
from orchestrator.engine.poll_slots import Place, PollSlots
from orchestrator.model.outcomes import Outcome, Trouble
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Errand, Job, State
from orchestrator.revision.revision import Revision
from orchestrator.rules.errands import lanes_with_errands, record_errands, take_errands
from orchestrator.rules.pauses import RESTORED, pause_covering
from orchestrator.store.transaction import Transaction

RESEND_LIMIT = 8
_REVIEW_SECONDS = 1.0
# While nothing is tracked, not every commit looks. The dispatcher's sweep makes one soon after a job has started.
_IDLE_SECONDS = 0.05
_USUAL_CONCURRENCY = 16
# Each errand is a moment on the event loop and on the writer, so that this many keep no timer waiting.
_MOST_AT_ONCE = 64
_AGAIN_SECONDS = 5.0
_LONGEST_WAIT_SECONDS = 15.0
_AFTER_REFUSAL_SECONDS = 10.0

log = structlog.get_logger()


class Tracker:
    def __init__(self, node: Node, lease: Lease, tools: Tools, files: int) -> None:
        self.crew: Crew[Errand] = Crew(node, record_errands)
        self.gates = Gates(node, tools, "polling")
        self.is_draining = False
        self._node = node
        self._lease = lease
        self._tools = tools
        # The writer's thread counts the one and the loop the other, so neither needs a lock.
        self._begun: Counter[str] = Counter()
        self._placed: Counter[str] = Counter()
        """The errands whose orchestration, and so whose server, has been found."""
        self._slots = PollSlots(node, files)
        self._found_none_at = float("-inf")
        node.close_each_commit_with(self._take)

    async def run(self) -> None:
        while True:
            if self._node.report.polling:
                self.gates.review(await self._node.write(lambda _, revision: revision))
                self.gates.forget_unused()
            self._slots.report()
            await asyncio.sleep(_REVIEW_SECONDS)

    def _take(self, tx: Transaction, revision: Revision) -> None:
        """Errands are taken even while their endpoint backs off: they may be for another server, or be a last poll."""

        def room_in(name: str) -> int:
            if RESTORED in tx.pauses or pause_covering(tx, f"endpoint {name}"):
                return 0
            server = revision.endpoints.get(name)
            lane = server.lane if server else Lane(name, _USUAL_CONCURRENCY, timedelta())
            busy = self._begun[name] - self._placed[name] + self._slots.taken[name, server.origin if server else ""]
            return min(self.gates.usual_limit(lane), _MOST_AT_ONCE) - busy

        now = self._node.clock.monotonic()
        if self.is_draining or not self._lease.is_held or now - self._found_none_at < _IDLE_SECONDS:
            return
        if not (lanes := lanes_with_errands(tx)) and not self.crew.is_busy:
            self._found_none_at = now
        if errands := take_errands(tx, self._node.id, lanes, room_in):
            tx.on_commit.append(partial(self._begun.update, [errand.lane for errand in errands]))
            tx.after_commit.append(partial(self._launch, revision, tx.revision_id, errands))

    def _launch(self, revision: Revision, revision_id: int | None, errands: Sequence[Errand]) -> None:
        self._tools.follow(revision.secrets, revision.endpoints)
        for errand in errands:
            self.gates.note_sent(errand.lane)
            self.crew.start(self._perform(errand, revision, revision_id))

    async def _perform(self, errand: Errand, revision: Revision, revision_id: int | None) -> None:
        try:
            try:
                compiled = await self._node.archive.orchestration_of(errand.claim, revision_id, revision)
            finally:
                self._placed[errand.lane] += 1
            action = compiled.steps[errand.claim.step]
            outcome = self._put_off(errand, action) or await self._ask(errand, action)
            outcome = outcome.but(followers=compiled.followers_of(errand.claim.step))
        except Refusal as refusal:
            outcome = Outcome(State.UNKNOWN, f"its revision no longer loads, so the job cannot be followed: {refusal}")
        except Exception as error:
            reason = log_internal_error(errand.claim.run_id, error)
            outcome = _past_its_timeout(errand, Outcome(errand.state, reason, again_in=_AGAIN_SECONDS))
        self.crew.report(errand, outcome)

    def _put_off(self, errand: Errand, action: Action) -> Outcome | None:
        """None if it is the errand's turn. A last poll waits only for a free slot, or for a server that says so."""
        if not isinstance(action, HttpAction):
            return None
        gate, now = self.gates.gate_of(self.gates.key_of(action.server)), self._node.clock.monotonic()
        is_last_poll, place = errand.is_overdue and errand.state is State.RUNNING, _place_of(errand, action)
        if gate and (gate.is_told_to_wait or not is_last_poll) and (gate.is_shut(now) or self._slots.taken[place]):
            wait = min(max(gate.opens_at - now, _REVIEW_SECONDS), _LONGEST_WAIT_SECONDS)
            reason = gate.reason if errand.state is State.RUNNING else ""
            return Outcome(errand.state, reason, again_in=wait)
        limit = min(action.lane.concurrency, _MOST_AT_ONCE)
        has_room = self._slots.has_room(place, limit, None if errand.cancelled_by else errand.claim.identifier)
        return None if has_room else Outcome(errand.state, "", again_in=_REVIEW_SECONDS)

    async def _ask(self, errand: Errand, action: Action) -> Outcome:
        job = errand.claim.job(lambda: True, errand.job_id)
        with self._slots.slot(_place_of(errand, action), errand.claim.identifier):
            outcome = await (self._follow if errand.state is State.RUNNING else self._settle)(errand, action, job)
        return _past_its_timeout(errand, outcome)

    async def _follow(self, errand: Errand, action: Action, job: Job) -> Outcome:
        assert isinstance(action, HttpAction)
        by = errand.cancelled_by
        # The job may have ended by itself, which then stands, whatever was asked.
        polled = self._learn(errand, action, await action.poll(job, self._tools))
        if not by or polled.state is not State.RUNNING:
            return polled
        if not action.cancel_call:
            return Outcome(
                State.UNKNOWN, f"{by} stopped the tracking; the job may still be running, as there is no <cancel>"
            )
        answer = await action.cancel(job, self._tools)
        if answer.state is State.CANCELLED:
            after = await action.poll(job, self._tools)
            return after if after.state is State.SUCCEEDED else answer.but(reason=f"cancelled by {by}; {answer.reason}")
        # `is_final` withdraws the request to cancel, though not the ban on retrying.
        is_refused = answer.state is State.FAILED
        again_in = polled.again_in if is_refused else min(polled.again_in or 0, _AGAIN_SECONDS)
        if is_refused:
            log.warning("run.not_cancelled", run=errand.claim.run_id, reason=answer.reason)
        note = f"{by} asked to cancel it, but {answer.reason}" if is_refused else None
        return answer.but(state=State.RUNNING, again_in=again_in, is_final=is_refused, log=note)

    async def _settle(self, errand: Errand, action: Action, job: Job) -> Outcome:
        was_accepted = isinstance(action, HttpAction) and errand.status is not None and errand.status < 300
        may_resend = not was_accepted and not errand.cancelled_by and errand.resends < RESEND_LIMIT
        # Without the key, a lookup could find the job of an earlier attempt.
        is_first = errand.claim.attempt - errand.resends == 1
        if (
            not isinstance(action, HttpAction)
            or not action.lookup
            or not (is_first or "submission_key" in action.lookup.call.meanings)
        ):
            if action.is_idempotent and may_resend:
                return Outcome(State.QUEUED, "the action is idempotent")
            return Outcome(State.UNKNOWN, errand.reason, is_final=True)
        found, lookup = self._learn(errand, action, await action.look_up(job, self._tools)), action.lookup.settings
        if found.job_id:
            return found
        if action.is_idempotent and may_resend:
            return found.but(state=State.QUEUED, reason="the action is idempotent")
        doubt = errand.reason.partition(" | ")[0]
        if found.state is State.UNKNOWN:
            again_in = min(max(errand.in_doubt_for.total_seconds() / 2, 1), 60)
            return found.but(
                reason=f"{doubt} | {found.reason}",
                again_in=again_in if errand.in_doubt_for < lookup.timeout else None,
            )
        if (left := (lookup.settle - errand.in_doubt_for).total_seconds()) > 0:
            reason = f"{doubt} | a lookup has not found it yet"
            return found.but(state=State.UNKNOWN, reason=reason, again_in=min(left, _AGAIN_SECONDS))
        if errand.cancelled_by and not was_accepted:
            return found.but(state=State.CANCELLED, reason=f"cancelled by {errand.cancelled_by}; {found.reason}")
        return found if may_resend else found.but(state=State.UNKNOWN, reason=f"{doubt} | a lookup does not find it")

    def _learn(self, errand: Errand, action: HttpAction, outcome: Outcome) -> Outcome:
        self._slots.learn(_place_of(errand, action), errand.claim.identifier, outcome)
        if outcome.trouble is Trouble.SILENT:
            # One lost answer says nothing against a server's other jobs, so only a refusal makes it back off.
            outcome = outcome.but(trouble=None)
        # A follow-up on another server is still held back with the lane of its run.
        self.gates.learn(action.server, "", outcome, is_answered=outcome.last_reply is not None)
        if outcome.trouble is Trouble.UNAUTHORISED and outcome.again_in:
            # The next trial goes to another run, in case it is only this job that the server will not show.
            return outcome.but(again_in=max(outcome.again_in, _AFTER_REFUSAL_SECONDS))
        return outcome


def _place_of(errand: Errand, action: Action) -> Place:
    return errand.lane, action.server.origin if isinstance(action, HttpAction) else ""


def _past_its_timeout(errand: Errand, outcome: Outcome) -> Outcome:
    if not (outcome.state is State.RUNNING is errand.state and errand.is_overdue):
        return outcome
    reason = f"tracking passed its timeout; the job may still be running ({outcome.reason})"
    return outcome.but(state=State.UNKNOWN, reason=reason, again_in=None)
