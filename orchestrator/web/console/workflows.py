"""The page of waiting approvals, and the forms that steer a workflow's steps."""

from datetime import datetime

from orchestrator.model.problems import Refusal
from orchestrator.runs.history import RunView, story_of
from orchestrator.web.approvals import answer_as_asked
from orchestrator.web.console.forms import Done, Forms, required, typed_fields
from orchestrator.web.console.pages import PAGE, Values
from orchestrator.web.console.steps import mark_of_failure
from orchestrator.web.console.visits import Visit
from orchestrator.workflows import signals, steering, views

form = Forms()


def approvals_page(visit: Visit) -> Values:
    found = views.waiting_approvals(visit.store, PAGE + 1, visit.number("after"))
    return {"approvals": found[:PAGE], "later": visit.here(after=found[-2].id) if len(found) > PAGE else None}


@form()
def answer(v: Visit) -> Done:
    if (given := v.text("answer")) not in ("approved", "refused"):
        raise Refusal("say whether you approve or refuse")
    asked_at = required(v.read("asked_at", datetime.fromisoformat), "when it was asked")
    answer_as_asked(v.store, v.catalog, v.actor, v.number("run"), v.text("step"), given == "approved", asked_at)
    return Done(f"{given.capitalize()} {v.text('step')} of run {v.number('run')}")


@form()
def skip_step(v: Visit) -> Done:
    run, name = _run_of(v), v.text("step")
    for step in views.steps_of(v.store, run.id):
        if step.name == name and mark_of_failure(v.store, run, step) != v.text("seen"):
            raise Refusal(f'the step "{name}" has moved on since that page was shown; look at it again')
    item = v.number("item") or None
    skipped = steering.skip_step(v.store, v.catalog, v.actor, run.id, name, typed_fields(v.text("body")), item)
    rest = "" if skipped.goes_on else "; more has failed, so skip that too, or retry the run"
    return Done(f"Run {run.id}: skipped {f'item {item} of ' if item else ''}{name}{rest}")


@form()
def signal(v: Visit) -> Done:
    run, name = _run_of(v), v.text("step")
    if run.attempts != v.number("attempts"):
        raise Refusal(f"run {run.id} has had another attempt meanwhile; look at it again")
    fields = {v.text("match"): v.values.get("value", "")} | typed_fields(v.text("body"))
    signals.send_signal(v.store, v.catalog, v.actor, run.identifier, name, fields, run.id)
    return Done(f"Sent the Signal {name} to run {run.id}")


def _run_of(v: Visit) -> RunView:
    return story_of(v.store, v.number("run"), most_children=0).run


PAGES = {"/approvals": approvals_page}
