"""The pages of batch monitoring and administration."""

from starlette.responses import RedirectResponse, Response

from orchestrator.batches.configuration.plans import find_batch
from orchestrator.batches.operations import jobs, overview
from orchestrator.batches.operations.forecast import forecasts
from orchestrator.batches.operations.steering import offers_for
from orchestrator.batches.operations.timing import job_times
from orchestrator.batches.states import CycleKind, JobStatus
from orchestrator.store import audit
from orchestrator.web.console import charts
from orchestrator.web.console.pages import Gather, Values, paged
from orchestrator.web.console.visits import Visit

_ROWS, _PASSES = 100, 50
_OVER = (JobStatus.COMPLETED, JobStatus.SKIPPED, JobStatus.DISABLED)
_URGENCY = [JobStatus.FAILED, JobStatus.SYSTEM_HELD, JobStatus.RUNNING, JobStatus.HOLD, JobStatus.PENDING, *_OVER]


def batches_page(visit: Visit) -> Values:
    found = overview.overviews(visit.store, visit.catalog)
    return {"batches": found, "forecasts": {each.name: forecasts(visit.store, each.name) for each in found}}


def batch_page(visit: Visit) -> Values:
    name, on, view = visit.text("batch"), visit.day("date"), visit.text("view") or "jobs"
    [batch] = overview.overviews(visit.store, visit.catalog, name, on)
    usual = next((flow for flow in batch.flows if flow.kind is CycleKind.NIGHTLY), batch.flows[0])
    cycle = (
        visit.text("cycle") or next((flow for flow in batch.flows if flow.status in ("ERROR", "RUNNING")), usual).cycle
    )
    found = jobs.list_jobs(visit.store, name, on, cycle, pass_id=visit.number("pass") or None)
    passes = overview.passes_of(visit.store, name, on, _PASSES + 1, visit.number("passes_before"))
    is_running = any(flow.status in ("RUNNING", "ERROR") for flow in batch.flows)
    status, words = visit.read("status", JobStatus), visit.text("q").casefold()
    shown = charts.around(found, visit.text("focus")) if visit.text("focus") else found
    shown = [
        job for job in shown if status in (None, job.status) and words in f"{job.name} {job.application}".casefold()
    ]
    shown = [job for job in shown if job.status not in _OVER] if visit.text("open") else shown
    values: Values = {
        "batch": batch,
        "cycle": cycle,
        "view": view,
        "days": overview.days_of(visit.store, name, 30),
        "ring": charts.ring(found),
        "total": len(found),
        "forecasts": forecasts(visit.store, name) if is_running else [],
        "passes": sorted(passes[:_PASSES], key=lambda each: each.started_at or each.ended_at or batch.day.opened_at)[
            ::-1
        ],
        "earlier_passes": visit.here(passes_before=passes[-2].pass_id) if len(passes) > _PASSES else None,
        "entries": audit.entries_about_batch(visit.store, name, batch.day.opened_at, batch.day.closed_at, 200),
    }
    if view == "graph":
        notable = [job for status in _URGENCY[:3] for job in shown if job.status is status]
        return values | {"graph": charts.graph(charts.boxes_of(shown)), "notable": notable[:8]}
    if view == "gantt":
        bars, ids = job_times(visit.store, found), {job.id for job in shown}
        span = (min(bar.queued_at for bar in bars), max(bar.end for bar in bars)) if bars else None
        wanted = [bar for bar in bars if bar.job.id in ids and (bar.is_critical or not visit.text("critical"))]
        is_over = all(job.status in _OVER for job in found)
        return values | {"page": paged(visit, wanted, _ROWS), "span": span, "is_over": is_over}
    page = paged(visit, sorted(shown, key=lambda job: _URGENCY.index(job.status)), _ROWS)
    return values | {"page": page, "job_offers": offers_for(visit.store, visit.catalog, page["items"])}


def job_page(visit: Visit) -> Values | Response:
    path = "/".join(filter(None, map(visit.text, ("cycle", "flow", "job"))))
    job = jobs.explain(visit.store, visit.text("batch"), path, visit.day("date"), visit.number("pass") or None)
    if not visit.text("date"):
        # Or it would become the next day's job, with that one's buttons, while someone watches it.
        return RedirectResponse(visit.here(date=job.business_date), 303)
    return {"job": job, "job_offers": offers_for(visit.store, visit.catalog, [job])}


def administration_page(visit: Visit) -> Values:
    [batch] = overview.overviews(visit.store, visit.catalog, visit.text("batch"))
    words = visit.text("q").casefold()
    planned = [job for job in find_batch(visit.revision, batch.name).jobs() if words in job.path.casefold()]
    return {"batch": batch, "page": paged(visit, planned, _ROWS), "disabled": set(batch.disabled_jobs)}


PAGES: dict[str, Gather] = {
    "/batches": batches_page,
    "/batches/{batch}": batch_page,
    "/batches/{batch}/jobs/{job}": job_page,
    "/batches/{batch}/administration": administration_page,
}
