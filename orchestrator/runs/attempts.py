"""Gives a run another attempt, and keeps the earlier ones."""

import logging
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import bindparam, exists, insert, select, update

from orchestrator.compiler.retry_settings import RetryOn
from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import WORKER_GROUPS, Hold, State, Step
from orchestrator.runs.enqueue import new_submission_key
from orchestrator.runs.incidents import is_an_alert
from orchestrator.runs.routing import route
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.queries import among
from orchestrator.store.tables import ATTEMPT_COLUMNS, attempts, runs
from orchestrator.store.transaction import Row, Transaction

_MOST_AFTER_CRASHES = 8
_USUAL = (RetryOn.FAILED,)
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


def archive_attempts(tx: Transaction, chosen: Sequence[Row]) -> None:
    tx.change_among(_ARCHIVE, [run.id for run in chosen])


def retry_runs(tx: Transaction, revision: Revision, chosen: Sequence[Row], by: str) -> None:
    archive_attempts(tx, chosen)
    changes = []
    for run in chosen:
        deadline = revision.deadlines.get(run.identifier)
        afresh = {"retried_by": by, "overdue_at": deadline and tx.now + deadline, "overdue_since": None}
        changes.append(_again(tx, revision, run, State(run.state)) | afresh)
    tx.change_each(_REQUEUE, changes)


def resend_runs(tx: Transaction, revision: Revision, chosen: Sequence[tuple[Row, str]]) -> None:
    """Repeats attempts in doubt exactly: the same revision, values and key. Each comes with why that is safe."""
    archive_attempts(tx, [run for run, _ in chosen])
    changes = []
    for run, why in chosen:
        changes.append(
            _again(tx, revision, run, State.UNKNOWN) | {"pinned_revision": run.revision_id, "resends": run.resends + 1}
        )
        tx.note("run.resent", logging.WARNING, run=run.id, identifier=run.identifier, reason=why)
    tx.change_each(_REQUEUE, changes)


def wait_before_retry(revision: Revision, run: Row, outcome: Outcome) -> timedelta | None:
    """None unless the orchestration's policy gives this ending another attempt."""
    if run.cancelled_by or run.is_cancel_refused:
        return None  # However it has ended, a person wanted it stopped.
    if outcome.state is not State.FAILED or outcome.is_final or run.in_doubt:
        return None
    if outcome.is_undone and run.attempts < _MOST_AFTER_CRASHES:
        return timedelta(milliseconds=100)
    compiled = revision.orchestrations.get(run.identifier)
    policy = compiled.settings.retry if compiled else None
    if not policy or run.attempts >= policy.attempts or _kinds_of(run, outcome).isdisjoint(policy.on or _USUAL):
        return None
    seconds = policy.backoff.total_seconds() * 2 ** min(run.attempts - 1, 40)
    return timedelta(seconds=min(seconds, max(policy.backoff, policy.max_backoff).total_seconds()))


def _kinds_of(run: Row, failure: Outcome) -> set[RetryOn]:
    """The values of `<retry on>` that cover this failure."""
    kinds = {RetryOn.TIMEOUT} if failure.is_timed_out else set()
    if failure.is_unsafe_to_repeat:
        return kinds
    is_job = run.state == State.RUNNING or (run.group or "").startswith(WORKER_GROUPS)
    return kinds | {RetryOn.FAILED, RetryOn.JOB if is_job else RetryOn.SUBMISSION}


def retry_later(tx: Transaction, revision: Revision, failures: Sequence[tuple[Row, Outcome, timedelta]]) -> None:
    archive_attempts(tx, [run for run, _, _ in failures])
    changes = []
    for run, outcome, wait in failures:
        at = tx.now + wait
        reason = f"waiting until {wall_time(at, revision.zone)} for attempt {run.attempts + 1}, after: {outcome.reason}"
        changes.append(_again(tx, revision, run, State.FAILED, reason) | {"hold": Hold.DELAY, "wake_at": at})
        tx.note("run.retrying", logging.WARNING, run=run.id, identifier=run.identifier, reason=reason)
    tx.change_each(_REQUEUE, changes)


def _again(tx: Transaction, revision: Revision, run: Row, state: State, reason: str | None = None) -> dict[str, object]:
    return {
        "run": run.id,
        # While an attempt is in doubt, the server must be able to see the next one as its repeat.
        "submission_key": run.submission_key if state is State.UNKNOWN else new_submission_key(),
        "in_doubt": state is State.UNKNOWN,
        "pinned_revision": None,
        "resends": 0,
        **route(tx, revision, run.identifier, Step(run.step), reason, run.pool, is_alert=is_an_alert(run.context)),
    }
