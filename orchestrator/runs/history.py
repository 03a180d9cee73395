"""Runs as a person sees them. Each that has not happened says why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, bindparam, case, func, literal_column, or_, select, tuple_, type_coerce

from orchestrator.model.fields import Fields, as_text, from_json
from orchestrator.model.problems import NotFound, hint, quoted
from orchestrator.model.runs import ACTIVE_STATES, ActionKind, Origin, State, Step
from orchestrator.runs.reasons import Reasons
from orchestrator.runs.records import RUNS, as_runs
from orchestrator.runs.run import Run
from orchestrator.runs.tables import ATTEMPT_COLUMNS, attempts, runs
from orchestrator.store.columns import Instant
from orchestrator.store.database import Store
from orchestrator.store.queries import among
from orchestrator.store.records import live_record
from orchestrator.store.tables import rejections
from orchestrator.store.transaction import Row, Transaction

_PAGE = 500
_LONGEST_LISTED = 16 * 1024
_DOCUMENTS = runs.c.fields, func.coalesce(runs.c.outputs, "{}").label("outputs")
_WHOLE = RUNS.add_columns(*_DOCUMENTS).where(runs.c.id == bindparam("run"))
_LISTED = RUNS.add_columns(
    *(case((func.length(each) <= _LONGEST_LISTED, each)).label(each.name) for each in _DOCUMENTS)
)


@dataclass(frozen=True)
class RunFilter:
    identifier: str | None = None
    states: Sequence[State] = ()
    since: datetime | None = None
    until: datetime | None = None
    parent_id: int | None = None
    last_id: int | None = None
    """The newest run to take, so that a repair takes no more than a person was shown."""
    is_unseen: bool = False
    """Whether to take only the runs that nobody has dismissed."""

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
    workflow_id: int | None
    """The run of the workflow that it works for."""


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
    is_workflow: bool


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
            found = _views(tx, tx.rows(page.limit(size)))
        yield from found
        if len(found) < size:
            return
        after, given = (found[-1].due_at, found[-1].id), given + size


def story_of(store: Store, run_id: int, most_children: int | None = None) -> Story:
    with store.read() as tx:
        row = tx.first(select(runs).where(runs.c.id == run_id))
        if row is None:
            raise NotFound(f"there is no run {run_id}; `orchestrator runs` lists them")
        earlier = tx.rows(select(attempts).where(attempts.c.run_id == run_id).order_by(attempts.c.number))
        # Ordered by the id itself, PostgreSQL may walk the whole history in search of them.
        children = tx.rows(_LISTED.where(runs.c.parent_id == run_id).order_by(runs.c.id + 0).limit(most_children))
        child_count = tx.scalar(select(func.count()).where(runs.c.parent_id == run_id))
        latest, made = _attempt(row, row.attempts), [_attempt(each, each.number) for each in earlier]
        if row.attempts > len(made) or (made and made[-1].state is State.RUNNING):
            made[row.attempts - 1 :] = [latest]
        [run] = _views(tx, tx.rows(_WHOLE, run=run_id))
        return Story(run, latest, made, _views(tx, children), child_count, row.action_kind == ActionKind.WORKFLOW)


def children_of(store: Store, run_id: int) -> list[int]:
    with store.read() as tx:
        return sorted(row.id for row in tx.rows(select(runs.c.id).where(runs.c.parent_id == run_id)))


def made_whole(store: Store, listed: RunView) -> RunView:
    """Returns a listed run with the large fields and outputs that a list leaves out."""
    if listed.fields is not None and listed.outputs is not None:
        return listed
    with store.read() as tx:
        return next(iter(_views(tx, tx.rows(_WHOLE, run=listed.id))), listed)


def runs_numbered(store: Store, run_ids: Sequence[int]) -> list[RunView]:
    with store.read() as tx:
        return _views(tx, tx.rows_among(_LISTED.where(among(runs.c.id)).order_by(runs.c.id), run_ids))


def has_rejected_children(store: Store, parents: Sequence[RunView]) -> bool:
    query = select(rejections.c.id).where(rejections.c.settled_at.is_(None), among(rejections.c.parent_id))
    with store.read() as tx:
        return bool(tx.rows_among(query, [run.id for run in parents]))


def ended_tree(store: Store, run_id: int) -> list[RunView] | None:
    """Returns the run and all that descend from it, once all of them have ended. A workflow answers for its steps."""
    tree = select(runs.c.id).where(runs.c.id == run_id).cte("tree", recursive=True)
    tree = tree.union_all(
        select(runs.c.id).where(runs.c.parent_id == tree.c.id, runs.c.workflow_id.is_distinct_from(tree.c.id))
    )
    is_member = runs.c.id.in_(select(tree.c.id))
    with store.read() as tx:
        if tx.first(
            select(runs.c.id)
            .where(is_member, or_(runs.c.state.in_(ACTIVE_STATES), runs.c.poll_at.is_not(None)))
            .limit(1)
        ):
            return None
        return _views(tx, tx.rows(_LISTED.where(is_member).order_by(runs.c.id)))


def _attempt(row: Row, number: int) -> Attempt:
    details = {name: getattr(row, name) for name in ATTEMPT_COLUMNS}
    return Attempt(number, State(row.state), row.reason, row.submission_key, **details)


def _views(tx: Transaction, rows: Sequence[Row]) -> list[RunView]:
    found = as_runs(rows)
    reasons = Reasons(tx, found)
    return [_view(run, reasons.reason_of(run), row.fields, row.outputs) for run, row in zip(found, rows, strict=True)]


def _view(run: Run, reason: str, fields: str | None, outputs: str | None) -> RunView:
    context = run.context or {}
    return RunView(
        run.id,
        run.identifier,
        run.step,
        run.state,
        reason,
        run.origin,
        run.user,
        run.due_at,
        run.attempts,
        run.job_id,
        as_text(from_json(fields)) if fields else None,
        as_text(from_json(outputs)) if outputs else None,
        run.parent_id,
        run.message_id,
        run.missed,
        run.created_at,
        run.started_at,
        run.ended_at,
        run.account,
        context.get("business_date"),
        context.get("slice_start"),
        context.get("slice_end"),
        run.overdue_since,
        run.dismissed_by,
        run.workflow_id,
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
