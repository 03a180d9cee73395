"""The pages of schedules. Those of one orchestration show and take all times in its own zone."""

from datetime import timedelta

from orchestrator.accounts.roles import AccountRole
from orchestrator.batches.configuration.plans import cycle_of
from orchestrator.batches.operations.cycles import job_fields
from orchestrator.batches.operations.overview import latest_date
from orchestrator.compiler.revision import Compiled
from orchestrator.model.problems import Refusal
from orchestrator.monitoring import schedules
from orchestrator.reloading import rescheduling
from orchestrator.runs import history
from orchestrator.runs.filters import RunFilter
from orchestrator.runs.offers import offers_for
from orchestrator.timers import backfill
from orchestrator.timers.coming import Coming, changeable_firings, may_be_undone
from orchestrator.timers.plans import FARTHEST
from orchestrator.web.console.pages import TIMELINES_ON_A_PAGE, Gather, Values, paged
from orchestrator.web.console.steps import planned_graph
from orchestrator.web.console.visits import Visit

_SPANS = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7), "30d": timedelta(days=30)}
_FIRINGS = 5
_GROUPS = {
    "Either at a time of day": ("scheduled_time", "duration_in_days", "business_day"),
    "Or at an interval": ("every", "window/from", "window/to"),
    "Or by cron": ("cron", "cron/dialect"),
}


def schedules_page(visit: Visit) -> Values:
    page = paged(visit, schedules.matching_names(visit.revision, visit.text("q")), TIMELINES_ON_A_PAGE)
    lines = schedules.timelines(visit.store, visit.revision, page["items"], span := _span(visit))
    return {"page": page, "span": span, "spans": _SPANS, "lines": lines}


def _span(visit: Visit) -> timedelta:
    return _SPANS.get(visit.text("span"), _SPANS["24h"])


def _in_its_zone(visit: Visit) -> Compiled:
    compiled = visit.revision.find(visit.text("identifier"))
    visit.zone = compiled.zone
    return compiled


def orchestration_page(visit: Visit) -> Values:
    compiled = _in_its_zone(visit)
    name, cycle = compiled.identifier, cycle_of(compiled)
    [line] = schedules.timelines(visit.store, visit.revision, [name], _span(visit))
    firings = _firings(visit, name) if name in visit.revision.timers else None
    return {
        "compiled": compiled,
        "cycle": cycle,
        "graph": planned_graph(compiled),
        "span": _span(visit),
        "line": line,
        "offers": offers_for(visit.store, visit.catalog, [line.last_run.id] if line.last_run else []),
        "firings": firings,
        "undoable": may_be_undone(visit.store, name, firings) if firings else [],
        "farthest": visit.store.clock.now() + FARTHEST,
        "fields": schedules.form_fields(compiled) + (job_fields(visit.revision, cycle) if cycle else []),
        "business_date": latest_date(visit.store, cycle.batch) if cycle else None,
        "runs": list(history.list_runs(visit.store, RunFilter(name), 10)),
    }


def _firings(visit: Visit, name: str) -> list[Coming]:
    """The next few, from now or from a time that was asked for, and all later ones that a person has changed."""
    now = visit.store.clock.now()
    after = max((visit.instant("firings_from") or now) - timedelta(seconds=1), now)
    return changeable_firings(visit.store, visit.revision, name, after, _FIRINGS)


def schedule_page(visit: Visit) -> Values:
    compiled = _in_its_zone(visit)
    written = rescheduling.written_schedule(visit.store, visit.catalog, compiled.identifier)
    values = {each.name: each.written for each in written.settings}
    proposal, problem, changes = None, None, changed_settings(visit)
    if visit.text("seen") and visit.may(AccountRole.ADMIN):
        try:
            proposal = propose(visit) if changes else None
        except Refusal as refusal:
            problem = str(refusal)
    grouped = {name for names in _GROUPS.values() for name in names}
    return {
        "compiled": compiled,
        "written": written,
        "groups": [*_GROUPS.items(), ("Limits and policies", values.keys() - grouped)],
        "values": values | changes,
        "changes": changes,
        "sent": {f"{kind}:{name}": visit.text(f"{kind}:{name}") for name in changes for kind in ("was", "new")},
        "proposal": proposal,
        "problem": problem,
    }


def changed_settings(visit: Visit) -> dict[str, str]:
    """Only those that the person has changed, so that the rest of someone else's edit would stay."""
    names = visit.values.getlist("setting")
    return {name: visit.text(f"new:{name}") for name in names if visit.text(f"new:{name}") != visit.text(f"was:{name}")}


def propose(visit: Visit) -> rescheduling.Proposal:
    own = visit.services.compile(visit.services.configuration).snapshot
    about = visit.text("identifier"), changed_settings(visit), visit.text("seen")
    return rescheduling.propose(visit.store, visit.catalog, own, *about)


def backfill_survey(visit: Visit) -> backfill.Backfill:
    compiled = _in_its_zone(visit)
    if not (first := visit.instant("first")):
        raise Refusal("the range needs a start")
    return backfill.survey(visit.store, visit.catalog, compiled.identifier, first, visit.instant("last"))


def backfill_page(visit: Visit) -> Values:
    return {"found": backfill_survey(visit)}


PAGES: dict[str, Gather] = {
    "/schedules": schedules_page,
    "/orchestrations/{identifier}": orchestration_page,
    "/orchestrations/{identifier}/schedule": schedule_page,
    "/orchestrations/{identifier}/backfill": backfill_page,
}
