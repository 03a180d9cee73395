"""The threads of data actions. Each is noted before it commits, which tells a rollback from a doubt."""

from sqlalchemy import bindparam, exists, insert, select, update

from orchestrator.model.runs import ActionKind, Claim, State, Thread, ThreadState
from orchestrator.runs.run import Run
from orchestrator.runs.tables import cleanups, runs, threads
from orchestrator.store.transaction import Transaction

_OF_RUN = threads.c.run_id == bindparam("run")
_OF_ATTEMPT = _OF_RUN, threads.c.attempt == bindparam("its_attempt")
_IS_OWN = select(runs.c.id).where(
    runs.c.id == bindparam("run"),
    runs.c.attempts == bindparam("its_attempt"),
    runs.c.owner == bindparam("node"),
    runs.c.state + "" == State.SENDING,
)
_CHANGE = update(threads).where(*_OF_ATTEMPT, threads.c.number == bindparam("its_number"))


def note_thread(tx: Transaction, claim: Claim, thread: Thread) -> bool:
    """Returns False if the attempt is no longer its node's. A thread that is done is recorded even then."""
    which = {"run": claim.run_id, "its_attempt": claim.attempt}
    is_own = tx.first(_IS_OWN, **which, node=claim.owner) is not None
    values = {"name": thread.name, "state": thread.state, "records": thread.records, "changed_at": tx.now}
    if (is_own or thread.state is ThreadState.DONE) and not tx.count_changed(
        _CHANGE, **which, its_number=thread.number, **values
    ):
        new = {"run_id": claim.run_id, "attempt": claim.attempt, "number": thread.number, "rerun": claim.rerun}
        tx.change(insert(threads), **new, **values, started_at=tx.now)
    return is_own


def earlier_threads(tx: Transaction, claim: Claim) -> dict[str, Thread] | None:
    """Returns the threads that are done, by name, or None while an earlier attempt's cleanup is pending."""
    if tx.first(select(cleanups.c.run_id).filter_by(run_id=claim.run_id)):
        return None
    rows = tx.rows(select(threads).where(_OF_RUN, threads.c.state == ThreadState.DONE), run=claim.run_id)
    return {row.name: Thread(row.number, row.name, ThreadState.DONE, row.records) for row in rows}


def is_rolled_back(tx: Transaction, run: Run) -> bool:
    """Returns whether a run whose node is gone is known to have committed nothing further."""
    is_committing = select(exists().where(*_OF_ATTEMPT, threads.c.state == ThreadState.COMMITTING))
    is_fenced = run.action_kind is ActionKind.TRANSACTION and not run.in_doubt
    return is_fenced and not tx.scalar(is_committing, run=run.id, its_attempt=run.attempts)
