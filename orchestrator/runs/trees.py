"""A tree is a run and all that descend from it. What waits for such a run waits for them all."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import func, select

from orchestrator.model.runs import ACTIVE_STATES, DATA_GROUP, State
from orchestrator.runs.endings import runs_by_id
from orchestrator.store.queries import among, fixed
from orchestrator.store.records import RUNS
from orchestrator.store.tables import rejections, runs
from orchestrator.store.transaction import Row, Transaction

_BY_WEIGHT = (State.RUNNING, State.SENDING, State.QUEUED, State.UNKNOWN, State.FAILED, State.CANCELLED, State.SKIPPED)
_member = runs.alias("member")
# One look into an index for each state, so that a tree of many thousands costs no more than one run.
_TELLING = select(
    runs.c.id,
    func.coalesce(
        *(
            select(_member.c.id)
            .where(_member.c.tree == runs.c.id, _member.c.state == fixed(state))
            .limit(1)
            .scalar_subquery()
            for state in _BY_WEIGHT
        ),
        runs.c.id,
    ),
).where(among(runs.c.id))
_REJECTED = (
    select(runs.c.tree, rejections.c.id)
    .join(rejections, rejections.c.parent_id == runs.c.id)
    .where(among(runs.c.tree), rejections.c.settled_as.is_(None))
)


@dataclass(frozen=True)
class RunTree:
    state: State
    run: Row
    """The member that gives it that state."""
    rejection: int | None = None
    """Instead, a Request of theirs that never became a run."""

    @property
    def is_under_way(self) -> bool:
        return self.state in ACTIVE_STATES or self.run.poll_at is not None

    @property
    def is_unsent(self) -> bool:
        run = self.run
        return bool(self.state is State.QUEUED and run.id == run.tree and not run.in_doubt)

    @property
    def can_be_withdrawn(self) -> bool:
        """Only its own run knows what the earlier attempts of a data action have committed."""
        return self.is_unsent and not (self.run.attempts and (self.run.group or DATA_GROUP).startswith(DATA_GROUP))


def trees_of(tx: Transaction, first_runs: Collection[int]) -> dict[int, RunTree]:
    telling = runs_by_id(tx, [member for _, member in tx.rows_among(_TELLING, first_runs)])
    succeeded = [run.tree for run in telling if run.state == State.SUCCEEDED]
    rejected = {row.tree: row.id for row in tx.rows_among(_REJECTED, succeeded)}
    return {
        run.tree: RunTree(State.FAILED if run.tree in rejected else State(run.state), run, rejected.get(run.tree))
        for run in telling
    }


def members_in(tx: Transaction, trees: Collection[int], states: Sequence[State]) -> list[Row]:
    return tx.rows_among(RUNS.where(among(runs.c.tree), (runs.c.state + "").in_(states)), trees)
