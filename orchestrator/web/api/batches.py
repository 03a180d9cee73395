"""Batch schedules."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from orchestrator.batches.cycle_request import CycleRequest
from orchestrator.batches.operations import cycles, days, events, jobs, overview, steering, switching
from orchestrator.batches.operations.forecast import Forecast, forecasts
from orchestrator.batches.operations.overview import Overview
from orchestrator.batches.states import LARGEST_THROTTLE, JobAction, JobStatus
from orchestrator.batches.switches import Switch
from orchestrator.web.api.calls import Admin, Call, Operator, Viewer, router_for
from orchestrator.web.api.shapes import (
    LARGEST_ID,
    WHOLE,
    Commented,
    Cursor,
    Day,
    Forcible,
    IdInPath,
    Limit,
    Name,
    Page,
    number_in,
    page_of,
)

router = router_for("batches", "/batches")
OnDay = Annotated[Day | None, Query(alias="date", description="An earlier business date.")]
Where = Annotated[Name | None, Query(description="A cycle, a flow, or `CYCLE/FLOW`, if several have such a job.")]
OpenDay = Annotated[Day | None, Field(description="It is refused unless this is the open day.")]


class CycleStart(Commented):
    cycle: Annotated[Name | None, Field(description="By default the nightly one.")] = None
    flow: Annotated[Name | None, Field(description="A flow or a process. By default all of the cycle's.")] = None
    parameters: Annotated[str | None, Field(description="As `callerId=ops,jobParams.LOAD=-f Y`.")] = None
    business_date: OpenDay = None
    fields: Annotated[dict[str, Any] | None, Field(description="Each of its jobs gets them.")] = None


class DayChange(Forcible):
    business_date: OpenDay = None


class OutsideEvent(Commented):
    business_date: Annotated[Day | None, Field(description="With it, the event counts for no other date.")] = None
    id: Annotated[str | None, Field(description="Names this occurrence, which then counts exactly once.")] = None


class Opening(Commented):
    business_date: Annotated[Day | None, Field(description="By default the day after the last.")] = None


class Enabling(Commented):
    enabled: bool


class Throttling(Commented):
    limit: Annotated[
        Annotated[int, Field(ge=0, le=LARGEST_THROTTLE), WHOLE] | None,
        Field(description="0 for no limit, and null for that of the configuration."),
    ]


@dataclass(frozen=True)
class RefreshedBatch(days.Refreshed, Overview):
    pass


@dataclass(frozen=True)
class SwitchedBatch(switching.Switched, Overview):
    pass


def _path(job: str, flow: str | None) -> str:
    return f"{flow}/{job}" if flow else job


@router.get("")
def list_batches(call: Viewer) -> list[Overview]:
    return overview.overviews(call.store, call.catalog)


@router.get("/{batch}")
def get_batch(call: Viewer, batch: str, on: OnDay = None) -> Overview:
    """Shows a batch's day, flows and applications."""
    return overview.overviews(call.store, call.catalog, batch, on)[0]


@router.get("/{batch}/days")
def list_days(call: Viewer, batch: str, limit: Limit = 50, cursor: Day | None = None) -> Page[overview.Day]:
    return page_of(overview.days_of(call.store, batch, limit + 1, cursor), limit, lambda day: day.business_date)


@router.get("/{batch}/passes")
def list_passes(
    call: Viewer, batch: str, on: OnDay = None, limit: Limit = 50, cursor: Cursor = ""
) -> Page[overview.Flow]:
    """Every pass through a flow that the day has had, with its result, newest first."""
    found = overview.passes_of(call.store, batch, on, limit + 1, number_in(cursor))
    return page_of(found, limit, lambda each: each.pass_id)


@router.get("/{batch}/forecast")
def get_forecast(call: Viewer, batch: str) -> list[Forecast]:
    """When each running cycle should end, and which job decides that. One that has never completed is left out."""
    return forecasts(call.store, get_batch(call, batch).name)


@router.get("/{batch}/jobs")
def list_jobs(
    call: Viewer,
    batch: str,
    on: OnDay = None,
    cycle: Name | None = None,
    status: Annotated[list[JobStatus] | None, Query()] = None,
    pass_id: Annotated[int | None, Query(ge=1, le=LARGEST_ID, description="Only this pass.")] = None,
    limit: Limit = 1000,
    cursor: Cursor = "",
) -> Page[jobs.JobView]:
    found = sorted(jobs.list_jobs(call.store, batch, on, cycle, status or (), pass_id), key=lambda job: job.id)
    return page_of((job for job in found if job.id > number_in(cursor)), limit, lambda job: job.id)


