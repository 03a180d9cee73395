"""Gives a run another attempt, and keeps the earlier ones."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from sqlalchemy import Text, bindparam, exists, func, insert, select, update

from orchestrator.compiler.retry_settings import RetryOn
from orchestrator.compiler.revision import Revision
from orchestrator.model.backoff import backoff
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import ActionKind, Hold, State
from orchestrator.runs.routing import Routed, route
from orchestrator.runs.run import Run
from orchestrator.runs.tables import ATTEMPT_COLUMNS, attempts, runs
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.queries import among
from orchestrator.store.transaction import Transaction

_MOST_AFTER_CRASHES = 8
_USUAL = (RetryOn.FAILED,)
_STATE = runs.c.state + " "
_COPIED = ("state", "reason", "submission_key", *ATTEMPT_COLUMNS)
_IS_ARCHIVED = exists().where(attempts.c.run_id == runs.c.id, attempts.c.number == runs.c.attempts)
_ARCHIVE = insert(attempts).from_select(
    ["run_id", "number", *_COPIED],
    select(runs.c.id, runs.c.attempts, *(runs.c[name] for name in _COPIED)).where(
        among(runs.c.id), runs.c.attempts > 0, ~_IS_ARCHIVED
    ),
)
# The owner stays, so that a late answer to the last attempt can still be recognised.
_REQUEUE = (
    update(runs)
    .where(runs.c.id == bindparam("run"))
    .values(dict.fromkeys(name for name in ATTEMPT_COLUMNS if name != "owner"))
    .values(state=State.QUEUED, cancelled_by=None, timeout_at=None, poll_at=None, poll_owner=None, outputs=None)
    .values(dismissed_by=None, is_cancel_refused=None)
)
MARK_MISSED = (
    update(runs)
    .where(among(runs.c.id))
    .values(missed_deadline_at=func.coalesce(runs.c.missed_deadline_at, runs.c.overdue_at))
)
_NOTE_REPAIR = (
    update(runs)
    .where(among(runs.c.id))
    .values(repaired_from=func.replace(func.coalesce(runs.c.repaired_from, ""), _STATE, "", type_=Text) + _STATE)
)


def submission_keys(count: int) -> Iterator[str]:
    """Version 4 UUIDs from one call to the system, at a sixth of the cost of `uuid.uuid4`."""
    for digits in os.urandom(16 * count).hex(" ", 16).split():
        yield f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def archive_attempts(tx: Transaction, chosen: Sequence[Run]) -> None:
    tx.change_among(_ARCHIVE, [run.id for run in chosen])


def note_repairs(tx: Transaction, chosen: Sequence[Run]) -> None:
    """Keeps the state in which a person has found each run, so that a report still counts what was repaired."""
    tx.change_among(_NOTE_REPAIR, [run.id for run in chosen])
    tx.change_among(
        MARK_MISSED,
        [run.id for run in chosen if run.overdue_at and run.overdue_at <= tx.now and has_missed_deadline(run)],
    )


def has_missed_deadline(run: Run) -> bool:
    """Its deadline has passed. One that has failed is not overdue, but its work was not done in time either."""
    has_ended_in_time = bool(run.ended_at and run.overdue_at and run.ended_at <= run.overdue_at)
    return not (has_ended_in_time and run.state in (State.SUCCEEDED, State.CANCELLED))


def next_attempt(
    tx: Transaction, revision: Revision, run: Run, after: State, reason: str | None = None
) -> dict[str, object]:
    """Returns the values for `requeue`. `after` is how the last attempt has ended."""
    return {
        "run": run.id,
        # While an attempt is in doubt, the server must be able to see the next one as its repeat.
        "submission_key": run.submission_key if after is State.UNKNOWN else next(submission_keys(1)),
        "in_doubt": after is State.UNKNOWN,
        "pinned_revision": None,
        "resends": 0,
        **route(tx, revision, Routed.of(run), reason),
    }


def requeue(tx: Transaction, chosen: Sequence[Run], changes: Sequence[Mapping[str, object]]) -> None:
    archive_attempts(tx, chosen)
    tx.change_each(_REQUEUE, changes)


def resend_runs(tx: Transaction, revision: Revision, chosen: Sequence[tuple[Run, str]]) -> None:
    """Repeats attempts in doubt exactly: the same revision, values and key. Each comes with why that is safe."""
    changes = []
    for run, why in chosen:
        # Its job may be running, so it keeps its place within the limits.
        again = next_attempt(tx, revision, run.but(has_permit=True), State.UNKNOWN)
        changes.append(again | {"pinned_revision": run.revision_id, "resends": run.resends + 1})
        tx.note("run.resent", logging.WARNING, run=run.id, identifier=run.identifier, reason=why)
    requeue(tx, [run for run, _ in chosen], changes)


def wait_before_retry(revision: Revision, run: Run, outcome: Outcome) -> timedelta | None:
    """Returns None unless the orchestration's policy gives this ending another attempt."""
    if outcome.state is not State.FAILED or outcome.is_final or run.in_doubt or run.was_cancelled:
        return None
    if outcome.is_undone and run.attempts < _MOST_AFTER_CRASHES:
        return timedelta(milliseconds=100)
    compiled = revision.orchestrations.get(run.identifier)
    policy = compiled.settings.retry if compiled else None
    if not policy or run.attempts >= policy.attempts or _kinds_of(run, outcome).isdisjoint(policy.on or _USUAL):
        return None
    longest = max(policy.backoff, policy.max_backoff)
    return timedelta(seconds=backoff(run.attempts, policy.backoff.total_seconds(), longest.total_seconds()))


def _kinds_of(run: Run, failure: Outcome) -> set[RetryOn]:
    """The values of `<retry on>` that cover this failure."""
    kinds = {RetryOn.TIMEOUT} if failure.is_timed_out else set()
    if failure.is_unsafe_to_repeat:
        return kinds
    is_job = run.state is State.RUNNING or run.action_kind not in (ActionKind.REMOTE, None)
    return kinds | {RetryOn.FAILED, RetryOn.JOB if is_job else RetryOn.SUBMISSION}


def retry_later(tx: Transaction, revision: Revision, failures: Sequence[tuple[Run, Outcome, timedelta]]) -> None:
    changes = []
    for run, outcome, wait in failures:
        at = tx.now + wait
        reason = f"waiting until {wall_time(at, revision.zone)} for attempt {run.attempts + 1}, after: {outcome.reason}"
        changes.append(next_attempt(tx, revision, run, State.FAILED, reason) | {"hold": Hold.DELAY, "wake_at": at})
        tx.note("run.retrying", logging.WARNING, run=run.id, identifier=run.identifier, reason=reason)
    requeue(tx, [run for run, _, _ in failures], changes)
