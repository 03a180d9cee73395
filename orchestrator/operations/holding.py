"""A store that is behind what really happened is put on hold, since what is queued or due in it may have run."""

from sqlalchemy import update

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.tables import outbox
from orchestrator.runs.pauses import RESTORED
from orchestrator.runs.restoring import doubt_running_runs
from orchestrator.store.transaction import Transaction
from orchestrator.timers import pausing


def put_on_hold(tx: Transaction, revision: Revision | None, cause: str) -> None:
    if revision:
        tx.pauses = tx.pauses | {RESTORED: {"cause": cause, "last_run_id": tx.last_run_id}}
        pausing.pause(tx, revision, RESTORED, "restoring", None)
    doubt_running_runs(tx)
    tx.change(update(outbox).values(owner=None))
