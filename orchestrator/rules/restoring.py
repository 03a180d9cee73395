"""A store that is behind what really happened is put on hold, since what is queued or due in it may have run."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import bindparam, update

from orchestrator.model.messages import Firing
from orchestrator.model.runs import WAITING_STEPS, Claim, Origin, State
from orchestrator.revision.revision import Revision
from orchestrator.rules import pausing
from orchestrator.rules.attempts import archive_attempts
from orchestrator.rules.endings import standing_of
from orchestrator.rules.keys import assign_firings
from orchestrator.rules.pauses import RESTORED
from orchestrator.rules.runs import NewRun, create_runs
from orchestrator.store.tables import outbox, runs
from orchestrator.store.transaction import Transaction

_NOT_WAITING = {"hold": None, "wake_at": None, "expires_at": None, "errand_at": None, "errand_owner": None}
_IN_DOUBT = update(runs).where(runs.c.id == bindparam("run"))


def put_on_hold(tx: Transaction, revision: Revision | None, cause: str) -> None:
    if revision:
        tx.pauses = tx.pauses | {RESTORED: {"cause": cause, "last_run_id": tx.last_run_id}}
        pausing.pause(tx, revision, RESTORED, "restoring", None)
    # Were they followed to their ends again, their children would start again.
    reason = "it was under way at the point to which the store went back, so it may have ended and started its children"
    doubt = {"state": State.UNKNOWN, "reason": reason, "ended_at": tx.now, "errand_at": None, "errand_owner": None}
    is_open = runs.c.state.in_([State.SENDING, State.RUNNING]) | runs.c.errand_at.is_not(None)
    tx.change(update(runs).where(is_open, runs.c.step.not_in(WAITING_STEPS)).values(doubt))
    tx.change(update(outbox).values(owner=None))


def restore_attempts(tx: Transaction, revision: Revision, lost: Sequence[tuple[Claim, datetime]]) -> None:
    """Attempts that a node remembers having begun, and when. They become `unknown` runs, and so are not sent again."""
    stored = {run.id: run for run in standing_of(tx, [claim.run_id for claim, _ in lost])}
    new, changes, earlier, firings = [], [], [], {}
    for claim, began in lost:
        run, run_id = stored.get(claim.run_id), claim.run_id
        identifier = revision.renamed.get(claim.identifier, claim.identifier)
        if run and (run.identifier, run.due_at) == (identifier, claim.due_at):
            earlier += [run] if run.attempts < claim.attempt else []
        else:
            # Another node may have given its number to a new run.
            run_id = tx.next_run_id() if run else run_id
            origin = Origin(claim.origin)
            new.append(NewRun(run_id, identifier, claim.step, origin, claim.due_at, claim.fields_json, State.UNKNOWN))
            new[-1].context = claim.context
            if origin is Origin.TIMED and identifier in revision.timers:
                new[-1].timer, firings[Firing(identifier, claim.due_at)] = identifier, run_id
        reason = f"node {claim.owner} sent it, and the store then lost that commit; the job may have run"
        attempt = {"attempts": claim.attempt, "owner": claim.owner, "submission_key": claim.submission_key}
        times = {"started_at": began, "ended_at": tx.now, "deadline_at": tx.now, "revision_id": tx.revision_id}
        changes.append({"run": run_id, "state": State.UNKNOWN.value, "reason": reason} | attempt | times | _NOT_WAITING)
        tx.note_run(run_id, identifier, State.UNKNOWN, reason)
    archive_attempts(tx, earlier)
    create_runs(tx, revision, new)
    tx.change_each(_IN_DOUBT, changes)
    assign_firings(tx, firings)
