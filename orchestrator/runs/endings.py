"""The one place where a run ends, and where its consequences are committed with it."""

from collections import namedtuple
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import cast

from sqlalchemy import bindparam, func, update

from orchestrator.compiler.revision import Revision
from orchestrator.compiler.settings import History
from orchestrator.messaging.children import start_children
from orchestrator.messaging.results import send_results
from orchestrator.model.fields import to_json
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State, Step
from orchestrator.runs.attempts import retry_later, wait_before_retry
from orchestrator.runs.cleanups import order_cleanups
from orchestrator.runs.completion_events import stir
from orchestrator.runs.incidents import ALARMING, about_run, report
from orchestrator.runs.overlap import release_firings
from orchestrator.runs.successes import note_successes
from orchestrator.store.queries import among
from orchestrator.store.records import RUNS
from orchestrator.store.tables import runs
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.exits import hand_on, with_the_actions_outputs

_EVIDENCE = ("status", "job_id", "request", "reply", "last_reply", "log")
_FIRST_LOOK = timedelta(seconds=1)

# The rules read many of its values, which a named tuple gives ten times as fast as a row.
_Standing = namedtuple("_Standing", RUNS.selected_columns.keys())  # type: ignore[misc]
_BY_ID = RUNS.where(among(runs.c.id))
MOVE_ON = (
    update(runs)
    .where(runs.c.id == bindparam("run"), runs.c.state == bindparam("was"), runs.c.attempts == bindparam("attempt"))
    .values(hold=None, wake_at=None, expires_at=None, poll_owner=None)
    .values(
        {name: func.coalesce(bindparam(f"new_{name}", type_=runs.c[name].type), runs.c[name]) for name in _EVIDENCE}
    )
)
_WITHOUT_TEXTS = update(runs).where(among(runs.c.id)).values(request=None, reply=None, last_reply=None, log=None)
_THIN_OUT = {History.SUMMARY: _WITHOUT_TEXTS, History.MINIMAL: _WITHOUT_TEXTS.values(fields="{}", outputs=None)}


def runs_by_id(tx: Transaction, run_ids: Collection[int]) -> list[Row]:
    return cast(list[Row], list(map(_Standing._make, tx.rows_among(_BY_ID, run_ids))))


def moved_on(run: Row, outcome: Outcome) -> dict[str, object]:
    """The values for `MOVE_ON`. Evidence that the outcome lacks stays as it was."""
    return {
        "run": run.id,
        "was": run.state,
        "attempt": run.attempts,
        "state": outcome.state.value,
        "reason": outcome.reason,
        "new_status": outcome.status,
        "new_job_id": outcome.job_id,
        "new_request": outcome.request,
        "new_reply": outcome.reply,
        "new_last_reply": outcome.last_reply,
        "new_log": outcome.log,
    }


def end_runs(tx: Transaction, revision: Revision, reported: Sequence[tuple[Row, Outcome]]) -> None:
    endings = [(run, _as_it_counts(run, outcome)) for run, outcome in reported]
    changes, retries, final, stirring, troubles = [], [], [], [], []
    for run, outcome in endings:
        is_handed_on = False
        if outcome.state is State.SUCCEEDED:
            outcome, is_handed_on = _start_what_follows(tx, revision, run, outcome)
        if run.tree:
            stirring.append((run.tree, None if run.depth else outcome.outputs))
        look_at = tx.now + _FIRST_LOOK * 2**run.resends if _may_settle_itself(tx, revision, run, outcome) else None
        changes.append(
            moved_on(run, outcome)
            | {
                "ended_at": tx.now,
                "timeout_at": _under_way_until(revision, run) if outcome.state is State.UNKNOWN else None,
                "poll_at": look_at,
                "outputs": to_json(outcome.outputs).decode() if outcome.outputs else None,
            }
        )
        if wait := wait_before_retry(revision, run, outcome):
            retries.append((run, outcome, wait))
            continue
        tx.note_run(run.id, run.identifier, outcome.state, outcome.reason, outcome.job_id or run.job_id)
        if outcome.state in ALARMING and not _is_the_same_doubt(run, outcome):
            troubles.append(about_run(run, outcome.state, outcome.reason))
        if run.reply_to and not look_at and not is_handed_on:
            final.append((run, outcome))
    tx.change_each(MOVE_ON, changes)
    order_cleanups(tx, endings)
    succeeded = [run for run, outcome in endings if outcome.state is State.SUCCEEDED]
    _thin_out(tx, revision, succeeded)
    note_successes(tx, revision, succeeded)
    report(tx, troubles)
    retry_later(tx, revision, retries)
    send_results(tx, final)
    stir(tx, stirring)
    if timers := {run.timer for run, _ in endings if run.timer}:
        release_firings(tx, timers)


def _start_what_follows(tx: Transaction, revision: Revision, run: Row, success: Outcome) -> tuple[Outcome, bool]:
    """Returns what to record, and whether a further step of its orchestration takes over."""
    if run.step == Step.AFTER:
        success = with_the_actions_outputs(tx, run, success)
    is_handed_on = hand_on(tx, revision, run, success)
    remark = start_children(tx, revision, run, success.but(followers=()) if is_handed_on else success)
    return success.but(reason=success.reason + remark) if remark else success, is_handed_on


def _thin_out(tx: Transaction, revision: Revision, succeeded: Sequence[Row]) -> None:
    by_level: dict[History, list[int]] = {}
    for run in succeeded:
        compiled = revision.orchestrations.get(run.identifier)
        if compiled and compiled.settings.history is not History.FULL:
            by_level.setdefault(compiled.settings.history, []).append(run.id)
    for level, run_ids in by_level.items():
        tx.change_among(_THIN_OUT[level], run_ids)


def _as_it_counts(run: Row, outcome: Outcome) -> Outcome:
    if run.cancelled_by and run.step == Step.BEFORE and run.state == State.SENDING and outcome.state is State.SUCCEEDED:
        return outcome.but(state=State.CANCELLED, reason=f"cancelled by {run.cancelled_by} before its action")
    # A repeat that fails by itself, or never goes, says nothing about the attempt that it repeats.
    is_failed_resend = run.state == State.SENDING and run.pinned_revision and outcome.state is State.FAILED
    is_unsent = run.in_doubt and run.state != State.UNKNOWN and outcome.state in (State.CANCELLED, State.SKIPPED)
    if not (is_failed_resend or is_unsent):
        return outcome
    reason = f"an earlier attempt may have started the job, and its repeat ended so: {outcome.reason}"
    return outcome.but(state=State.UNKNOWN, reason=reason, is_final=True)


def _is_the_same_doubt(run: Row, outcome: Outcome) -> bool:
    """A lookup or a repeat that settles nothing is no news."""
    return outcome.state is State.UNKNOWN and bool(run.state == State.UNKNOWN or (run.in_doubt and run.resends))


def _may_settle_itself(tx: Transaction, revision: Revision, run: Row, outcome: Outcome) -> bool:
    if outcome.state is not State.UNKNOWN or run.state != State.SENDING or outcome.is_final or outcome.job_id:
        return False
    if run.revision_id != tx.revision_id:
        return True  # The tracker has the older revision, and will see.
    action = revision.action(run.identifier, Step(run.step))
    return bool(action and action.can_settle_doubt)


def _under_way_until(revision: Revision, run: Row) -> datetime | None:
    action = revision.action(run.identifier, Step(run.step))
    if run.state == State.SENDING and action:
        until: datetime = max(run.timeout_at, run.started_at + action.longest_run)
        return until
    deadline: datetime | None = run.timeout_at
    return deadline
