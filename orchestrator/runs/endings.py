"""The one place where a run ends, and where its consequences are committed with it."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from sqlalchemy import bindparam, func, update

from orchestrator.compiler.revision import Revision
from orchestrator.compiler.settings import History
from orchestrator.model.backoff import backoff
from orchestrator.model.fields import Fields, to_json
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State, Step
from orchestrator.runs.attempts import retry_later, wait_before_retry
from orchestrator.runs.cleanups import order_cleanups
from orchestrator.runs.completion_events import CompletionEvent, News, add_completion_events
from orchestrator.runs.concurrency_keys import release_keys
from orchestrator.runs.handlers import all_handlers
from orchestrator.runs.incidents import ALARMING, about_run, report
from orchestrator.runs.overlap import release_firings
from orchestrator.runs.ready import move_on
from orchestrator.runs.run import Ending, Run
from orchestrator.runs.search_index import index_values
from orchestrator.runs.successes import note_successes
from orchestrator.runs.tables import runs
from orchestrator.store.queries import among
from orchestrator.store.search_entries import JOB_ID
from orchestrator.store.transaction import Transaction

_EVIDENCE = ("status", "job_id", "request", "reply", "last_reply", "log")
_FIRST_LOOKUP_SECONDS, _LONGEST_LOOKUP_SECONDS = 1, 3600
_ONE = update(runs).where(runs.c.id == bindparam("run"))
MOVE_ON = (
    _ONE.where(runs.c.state == bindparam("was"), runs.c.attempts == bindparam("attempt"))
    .values(hold=None, wake_at=None, expires_at=None, poll_owner=None)
    .values(
        {name: func.coalesce(bindparam(f"new_{name}", type_=runs.c[name].type), runs.c[name]) for name in _EVIDENCE}
    )
)
_END = MOVE_ON.values(has_permit=None)
_WITHOUT_TEXTS = update(runs).where(among(runs.c.id)).values(request=None, reply=None, last_reply=None, log=None)
_THIN_OUT = {History.SUMMARY: _WITHOUT_TEXTS, History.MINIMAL: _WITHOUT_TEXTS.values(fields="{}", outputs=None)}


def moved_on(run: Run, outcome: Outcome) -> dict[str, object]:
    """Returns the values for `MOVE_ON`. Evidence that the outcome lacks stays as it was."""
    return {
        "run": run.id,
        "was": run.state.value,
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


def index_outcomes(tx: Transaction, reported: Iterable[tuple[Run, Outcome]]) -> None:
    index_values(tx, ((run.id, {**(outcome.outputs or {}), JOB_ID: outcome.job_id}) for run, outcome in reported))


def end_runs(tx: Transaction, revision: Revision, reported: Sequence[tuple[Run, Outcome]]) -> None:
    if not reported:
        return
    endings = [Ending(run, _as_it_counts(run, outcome)) for run, outcome in reported]
    lookups = {each.run.id: at for each in endings if (at := _first_lookup(tx, revision, each.run, each.outcome))}
    changes = [_ended(tx, revision, each, lookups.get(each.run.id)) for each in endings]
    move_on(tx, _END, [run for run, _ in reported], changes)
    order_cleanups(tx, endings)
    _follow_successes(tx, revision, [each for each in endings if each.outcome.state is State.SUCCEEDED])

    index_outcomes(tx, ((each.run, each.outcome) for each in endings))
    retries, final, incidents = [], [], []
    for ending in endings:
        run, outcome = ending.run, ending.outcome
        if wait := wait_before_retry(revision, run, outcome):
            retries.append((run, outcome, wait))
            continue
        tx.note_run(run.id, run.identifier, outcome.state, outcome.reason, outcome.job_id or run.job_id)
        if outcome.state in ALARMING and not _is_the_same_doubt(run, outcome):
            incidents.append(about_run(run, outcome.state, outcome.reason))
        if not (ending.is_continued or run.id in lookups):
            final.append(ending)
    retry_later(tx, revision, retries)
    report(tx, incidents)
    for handlers in all_handlers():
        handlers.runs_ended(tx, final)

    add_completion_events(tx, [_event_of(each) for each in endings if each.run.tree])
    release_keys(tx, revision, [each.run for each in endings if each.run.concurrency_key])
    if timers := {each.run.timer for each in endings if each.run.timer}:
        release_firings(tx, timers)


def note_progress(tx: Transaction, revision: Revision, run: Run) -> None:
    """Tells the trees of a run that its rejected Request is settled. They have counted that as a failure."""
    if run.root_id:
        for handlers in all_handlers():
            handlers.trees_progressed(tx, revision, [run])
        add_completion_events(tx, [CompletionEvent(run.root_id, bool(run.workflow_id))])


def _event_of(ending: Ending) -> CompletionEvent:
    run, has_succeeded = ending.run, ending.outcome.state is State.SUCCEEDED
    assert run.root_id
    # Only the root's own steps give a tree its outputs, and a `<before>` gives them to its action alone.
    outputs = (
        (ending.outcome.outputs or {}) if has_succeeded and not run.depth and run.step is not Step.BEFORE else None
    )
    return CompletionEvent(run.root_id, bool(run.workflow_id), outputs, News.SUCCEEDED if _is_whole(ending) else None)


def _is_whole(ending: Ending) -> bool:
    """Whether this one success is all of a tree."""
    is_last = ending.outcome.state is State.SUCCEEDED and not (ending.is_continued or ending.has_children)
    return is_last and ending.run.id == ending.run.root_id


def _ended(tx: Transaction, revision: Revision, ending: Ending, lookup_at: datetime | None) -> dict[str, object]:
    values = moved_on(ending.run, ending.outcome)
    values["ended_at"], values["poll_at"], values["outputs"] = tx.now, lookup_at, _as_json(ending.outcome.outputs)
    values["timeout_at"] = _may_run_until(revision, ending.run) if ending.outcome.state is State.UNKNOWN else None
    return values


def _as_json(outputs: Fields | None) -> str | None:
    return to_json(outputs).decode() if outputs else None


def _follow_successes(tx: Transaction, revision: Revision, successes: Sequence[Ending]) -> None:
    stored = [each.outcome for each in successes]
    for handlers in all_handlers():
        handlers.follow_successes(tx, revision, successes)
    amended = [each for each, outcome in zip(successes, stored, strict=True) if each.outcome is not outcome]
    changes = [
        {"run": each.run.id, "reason": each.outcome.reason, "outputs": _as_json(each.outcome.outputs)}
        for each in amended
    ]
    tx.change_each(_ONE, changes)
    succeeded = [each.run for each in successes]
    if in_trees := [each.run for each in successes if each.run.tree and not _is_whole(each)]:
        for handlers in all_handlers():
            handlers.trees_progressed(tx, revision, in_trees)
    _thin_out(tx, revision, succeeded)
    note_successes(tx, revision, succeeded)


def _thin_out(tx: Transaction, revision: Revision, succeeded: Sequence[Run]) -> None:
    by_level: dict[History, list[int]] = {}
    for run in succeeded:
        compiled = revision.orchestrations.get(run.identifier)
        if compiled and compiled.settings.history is not History.FULL:
            by_level.setdefault(compiled.settings.history, []).append(run.id)
    for level, run_ids in by_level.items():
        tx.change_among(_THIN_OUT[level], run_ids)


def _as_it_counts(run: Run, outcome: Outcome) -> Outcome:
    if run.cancelled_by and run.step is Step.BEFORE and run.state is State.SENDING and outcome.state is State.SUCCEEDED:
        return outcome.but(state=State.CANCELLED, reason=f"cancelled by {run.cancelled_by} before its action")
    # A resend that fails by itself, or is never sent, says nothing about the attempt that it repeats.
    if run.pinned_revision and run.state is State.SENDING and outcome.state is State.FAILED:
        what = "the resend failed"
    elif run.in_doubt and run.state is not State.UNKNOWN and outcome.state in (State.CANCELLED, State.SKIPPED):
        what = f"the resend was {outcome.state}"
    else:
        return outcome
    reason = f"{what} ({outcome.reason}). An earlier attempt got no clear reply, so the job may still have run"
    return outcome.but(state=State.UNKNOWN, reason=reason, is_final=True)


def _is_the_same_doubt(run: Run, outcome: Outcome) -> bool:
    """A lookup or a resend that settles nothing is no new incident."""
    return outcome.state is State.UNKNOWN and bool(run.state is State.UNKNOWN or (run.in_doubt and run.resends))


def _first_lookup(tx: Transaction, revision: Revision, run: Run, outcome: Outcome) -> datetime | None:
    """When the tracker should try to settle an `unknown` ending, if a lookup or a resend may do that."""
    if outcome.state is not State.UNKNOWN or run.state is not State.SENDING or outcome.is_final or outcome.job_id:
        return None
    action = revision.action(run.identifier, run.step)
    # If the attempt began under another revision, only the tracker knows its action.
    if run.revision_id == tx.revision_id and not (action and action.can_settle_doubt):
        return None
    return tx.now + timedelta(seconds=backoff(run.resends + 1, _FIRST_LOOKUP_SECONDS, _LONGEST_LOOKUP_SECONDS))


def _may_run_until(revision: Revision, run: Run) -> datetime | None:
    """Returns the instant until which the job of an `unknown` run counts as running."""
    action = revision.action(run.identifier, run.step)
    if run.state is State.SENDING and action and run.started_at and run.timeout_at:
        return max(run.timeout_at, run.started_at + action.longest_run)
    return run.timeout_at
