"""Reports, and the search for one word."""

from typing import Annotated

from fastapi import Query, Response

from orchestrator.monitoring.lookup import Found, look_up
from orchestrator.monitoring.status import home_zone
from orchestrator.runs import reports
from orchestrator.web.api.calls import Viewer, router_for
from orchestrator.web.api.shapes import Name, When

router = router_for("reports")

Identifiers = Annotated[list[Name] | None, Query(max_length=1000)]


class _Csv(Response):
    media_type = "text/csv"


@router.get("/search")
def search(call: Viewer, q: Name) -> Found:
    """Takes a run's number, a job id, a message id, the value of a field, `NAME=VALUE`, or part of a name."""
    return look_up(call.store, call.catalog, q)


@router.get("/report")
def get_report(
    call: Viewer,
    identifier: Identifiers = None,
    tag: Name | None = None,
    since: When | None = None,
    until: When | None = None,
) -> reports.Report:
    """Each orchestration's outcomes, lateness and duration, by default over 30 days. Times are in seconds."""
    period, tagged = (call.instant(since), call.instant(until)), call.live.tagged(tag) if tag else None
    return reports.report(call.store, home_zone(call.store), *period, identifier or (), tagged)


@router.get("/report.csv", response_class=_Csv)
def get_report_as_csv(
    call: Viewer,
    identifier: Identifiers = None,
    tag: Name | None = None,
    since: When | None = None,
    until: When | None = None,
) -> str:
    """The same report, without its days."""
    return get_report(call, identifier, tag, since, until).as_csv()
