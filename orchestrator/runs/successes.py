"""When each orchestration last succeeded. It is kept apart, since the history is pruned and may be long."""

from collections.abc import Sequence

from sqlalchemy import insert, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.runs import Step
from orchestrator.runs.run import Run
from orchestrator.runs.tables import successes
from orchestrator.store.queries import among
from orchestrator.store.transaction import Transaction

_NOTE = update(successes).where(among(successes.c.identifier))
_KNOWN = select(successes.c.identifier).where(among(successes.c.identifier))


def note_successes(tx: Transaction, revision: Revision, succeeded: Sequence[Run]) -> None:
    """A flow or an exit that only leads up to the action is not yet a success."""
    steps = {(run.identifier, run.step) for run in succeeded}
    names = {
        name for name, step in steps if step not in (Step.FLOW, Step.BEFORE) or not revision.action(name, Step.ACTION)
    }
    if tx.change_among(_NOTE, names, at=tx.now) < len(names):
        new = names - {row.identifier for row in tx.rows_among(_KNOWN, names)}
        tx.change_each(insert(successes), [{"identifier": name, "at": tx.now} for name in new])
