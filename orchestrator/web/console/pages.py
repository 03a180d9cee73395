"""Each page gathers what its template of the same name shows. These are the pages of the installation as a whole."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from starlette.responses import RedirectResponse, Response

from orchestrator.batches.operations import steering
from orchestrator.messaging import rejected
from orchestrator.model.message_text import text_of
from orchestrator.monitoring import status
from orchestrator.monitoring.attention import attention
from orchestrator.monitoring.lookup import look_up
from orchestrator.reloading import operations as planning
from orchestrator.runs.offers import offers_for
from orchestrator.store import audit
from orchestrator.web.console.visits import Visit

Values = dict[str, Any]
Gather = Callable[[Visit], Values | Response]
PAGE = 50
TIMELINES_ON_A_PAGE = 25
MOST_GROUPS = 200


def paged(visit: Visit, items: list[Any], size: int = PAGE) -> Values:
    start = visit.number("from")
    return {
        "items": items[start : start + size],
        "total": len(items),
        "earlier": visit.here(**{"from": max(start - size, 0) or None}) if start else None,
        "later": visit.here(**{"from": start + size}) if start + size < len(items) else None,
    }


def attention_page(visit: Visit) -> Values:
    found = attention(visit.store, visit.catalog)
    groups = (found.unknown, found.failed, found.overdue)
    single = [group.latest_id for some in groups for group in some[:MOST_GROUPS] if group.count == 1]
    return {
        "found": found,
        "most_groups": MOST_GROUPS,
        "offers": offers_for(visit.store, visit.catalog, single),
        "job_offers": steering.offers_for(visit.store, visit.catalog, found.batch_jobs),
    }


def search_page(visit: Visit) -> Values | Response:
    found = look_up(visit.store, visit.catalog, visit.text("q"))
    if found.run and not (found.runs or found.orchestrations or found.batch_jobs):
        return RedirectResponse(f"/runs/{found.run.id}", 303)
    return {"found": found}


def rejections_page(visit: Visit) -> Values:
    found = list(islice(rejected.open_rejections(visit.store, visit.number("after")), PAGE + 1))
    return {"rejections": found[:PAGE], "later": visit.here(after=found[-2].id) if len(found) > PAGE else None}


def rejection_page(visit: Visit) -> Values:
    number = visit.number("rejection")
    text = text_of(rejected.body_of(visit.store, number))
    # A browser would not send back a NUL, nor bytes that are not text.
    return {
        "rejection": rejected.whole_rejection(visit.store, number),
        "is_text": text is not None and "\0" not in text,
    }


def configuration_page(visit: Visit) -> Values:
    reloads = planning.reloads(visit.store, 21, visit.number("before"), with_changes=False)
    later = visit.here(before=reloads[-2].revision) if len(reloads) > 20 else None
    return {"status": status.status(visit.store), "reloads": reloads[:20], "later": later}


def revision_page(visit: Visit) -> Values:
    reload = planning.reload_numbered(visit.store, visit.number("revision"))
    return {
        "reload": reload,
        "page": paged(visit, reload.changes, 200),
        "files": planning.file_differences(visit.store, reload.revision),
    }


def audit_page(visit: Visit) -> Values:
    period = visit.instant_or_age("since"), visit.instant_or_age("until")
    chosen = audit.AuditFilter(
        visit.text("user") or None, visit.number("run") or None, visit.text("action") or None, *period
    )
    entries = audit.latest_entries(visit.store, PAGE + 1, visit.number("before"), chosen)
    return {
        "entries": entries[:PAGE],
        "is_filtered": chosen != audit.AuditFilter(),
        "actions": audit.known_actions(visit.store),
        "later": visit.here(before=entries[-2].id) if len(entries) > PAGE else None,
    }


PAGES: dict[str, Gather] = {
    "/": attention_page,
    "/search": search_page,
    "/rejections": rejections_page,
    "/rejections/{rejection}": rejection_page,
    "/configuration": configuration_page,
    "/revisions/{revision}": revision_page,
    "/audit": audit_page,
}
