"""Runs as a person sees them. Each that has not happened says why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain, islice

from sqlalchemy import bindparam, case, exists, func, or_, select, tuple_

from orchestrator.model.fields import Fields, as_text, from_json
from orchestrator.model.labels import label_of
from orchestrator.model.problems import NotFound, hint, quoted
from orchestrator.model.runs import ACTIVE_STATES, ActionKind, Origin, State, Step, state_in_words
from orchestrator.runs.filters import RunFilter, passing, search
from orchestrator.runs.reasons import Reasons
from orchestrator.runs.records import RUNS, as_runs
from orchestrator.runs.run import Run
from orchestrator.runs.tables import ATTEMPT_COLUMNS, attempts, runs
from orchestrator.store.database import Store
from orchestrator.store.queries import among
from orchestrator.store.records import live_record
from orchestrator.store.tables import rejections, revisions
from orchestrator.store.transaction import Row, Transaction

_PAGE = 500
_LONGEST_LISTED = 16 * 1024
_MOST_DESCENDANTS = 100

_DOCUMENTS = runs.c.fields, func.coalesce(runs.c.outputs, "{}").label("outputs")
_VIEWED = RUNS.add_columns(runs.c.missed_deadline_at)
_WHOLE = _VIEWED.add_columns(*_DOCUMENTS).where(runs.c.id == bindparam("run"))
_LISTED = _VIEWED.add_columns(
    *(case((func.length(each) <= _LONGEST_LISTED, each)).label(each.name) for each in _DOCUMENTS)
)
_NUMBERED = _LISTED.where(among(runs.c.id)).order_by(runs.c.id)
_LABELS = select(revisions.c.labels).where(revisions.c.id == bindparam("live"))
_child = runs.alias("child")
_WITH_CHILDREN = select(runs.c.id).where(among(runs.c.id), exists().where(_child.c.parent_id == runs.c.id))
_CHILDREN = select(runs.c.id).where(runs.c.parent_id == bindparam("parent")).limit(bindparam("most"))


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
    label: str | None
    """Its orchestration's `<label>`, or else its first fields."""
    missed_deadline_at: datetime | None
    action_kind: ActionKind | None
    match_id: int | None
    """In a search: the match that has started this run, which is no match itself."""

    @property
    def took(self) -> timedelta | None:
        """The length of its last attempt."""
        return self.ended_at - self.started_at if self.ended_at and self.started_at else None

    @property
    def state_in_words(self) -> State:
        return state_in_words(self.state, self.action_kind)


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

    `after` is the due instant and the id of the run that the last page ended with. A search is always newest first.
    Each of its matches is followed by the runs that it has started, which do not count towards the limit.
    """
    if chosen.is_search:
        yield from _search(store, chosen, limit, after and after[1])
        return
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


def page_of_runs(
    store: Store, chosen: RunFilter, limit: int, after: tuple[datetime, int] | None
) -> tuple[list[RunView], RunView | None]:
    """Also returns the run after which the next page begins, if there is one."""
    found = list(list_runs(store, chosen, limit + 1, after))
    matches = [run for run in found if not run.match_id]
    return (found[: found.index(matches[limit])], matches[limit - 1]) if len(matches) > limit else (found, None)


def _search(store: Store, chosen: RunFilter, limit: int, below: int | None) -> Iterator[RunView]:
    given = 0
    while size := min(_PAGE, limit - given if limit else _PAGE):
        with store.read() as tx:
            matches = list(islice(search(tx, chosen, below), size))
            started = _descendants(tx, chosen, matches, _MOST_DESCENDANTS if limit else tx.last_run_id)
            views = {run.id: run for run in _views(tx, tx.rows_among(_NUMBERED, [*matches, *chain(*started.values())]))}
        for match in matches:
            yield views[match]
            others = (replace(views[each], match_id=match) for each in sorted(started[match]))
            yield from (run for run in others if run.state in (chosen.states or State))
        if len(matches) < size:
            return
        below, given = matches[-1], given + size


def _descendants(tx: Transaction, chosen: RunFilter, matches: Sequence[int], most: int) -> dict[int, list[int]]:
    """One that is a match itself is listed as such, with its own descendants. So no run is listed twice."""
    found: dict[int, list[int]] = {match: [] for match in matches}
    room, generation = dict.fromkeys(matches, most), {match: match for match in matches}
    while generation:
        children: dict[int, int] = {}
        for (parent,) in tx.rows_among(_WITH_CHILDREN, generation):
            if room[match := generation[parent]]:
                rows = tx.rows(_CHILDREN, parent=parent, most=room[match])
                children |= {row.id: match for row in rows}
                room[match] -= len(rows)
        listed = set(passing(tx, chosen, list(children)))
        generation = {child: match for child, match in children.items() if child not in listed}
        for child, match in generation.items():
            found[match].append(child)
    return found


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
        return _views(tx, tx.rows_among(_NUMBERED, run_ids))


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
    reasons, labels = Reasons(tx, found), (found and tx.scalar(_LABELS, live=tx.revision_id)) or {}
    return [
        _view(run, reasons.reason_of(run), row, labels.get(run.identifier))
        for run, row in zip(found, rows, strict=True)
    ]


def _view(run: Run, reason: str, row: Row, template: str | None) -> RunView:
    context = run.context or {}
    fields, outputs = (as_text(from_json(each)) if each else None for each in (row.fields, row.outputs))
    known: dict[str, str] = {name: context[name] for name in ("slice_start", "business_date") if name in context}
    # Other fields may come before a batch job's name.
    first = {"JobName": fields["JobName"]} if fields and "JobName" in fields else {}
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
        fields,
        outputs,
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
        label_of(template, first | (fields or {}) or known, context | (outputs or {})),
        row.missed_deadline_at or run.overdue_since,
        run.action_kind,
        match_id=None,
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
