"""The dependency engine: graphs of steps, each of which starts a run when all that it is `after` have passed.

A step passes once it has succeeded, is skipped or is disabled, and its blockers have passed. It may also be held by a
person, wait for outside events, or need a step of another graph. Each step counts its blockers, so moving on costs only
what it touches. What differs between batches, workflows and user exits is their `Policy`.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, ClassVar

from sqlalchemy import Integer, Select, bindparam, delete, func, insert, select, update

from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.model.fields import Fields
from orchestrator.model.runs import State
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.trees import RunTree, trees_of
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.tables import steps

ON_ERROR = "skip_on_error"
"""Stands in `skipped_by` for a step that has failed, and whose failure does not hold up its followers."""

CHANGE_STEPS = update(steps).where(among(steps.c.id))
_CHANGE_ONE = update(steps).where(steps.c.id == bindparam("of_step"))
_SHIFT_BLOCKERS = _CHANGE_ONE.values(blockers=steps.c.blockers + bindparam("by", type_=Integer))
_WAKE = update(steps).where(among(steps.c.awaits)).values(awaits=None).returning(steps.c.id)
_PASSED = select(steps.c.signal).where(among(steps.c.signal), steps.c.passed_at.is_not(None))
_REMOVE = delete(steps).where(among(steps.c.execution_id))
_LAST_ID = select(func.max(steps.c.id))
_OUTPUTS = (
    select(steps.c.id, steps.c.signal, steps.c.name, steps.c.outputs)
    .where(steps.c.outputs.is_not(None), steps.c.succeeded_at.is_not(None))
    .order_by(steps.c.id)
)
_OUTPUTS_BY_ID, _OUTPUTS_BY_SIGNAL = _OUTPUTS.where(among(steps.c.id)), _OUTPUTS.where(among(steps.c.signal))


class Policy:
    """What one kind of graph does with its steps, within one transaction."""

    name: ClassVar[str]
    rows: ClassVar[Select[Any]]
    """Selects its steps and no others, with whatever else it wants to read of them."""

    def __init__(self, tx: Transaction, revision: Revision) -> None:
        self.tx = tx
        self.revision = revision

    def start(self, due: Sequence[Row]) -> None:
        """Starts steps whose turn has come. By default each gets one run."""
        launch(self, due)

    def enqueue(self, chosen: Sequence[Row], inputs: Mapping[int, Mapping[str, Fields]]) -> Sequence[NewRun]:
        """Gives each step a run. `inputs` has, by step, the outputs of those that it follows, by their names."""
        raise NotImplementedError

    def on_passed(self, passed: Sequence[Row]) -> None:
        """Is called before their followers start."""

    def on_failed(self, failed: Sequence[tuple[Row, RunTree]]) -> None:
        """Their followers wait for a repair. Other branches go on, unless `may_start` says otherwise."""

    def may_start(self, step: Row) -> bool:
        return True

    def signals_needed_by(self, step: Row) -> Sequence[str]:
        """The steps of other graphs that have to pass first."""
        return ()


def add_graphs(tx: Transaction, policy: type[Policy], graphs: Sequence[Sequence[Mapping[str, Any]]]) -> list[int]:
    """Each row gives in `after` the positions of the steps that it follows. Returns each graph's first id."""
    first, firsts, placed = (tx.scalar(_LAST_ID) or 0) + 1 if graphs else 0, [], []
    for rows in graphs:
        followers: list[list[int]] = [[] for _ in rows]
        for position, row in enumerate(rows):
            for earlier in row["after"]:
                followers[earlier].append(position)
        common = {"execution_id": first, "policy": policy.name}
        placed += [
            {**row, **common, "id": first + position, "blockers": len(row["after"]), "followers": followers[position]}
            for position, row in enumerate(rows)
        ]
        firsts.append(first)
        first += len(rows)
    tx.change_each(insert(steps), placed)
    return firsts


def remove_graphs(tx: Transaction, execution_ids: Collection[int]) -> None:
    tx.change_among(_REMOVE, execution_ids)


def open_steps_of(policy: Policy, run_ids: Collection[int]) -> list[Row]:
    """Returns the steps that have these runs, and have neither succeeded nor been skipped."""
    return policy.tx.rows_among(_open_steps(policy.rows), run_ids)


def steps_to_follow(policy: Policy, run_ids: Collection[int]) -> list[Row]:
    """Returns the same steps as `open_steps_of`, with only the columns that `follow_trees` reads."""
    return policy.tx.rows_among(_narrow(_open_steps(policy.rows)), run_ids)


def keep_outputs(tx: Transaction, outputs: Mapping[int, Fields | None]) -> None:
    tx.change_each(_CHANGE_ONE, [{"of_step": step_id, "outputs": each} for step_id, each in outputs.items() if each])


def follow_trees(policy: Policy, open_steps: Sequence[Row]) -> None:
    """Moves on from those of these steps whose run trees have ended."""
    trees = trees_of(policy.tx, [step.run_id for step in open_steps])
    succeeded, skipped, failed = [], [], {}
    for step in open_steps:
        tree = trees[step.run_id]
        if tree.state is State.SUCCEEDED:
            succeeded.append(step.id)
        elif tree.state is State.FAILED and step.skip_on_error and not tree.run.cancelled_by:
            skipped.append(step.id)
        elif not tree.is_active:
            failed[step.run_id] = tree
    policy.tx.change_among(CHANGE_STEPS, skipped, skipped_by=ON_ERROR)
    policy.on_failed([(step, failed[step.run_id]) for step in open_steps_of(policy, failed)])
    succeed(policy, succeeded, also=skipped)


