"""Makes `unknown` the runs that may have gone further than a restored store knows."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import bindparam, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.messages import Firing, Message
from orchestrator.model.runs import WAITING_STEPS, ActionKind, Claim, Origin, State
from orchestrator.runs.attempts import archive_attempts
from orchestrator.runs.concurrency_keys import release_all_keys
from orchestrator.runs.enqueue import record_unstarted
from orchestrator.runs.idempotency import INSERT_KEY, find_keys, firing_key, forget_keys, message_key
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.orphans import NO_ORPHANS
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.tables import runs
from orchestrator.store.queries import among
from orchestrator.store.transaction import Transaction

_NOT_WAITING = {
    "hold": None,
    "wake_at": None,
    "expires_at": None,
    "poll_at": None,
    "poll_owner": None,
    "has_permit": None,
}
_IN_DOUBT = update(runs).where(runs.c.id == bindparam("run"))


def doubt_running_runs(tx: Transaction) -> None:
    # Were they followed to their ends again, their children would start again.
    reason = "it was running at the point to which the store went back, so it may have ended and started its children"
    doubt = {"state": State.UNKNOWN, "reason": reason, "ended_at": tx.now, "poll_at": None, "poll_owner": None}
    is_open = runs.c.state.in_([State.SENDING, State.RUNNING]) | runs.c.poll_at.is_not(None)
    does_work = runs.c.step.not_in(WAITING_STEPS), runs.c.action_kind.is_distinct_from(ActionKind.WORKFLOW)
    tx.change(update(runs).where(is_open, *does_work).values(doubt).values(has_permit=None))
    release_all_keys(tx)


def restore_attempts(tx: Transaction, revision: Revision, lost: Sequence[tuple[Claim, datetime]]) -> None:
    """Attempts that a node remembers having begun, and when. They become `unknown` runs, and so are not sent again."""
    lost = [(claim.but(identifier=revision.current_name(claim.identifier)), at) for claim, at in lost]
    key_of = {claim.run_id: key for claim, _ in lost if (key := _key_of(revision, claim))}
    known = find_keys(tx, key_of.values())
    # Another node may have taken the same message again since, under another number.
    numbers = {number: row.run_id for number, key in key_of.items() if (row := known.get(key)) and row.run_id}
    sent, parents = {claim.run_id for claim, _ in lost}, {claim.parent_id for claim, _ in lost if claim.parent_id}
    stored = {run.id: run for run in runs_by_id(tx, {*numbers.values(), *sent, *parents})}
    new, changes, earlier, new_keys = [], [], [], dict[str, int]()
    orphans: list[int] = []
    for claim, began in lost:
        run_id = numbers.get(claim.run_id, claim.run_id)
        run, identifier = stored.get(run_id), claim.identifier
        is_its_run = run and run.identifier == identifier and (claim.run_id in numbers or run.due_at == claim.due_at)
        if run and is_its_run and not run.missed:
            earlier += [run] if run.attempts < claim.attempt else []
        else:
            run_id = tx.next_run_id() if run else run_id
            new.append(_run_of(claim, run_id, identifier, revision))
            numbers[claim.run_id], parent = run_id, claim.parent_id or 0
            new[-1].parent_id = numbers.get(parent, parent) if parent in sent or parent in stored else None
            orphans += [run_id] if claim.run_id not in key_of else []
            new_keys |= {key_of[claim.run_id]: run_id} if claim.run_id in key_of else {}
        reason = f"node {claim.owner} sent it, and the store then lost that commit; the job may have run"
        attempt = {"attempts": claim.attempt, "owner": claim.owner, "submission_key": claim.submission_key}
        times = {"started_at": began, "ended_at": tx.now, "timeout_at": tx.now, "revision_id": tx.revision_id}
        changes.append({"run": run_id, "state": State.UNKNOWN.value, "reason": reason} | attempt | times | _NOT_WAITING)
        tx.note_run(run_id, identifier, State.UNKNOWN, reason)
    archive_attempts(tx, earlier)
    record_unstarted(tx, revision, new)
    tx.change_each(_IN_DOUBT, changes)
    tx.change_among(update(runs).where(among(runs.c.id)), orphans, is_orphan=True)
    tx.known.discard(NO_ORPHANS)
    forget_keys(tx, new_keys)
    tx.change_each(INSERT_KEY, [{"key": key, "run_id": run_id} for key, run_id in new_keys.items()])


def _is_firing(revision: Revision, claim: Claim) -> bool:
    """A slice is timed too, but there the firing is the run that catches up."""
    is_timed = claim.origin == Origin.TIMED and claim.identifier in revision.timers
    return is_timed and not revision.orchestrations[claim.identifier].waiting_step


def _key_of(revision: Revision, claim: Claim) -> str | None:
    if _is_firing(revision, claim):
        return firing_key(Firing(claim.identifier, claim.due_at))
    compiled = revision.orchestrations.get(claim.identifier)
    # The steps after an exit only carry the id of the first.
    if claim.message_id and compiled and compiled.steps and claim.step is compiled.work_of_request:
        return message_key(Message(revision.request_queue, b"", message_id=claim.message_id), claim.identifier)
    return _own_key_of(claim)


def _own_key_of(claim: Claim) -> str | None:
    """Under the name that its orchestration has now."""
    return claim.message_key and f"{claim.identifier} {claim.message_key.partition(' ')[2]}"


def _run_of(claim: Claim, run_id: int, identifier: str, revision: Revision) -> NewRun:
    run = NewRun(identifier, claim.step, Origin(claim.origin), claim.due_at, claim.fields_json, run_id, State.UNKNOWN)
    run.context, run.is_alert, run.cause = claim.context, claim.is_alert, claim.cause
    run.key, run.timer = _own_key_of(claim), identifier if _is_firing(revision, claim) else None
    return run
