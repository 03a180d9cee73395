"""Each page gathers what its template of the same name shows."""

import hashlib
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from orchestrator.batches.configuration.plans import cycle_of
from orchestrator.batches.operations.cycles import job_fields
from orchestrator.batches.operations.overview import latest_date
from orchestrator.messaging import rejected
from orchestrator.model.message_text import text_of
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import State
from orchestrator.monitoring import schedules, status
from orchestrator.monitoring.attention import attention
from orchestrator.reloading import operations as planning
from orchestrator.runs import history, repairs
from orchestrator.runs.history import RunFilter
from orchestrator.runs.thread_history import list_threads
from orchestrator.store import audit
from orchestrator.timers import backfill
from orchestrator.web.console.steps import planned_graph, shown_steps
from orchestrator.web.console.visits import Visit

Values = dict[str, Any]
PAGE = 50
TIMELINES_ON_A_PAGE = 25
SPANS = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7), "30d": timedelta(days=30)}
BULK = {repair.name: repair for repair in (repairs.RETRY, repairs.CANCEL, repairs.DISMISS)}


def paged(visit: Visit, items: list[Any], size: int = PAGE) -> Values:
    start = visit.number("from")
    return {
        "items": items[start : start + size],
        "total": len(items),
        "earlier": visit.here(**{"from": max(start - size, 0) or None}) if start else None,
        "later": visit.here(**{"from": start + size}) if start + size < len(items) else None,
    }


def attention_page(visit: Visit) -> Values:
    return {"found": attention(visit.store, visit.catalog)}


def schedules_page(visit: Visit) -> Values:
    page, span = (
        paged(visit, schedules.matching_names(visit.revision, visit.text("q")), TIMELINES_ON_A_PAGE),
        _span(visit),
    )
    return {
        "page": page,
        "span": span,
        "spans": SPANS,
        "lines": schedules.timelines(visit.store, visit.revision, page["items"], span),
    }


def _span(visit: Visit) -> timedelta:
    return SPANS.get(visit.text("span"), SPANS["24h"])


def orchestration_page(visit: Visit) -> Values:
    compiled = visit.revision.find(visit.text("identifier"))
    name, cycle = compiled.identifier, cycle_of(compiled)
    return {
        "compiled": compiled,
        "cycle": cycle,
        "graph": planned_graph(compiled),
        "span": _span(visit),
        "line": schedules.timelines(visit.store, visit.revision, [name], _span(visit))[0],
        "fields": schedules.form_fields(compiled) + (job_fields(visit.revision, cycle) if cycle else []),
        "business_date": latest_date(visit.store, cycle.batch) if cycle else None,
        "runs": list(history.list_runs(visit.store, RunFilter(name), 10)),
    }


def backfill_survey(visit: Visit) -> backfill.Backfill:
    compiled = visit.revision.find(visit.text("identifier"))
    first, last = visit.instant("first", compiled.zone), visit.instant("last", compiled.zone)
    if not first:
        raise Refusal("the range needs a start")
    return backfill.survey(visit.store, visit.catalog, compiled.identifier, first, last)


def backfill_page(visit: Visit) -> Values:
    return {"found": backfill_survey(visit)}


def run_filter(visit: Visit) -> RunFilter:
    period = visit.instant("since"), visit.instant("until")
    parent, last_id = (visit.number(name) or None for name in ("parent", "last_id"))
    return RunFilter(
        visit.text("identifier") or None,
        visit.each("state", State),
        *period,
        parent,
        last_id,
        bool(visit.text("unseen")),
    )


def runs_page(visit: Visit) -> Values:
    after = (
        (visit.instant("after_due") or datetime.max.replace(tzinfo=UTC), visit.number("after"))
        if visit.text("after")
        else None
    )
    chosen = run_filter(visit)
    found = list(history.list_runs(visit.store, chosen, PAGE + 1, after))
    last = found[PAGE - 1] if len(found) > PAGE else None
    return {
        "runs": found[:PAGE],
        "chosen": chosen,
        "states": list(State),
        "later": last and visit.here(after=last.id, after_due=last.due_at.isoformat()),
        "repairs": [name for name, each in BULK.items() if chosen.states and set(chosen.states) <= set(each.states)],
    }


def bulk_page(visit: Visit) -> Values:
    if visit.text("repair") not in BULK:
        raise Refusal("that is no repair")
    chosen = run_filter(visit)
    seen = repairs.matching(visit.store, repair := BULK[visit.text("repair")], chosen)
    return {
        "repair": repair.name,
        "count": len(seen),
        "dismissed": repairs.count_dismissed(visit.store, repair, chosen),
        "last_id": max(seen, default=0),
        "states": chosen.states or repair.usual_states,
        "seen": mark_of_runs(repair, seen),
        "chosen": chosen,
        "runs": history.runs_numbered(visit.store, list(seen)[-10:])[::-1],
    }


def mark_of_runs(repair: repairs.Repair, seen: dict[int, tuple[State, int]]) -> str:
    """A digest that shows whether the runs or their attempts changed. Empty for cancel, whose runs keep changing."""
    return "" if repair is repairs.CANCEL else hashlib.sha256(repr(seen).encode()).hexdigest()


def run_page(visit: Visit) -> Values:
    story = history.story_of(visit.store, visit.number("run"), most_children=PAGE)
    causes = history.runs_numbered(visit.store, [story.run.parent_id or 0])
    return {
        "story": story,
        "steps": shown_steps(visit.store, story.run) if story.is_workflow else None,
        "cause": next(iter(causes), None),
        "threads": list_threads(visit.store, story.run.id, None, limit=100),
    }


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
    entries = audit.latest_entries(visit.store, PAGE + 1, visit.number("before"))
    return {"entries": entries[:PAGE], "later": visit.here(before=entries[-2].id) if len(entries) > PAGE else None}


PAGES: dict[str, Callable[[Visit], Values]] = {
    "/": attention_page,
    "/schedules": schedules_page,
    "/orchestrations/{identifier}": orchestration_page,
    "/orchestrations/{identifier}/backfill": backfill_page,
    "/runs": runs_page,
    "/runs/bulk": bulk_page,
    "/runs/{run}": run_page,
    "/rejections/{rejection}": rejection_page,
    "/configuration": configuration_page,
    "/revisions/{revision}": revision_page,
    "/audit": audit_page,
}
