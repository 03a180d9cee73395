"""The pages and forms of sliced loads."""

from orchestrator.accounts.roles import AccountRole
from orchestrator.loads import operations as slices
from orchestrator.loads.slicing import sliced
from orchestrator.model.problems import counted
from orchestrator.monitoring import schedules
from orchestrator.runs import history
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
    found = slices.list_slices(visit.store, visit.catalog, load.identifier, _STRIP + 1, visit.instant("before"))
    run_ids = {each.run_id for each in (*found, *load.failed) if each.run_id}
    runs = {run.id: run for run in history.runs_numbered(visit.store, list(run_ids))}
    later = visit.here(before=found[-2].start.isoformat()) if len(found) > _STRIP else None
    return {"load": load, "slices": found[:_STRIP], "runs": runs, "later": later}


@form()
def reload_slices(v: Visit) -> Done:
    zone = v.revision.find(name := v.text("identifier")).zone
    first = required(v.instant("start", zone), "where the range starts")
    v.check_untouched(f"slices of {name}", "reload")
    reloaded = slices.reload_slices(v.store, v.catalog, v.actor, name, first, v.instant("end", zone))
    return Done(f"Reloading {counted(len(reloaded), 'slice')}")


@form(AccountRole.VIEWER, is_once=False)
def prove(v: Visit) -> Done:
    [proof] = slices.prove(v.store, v.catalog, [v.text("identifier")])
    return Done(proof.in_words())


PAGES = {"/loads": loads_page, "/loads/{identifier}": load_page}
