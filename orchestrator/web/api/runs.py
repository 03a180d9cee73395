"""Starting, reading and repairing runs."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import Field

from orchestrator.compiler.catalog import Catalog
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import State
from orchestrator.operations import starting
from orchestrator.runs import history, repairs
from orchestrator.runs.correcting import Correction
from orchestrator.runs.filters import MOST_FIELDS, RunFilter, field_wanted
from orchestrator.runs.history import Attempt, RunView
from orchestrator.store.audit import Actor
from orchestrator.store.database import Store
from orchestrator.web.api.calls import Call, Operator, Viewer, router_for
from orchestrator.web.api.shapes import (
    LARGEST_ID,
    Commented,
    Cursor,
    Id,
    IdInPath,
    Instant,
    Limit,
    Name,
    Page,
    When,
    exactly_one,
    number_in,
)

router = router_for("runs")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
Assignment = Annotated[str, Field(pattern=r"^[^=\s\x00][^=\x00]*=[^\x00]*$", description="As `Customer=4711`.")]
Ending = Literal["succeeded", "failed", "cancelled", "running"]


class Start(Commented):
    identifier: Name
    fields: Annotated[dict[str, Any] | None, Field(description="With them it is a Request, else a firing.")] = None
    due_at: Instant | None = None
    overlap: Annotated[bool, Field(description="Start even while a firing of its timer is running.")] = False

    def by(self, actor: Actor, call: Call) -> starting.Start:
        return starting.Start(actor, self.identifier, self.fields, self.due_at, self.overlap, call.traceparent)


class BulkStart(Commented):
    runs: Annotated[list[Start], Field(min_length=1, max_length=1000)]


@dataclass(frozen=True)
class RunDetail(RunView):
    latest: Attempt
    history: list[Attempt]
    children: int


class Selection(Commented):
    """Either `ids`, which are changed all or none, or a filter."""

    ids: Annotated[list[Id], Field(min_length=1, max_length=10_000)] | None = None
    identifier: Name | None = None
    states: Annotated[list[Annotated[State, Field(strict=False)]], Field(min_length=1)] | None = None
    since: When | None = None
    until: When | None = None
    field: Annotated[list[Assignment], Field(min_length=1, max_length=MOST_FIELDS)] | None = None
    job_id: Name | None = None
    message_id: Name | None = None
    user: Name | None = None
    tag: Name | None = None
    overdue: bool = False
    dry_run: Annotated[bool, Field(description="With a filter: only say which runs it takes.")] = False

    def as_filter(self, call: Call) -> RunFilter:
        return RunFilter(
            self.identifier,
            self.states or (),
            call.instant(self.since),
            call.instant(self.until),
            tagged=call.live.tagged(self.tag) if self.tag else None,
            is_overdue=self.overdue,
            fields=tuple(map(field_wanted, self.field or ())),
            job_id=self.job_id,
            message_id=self.message_id,
            user=self.user,
        )


class Retry(Selection):
    changes: Annotated[
        dict[str, Any] | None,
        Field(alias="set", description="For one run: corrects its fields, as a JSON merge patch."),
    ] = None


class Resolution(Selection):
    outcome: Annotated[Ending, Field(alias="as")]
    outputs: Annotated[dict[str, Any] | None, Field(description="Of one run that has succeeded.")] = None


@dataclass(frozen=True)
class Repaired:
    count: int
    ids: list[int]
    left_out: dict[int, str] = field(default_factory=dict)
    """Why it could not take each of the others that the filter matches."""


@router.post("/runs", status_code=201, response_model=starting.Started)
async def start_run(call: Operator, body: Start) -> Response:
    """Does now what the timer does or, given fields, what a Request does."""
    answer = await call.services.starts.perform(body.by(call.actor(body), call), call.call_key)
    return Response(answer, 201, media_type="application/json")


@router.post("/bulk/runs", status_code=201, response_model=starting.StartedRuns)
async def start_runs(call: Operator, body: BulkStart) -> Response:
    """Starts several runs in one commit: all of them, or none."""
    actor = call.actor(body)
    starts = [each.by(call.actor(each) if each.comment else actor, call) for each in body.runs]
    return Response(await call.services.bulk_starts.perform(starts, call.call_key), 201, media_type="application/json")


@router.get("/runs")
def list_runs(
    call: Viewer,
    identifier: Name | None = None,
    state: Annotated[list[State] | None, Query()] = None,
    since: When | None = None,
    until: When | None = None,
    parent_id: Annotated[int | None, Query(ge=1, le=LARGEST_ID)] = None,
    fields: Annotated[list[Assignment] | None, Query(alias="field", max_length=MOST_FIELDS)] = None,
    job_id: Name | None = None,
    message_id: Name | None = None,
    user: Name | None = None,
    tag: Name | None = None,
    overdue: Annotated[bool, Query(description="Only runs that have missed their deadlines.")] = False,
    limit: Limit = 50,
    cursor: Cursor = "",
) -> Page[RunView]:
    """Lists runs, newest first; with `since` or `until` alone, latest due first.

    With `field`, `job_id`, `message_id` or `user`, each match is followed by the runs that it has started. Those have a
    `match_id`, and do not count towards the limit.
    """
    after = (_EPOCH + _MICROSECOND * int(cursor.partition("_")[2] or 0), number_in(cursor)) if cursor else None
    wanted = Selection.model_construct(
        identifier=identifier,
        states=state,
        since=since,
        until=until,
        field=fields,
        job_id=job_id,
        message_id=message_id,
        user=user,
        tag=tag,
        overdue=overdue,
    )
    found, last = history.page_of_runs(call.store, replace(wanted.as_filter(call), parent_id=parent_id), limit, after)
    return Page(found, f"{last.id}_{(last.due_at - _EPOCH) // _MICROSECOND}" if last else None)


@router.get("/runs/{run_id}")
def get_run(call: Viewer, run_id: IdInPath) -> RunDetail:
    """One run, with its attempts, requests and replies."""
    story = history.story_of(call.store, run_id, most_children=0)
    return RunDetail(**vars(story.run), latest=story.latest, history=story.attempts, children=story.child_count)


@router.post("/repairs/retry")
def retry_runs(call: Operator, body: Retry) -> Repaired:
    """Gives runs another attempt. A filter takes failed runs, unless `states` names others, and no dismissed run."""
    if not body.changes:
        return _repair(call, repairs.RETRY, body)
    if not body.ids or body.ids[1:] or body.dry_run or body.as_filter(call) != RunFilter():
        raise Refusal("set goes with the id of one run, and nothing else; nothing was changed")
    return Repaired(1, call.act(body, repairs.retry_with_changes, body.ids[0], Correction(body.changes)))


@router.post("/repairs/cancel")
def cancel_runs(call: Operator, body: Selection) -> Repaired:
    """Cancels runs that have not ended."""
    return _repair(call, repairs.CANCEL, body)


@router.post("/repairs/resolve")
def resolve_runs(call: Operator, body: Resolution) -> Repaired:
    """Settles unknown runs. `running` tracks their jobs again."""
    return _repair(call, repairs.resolution(State(body.outcome), body.outputs), body)


@router.post("/repairs/dismiss")
def dismiss_runs(call: Operator, body: Selection) -> Repaired:
    """Takes failed runs off the list of what needs a person."""
    return _repair(call, repairs.DISMISS, body)


def _repair(call: Call, repair: repairs.Repair, body: Selection) -> Repaired:
    chosen = body.as_filter(call)
    exactly_one(ids=body.ids, **{"a filter": None if chosen == RunFilter() else chosen})
    if body.ids and body.dry_run:
        raise Refusal("dry_run goes with a filter; nothing was changed")

    def work(store: Store, catalog: Catalog, actor: Actor) -> Repaired:
        if body.ids:
            done = repairs.apply_to_runs(store, catalog, actor, repair, body.ids)
            return Repaired(len(done), done, {})
        seen = repairs.matching(store, repair, chosen)
        left_out = repairs.left_out(store, repair, chosen, seen)
        if body.dry_run:
            barred = repairs.barred_among(store, catalog, repair, seen)
            found = repairs.Repaired([each for each in seen if each not in barred], barred)
        else:
            found = repairs.apply_to_matching(store, catalog, actor, repair, seen)
        return Repaired(len(found.run_ids), found.run_ids, left_out | found.barred)

    return call.act(body, work)
