"""The pages that list runs, count them for a repair, and show one."""

import hashlib
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice

from orchestrator.actions.paths import leaves
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Origin, State, state_in_words
from orchestrator.monitoring.schedules import form_fields
from orchestrator.runs import history, repairs
from orchestrator.runs.filters import RunFilter, field_wanted
from orchestrator.runs.history import RunView
from orchestrator.runs.offers import Offer, offers_for
from orchestrator.runs.thread_history import list_threads
from orchestrator.store import audit
from orchestrator.web.console.pages import PAGE, Gather, Values
from orchestrator.web.console.steps import shown_steps
from orchestrator.web.console.visits import Visit

_MOST_INPUTS = 60
_PLAIN_NAME = re.compile(r"[@#]?\w[\w.:-]*")
_OF_A_FILTER = (
    "identifier",
    "state",
    "parent",
    "unseen",
    "field",
    "job_id",
    "message_id",
    "user",
    "tag",
    "overdue",
    "value",
)


@dataclass(frozen=True)
class Choice:
    """A repair as the console words it. `{}` stands for the runs."""

    repair: repairs.Repair
    button: str
    done: str


REPAIRS = {
    "retry": Choice(repairs.RETRY, "Retry {}", "Retried {}"),
    "cancel": Choice(repairs.CANCEL, "Cancel {}", "Asked to cancel {}"),
    "dismiss": Choice(repairs.DISMISS, "Dismiss {}", "Dismissed {}"),
    **{
        state.value: Choice(repairs.resolution(state), f"Resolve {{}} as {state}", f"Resolved {{}} as {state}")
        for state in (State.SUCCEEDED, State.FAILED, State.CANCELLED)
    },
    "running": Choice(repairs.TRACK_AGAIN, "Track {} again", "Began to track {} again"),
}


def chosen_repair(visit: Visit) -> Choice:
    if visit.text("repair") not in REPAIRS:
        raise Refusal("that is no repair")
    return REPAIRS[visit.text("repair")]


def run_filter(visit: Visit) -> RunFilter:
    states = visit.each("state", State)
    return RunFilter(
        visit.text("identifier") or None,
        # A command at work is stored as `sending`, and shown as running.
        list(dict.fromkeys([*states, *([State.SENDING] if State.RUNNING in states else [])])),
        visit.instant_or_age("since"),
        visit.instant_or_age("until"),
        visit.number("parent") or None,
        visit.number("last_id") or None,
        bool(visit.text("unseen")),
        visit.revision.tagged(visit.text("tag")) if visit.text("tag") else None,
        bool(visit.text("overdue")),
        [field_wanted(each) for each in visit.values.getlist("field") if each.strip()],
        *(visit.text(name) or None for name in ("job_id", "message_id", "user", "value")),
    )


def runs_page(visit: Visit) -> Values:
    chosen, after = run_filter(visit), visit.number("after")
    position = (visit.instant("after_due") or datetime.max.replace(tzinfo=UTC), after) if after else None
    found, last = history.page_of_runs(visit.store, chosen, PAGE, position)
    fitting = {
        name: each for name, each in REPAIRS.items() if chosen.states and set(chosen.states) <= set(each.repair.states)
    }
    if not any(run.job_id for run in found):
        fitting.pop("running", None)
    if not last and not any(run.identifier in visit.revision.orchestrations for run in found):
        fitting.pop("retry", None)
    return {
        "runs": found,
        "chosen": chosen,
        "states": list(State),
        "later": last and visit.here(after=last.id, after_due=last.due_at.isoformat()),
        "repairs": fitting,
    }


def bulk_page(visit: Visit) -> Values:
    choice, chosen = chosen_repair(visit), run_filter(visit)
    seen = repairs.matching(visit.store, repair := choice.repair, chosen)
    barred = repairs.barred_among(visit.store, visit.catalog, repair, seen)
    taken = [run_id for run_id in seen if run_id not in barred]
    # A duration would mean another period by the time that the form is sent.
    period = {name: at and at.isoformat() for name, at in (("since", chosen.since), ("until", chosen.until))}
    return {
        "choice": choice,
        "count": len(taken),
        "dismissed": repairs.count_dismissed(visit.store, repair, chosen),
        "left_out": barred | repairs.left_out(visit.store, repair, chosen, seen),
        "states": chosen.states or repair.usual_states,
        "chosen": chosen,
        "fixed": {name: visit.values.getlist(name) for name in _OF_A_FILTER}
        | period
        | {"count": len(seen), "last_id": max(seen, default=0), "seen": mark_of_runs(repair, seen)},
        "runs": history.runs_numbered(visit.store, taken[-10:])[::-1],
    }


def mark_of_runs(repair: repairs.Repair, seen: dict[int, tuple[State, int]]) -> str:
    """A digest that shows whether the runs or their attempts changed. Empty for cancel, whose runs keep changing."""
    return "" if repair is repairs.CANCEL else hashlib.sha256(repr(seen).encode()).hexdigest()


def run_page(visit: Visit) -> Values:
    story = history.story_of(visit.store, visit.number("run"), most_children=PAGE)
    run, offers = story.run, offers_for(visit.store, visit.catalog, [story.run.id])
    # The form must be about the attempt that the page shows, and the run may have moved on between the two reads.
    offers = {key: each for key, each in offers.items() if (each.state, each.attempts) == (run.state, run.attempts)}
    return {
        "story": story,
        "offers": offers,
        "inputs": inputs_of(visit, run) if offers and Offer.CORRECT in offers[run.id].possible else None,
        "attempts": [
            replace(each, state=state_in_words(each.state, run.action_kind)) for each in story.attempts[:-51:-1]
        ],
        "steps": shown_steps(visit.store, run) if story.is_workflow else None,
        "cause": next(iter(history.runs_numbered(visit.store, [run.parent_id or 0])), None),
        "threads": list_threads(visit.store, run.id, None, limit=100),
        "entries": audit.latest_entries(visit.store, PAGE, chosen=audit.AuditFilter(run_id=run.id)),
    }


def inputs_of(visit: Visit, run: RunView) -> dict[str, str]:
    """The fields that fit into a line of a form, by their paths, and then those that the run could have too."""
    found = {
        "/".join(map(str, path)): value
        for path, value in leaves((), run.fields or {})
        if path and all(isinstance(name, str) and _PLAIN_NAME.fullmatch(name) for name in path)
        if isinstance(value, str) and value.isprintable() and len(value) <= 1000
    }
    compiled = visit.revision.orchestrations.get(run.identifier)
    lacking = (each.name for each in (form_fields(compiled) if compiled else ()) if _PLAIN_NAME.fullmatch(each.name))
    found |= {name: "" for name in lacking if name not in (run.fields or ())}
    if run.origin is Origin.SCHEDULED:
        found.pop("JobName", None)
    return dict(islice(found.items(), _MOST_INPUTS))


PAGES: dict[str, Gather] = {"/runs": runs_page, "/runs/bulk": bulk_page, "/runs/{run}": run_page}
