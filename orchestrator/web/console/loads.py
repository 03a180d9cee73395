"""The pages and forms of sliced loads."""

from orchestrator.loads import operations as slices
from orchestrator.loads.slicing import sliced
from orchestrator.model.problems import counted
from orchestrator.monitoring import schedules
from orchestrator.operations import staleness
from orchestrator.runs import history
from orchestrator.runs.offers import offers_for
from orchestrator.runs.thread_history import list_threads
from orchestrator.web.console.forms import Done, Forms, required
from orchestrator.web.console.pages import TIMELINES_ON_A_PAGE, Values, paged
from orchestrator.web.console.visits import Visit

_STRIP = 72

form = Forms()


def loads_page(visit: Visit) -> Values:
    names = [
        name for name in schedules.matching_names(visit.revision, visit.text("q")) if name in sliced(visit.revision)
    ]
    page = paged(visit, names, TIMELINES_ON_A_PAGE)
    loads = slices.sliced_loads(visit.store, visit.catalog, page["items"]) if page["items"] else []
    return {
        "page": page,
        "loads": [(each, slices.list_slices(visit.store, visit.catalog, each.identifier, _STRIP)) for each in loads],
        "threads": list_threads(visit.store, None, None, limit=20),
    }


def load_page(visit: Visit) -> Values:
    [load] = slices.sliced_loads(visit.store, visit.catalog, [visit.text("identifier")])
    visit.zone = sliced(visit.revision)[load.identifier].zone
    found = slices.list_slices(visit.store, visit.catalog, load.identifier, _STRIP + 1, visit.instant("before"))
    run_ids = {each.run_id for each in (*found, *load.failed) if each.run_id}
    runs = {run.id: run for run in history.runs_numbered(visit.store, list(run_ids))}
    later = visit.here(before=found[-2].start.isoformat()) if len(found) > _STRIP else None
    return {
        "load": load,
        "slices": found[:_STRIP],
        "runs": runs,
        "later": later,
        "offers": offers_for(visit.store, visit.catalog, [each.run_id for each in load.failed if each.run_id]),
        "proof": slices.prove(visit.store, visit.catalog, [load.identifier])[0] if visit.text("check") else None,
    }


@form()
def reload_slices(v: Visit) -> Done:
    name, first = v.text("identifier"), required(v.instant("start"), "where the range starts")
    v.check_untouched(f"slices of {name}", "reload")
    staleness.check_runs_untouched(v.store, v.number("last_entry"), name, "retry", "resolve")
    spans = slices.reload_slices(v.store, v.catalog, v.actor, name, first, required(v.instant("end"), "where it ends"))
    return Done(f"Asked to reload {counted(len(spans), 'slice')}, from {slices.Span(spans[0].start, spans[-1].end)}")


PAGES = {"/loads": loads_page, "/loads/{identifier}": load_page}
