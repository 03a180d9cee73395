"""Reports, and the search for one word."""

from datetime import datetime, timedelta
from typing import Annotated

from fastapi import Query, Response

from orchestrator.monitoring.lookup import Found, look_up
from orchestrator.monitoring.status import home_zone
from orchestrator.runs import reports
from orchestrator.web.api.calls import Call, Viewer, router_for
from orchestrator.web.api.shapes import Name, When

router = router_for("reports")

Identifiers = Annotated[list[Name] | None, Query(max_length=20)]
Batch = Annotated[Name | None, Query(description="Gives a row for each job of this batch instead.")]


class _Csv(Response):
    media_type = "text/csv"


@router.get("/search")
def search(call: Viewer, q: Name) -> Found:
    """Takes a run's number, a job id, a message id, the value of a field, `NAME=VALUE`, or part of a name."""
    return look_up(call.store, call.catalog, q)


def _report(
    call: Call, identifiers: list[str] | None, tag: str | None, batch: str | None, *period: datetime | timedelta | None
) -> reports.Report:
    since, until = map(call.instant, period)
    chosen = reports.ReportFilter(since, until, identifiers or (), call.live.tagged(tag) if tag else None, batch)
    return reports.report(call.store, home_zone(call.store), chosen)


@router.get("/report")
def get_report(
    call: Viewer,
    identifier: Identifiers = None,
    tag: Name | None = None,
    batch: Batch = None,
    since: When | None = None,
    until: When | None = None,
) -> reports.Report:
    """Each orchestration's outcomes, lateness and duration, by default over 30 days. Times are in seconds."""
    return _report(call, identifier, tag, batch, since, until)


@router.get("/report.csv", response_class=_Csv)
def get_report_as_csv(
    call: Viewer,
    identifier: Identifiers = None,
    tag: Name | None = None,
    batch: Batch = None,
    since: When | None = None,
    until: When | None = None,
) -> str:
    """The same report, without its days."""
    return _report(call, identifier, tag, batch, since, until).as_csv()
