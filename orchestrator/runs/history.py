"""Runs as a person sees them. Each that has not happened says why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, bindparam, case, func, literal_column, or_, select, tuple_, type_coerce

from orchestrator.model.fields import Fields, as_text, from_json
from orchestrator.model.problems import NotFound, hint, quoted
from orchestrator.model.runs import ACTIVE_STATES, WAITING_STEPS, WORKER_GROUPS, Hold, Origin, State, Step
from orchestrator.runs.overlap import a_run_under_way
from orchestrator.store.columns import Instant
from orchestrator.store.database import Store
from orchestrator.store.nodes import LivingNode, Role, living_nodes
from orchestrator.store.queries import among
from orchestrator.store.records import RUNS, live_record
from orchestrator.store.tables import ATTEMPT_COLUMNS, attempts, rejections, runs
from orchestrator.store.transaction import Row, Transaction

_PAGE = 500
_LONGEST_LISTED = 16 * 1024
_TREES = runs.c.fields, func.coalesce(runs.c.outputs, "{}").label("outputs")
_WHOLE = RUNS.add_columns(*_TREES).where(runs.c.id == bindparam("run"))
_LISTED = RUNS.add_columns(*(case((func.length(each) <= _LONGEST_LISTED, each)).label(each.name) for each in _TREES))


@dataclass(frozen=True)
class RunFilter:
    identifier: str | None = None
    states: Sequence[State] = ()
    since: datetime | None = None
    until: datetime | None = None
    parent_id: int | None = None
    last_id: int | None = None
    """So that a repair takes no more than a person was shown."""
    is_unseen: bool = False
    """Only those that nobody has dismissed."""

    def conditions(self) -> list[ColumnElement[bool]]:
        identifier, state, due_at = self._columns()
        return [
            *([identifier == self.identifier] if self.identifier is not None else []),
            *([runs.c.id <= self.last_id] if self.last_id else []),
            *([runs.c.dismissed_by.is_(None)] if self.is_unseen else []),
            *([runs.c.parent_id == self.parent_id] if self.parent_id else []),
            *([state.in_(self.states)] if self.states else []),
            *([due_at >= self.since] if self.since else []),
            *([due_at < self.until] if self.until else []),
        ]

    def order(self) -> list[ColumnElement[Any]]:
        return [self._columns()[-1], runs.c.id] if self.since or self.until else [runs.c.id]

    def _columns(self) -> tuple[ColumnElement[Any], ...]:
        """Nearly all runs succeed, so any other state narrows most. Adding nothing to a column keeps its index out."""
        if self.states and State.SUCCEEDED not in self.states:
            return runs.c.identifier + "", runs.c.state, type_coerce(runs.c.due_at + literal_column("0"), Instant)
        return runs.c.identifier, runs.c.state + "", runs.c.due_at


@dataclass(frozen=True)
class RunView:
    id: int
    identifier: str
    step: Step
    state: State
    reason: str | None
    origin: Origin
    user: str | None
    due_at: datetime
    attempts: int
    job_id: str | None
    fields: Fields | None
    """In a list, None stands for large ones, as it does for `outputs`."""
    outputs: Fields | None
    parent_id: int | None
    message_id: str | None
    missed: int | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    account: str | None
    """Whom it ran as. `user` is who started it."""
    business_date: str | None
    slice_start: str | None
    slice_end: str | None
    overdue_since: datetime | None
    dismissed_by: str | None


@dataclass(frozen=True)
class Attempt:
    number: int
    state: State
    reason: str | None
    submission_key: str
    owner: str | None
    revision_id: int | None
    started_at: datetime | None
    ended_at: datetime | None
    status: int | None
    job_id: str | None
    request: str | None
    reply: str | None
    last_reply: str | None
    log: str | None
    account: str | None


@dataclass(frozen=True)
class Story:
    run: RunView
    latest: Attempt
    """What the run's own row holds: its last attempt, or the last try that started nothing."""
    attempts: list[Attempt]
    children: list[RunView]
    """The first `most_children` of them."""
    child_count: int


