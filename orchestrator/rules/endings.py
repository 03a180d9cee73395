"""The one place where a run ends, and where its consequences are committed with it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy import bindparam, func, select, update

from orchestrator.broker.formats import read_message
from orchestrator.model.messages import JobRequest
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal
from orchestrator.revision.revision import Revision
from orchestrator.rules.overlap import release_firings
from orchestrator.rules.rejections import reject
from orchestrator.rules.requests import Arrival, admit_requests
from orchestrator.store.queries import among
from orchestrator.store.tables import runs
from orchestrator.store.transaction import Row, Transaction

_BULKY = ("fields", "request", "reply", "log")
_EVIDENCE = ("status", "job_id", "request", "reply", "log")

STANDING = select(*(column for column in runs.c if column.name not in _BULKY))
"""The rows that the rules take as runs."""

_BY_ID = STANDING.where(among(runs.c.id))
_END = (
    update(runs)
    .where(runs.c.id == bindparam("run"), runs.c.state == bindparam("was"), runs.c.attempts == bindparam("attempt"))
    .values(hold=None, wake_at=None, expires_at=None)
    .values(
        {name: func.coalesce(bindparam(f"new_{name}", type_=runs.c[name].type), runs.c[name]) for name in _EVIDENCE}
    )
)


def standing_of(tx: Transaction, run_ids: Collection[int]) -> list[Row]:
    return tx.rows_among(_BY_ID, run_ids)


def end_runs(tx: Transaction, revision: Revision, endings: Sequence[tuple[Row, Outcome]]) -> None:
    changes = []
    for run, outcome in endings:
        reason = outcome.reason + _start_children(tx, revision, run, outcome) if outcome.requests else outcome.reason
        changes.append(
            {
                "run": run.id,
                "was": run.state,
                "attempt": run.attempts,
                "state": outcome.state,
                "reason": reason,
                "ended_at": tx.now,
                "new_status": outcome.status,
                "new_job_id": outcome.job_id,
                "new_request": outcome.request,
                "new_reply": outcome.reply,
                "new_log": outcome.log,
            }
        )
        tx.note_run(run.id, run.identifier, outcome.state, reason, outcome.job_id)
    tx.change_each(_END, changes)
    if timers := {run.timer for run, _ in endings if run.timer}:
        release_firings(tx, timers)


def _start_children(tx: Transaction, revision: Revision, parent: Row, outcome: Outcome) -> str:
    """Returns what the parent's reason should add."""
    arrivals, refused = [], []
    for yielded in outcome.requests:
        message = replace(yielded, queue=revision.request_queue)
        try:
            request = read_message(message)
            assert isinstance(request, JobRequest)
            arrivals.append(Arrival(message, request, parent))
        except Refusal as refusal:
            refused.append((message, refusal))
    results = admit_requests(tx, revision, arrivals)
    refused += [
        (each.message, result) for each, result in zip(arrivals, results, strict=True) if isinstance(result, Refusal)
    ]
    for message, why in refused:
        reject(tx, message, str(why), parent.id)
    return f"; {len(refused):,} rejected, as `orchestrator rejected list` shows" if refused else ""
