"""The report, with the geometry of its charts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from statistics import median

from starlette.responses import Response

from orchestrator.runs import reports
from orchestrator.runs.reports import Figures, Report, Spread
from orchestrator.schedule.local_time import DAY
from orchestrator.web.console.pages import Gather, Values, paged
from orchestrator.web.console.visits import Visit

# What needs a person stands on the axis, where it is easiest to compare.
_STACKED = ("failed", "unknown", "cancelled", "skipped", "queued", "running", "succeeded")
_THINNEST = 2.5
_SLOWER = 1.25


@dataclass(frozen=True)
class Column:
    """One day's outcomes. Places and sizes are in percent."""

    day: date
    x: float
    parts: list[tuple[str, int, float, float]]
    """Each with its outcome, its count, its top and its height."""


@dataclass(frozen=True)
class Curve:
    """One job's duration by day. Places are in percent."""

    top: float
    """The seconds at the top of the chart."""
    points: list[tuple[date, Spread, float, float, float]]
    """Each with its place from the left, and those of its median and its 95th percentile from the top."""
    growth: float | None
    """The median of the last third of its days over that of the first third, if it is clearly more."""


def _report(visit: Visit) -> Report:
    tagged = visit.revision.tagged(visit.text("tag")) if visit.text("tag") else None
    names = [visit.text("identifier")] if visit.text("identifier") else []
    period = visit.instant_or_age("since"), visit.instant_or_age("until")
    found = reports.report(
        visit.store, visit.zone, reports.ReportFilter(*period, names, tagged, visit.text("batch") or None)
    )
    job = visit.text("job")
    return replace(found, orchestrations=[each for each in found.orchestrations if job in ("", each.identifier)])


def report_page(visit: Visit) -> Values:
    found = _report(visit)
    first, last = (each.astimezone(visit.zone).date() for each in (found.since, found.until - found.until.resolution))
    days = [first + DAY * number for number in range((last - first).days + 1)]
    page = paged(visit, sorted(found.orchestrations, key=lambda each: -each.needed_person - each.missed_deadline))
    columns, highest = _columns(found.orchestrations, days)
    counted = ("runs", "succeeded", "failed", "unknown", "needed_person", "missed_deadline")
    return {
        "report": found,
        "page": page,
        "days": days,
        "columns": columns,
        "highest": highest,
        "outcomes": [each for each in _STACKED if any(part[0] == each for column in columns for part in column.parts)],
        "totals": {name: sum(getattr(each, name) for each in found.orchestrations) for name in counted},
        "curves": {each.identifier: _curve(each, days) for each in page["items"]},
    }


def report_as_csv(visit: Visit) -> Response:
    headers = {"Content-Disposition": 'attachment; filename="report.csv"'}
    return Response(_report(visit).as_csv(), headers=headers, media_type="text/csv")


def _place(day: date, days: Sequence[date]) -> float:
    return round(((day - days[0]).days + 0.5) * 100 / len(days), 2)


def _columns(found: Sequence[Figures], days: Sequence[date]) -> tuple[list[Column], int]:
    counts = {day: Counter[str]() for day in days}
    for each in (each for figures in found for each in figures.days):
        for outcome, count in each.outcomes.items():
            counts[each.day]["running" if outcome == "sending" else outcome] += count
    highest, columns = max(each.total() for each in counts.values()), []
    for day, outcomes in counts.items():
        # One failure among thousands of runs has to be seen.
        heights = {name: max(outcomes[name] * 100 / highest, _THINNEST) for name in _STACKED if outcomes[name]}
        scale, top, parts = 100 / max(sum(heights.values()), 100), 100.0, []
        for name, height in heights.items():
            top -= height * scale
            parts.append((name, outcomes[name], round(top, 2), round(height * scale, 2)))
        columns.append(Column(day, _place(day, days), parts))
    return columns, highest


def _curve(figures: Figures, days: Sequence[date]) -> Curve | None:
    if not (measured := [(each.day, each.duration) for each in figures.days if each.duration]):
        return None
    top = max(max(spread.p95 for _, spread in measured), 0.001)
    points = [
        (
            day,
            spread,
            _place(day, days),
            round(100 - spread.median * 100 / top, 2),
            round(100 - spread.p95 * 100 / top, 2),
        )
        for day, spread in measured
    ]
    medians, third = [spread.median for _, spread in measured], len(measured) // 3
    growth = median(medians[-third:]) / max(median(medians[:third]), 0.001) if third >= 2 and max(medians) >= 1 else 0
    return Curve(top, points, growth if growth >= _SLOWER else None)


PAGES: dict[str, Gather] = {"/report": report_page, "/report.csv": report_as_csv}