def list_runs(
    store: Store, chosen: RunFilter, limit: int, after: tuple[datetime, int] | None = None
) -> Iterator[RunView]:
    """Newest first, or within a period latest due first; all of them if the limit is 0.

    `after` is the due instant and the id of the run that the last page ended with.
    """
    order = chosen.order()
    query = _LISTED.where(*chosen.conditions()).order_by(*(column.desc() for column in order))
    given = 0
    while size := min(_PAGE, limit - given if limit else _PAGE):
        page = query.where(tuple_(*order) < after[-len(order) :]) if after else query
        with store.read() as tx:
            found = Viewer(tx).runs(tx.rows(page.limit(size)))
        yield from found
        if len(found) < size:
            return
        after, given = (found[-1].due_at, found[-1].id), given + size


def story_of(store: Store, run_id: int, most_children: int | None = None) -> Story:
    with store.read() as tx:
        row = tx.first(select(runs).where(runs.c.id == run_id))
        if row is None:
            raise NotFound(f"there is no run {run_id}; `orchestrator runs` lists them")
        viewer = Viewer(tx)
        earlier = tx.rows(select(attempts).where(attempts.c.run_id == run_id).order_by(attempts.c.number))
        # Ordered by the id itself, PostgreSQL may walk the whole history in search of them.
        children = tx.rows(_LISTED.where(runs.c.parent_id == run_id).order_by(runs.c.id + 0).limit(most_children))
        child_count = tx.scalar(select(func.count()).where(runs.c.parent_id == run_id))
        latest, made = _attempt(row, row.attempts), [_attempt(each, each.number) for each in earlier]
        if row.attempts > len(made) or (made and made[-1].state is State.RUNNING):
            made[row.attempts - 1 :] = [latest]
        return Story(viewer.runs(tx.rows(_WHOLE, run=run_id))[0], latest, made, viewer.runs(children), child_count)


def made_whole(store: Store, listed: RunView) -> RunView:
    """With the large fields and outputs that a list leaves out."""
    if listed.fields is not None and listed.outputs is not None:
        return listed
    with store.read() as tx:
        return next(iter(Viewer(tx).runs(tx.rows(_WHOLE, run=listed.id))), listed)


def runs_numbered(store: Store, run_ids: Sequence[int]) -> list[RunView]:
    with store.read() as tx:
        return Viewer(tx).runs(tx.rows_among(_LISTED.where(among(runs.c.id)).order_by(runs.c.id), run_ids))


def has_rejected_children(store: Store, parents: Sequence[RunView]) -> bool:
    query = select(rejections.c.id).where(rejections.c.settled_at.is_(None), among(rejections.c.parent_id))
    with store.read() as tx:
        return bool(tx.rows_among(query, [run.id for run in parents]))


def ended_tree(store: Store, run_id: int) -> list[RunView] | None:
    """The run and all that descend from it, once none of them is under way."""
    tree = select(runs.c.id).where(runs.c.id == run_id).cte("tree", recursive=True)
    tree = tree.union_all(select(runs.c.id).where(runs.c.parent_id == tree.c.id))
    is_member = runs.c.id.in_(select(tree.c.id))
    with store.read() as tx:
        if tx.first(
            select(runs.c.id)
            .where(is_member, or_(runs.c.state.in_(ACTIVE_STATES), runs.c.poll_at.is_not(None)))
            .limit(1)
        ):
            return None
        return Viewer(tx).runs(tx.rows(_LISTED.where(is_member).order_by(runs.c.id)))


def _attempt(row: Row, number: int) -> Attempt:
    details = {name: getattr(row, name) for name in ATTEMPT_COLUMNS}
    return Attempt(number, State(row.state), row.reason, row.submission_key, **details)


