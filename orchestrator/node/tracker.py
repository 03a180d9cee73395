"""Follows jobs to their end, cancels them, and settles doubt: each under the revision that its attempt began with."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import structlog

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.actions.protocol import Action, Tools
from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import EndpointFault, Outcome
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import ActionKind, Job, Poll, State
from orchestrator.node.circuit_breakers import CircuitBreakers
from orchestrator.node.heartbeat import Lease
from orchestrator.node.node import Node
from orchestrator.node.poll_slots import PollSlots, PollTarget
from orchestrator.node.task_group import TaskGroup, log_internal_error
from orchestrator.runs.pauses import RESTORED, pause_covering
from orchestrator.runs.polls import groups_with_polls, record_polls, take_polls
from orchestrator.store.transaction import Topic, Transaction

RESEND_LIMIT = 8
_REVIEW_SECONDS = 1.0
_USUAL_CONCURRENCY = 16
# Each poll is a moment on the event loop and on the writer, so that this many keep no timer waiting.
_MOST_AT_ONCE = 64
_AGAIN_SECONDS = 5.0
_LONGEST_WAIT_SECONDS = 15.0
_AFTER_REFUSAL_SECONDS = 10.0

log = structlog.get_logger()


class Tracker:
    def __init__(self, node: Node, lease: Lease, tools: Tools, files: int) -> None:
        self.tasks: TaskGroup[Poll] = TaskGroup(node, record_polls)
        self.breakers = CircuitBreakers(node, tools, "polling")
        self.is_draining = False
        self._node = node
        self._lease = lease
        self._tools = tools
        # The writer's thread counts the one and the loop the other, so neither needs a lock.
        self._begun: Counter[str] = Counter()
        self._placed: Counter[str] = Counter()
        """The polls whose orchestration, and so whose server, has been found."""
        self._slots = PollSlots(node, files)
        self._is_idle = False
        """While nothing is tracked, only the sweep looks. One follows soon after a job has started."""
        node.close_each_commit_with(self._take)

    async def run(self) -> None:
        while True:
            if self._node.report.polling:
                self.breakers.review(await self._node.look(lambda _, revision: revision))
                self.breakers.forget_unused()
            self._slots.report()
            await asyncio.sleep(_REVIEW_SECONDS)

    def _take(self, tx: Transaction, revision: Revision) -> None:
        """Polls are taken even while their endpoint backs off: they may be for another server, or be a last poll."""

        def room_in(name: str) -> int:
            if RESTORED in tx.pauses or pause_covering(tx, f"endpoint {name}"):
                return 0
            server = revision.endpoints.get(name)
            group = server.group if server else ConcurrencyGroup(name, _USUAL_CONCURRENCY, timedelta())
            busy = self._begun[name] - self._placed[name] + self._slots.taken[name, server.origin if server else ""]
            return min(self.breakers.usual_limit(group), _MOST_AT_ONCE) - busy

        if self.is_draining or not self._lease.is_held or (self._is_idle and Topic.POLLS not in tx.topics):
            return
        groups = groups_with_polls(tx)
        self._is_idle = not groups and not self.tasks.is_busy
        if polls := take_polls(tx, self._node.id, groups, room_in):
            tx.on_commit.append(partial(self._begun.update, [poll.group for poll in polls]))
            tx.after_commit.append(partial(self._launch, revision, tx.revision_id, polls))

    def _launch(self, revision: Revision, revision_id: int | None, polls: Sequence[Poll]) -> None:
        self._tools.follow(revision.secrets, revision.endpoints)
        for poll in polls:
            self.breakers.note_sent(poll.group)
            self.tasks.start(self._perform(poll, revision, revision_id))

    async def _perform(self, poll: Poll, revision: Revision, revision_id: int | None) -> None:
        try:
            try:
                compiled = await self._node.revision_cache.orchestration_of(poll.claim, revision_id, revision)
            finally:
                self._placed[poll.group] += 1
            action = compiled.steps[poll.claim.step]
            outcome = self._put_off(poll, action) or await self._ask(poll, action)
            outcome = compiled.with_what_follows(poll.claim.step, outcome)
        except Refusal as refusal:
            outcome = Outcome(State.UNKNOWN, f"its revision no longer loads, so the job cannot be followed: {refusal}")
        except Exception as error:
            reason = log_internal_error(poll.claim.run_id, error)
            outcome = _past_its_timeout(poll, Outcome(poll.state, reason, again_in=_AGAIN_SECONDS))
        self.tasks.report(poll, outcome)

    def _put_off(self, poll: Poll, action: Action) -> Outcome | None:
        """Why the poll must wait, or None. A last poll waits only for a free slot, or for a server that says so."""
        if action.group.kind is not ActionKind.REMOTE:
            return None
        breaker = self.breakers.breaker_of(self.breakers.key_of(action.server)) if action.server else None
        now = self._node.clock.monotonic()
        is_last_poll, target = poll.is_overdue and poll.state is State.RUNNING, _target_of(poll, action)
        if (
            breaker
            and (breaker.is_told_to_wait or not is_last_poll)
            and (breaker.is_open(now) or self._slots.taken[target])
        ):
            wait = min(max(breaker.half_open_at - now, _REVIEW_SECONDS), _LONGEST_WAIT_SECONDS)
            reason = breaker.reason if poll.state is State.RUNNING else ""
            return Outcome(poll.state, reason, again_in=wait)
        limit = min(action.group.concurrency, _MOST_AT_ONCE)
        has_room = self._slots.has_room(target, limit, None if poll.cancelled_by else poll.claim.identifier)
        return None if has_room else Outcome(poll.state, "", again_in=_REVIEW_SECONDS)

    async def _ask(self, poll: Poll, action: Action) -> Outcome:
        job = poll.claim.job(lambda: True, poll.job_id)
        with self._slots.slot(_target_of(poll, action), poll.claim.identifier):
            outcome = await (self._follow if poll.state is State.RUNNING else self._settle)(poll, action, job)
        return _past_its_timeout(poll, outcome)

    async def _follow(self, poll: Poll, action: Action, job: Job) -> Outcome:
        by = poll.cancelled_by
        # The job may have ended by itself, which then stands, whatever was asked.
        polled = self._learn(poll, action, await action.poll(job, self._tools))
        if not by or polled.state is not State.RUNNING:
            return polled
        if not action.can_cancel:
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
            log.warning("run.not_cancelled", run=poll.claim.run_id, reason=answer.reason)
        note = f"{by} asked to cancel it, but {answer.reason}" if is_refused else None
        return answer.but(state=State.RUNNING, again_in=again_in, is_final=is_refused, log=note)

    async def _settle(self, poll: Poll, action: Action, job: Job) -> Outcome:
        was_accepted = action.was_accepted(poll.status)
        may_resend = not was_accepted and not poll.cancelled_by and poll.resends < RESEND_LIMIT
        # Without the key, a lookup could find the job of an earlier attempt.
        is_first = poll.claim.attempt - poll.resends == 1
        if not (lookup := action.lookup_policy) or not (is_first or lookup.uses_submission_key):
            if action.is_idempotent and may_resend:
                return Outcome(State.QUEUED, "the action is idempotent")
            return Outcome(State.UNKNOWN, poll.reason, is_final=True)
        found = self._learn(poll, action, await action.look_up(job, self._tools))
        if found.job_id:
            return found
        if action.is_idempotent and may_resend:
            return found.but(state=State.QUEUED, reason="the action is idempotent")
        doubt = poll.reason.partition(" | ")[0]
        if found.state is State.UNKNOWN:
            again_in = min(max(poll.in_doubt_for.total_seconds() / 2, 1), 60)
            return found.but(
                reason=f"{doubt} | {found.reason}",
                again_in=again_in if poll.in_doubt_for < lookup.timeout else None,
            )
        if (left := (lookup.settle - poll.in_doubt_for).total_seconds()) > 0:
            reason = f"{doubt} | a lookup has not found it yet"
            return found.but(state=State.UNKNOWN, reason=reason, again_in=min(left, _AGAIN_SECONDS))
        if poll.cancelled_by and not was_accepted:
            return found.but(state=State.CANCELLED, reason=f"cancelled by {poll.cancelled_by}; {found.reason}")
        return found if may_resend else found.but(state=State.UNKNOWN, reason=f"{doubt} | a lookup does not find it")

    def _learn(self, poll: Poll, action: Action, outcome: Outcome) -> Outcome:
        self._slots.learn(_target_of(poll, action), poll.claim.identifier, outcome)
        if outcome.fault is EndpointFault.SILENT:
            # One lost answer says nothing against a server's other jobs, so only a refusal makes it back off.
            outcome = outcome.but(fault=None)
        # A follow-up on another server is still held back with the group of its run.
        if action.server:
            self.breakers.learn(action.server, "", outcome, is_answered=outcome.last_reply is not None)
        if outcome.fault is EndpointFault.UNAUTHORISED and outcome.again_in:
            # The next trial goes to another run, in case it is only this job that the server will not show.
            return outcome.but(again_in=max(outcome.again_in, _AFTER_REFUSAL_SECONDS))
        return outcome


def _target_of(poll: Poll, action: Action) -> PollTarget:
    return poll.group, action.server.origin if action.server else ""


def _past_its_timeout(poll: Poll, outcome: Outcome) -> Outcome:
    if not (outcome.state is State.RUNNING is poll.state and poll.is_overdue):
        return outcome
    reason = f"tracking passed its timeout; the job may still be running ({outcome.reason})"
    return outcome.but(state=State.UNKNOWN, reason=reason, again_in=None)
