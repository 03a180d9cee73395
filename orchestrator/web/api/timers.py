"""Coming firings, what can be done to them, and pauses."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Literal

from fastapi import Query
from pydantic import Field

from orchestrator.compiler.catalog import Catalog
from orchestrator.operations import pausing
from orchestrator.reloading import rescheduling
from orchestrator.store.audit import Actor
from orchestrator.store.database import Store
from orchestrator.timers import backfill
from orchestrator.timers import operations as timers
from orchestrator.timers.coming import Coming, coming_firings
from orchestrator.web.api.calls import Admin, Operator, Viewer, router_for
from orchestrator.web.api.shapes import (
    Commented,
    Cursor,
    Instant,
    Length,
    Limit,
    Name,
    Page,
    exactly_one,
    number_in,
    page_of,
)

router = router_for("timers")


class OneFiring(Commented):
    due_at: Annotated[Instant | None, Field(description="Which firing. By default the next.")] = None


class Move(OneFiring):
    to: Instant


class Undoing(Commented):
    due_at: Instant


class ScheduleChange(Commented):
    settings: Annotated[dict[Name, str], Field(description="By name. An empty text removes a setting.")]
    file_digest: Annotated[Name | None, Field(description="It is refused unless the file still has this.")] = None
    dry_run: bool = False


class Postponement(OneFiring):
    by: Length | None = None
    until: Instant | None = None


class Range(Commented):
    first: Instant
    last: Instant | None = None
    dry_run: bool = False


class Subject(Commented):
    name: Name
    kind: Literal["orchestration", "tag", "endpoint", "store"] | None = None


class NewPause(Subject):
    until: Instant | None = None


@dataclass(frozen=True)
class Replanned:
    was: datetime | None
    due_at: datetime | None


@dataclass(frozen=True)
class Skipped:
    due_at: datetime
    run_id: int


@dataclass(frozen=True)
class Deferred:
    due_at: datetime
    sends_at: datetime


@dataclass(frozen=True)
class Restored:
    due_at: datetime


@dataclass(frozen=True)
class Backfilled:
    firings: list[datetime]
    left_out: dict[str, int]
    run_ids: list[int]


@dataclass(frozen=True)
class Paused:
    subject: str


@router.get("/firings")
def list_firings(
    call: Viewer,
    identifier: Name | None = None,
    after: Instant | None = None,
    count: Annotated[int, Query(ge=1, le=100, description="How many of each timer.")] = 1,
    skipped: Annotated[bool, Query(description="Also those that a person has skipped.")] = False,
    limit: Limit = 50,
    cursor: Cursor = "",
) -> Page[Coming]:
    """The coming firings, soonest first."""
    names, after = [identifier] if identifier else [], after or call.store.clock.now()
    found = coming_firings(call.live, call.store, names, after, count, with_skipped=skipped)
    return page_of(found[number_in(cursor) :], limit, lambda _: number_in(cursor) + limit)


@router.post("/timers/{identifier}/replan")
def replan_timer(call: Operator, identifier: str, body: Commented | None = None) -> Replanned:
    """Plans a timer afresh, as on deployment."""
    return Replanned(*call.act(body, timers.replan, identifier))


@router.post("/timers/{identifier}/skip")
def skip_firing(call: Operator, identifier: str, body: OneFiring | None = None) -> Skipped:
    """Skips one coming firing."""
    return Skipped(*call.act(body, timers.skip_firing, identifier, body.due_at if body else None))


@router.post("/timers/{identifier}/defer")
def defer_firing(call: Operator, identifier: str, body: Postponement) -> Deferred:
    """Sends one coming firing later."""
    exactly_one(by=body.by, until=body.until)
    how_far = body.by or body.until
    assert how_far
    return Deferred(*call.act(body, timers.defer_firing, identifier, how_far, body.due_at))


@router.post("/timers/{identifier}/move")
def move_firing(call: Operator, identifier: str, body: Move) -> Deferred:
    """Sends one coming firing earlier or later."""
    return Deferred(*call.act(body, timers.move_firing, identifier, body.to, body.due_at))


@router.post("/timers/{identifier}/undo")
def undo_change(call: Operator, identifier: str, body: Undoing) -> Restored:
    """Takes back the skip or the move of a firing."""
    return Restored(call.act(body, timers.undo_change, identifier, body.due_at))


@router.get("/timers/{identifier}/schedule")
def get_schedule(call: Viewer, identifier: str) -> rescheduling.WrittenSchedule:
    """The settings of a `<scheduler>`, as they are written in its file."""
    return rescheduling.written_schedule(call.store, call.catalog, identifier)


@router.patch("/timers/{identifier}/schedule")
def change_schedule(call: Admin, identifier: str, body: ScheduleChange) -> rescheduling.Rescheduled:
    """Changes settings in this node's own file, and makes that the live revision."""
    own = call.services.compile(call.services.configuration).snapshot
    proposal = rescheduling.propose(call.store, call.catalog, own, identifier, body.settings, body.file_digest)
    return (
        replace(proposal.preview, warning=proposal.obstacle)
        if body.dry_run
        else call.act(body, rescheduling.save, proposal)
    )


@router.post("/timers/{identifier}/backfill")
def backfill_timer(call: Operator, identifier: str, body: Range) -> Backfilled:
    """Runs the firings from `first` to `last` (by default now), except those that succeeded or may have."""

    def work(store: Store, catalog: Catalog, actor: Actor) -> Backfilled:
        found = backfill.survey(store, catalog, identifier, body.first, body.last)
        run_ids = backfill.backfill(store, catalog, actor, found) if found.instants and not body.dry_run else []
        return Backfilled(found.instants, dict(found.left_out), run_ids)

    return call.act(body, work)


@router.post("/pause")
def pause(call: Operator, body: NewPause) -> Paused:
    """Pauses an orchestration, all orchestrations with a tag, or an endpoint."""
    return Paused(call.act(body, pausing.pause, body.name, body.kind, body.until))


@router.post("/resume")
def resume(call: Operator, body: Subject) -> Paused:
    return Paused(call.act(body, pausing.resume, body.name, body.kind))
