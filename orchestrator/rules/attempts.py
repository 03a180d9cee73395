"""Gives a run another attempt, and keeps the earlier ones."""

from collections.abc import Sequence

from sqlalchemy import bindparam, exists, insert, select, update

from orchestrator.model.runs import State, Step
from orchestrator.revision.revision import Revision
from orchestrator.rules.routing import route
from orchestrator.rules.runs import new_submission_key
from orchestrator.store.queries import among
from orchestrator.store.tables import ATTEMPT_COLUMNS, attempts, runs
from orchestrator.store.transaction import Row, Transaction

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
    .values(state=State.QUEUED, cancelled_by=None, deadline_at=None)
)


def archive_attempts(tx: Transaction, chosen: Sequence[Row]) -> None:
    tx.change_among(_ARCHIVE, [run.id for run in chosen])


def retry_runs(tx: Transaction, revision: Revision, chosen: Sequence[Row], by: str) -> None:
    archive_attempts(tx, chosen)
    changes = [
        {
            "run": run.id,
            "retried_by": by,
            # While an attempt is in doubt, the server must be able to see the next one as its repeat.
            "submission_key": new_submission_key() if run.state == State.FAILED else run.submission_key,
            **route(revision, run.identifier, Step(run.step)),
        }
        for run in chosen
    ]
    tx.change_each(_REQUEUE, changes)
