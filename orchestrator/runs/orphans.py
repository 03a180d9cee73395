"""A store that has lost commits asks again for slices, batch jobs, children and arrived files that were already sent.

A node restores each attempt that it remembers as an orphan: a run that nothing waits for. When the same run is asked
for again, the orphan takes its place, so that it is not sent twice.
"""

from collections import deque
from collections.abc import Sequence

from sqlalchemy import func, select, update

from orchestrator.model.fields import Fields, from_json, to_json
from orchestrator.model.runs import WAITING_STEPS, Origin, State
from orchestrator.runs.completion_events import CompletionEvent, add_completion_events
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.run import root_ids_in
from orchestrator.runs.search_index import index_values
from orchestrator.runs.tables import runs
from orchestrator.store.queries import among, fixed
from orchestrator.store.search_entries import MESSAGE_ID, USER
from orchestrator.store.transaction import Row, Transaction

NO_ORPHANS = "no orphans"

_AN_ORPHAN = select(runs.c.identifier).where(runs.c.is_orphan.is_not(None)).limit(1)
_ORPHANS = (
    select(runs.c.id, runs.c.identifier, runs.c.step, runs.c.origin, runs.c.due_at, runs.c.parent_id)
    .add_columns(runs.c.fields, runs.c.outputs, runs.c.cause, runs.c.state)
    .where(runs.c.is_orphan.is_not(None), among(runs.c.identifier + ""))
)
_CHANGE = update(runs).where(among(runs.c.id))
# The jobs of a cycle and the slices of a load are trees of their own, whatever has started those.
_CHILDREN = select(runs.c.id).where(
    among(runs.c.parent_id), runs.c.parent_id.is_not(None), runs.c.origin == fixed(Origin.GENERATED)
)
_INHERITED = ("user", "timer", "pool", "workflow_id")
_OWN = ("parent_id", "depth", "concurrency_key", "turn", "message_id", "correlation_id", "reply_to", "result_type")


def adopt_orphans(tx: Transaction, new: Sequence[NewRun]) -> Sequence[NewRun]:
    """Returns the runs that are still to be created."""
    asked = [run for run in new if _may_be_asked_again(run)]
    if not asked or NO_ORPHANS in tx.known:
        return new
    if not tx.first(_AN_ORPHAN):
        tx.known.add(NO_ORPHANS)
        return new
    if not (rows := tx.rows_among(_ORPHANS, {run.identifier for run in asked})):
        return new
    orphans = _Orphans(rows)
    wanted = [(run, _fields_to_match(run)) for run in asked if _cause_of(run) in orphans.causes]
    adopted = set()
    # Those with the most fields choose first, since they fit the fewest orphans.
    for run, fields in sorted(wanted, key=lambda each: -len(each[1])):
        if orphan := orphans.take(run, fields):
            _adopt(tx, run, orphan)
            adopted.add(run.id)
    return [run for run in new if run.id not in adopted]


def _may_be_asked_again(run: NewRun) -> bool:
    """Firings and Requests are recognised by their keys instead."""
    is_derived = run.parent_id or run.tree or run.cause
    is_of_a_load = run.origin is Origin.TIMED and not run.timer
    return bool((is_derived or is_of_a_load) and run.state is State.QUEUED and run.step not in WAITING_STEPS)


def _cause_of(run: "NewRun | Row") -> tuple[object, ...]:
    return run.identifier, str(run.step), run.cause or run.due_at


def _fields_to_match(run: NewRun) -> Fields:
    """A batch's job is known by its cause alone. A night is the same night, whatever fields it is given this time."""
    return {} if run.origin is Origin.SCHEDULED else from_json(run.fields)


class _Orphans:
    """A run may have fewer fields than its orphan, since the outputs of earlier runs were lost with their commits."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.causes: dict[tuple[object, ...], list[tuple[Row, Fields]]] = {}
        for row, fields in sorted(((row, from_json(row.fields)) for row in rows), key=lambda each: len(each[1])):
            self.causes.setdefault(_cause_of(row), []).append((row, fields))
        self._indexes: dict[tuple[object, ...], dict[tuple[int | None, bytes], deque[Row]]] = {}
        self._taken: set[int] = set()

    def take(self, run: NewRun, fields: Fields) -> "Row | None":
        names = sorted(fields)
        index, values = self._index(_cause_of(run), names), to_json([fields[name] for name in names])
        for parent_id in (run.parent_id, None):
            fitting = index.get((parent_id, values))
            while fitting:
                if (orphan := fitting.popleft()).id not in self._taken:
                    self._taken.add(orphan.id)
                    return orphan
        return None

    def _index(self, cause: tuple[object, ...], names: list[str]) -> dict[tuple[int | None, bytes], deque[Row]]:
        """Returns the orphans of this cause, by their parent and the values of those fields."""
        if (index := self._indexes.get((cause, *names))) is None:
            index = self._indexes[cause, *names] = {}
            for row, fields in self.causes[cause]:
                if fields.keys() >= set(names):
                    parent_id = row.parent_id if row.origin == Origin.GENERATED else None
                    index.setdefault((parent_id, to_json([fields[name] for name in names])), deque()).append(row)
        return index


def _adopt(tx: Transaction, run: NewRun, orphan: Row) -> None:
    run.id, run.tree = orphan.id, f"{orphan.id}/" if run.is_root else run.tree
    tx.change_among(_CHANGE, [run.id], is_orphan=None, **{name: getattr(run, name) for name in _OWN})
    # A late answer or a person may have ended it already, and so started its children.
    generation = [run.id]
    while generation:
        tx.change_among(_CHANGE, generation, **{name: getattr(run, name) for name in _INHERITED})
        index_values(tx, [(each, {USER: run.user, MESSAGE_ID: run.message_id}) for each in generation])
        if run.tree:
            tx.change_among(_CHANGE.values(tree=run.tree + func.coalesce(runs.c.tree, "")), generation)
        generation = [row.id for row in tx.rows_among(_CHILDREN, generation)]
    if run.tree:
        outputs = from_json(orphan.outputs or "{}") if run.is_root and orphan.state == State.SUCCEEDED else None
        add_completion_events(tx, [CompletionEvent(root_ids_in(run.tree)[0], bool(run.workflow_id), outputs)])