@router.get("/{batch}/jobs/{job}")
def explain_job(call: Viewer, batch: str, job: str, flow: Where = None, on: OnDay = None) -> jobs.Explanation:
    """Says why a job waits, down to the root causes, or why it failed, with the reply."""
    return jobs.explain(call.store, batch, _path(job, flow), on)


@router.post("/{batch}/jobs/{job}/actions/{action}")
def act_on_job(
    call: Operator, batch: str, job: str, action: JobAction, flow: Where = None, body: DayChange | None = None
) -> jobs.Explanation:
    """`force` lets `run` go out of order, and `retry` take a job that is System Held."""
    names, body = [_path(job, flow)], body or DayChange()
    return call.act(body, steering.act_on_jobs, batch, names, action, force=body.force, on=body.business_date)[0]


@router.post("/{batch}/requests", status_code=201)
def start_cycle(call: Operator, batch: str, body: CycleStart) -> cycles.CycleProgress:
    """Starts a cycle, or one flow or process of it."""
    on = body.business_date.isoformat() if body.business_date else None
    requested = CycleRequest(body.flow, body.parameters, on, body.fields or {})
    return get_request(call, batch, call.act(body, cycles.start_cycle, batch, body.cycle, requested))


@router.get("/{batch}/requests/{request_id}")
def get_request(call: Viewer, batch: str, request_id: IdInPath) -> cycles.CycleProgress:
    return cycles.cycle_request(call.store, call.catalog, batch, request_id)


@router.post("/{batch}/events/{event}")
def tell_of_event(call: Operator, batch: str, event: str, body: OutsideEvent | None = None) -> events.Told:
    """Says that an outside event has happened."""
    given = body or OutsideEvent()
    on, is_new = given.business_date, bool(call.key)
    return call.act(body, events.tell_of_event, batch, event, on=on, event_id=given.id, is_new=is_new)


@router.post("/{batch}/close")
def close_day(call: Operator, batch: str, body: DayChange | None = None) -> Overview:
    """`force` gives up what is left of the nightly cycle."""
    body = body or DayChange()
    call.act(body, days.close_day, batch, force=body.force, on=body.business_date)
    return get_batch(call, batch)


@router.post("/{batch}/open")
def open_day(call: Operator, batch: str, body: Opening | None = None) -> Overview:
    on: date | None = body.business_date if body else None
    call.act(body, days.open_day, batch, on)
    return get_batch(call, batch)


@router.post("/{batch}/refresh")
def refresh_day(call: Operator, batch: str, body: Commented | None = None) -> RefreshedBatch:
    """Applies edits today, to the flows that have not begun."""
    done = call.act(body, days.refresh_day, batch)
    return RefreshedBatch(**vars(get_batch(call, batch)) | vars(done))


@router.put("/{batch}/adhoc-mode")
def set_adhoc_mode(call: Operator, batch: str, body: Enabling) -> Overview:
    call.act(body, switching.set_adhoc_mode, batch, body.enabled)
    return get_batch(call, batch)


@router.put("/{batch}/applications/{application}/throttle")
def set_throttle(call: Operator, batch: str, application: str, body: Throttling) -> Overview:
    """Sets how many jobs of an application may run at a time. The limit applies at once."""
    call.act(body, switching.set_throttle, batch, application, body.limit)
    return get_batch(call, batch)


@router.put("/{batch}/applications/{application}/enabled")
def enable_application(call: Admin, batch: str, application: str, body: Enabling) -> SwitchedBatch:
    """Enables or disables an application. The change applies at once to the jobs that have not begun."""
    return _switch(call, batch, Switch.APPLICATION, application, body)


@router.put("/{batch}/jobs/{job}/enabled")
def enable_job(call: Admin, batch: str, job: str, body: Enabling, flow: Where = None) -> SwitchedBatch:
    """Enables or disables a job. The change applies at once, unless the job has begun."""
    return _switch(call, batch, Switch.JOB, _path(job, flow), body)


def _switch(call: Call, batch: str, what: Switch, name: str, body: Enabling) -> SwitchedBatch:
    done = call.act(body, switching.set_enabled, batch, what, name, body.enabled)
    return SwitchedBatch(**vars(get_batch(call, batch)), **vars(done))
