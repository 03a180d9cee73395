"""The limits that all nodes share, with the reason that a waiting run shows. The claim and the history both ask here.

A run has a permit under its orchestration's `<concurrency>` and under its throttle from its first step to its last.
A run that only waits for others needs none.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, insert, or_, select, union_all

from orchestrator.model.runs import WAITING_STEPS, State, Step
from orchestrator.runs.conditions import HAS_PERMIT, UNFINISHED
from orchestrator.runs.overlap import is_in_doubt_and_recent
from orchestrator.runs.run import root_ids_in
from orchestrator.runs.tables import runs, throttles
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction

_IS_UNFINISHED = (
    UNFINISHED,
    or_(runs.c.state != fixed(State.UNKNOWN), is_in_doubt_and_recent(runs)),
    runs.c.step.not_in([fixed(step) for step in WAITING_STEPS]),
)
_IS_BETWEEN_STEPS = HAS_PERMIT, runs.c.state + "" == fixed(State.QUEUED)
_PERMITS = [
    select(runs.c.identifier, func.count()).where(among(runs.c.identifier), *conditions).group_by(runs.c.identifier)
    for conditions in (_IS_UNFINISHED, _IS_BETWEEN_STEPS)
]
_IN_POOL = union_all(
    select(runs.c.tree).where(runs.c.pool == bindparam("of_pool"), *_IS_UNFINISHED),
    # Given any condition that a null fails, SQLite would read the index of pools, with all of their history.
    select(runs.c.tree).where(func.coalesce(runs.c.pool, "") == bindparam("of_pool"), *_IS_BETWEEN_STEPS),
)
_A_PENDING_ACTION = (
    select(runs.c.group)
    .where(HAS_PERMIT, runs.c.identifier == bindparam("name"), runs.c.step == fixed(Step.ACTION))
    .where(runs.c.state + "" != fixed(State.RUNNING))
    .limit(1)
)
_THROTTLES = select(throttles)


class Limit(NamedTuple):
    room: int
    reason: str
    """What a run waits for while there is no room."""


class Limits:
    """Counts within one transaction. `outages` says why an endpoint, or an endpoint and an orchestration, backs off."""

    def __init__(self, tx: Transaction, outages: Mapping[str, str], identifiers: Collection[str] = ()) -> None:
        self._tx = tx
        self._outages = outages
        self._permits: dict[str, int] = {}
        self._in_pools: dict[str, int] = {}
        self._count_permits(identifiers)

    def on(
        self, identifier: str | None, step: Step | None, concurrency: int | None, pool: str | None
    ) -> Iterator[Limit]:
        """Yields the limits on a run that has no permit yet."""
        if pool and (throttle := self.throttle(pool)):
            yield throttle
        if identifier and concurrency:
            self._count_permits([identifier])
            reason = f"one of its orchestration's unfinished runs to end: its concurrency is {concurrency}"
            yield Limit(concurrency - self._permits[identifier], reason)
        if identifier and step is Step.BEFORE and self._outages:
            # One action is enough to try the endpoint. More would pile up, out of reach of `missed`.
            group = self._tx.scalar(_A_PENDING_ACTION, name=identifier)
            if group and (outage := self.outage(group, identifier)):
                yield outage

    def throttle(self, pool: str) -> Limit | None:
        if pool not in self._sizes:
            return None
        if pool not in self._in_pools:
            self._in_pools[pool] = len(pool_members(self._tx, pool))
        return Limit(self._sizes[pool] - self._in_pools[pool], f"a job of {pool} to end: its throttle is reached")

    def outage(self, group: str, identifier: str) -> Limit | None:
        cause = self._outages.get(group) or self._outages.get(f"{group} {identifier}")
        return Limit(0, f"the endpoint {group}: {cause}") if cause else None

    def take(self, identifier: str | None, pool: str | None, count: int) -> None:
        for counts, name in ((self._permits, identifier), (self._in_pools, pool)):
            if name and name in counts:
                counts[name] += count

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return throttle_sizes(self._tx)

    def _count_permits(self, identifiers: Collection[str]) -> None:
        uncounted = [name for name in identifiers if name not in self._permits]
        self._permits |= dict.fromkeys(uncounted, 0)
        for query in _PERMITS:
            for name, count in self._tx.rows_among(query, uncounted, now=self._tx.now):
                self._permits[name] += count


def pool_members(tx: Transaction, pool: str) -> list[list[int]]:
    """Returns the roots of the trees of each run that has a permit under this throttle."""
    return [root_ids_in(row.tree) for row in tx.rows(_IN_POOL, of_pool=pool, now=tx.now)]


def throttle_sizes(tx: Transaction) -> dict[str, int]:
    return {row.pool: row.size for row in tx.rows(_THROTTLES)}


def set_throttles(tx: Transaction, sizes: Mapping[str, int]) -> None:
    """A size of 0 is no limit. Pools that are not named keep theirs, since they may still have runs."""
    tx.change_among(delete(throttles).where(among(throttles.c.pool)), sizes)
    tx.change_each(insert(throttles), [{"pool": pool, "size": size} for pool, size in sizes.items() if size])
