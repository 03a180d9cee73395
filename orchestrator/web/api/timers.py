"""Coming firings, what can be done to them, and pauses."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from fastapi import Query

from orchestrator.compiler.catalog import Catalog
from orchestrator.operations import pausing
from orchestrator.store.audit import Actor
from orchestrator.store.database import Store
from orchestrator.timers import backfill
from orchestrator.timers import operations as timers
from orchestrator.web.api.calls import Operator, Viewer, router_for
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


class Postponement(Commented):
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
    limit: Limit = 50,
    cursor: Cursor = "",
) -> Page[timers.Coming]:
    """The coming firings, soonest first."""
    with call.store.read() as tx:
        revision = call.catalog.live(tx)
    found = timers.coming_firings(revision, call.store, [identifier] if identifier else [], after or tx.now, count)
    return page_of(found[number_in(cursor) :], limit, lambda _: number_in(cursor) + limit)


@router.post("/timers/{identifier}/replan")
def replan_timer(call: Operator, identifier: str, body: Commented | None = None) -> Replanned:
    """Plans a timer afresh, as on deployment."""
    return Replanned(*call.act(body, timers.replan, identifier))


@router.post("/timers/{identifier}/skip")
def skip_firing(call: Operator, identifier: str, body: Commented | None = None) -> Skipped:
    """Skips a timer's next firing."""
    return Skipped(*call.act(body, timers.skip_next, identifier))


@router.post("/timers/{identifier}/defer")
def defer_firing(call: Operator, identifier: str, body: Postponement) -> Deferred:
    """Sends a timer's next firing later."""
    exactly_one(by=body.by, until=body.until)
    how_far = body.by or body.until
    assert how_far
    return Deferred(*call.act(body, timers.defer_next, identifier, how_far))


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