class Viewer:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._unfinished: dict[str, int] = {}
        self._is_full: dict[str, bool] = {}

    @cached_property
    def _live(self) -> Row:
        record = live_record(self._tx)
        assert record
        return record

    @cached_property
    def _nodes(self) -> list[LivingNode]:
        return [node for node in living_nodes(self._tx) if Role.FLOWS in node.roles]

    @cached_property
    def _is_any_sending(self) -> bool:
        return bool(self._tx.first(select(runs.c.id).where(runs.c.state == State.SENDING).limit(1)))

    def runs(self, rows: Sequence[Row]) -> list[RunView]:
        return [
            RunView(
                row.id,
                row.identifier,
                Step(row.step),
                State(row.state),
                self.reason_of(row),
                Origin(row.origin),
                row.user,
                row.due_at,
                row.attempts,
                row.job_id,
                row.fields and as_text(from_json(row.fields)),
                row.outputs and as_text(from_json(row.outputs)),
                row.parent_id,
                row.message_id,
                row.missed,
                row.created_at,
                row.started_at,
                row.ended_at,
                row.account,
                (context := row.context or {}).get("business_date"),
                context.get("slice_start"),
                context.get("slice_end"),
                row.overdue_since,
                row.dismissed_by,
            )
            for row in rows
        ]

    def reason_of(self, run: Row) -> str:
        return self._why_queued(run) if run.state == State.QUEUED else _why(run)

    def is_throttled(self, pool: str | None) -> bool:
        if pool and pool not in self._is_full:
            from orchestrator.runs.claims import room_in_pools

            self._is_full[pool] = room_in_pools(self._tx, [pool]).get(pool, 1) <= 0
        return bool(pool and self._is_full[pool])

    def _why_queued(self, run: Row) -> str:
        """Worked out now rather than stored, or an outage would mean rewriting the whole backlog."""
        if run.line is None or run.hold == Hold.DELAY:
            return str(run.reason or f"waiting until {run.wake_at:%Y-%m-%d %H:%M:%S} UTC for its next attempt")
        if run.hold == Hold.OVERLAP:
            blocker = a_run_under_way(self._tx, run.timer)
            return f"overlap: waiting for {f'run {blocker}, of ' if blocker else ''}an earlier firing"
        if run.hold == Hold.NEWER_FIRING:
            return "waiting a moment, since another firing of its timer is on its way"
        if self.is_throttled(run.pool):
            return f"waiting for a job of {run.pool} to end: its throttle is reached"
        if run.step in WAITING_STEPS and (run.reason or self._nodes):
            return str(run.reason or "waiting for its turn")
        if not self._nodes:
            return "waiting: no node that runs flows is alive" + (f" ({run.reason})" if run.reason else "")
        for node in self._nodes:
            if trouble := node.report.endpoints.get(run.group) or node.report.endpoints.get(
                f"{run.group} {run.identifier}"
            ):
                return f"waiting for the endpoint {run.group}: {trouble}"
        group = run.group if run.group.startswith(WORKER_GROUPS) else f"endpoint {run.group}"
        limits = [f"a free slot of the {group}"]
        if self._live.rates.get(run.group):
            limits.append(f"its rate of {self._live.rates[run.group]}")
        if run.line != run.group and (limit := self._limit_reached(run.identifier)):
            limits = [limit]
        elif len(limits) == 1 and not self._is_any_sending:
            return "about to start"
        return f"waiting for {', or for '.join(limits)}"

    def _limit_reached(self, identifier: str) -> str | None:
        if identifier not in self._unfinished:
            from orchestrator.runs.claims import unfinished_runs

            self._unfinished[identifier] = unfinished_runs(self._tx, [identifier])[identifier]
        limit = self._live.limits.get(identifier)
        is_reached = limit and self._unfinished[identifier] >= limit
        return f"one of its orchestration's unfinished runs to end: its concurrency is {limit}" if is_reached else None


def _why(run: Row) -> str:
    is_local = (run.group or "").startswith(WORKER_GROUPS)
    reason = run.reason or (f"the {run.group.split()[0]} is at work" if is_local else "waiting for the server's answer")
    if run.state == State.UNKNOWN and run.poll_at:
        return f"{reason}; it may yet settle by itself"
    return (
        f"{reason}; {run.cancelled_by} has asked to cancel it"
        if run.cancelled_by and run.state in ACTIVE_STATES
        else reason
    )


def check_identifier(store: Store, identifier: str) -> None:
    """A filter on a name that nothing has ever had is a mistake, not an empty result."""
    with store.read() as tx:
        if tx.first(select(runs.c.id).where(runs.c.identifier == identifier).limit(1)):
            return
        live = live_record(tx)
    known = live.limits if live else {identifier: None}
    if identifier not in known:
        raise NotFound(f"no orchestration has the Identifier {quoted(identifier)}{hint(identifier, known)}")
