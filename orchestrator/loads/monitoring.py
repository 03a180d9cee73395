"""What the console shows of loads that cannot go on."""

from sqlalchemy import select

from orchestrator.compiler.revision import Revision
from orchestrator.loads.slicing import sliced
from orchestrator.loads.tables import slices
from orchestrator.model.problems import Concern
from orchestrator.model.runs import State
from orchestrator.runs.trees import trees_of
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.transaction import Transaction

_MOST_SLICES = 1000


def stuck_work(tx: Transaction, revision: Revision) -> list[Concern]:
    """A slice whose run was cancelled or dismissed is among no failed runs, but its load still stops before it."""
    # Adding nothing keeps out the index by run, which holds every slice.
    begun = select(slices).where(slices.c.loaded_at.is_(None), slices.c.run_id + 0 > 0)
    rows = [
        row
        for row in tx.rows(begun.order_by(slices.c.identifier, slices.c.starts_at).limit(_MOST_SLICES))
        if row.identifier in sliced(revision) and row.starts_at >= sliced(revision)[row.identifier].start
    ]
    trees, found = trees_of(tx, [row.run_id for row in rows]), dict[str, Concern]()
    for row in rows:
        run = trees[row.run_id].run if row.run_id in trees else None
        if run and (run.state in (State.CANCELLED, State.SKIPPED) or (run.state == State.FAILED and run.dismissed_by)):
            start = wall_time(row.starts_at, sliced(revision)[row.identifier].zone)
            reason = f"its slice from {start} is {run.state}, as run {run.id}"
            found.setdefault(row.identifier, Concern(row.identifier, reason))
    return [each for name, each in found.items() if revision.orchestrations[name].settings.enabled]
