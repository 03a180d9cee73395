"""A store that has lost commits asks again for slices, batch jobs, children and arrived files that were already sent.

A node restores each attempt that it remembers as an orphan: a run that nothing waits for. When the same run is asked
for again, the orphan takes its place, so that it is not sent twice.
"""

from collections.abc import Sequence

from sqlalchemy import select, update

from orchestrator.model.fields import from_json
from orchestrator.model.runs import WAITING_STEPS, Origin, State
from orchestrator.rules.new_run import NewRun
from orchestrator.rules.pauses import RESTORED
from orchestrator.rules.stirring import stir
from orchestrator.store.queries import among
from orchestrator.store.tables import runs
from orchestrator.store.transaction import Row, Transaction

_ORPHANS = (
    select(runs.c.id, runs.c.identifier, runs.c.step, runs.c.origin, runs.c.due_at, runs.c.parent_id)
    .add_columns(runs.c.fields, runs.c.outputs)
    .where(runs.c.is_orphan.is_not(None), among(runs.c.identifier + ""))
)
_CHANGE = update(runs).where(among(runs.c.id))
_CHILDREN = select(runs.c.id).where(among(runs.c.parent_id), runs.c.parent_id.is_not(None))
_INHERITED = ("user", "timer", "family", "pool")
_OWN = ("parent_id", "depth", "message_id", "correlation_id", "reply_to", "result_type")


def adopt_orphans(tx: Transaction, new: Sequence[NewRun]) -> Sequence[NewRun]:
    """Returns the runs that are still to be created."""
    asked = [run for run in new if _may_be_asked_again(tx, run)]
    orphans: dict[tuple[object, ...], list[Row]] = {}
    for row in tx.rows_among(_ORPHANS, {run.identifier for run in asked}):
        orphans.setdefault(_cause_of(row), []).append(row)
    if not orphans:
        return new
    adopted = set()
    for run in asked:
        candidates = orphans.get(_cause_of(run), [])
        if orphan := _best_match(run, candidates):
            candidates.remove(orphan)
            _adopt(tx, run, orphan)
            adopted.add(run.id)
    return [run for run in new if run.id not in adopted]


def _may_be_asked_again(tx: Transaction, run: NewRun) -> bool:
    """Firings and Requests are recognised by their keys instead."""
    if run.origin is Origin.MESSAGE:
        # After the hold, a file of the same name is a new delivery.
        return RESTORED in tx.pauses and "file_path" in (run.context or ())
    is_derived = run.parent_id or run.family or (run.origin is Origin.TIMED and not run.timer)
    return bool(is_derived and run.state is State.QUEUED and run.step not in WAITING_STEPS)


def _cause_of(run: "NewRun | Row") -> tuple[object, ...]:
    return run.identifier, str(run.step), None if run.origin == Origin.MESSAGE else run.due_at


def _best_match(run: NewRun, candidates: Sequence[Row]) -> "Row | None":
    """It may have fewer fields than its orphan, since the outputs of earlier runs were lost with their commits."""
    related = [each for each in candidates if each.parent_id in (None, run.parent_id)]
    if same := next((each for each in related if each.fields == run.fields), None):
        return same
    fields = from_json(run.fields).items()
    return next((each for each in related if fields <= from_json(each.fields).items()), None)


def _adopt(tx: Transaction, run: NewRun, orphan: Row) -> None:
    run.family = orphan.id if run.family == run.id else run.family
    run.id = orphan.id
    tx.change_among(_CHANGE, [run.id], is_orphan=None, **{name: getattr(run, name) for name in _OWN})
    # A late answer or a person may have ended it already, and so started its children.
    generation = [run.id]
    while generation:
        tx.change_among(_CHANGE, generation, **{name: getattr(run, name) for name in _INHERITED})
        generation = [row.id for row in tx.rows_among(_CHILDREN, generation)]
    if run.family:
        stir(tx, [(run.family, from_json(orphan.outputs) if orphan.outputs and run.family == run.id else None)])
