"""A run tree is a run and all that descend from it. What waits for such a run waits for them all.

Only a run that something waits for is the root of a tree. Trees nest, so a run records the path of its roots, and the
members of a tree are one range of an index.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, exists, func, select, update

from orchestrator.model.runs import ACTIVE_STATES, WAITING_STEPS, ActionKind, Origin, State
from orchestrator.runs.records import RUNS, as_runs, find_run, read_runs, runs_by_id
from orchestrator.runs.run import SOMEONE, Run
from orchestrator.runs.tables import runs
from orchestrator.store.queries import among, fixed
from orchestrator.store.tables import rejections
from orchestrator.store.transaction import Transaction

NESTING_LIMIT = 100

_BY_WEIGHT = (State.RUNNING, State.SENDING, State.QUEUED, State.UNKNOWN, State.FAILED, State.CANCELLED, State.SKIPPED)
_root = runs.alias("root")
_IS_MEMBER = runs.c.tree >= _root.c.tree, runs.c.tree < _root.c.tree + "~"
# One look into the index for each state, so that a tree of many thousands costs no more than one run.
_DECIDING = select(
    _root.c.id,
    func.coalesce(
        *(
            select(runs.c.id)
            .where(runs.c.state == fixed(state), *_IS_MEMBER)
            .order_by(runs.c.tree)
            .limit(1)
            .scalar_subquery()
            for state in _BY_WEIGHT
        ),
        _root.c.id,
    ),
).where(among(_root.c.id))
_A_REJECTION = (
    select(rejections.c.id)
    .where(rejections.c.parent_id == runs.c.id, rejections.c.settled_as.is_(None))
    .where(runs.c.state == fixed(State.SUCCEEDED), *_IS_MEMBER)
    .limit(1)
)
_REJECTED = select(_root.c.id, _A_REJECTION.scalar_subquery()).where(among(_root.c.id))
_A_CANCELLER = (
    select(func.coalesce(runs.c.cancelled_by, SOMEONE))
    .where(runs.c.state == fixed(State.SUCCEEDED), *_IS_MEMBER)
    .where(runs.c.cancelled_by.is_not(None) | runs.c.is_cancel_refused.is_(True))
    .order_by(runs.c.tree)
    .limit(1)
)
_CANCELLED_BY = select(_root.c.id, _A_CANCELLER.scalar_subquery()).where(among(_root.c.id))
_PATHS = select(runs.c.tree).where(among(runs.c.id), runs.c.tree.is_not(None))
_MEMBERS = RUNS.where(
    runs.c.state.in_(bindparam("states", expanding=True)),
    runs.c.tree >= bindparam("path"),
    runs.c.tree < bindparam("beyond"),
).order_by(runs.c.state, runs.c.tree)  # Or PostgreSQL may read all runs in a state that its statistics take for rare.
_WITH_REJECTIONS = select(runs.c.id).where(
    runs.c.state == fixed(State.SUCCEEDED),
    runs.c.tree >= bindparam("path"),
    runs.c.tree < bindparam("beyond"),
    exists().where(rejections.c.parent_id == runs.c.id, rejections.c.settled_as.is_(None)),
)
_CHILDREN = RUNS.where(among(runs.c.parent_id), runs.c.workflow_id.is_distinct_from(runs.c.parent_id))
_child = runs.alias("child")
_OPEN_CHILDREN = RUNS.where(
    among(runs.c.parent_id),
    (runs.c.state + "").in_(ACTIVE_STATES) | exists().where(_child.c.parent_id == runs.c.id),
)
_OPEN_REJECTIONS = select(rejections.c.parent_id).where(
    among(rejections.c.parent_id), rejections.c.settled_as.is_(None)
)
_SET_PATH = update(runs).where(runs.c.id == bindparam("run"))


@dataclass(frozen=True)
class RunTree:
    root_id: int
    state: State
    run: Run
    """The member that gives the tree its state."""
    rejection: int | None = None
    """A Request that a member has yielded, and that was rejected. It makes the tree count as failed."""

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE_STATES or self.run.is_active

    @property
    def is_unsent(self) -> bool:
        return self.state is State.QUEUED and self.run.id == self.root_id and not self.run.in_doubt

    @property
    def can_be_withdrawn(self) -> bool:
        """Only its own run knows what the earlier attempts of a data action or a workflow have done."""
        may_be_partly_done = self.run.action_kind in (ActionKind.TRANSACTION, ActionKind.WORKFLOW, None)
        return self.is_unsent and not (self.run.attempts and may_be_partly_done)


def trees_of(tx: Transaction, root_ids: Collection[int]) -> dict[int, RunTree]:
    deciding = {row[0]: row[1] for row in tx.rows_among(_DECIDING, root_ids)}
    members = {run.id: run for run in runs_by_id(tx, set(deciding.values()))}
    succeeded = [root_id for root_id, member in deciding.items() if members[member].state is State.SUCCEEDED]
    rejected = {root_id: number for root_id, number in tx.rows_among(_REJECTED, succeeded) if number}
    return {
        root_id: RunTree(
            root_id,
            State.FAILED if root_id in rejected else members[member].state,
            members[member],
            rejected.get(root_id),
        )
        for root_id, member in deciding.items()
    }


def active_leaves(tx: Transaction, root_ids: Collection[int]) -> dict[int, list[Run]]:
    """Returns what each tree is waiting for: its active runs that have no active descendant.

    It goes by parents, since the steps of a workflow are trees of their own.
    """
    generations = [runs_by_id(tx, root_ids)]
    while parents := [run.id for run in generations[-1]]:
        generations.append(as_runs(tx.rows_among(_OPEN_CHILDREN, parents)))
    below: defaultdict[int | None, list[Run]] = defaultdict(list)
    for run in (run for generation in reversed(generations) for run in generation):
        if run.is_active and not below[run.id]:
            below[run.id].append(run)
        below[run.parent_id] += below[run.id]
    return {root_id: below[root_id] for root_id in root_ids}


def members_in(tx: Transaction, root_ids: Collection[int], states: Sequence[State]) -> list[Run]:
    """Returns the members of these trees that are in one of the states, oldest first."""
    found = {
        run.id: run
        for (path,) in tx.rows_among(_PATHS, root_ids)
        for run in read_runs(tx, _MEMBERS, states=list(states), path=path, beyond=f"{path}~")
    }
    return [found[run_id] for run_id in sorted(found)]


def why_not_done(tx: Transaction, run_ids: Collection[int]) -> str | None:
    """Looks among these runs and all that descend from them. They need not be roots, so it goes by their parents."""
    generation = runs_by_id(tx, run_ids)
    while generation:
        if found := next((run for run in generation if run.state is not State.SUCCEEDED), None):
            return f"run {found.id} is {found.state}"
        # A cycle, a catch-up or a workflow answers for its own runs, some of which a person may have skipped.
        parents = [run.id for run in generation if run.step not in WAITING_STEPS]
        if rejected := tx.rows_among(_OPEN_REJECTIONS, parents):
            return f"run {rejected[0].parent_id} has a rejected Request"
        generation = as_runs(tx.rows_among(_CHILDREN, parents))
    return None


def lineage_of(tx: Transaction, run: Run) -> set[int]:
    """Returns the run and its ancestors."""
    found, ancestor = {run.id}, find_run(tx, run.parent_id)
    while ancestor:
        found.add(ancestor.id)
        ancestor = find_run(tx, ancestor.parent_id)
    return found


def with_rejections(tx: Transaction, root_ids: Collection[int]) -> list[int]:
    """Returns the members that have yielded a Request which is rejected, and not yet settled."""
    spans = ({"path": path, "beyond": f"{path}~"} for (path,) in tx.rows_among(_PATHS, root_ids))
    return [row.id for span in spans for row in tx.rows(_WITH_REJECTIONS, **span)]


def cancelled_members(tx: Transaction, root_ids: Collection[int]) -> dict[int, str]:
    """Returns who has cancelled a member that succeeded anyway, for each tree that has one."""
    return {root_id: by for root_id, by in tx.rows_among(_CANCELLED_BY, root_ids) if by}


def make_roots(tx: Transaction, chosen: Sequence[Run]) -> list[Run]:
    """Gives runs that have no children yet trees of their own, within any that they are in."""
    roots = [run if run.root_ids[-1:] == [run.id] else run.but(tree=f"{run.tree or ''}{run.id}/") for run in chosen]
    tx.change_each(_SET_PATH, [{"run": run.id, "tree": run.tree} for run in roots])
    return roots


def outside_own_tree(run: Run) -> Run:
    """The run as it was before `make_roots`, for starting what has waited for its tree."""
    if run.origin is Origin.SCHEDULED or (run.is_in_a_slice and run.origin is not Origin.GENERATED):
        return run  # A batch or a load has made it a root, and waits for all that follows it too.
    if run.workflow_id and run.id == run.root_id:
        return run  # So has a workflow.
    return run.but(tree=(run.tree or "").removesuffix(f"{run.id}/") or None)
