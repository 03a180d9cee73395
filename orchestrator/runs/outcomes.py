"""Records what became of attempts. A node can settle only the attempt that it made."""

import logging
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import bindparam, func, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Claim, Hold, Origin, State
from orchestrator.runs.endings import MOVE_ON, end_runs, index_outcomes, moved_on
from orchestrator.runs.firing_policies import keep_latest
from orchestrator.runs.ready import move_on, prefetch_for_claim
from orchestrator.runs.records import prefetch_runs, runs_by_id
from orchestrator.runs.routing import Routed, route
from orchestrator.runs.run import Run
from orchestrator.runs.search_index import index_values
from orchestrator.runs.tables import attempts, runs
from orchestrator.store.search_entries import JOB_ID
from orchestrator.store.transaction import Transaction

_GIVE_BACK = (
    update(runs)
    .where(runs.c.id == bindparam("run"))
    .values(state=State.QUEUED, attempts=runs.c.attempts - 1)
    .values(account=None, owner=None, started_at=None, ended_at=None, timeout_at=None, poll_at=None, poll_owner=None)
)
_LAST_ATTEMPT = (attempts.c.run_id == runs.c.id, attempts.c.number == runs.c.attempts)
_FIELDS_SENT = select(attempts.c.fields).where(*_LAST_ATTEMPT)
_TAKE_BACK = (
    update(runs)
    .where(runs.c.id == bindparam("run"))
    .values(
        {
            name: select(attempts.c[name]).where(*_LAST_ATTEMPT).scalar_subquery()
            for name in ("revision_id", "started_at")
        }
    )
    .values(group=func.coalesce(runs.c.group, ""), fields=func.coalesce(_FIELDS_SENT.scalar_subquery(), runs.c.fields))
)
_WAS_CORRECTED = select(runs.c.id).where(runs.c.id == bindparam("run"), _FIELDS_SENT.scalar_subquery().is_not(None))
_SETTLE_ARCHIVED = update(attempts).where(
    attempts.c.run_id == bindparam("run"),
    attempts.c.number == bindparam("attempt"),
    attempts.c.owner == bindparam("node"),
    attempts.c.submission_key == bindparam("key"),
)


def record_outcomes(tx: Transaction, revision: Revision, results: Sequence[tuple[Claim, Outcome]]) -> None:
    claims = [claim for claim, _ in results]
    prefetch_for_outcomes(tx, revision, claims)
    stored = {run.id: run for run in runs_by_id(tx, _run_ids(claims))}
    ended: list[tuple[Run, Outcome]] = []
    running: list[tuple[Run, Outcome]] = []
    unstarted = []
    for claim, outcome in results:
        run = stored.get(claim.run_id)
        if run is None or not _is_its_attempt(run, claim):
            _settle_archived(tx, claim, outcome)
        elif run.state not in (State.SENDING, State.UNKNOWN):
            _settle_archived(tx, claim, outcome)
            if run.state == State.QUEUED and outcome.state in (State.SUCCEEDED, State.RUNNING):
                # It is about to be repeated, but the first attempt turns out to have worked.
                if tx.first(_WAS_CORRECTED, run=run.id):
                    outcome = outcome.but(reason=f"{outcome.reason}; this late answer kept the corrected fields unsent")
                tx.change(_TAKE_BACK, run=run.id)
                (running if outcome.state is State.RUNNING else ended).append((run, outcome))
        elif outcome.state is State.RUNNING:
            running.append((run, outcome))
        elif outcome.state is not State.QUEUED:
            ended.append((run, outcome))
        elif run.cancelled_by:
            ended.append((run, Outcome(State.CANCELLED, f"cancelled by {run.cancelled_by} before it started")))
        else:
            unstarted.append((run, outcome))
    start_tracking(tx, running)
    end_runs(tx, revision, ended)
    if unstarted:
        _give_back(tx, revision, unstarted)


def prefetch_for_outcomes(tx: Transaction, revision: Revision, claims: Sequence[Claim]) -> None:
    """Asks for all that recording these outcomes, and claiming the runs that follow, usually reads."""
    freed: Counter[str] = Counter()
    for (identifier, step), count in Counter([(claim.identifier, claim.step) for claim in claims]).items():
        if queue := revision.ready_queue(identifier, step):
            freed[queue.name] += count
    prefetch_runs(tx, _run_ids(claims))
    prefetch_for_claim(tx, freed)


def _run_ids(claims: Sequence[Claim]) -> list[int]:
    return sorted([claim.run_id for claim in claims])


def _is_its_attempt(run: Run, claim: Claim) -> bool:
    """A store that has gone back may give a run's number out again, but never its key. A retry changes the key."""
    is_same_run = run.submission_key == claim.submission_key or run.state == State.QUEUED
    return is_same_run and (run.attempts, run.owner) == (claim.attempt, claim.owner)


def start_tracking(tx: Transaction, started: Sequence[tuple[Run, Outcome]]) -> None:
    changes = []
    for run, outcome in started:
        assert outcome.track_for
        first_poll = tx.now + timedelta(seconds=0 if run.cancelled_by else outcome.again_in or 0)
        times = {"poll_at": first_poll, "timeout_at": tx.now + outcome.track_for, "ended_at": None}
        changes.append(moved_on(run, outcome) | times | {"in_doubt": None, "pinned_revision": None})
        tx.note_run(run.id, run.identifier, outcome.state, outcome.reason, outcome.job_id)
    move_on(tx, MOVE_ON, [run for run, _ in started], changes)
    index_outcomes(tx, started)


def _give_back(tx: Transaction, revision: Revision, unstarted: Sequence[tuple[Run, Outcome]]) -> None:
    """A try that started nothing is not an attempt."""
    changes = []
    for run, outcome in unstarted:
        delay, reason = outcome.again_in, f"not started yet: {outcome.reason}"
        changes.append(
            {
                "run": run.id,
                "status": outcome.status,
                "request": outcome.request,
                "reply": outcome.reply,
                "hold": Hold.DELAY if delay else None,
                "wake_at": tx.now + timedelta(seconds=delay) if delay else None,
                **route(tx, revision, Routed.of(run), reason),
            }
        )
    tx.change_each(_GIVE_BACK, changes)
    keep_latest(tx, revision, {run.timer for run, _ in unstarted if run.timer and run.origin is Origin.TIMED})


def _settle_archived(tx: Transaction, claim: Claim, outcome: Outcome) -> None:
    state = State.SKIPPED if outcome.state is State.QUEUED else outcome.state
    evidence = {name: getattr(outcome, name) for name in ("status", "job_id", "request", "reply", "log")}
    which = {"run": claim.run_id, "attempt": claim.attempt, "node": claim.owner, "key": claim.submission_key}
    tx.change(
        _SETTLE_ARCHIVED, **which, **evidence, state=state, reason=f"late answer: {outcome.reason}", ended_at=tx.now
    )
    index_values(tx, [(claim.run_id, {JOB_ID: outcome.job_id})])
    tx.note(
        "run.late_answer", logging.WARNING, run=claim.run_id, attempt=claim.attempt, state=state, reason=outcome.reason
    )