def succeed(policy: Policy, step_ids: Collection[int], also: Collection[int] = ()) -> None:
    """`also` are other steps to consider at the same time."""
    policy.tx.change_among(CHANGE_STEPS, step_ids, succeeded_at=policy.tx.now)
    consider_steps(policy, [*step_ids, *also])


def consider_steps(policy: Policy, step_ids: Collection[int]) -> None:
    """Starts those that may start, passes those that are over, and goes on to whatever that frees."""
    while found := sorted(policy.tx.rows_among(_unblocked(policy.rows), step_ids), key=lambda step: step.id):
        policy.start(_with_needs_met(policy, [step for step in found if _is_due(policy, step)]))
        # A person who skips a step waives what it needs from other graphs. Disabling it does not.
        disabled = _with_needs_met(policy, [step for step in found if step.disabled and not step.skipped_by])
        step_ids = _pass(policy, [step for step in found if step.succeeded_at or step.skipped_by] + disabled)


def launch(policy: Policy, chosen: Sequence[Row]) -> None:
    if chosen:
        new = policy.enqueue(chosen, inputs_of(policy, chosen))
        links = [{"of_step": step.id, "run_id": run.id} for step, run in zip(chosen, new, strict=True)]
        policy.tx.change_each(_CHANGE_ONE, links)


def inputs_of(policy: Policy, chosen: Sequence[Row]) -> dict[int, dict[str, Fields]]:
    """Returns, by step, the outputs of the steps that it follows, by their names."""
    ids = {step.id: [step.execution_id + position for position in step.after] for step in chosen}
    signals = {step.id: policy.signals_needed_by(step) for step in chosen}
    found: dict[int | str, Row] = {
        row.id: row for row in policy.tx.rows_among(_OUTPUTS_BY_ID, set(chain(*ids.values())))
    }
    found |= {row.signal: row for row in policy.tx.rows_among(_OUTPUTS_BY_SIGNAL, set(chain(*signals.values())))}
    return {
        step.id: {found[each].name: found[each].outputs for each in (*ids[step.id], *signals[step.id]) if each in found}
        for step in chosen
    }


def passed_on(outputs: Mapping[str, Fields], compiled: Compiled | None) -> Fields:
    """Turns the outputs of several steps into fields for this orchestration.

    An output that several steps give stands only under each step's name, so that none is taken for another's.
    """
    if not outputs:
        return {}
    givers = Counter(name for each in outputs.values() for name in each)
    read = {binding.field[0] for binding in compiled.fields_of_request if binding.field} if compiled else set()
    by_step = {step: each for step, each in outputs.items() if step in read or any(givers[name] > 1 for name in each)}
    return {name: value for each in outputs.values() for name, value in each.items() if givers[name] == 1} | by_step


def unblock_followers(tx: Transaction, passed: Sequence[Any]) -> set[int]:
    """Returns the followers of steps that have just passed, for `consider_steps`."""
    return _shift_blockers(tx, passed, -1)


def take_back_passes(tx: Transaction, passed: Sequence[Row]) -> None:
    tx.change_among(CHANGE_STEPS, [step.id for step in passed], passed_at=None, announced_at=None)
    _shift_blockers(tx, passed, 1)


def is_over(step: Row) -> bool:
    return bool(step.succeeded_at or step.skipped_by or step.disabled)


def missing_events(step: Row) -> list[str]:
    return [name for name in step.events or () if name not in (step.arrived or ())]


def signals_given(tx: Transaction, signals: Collection[str]) -> set[str]:
    return {row.signal for row in tx.rows_among(_PASSED, signals)}


@cache
def _unblocked(rows: Select[Any]) -> Select[Any]:
    return rows.where(among(steps.c.id), steps.c.blockers == 0, steps.c.passed_at.is_(None))


@cache
def _open_steps(rows: Select[Any]) -> Select[Any]:
    return rows.where(among(steps.c.run_id), steps.c.succeeded_at.is_(None), steps.c.skipped_by.is_(None))


@cache
def _narrow(rows: Select[Any]) -> Select[Any]:
    return rows.with_only_columns(steps.c.id, steps.c.run_id, steps.c.skip_on_error)


def _is_due(policy: Policy, step: Row) -> bool:
    return policy.may_start(step) and not (is_over(step) or step.run_id or step.held_by or missing_events(step))


def _with_needs_met(policy: Policy, due: Sequence[Row]) -> list[Row]:
    needed = {step.id: policy.signals_needed_by(step) for step in due}
    given = signals_given(policy.tx, set(chain(*needed.values())))
    lacks = {step_id: signal for step_id, signals in needed.items() for signal in signals if signal not in given}
    policy.tx.change_each(_CHANGE_ONE, [{"of_step": step_id, "awaits": signal} for step_id, signal in lacks.items()])
    return [step for step in due if step.id not in lacks]


def _pass(policy: Policy, over: Sequence[Row]) -> set[int]:
    tx = policy.tx
    tx.change_among(CHANGE_STEPS, [step.id for step in over], passed_at=tx.now)
    policy.on_passed(over)
    awake = {row.id for row in tx.rows_among(_WAKE, [step.signal for step in over if step.signal])}
    return awake | unblock_followers(tx, over)


def _shift_blockers(tx: Transaction, before: Sequence[Row], direction: int) -> set[int]:
    counts = Counter(step.execution_id + position for step in before for position in step.followers)
    tx.change_each(
        _SHIFT_BLOCKERS, [{"of_step": step_id, "by": direction * count} for step_id, count in counts.items()]
    )
    return set(counts)
