"""When each orchestration last succeeded. It is kept apart, since the history is pruned and may be long."""

from collections.abc import Sequence

from sqlalchemy import bindparam, exists, insert, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.runs import Step
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs, successes
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among
from orchestrator.store.transaction import Transaction

_NOTE = update(successes).where(among(successes.c.identifier))
_NOTE_FIRST = insert(successes).from_select(
    ["identifier", "at"],
    select(runs.c.identifier, bindparam("now", type_=Instant)).where(
        among(runs.c.id), ~exists().where(successes.c.identifier == runs.c.identifier)
    ),
)


def note_successes(tx: Transaction, revision: Revision, succeeded: Sequence[Run]) -> None:
    """A flow or an exit that only leads up to the action is not yet a success."""
    latest = {(run.identifier, run.step): run.id for run in succeeded}
    by_name = {
        name: run_id
        for (name, step), run_id in latest.items()
        if step not in (Step.FLOW, Step.BEFORE) or not revision.action(name, Step.ACTION)
    }
    tx.change_among(_NOTE, by_name, at=tx.now)
    tx.change_among(_NOTE_FIRST, by_name.values(), now=tx.now)
