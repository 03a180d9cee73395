"""The steps of workflows, their approvals, and Signals."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from orchestrator.runs import history
from orchestrator.web.api.calls import Operator, Viewer, router_for
from orchestrator.web.api.shapes import (
    Commented,
    Cursor,
    Id,
    IdInPath,
    Instant,
    Limit,
    Name,
    Page,
    number_in,
    page_of,
)
from orchestrator.web.approvals import answer_as_asked
from orchestrator.workflows import signals, steering, views

router = router_for("workflows")


class Answer(Commented):
    asked_at: Annotated[
        Instant | None, Field(description="The approval's own. The answer is refused if it has been asked again since.")
    ] = None


class StepSkip(Commented):
    outputs: Annotated[dict[str, Any] | None, Field(description="What the step, or each item, should have given.")] = (
        None
    )
    item: Annotated[Id | None, Field(description="Only this item, counted from 1. By default all that failed.")] = None


class NewSignal(Commented):
    identifier: Annotated[Name, Field(description="The workflow's.")]
    name: Annotated[Name, Field(description="The wait's.")]
    fields: Annotated[dict[str, Any], Field(description="They include the one that the wait matches on.")]
    run_id: Annotated[Id | None, Field(description="Chooses among several runs that it fits.")] = None
    message_id: Annotated[Name | None, Field(description="A repeat with the same id does not count twice.")] = None


@dataclass(frozen=True)
class Signalled:
    run_id: int


@router.get("/approvals")
def list_approvals(call: Viewer, limit: Limit = 50, cursor: Cursor = "") -> Page[views.WaitingApproval]:
    """Lists the approvals that wait for a person, oldest run first."""
    return page_of(views.waiting_approvals(call.store, limit + 1, number_in(cursor)), limit, lambda each: each.id)


@router.get("/runs/{run_id}/steps")
def list_steps(call: Viewer, run_id: IdInPath) -> list[views.StepView]:
    """Each comes after all that it follows. A run that is no workflow's, or has not begun, has none."""
    history.story_of(call.store, run_id, most_children=0)  # It refuses a run that does not exist.
    return views.steps_of(call.store, run_id)


@router.post("/runs/{run_id}/steps/{step}/approve")
def approve_step(call: Operator, run_id: IdInPath, step: str, body: Answer | None = None) -> views.StepView:
    """Only the first answer counts. A later one gets 409, which says whose the first was."""
    return call.act(body, answer_as_asked, run_id, step, True, body.asked_at if body else None)


@router.post("/runs/{run_id}/steps/{step}/refuse")
def refuse_step(call: Operator, run_id: IdInPath, step: str, body: Answer | None = None) -> views.StepView:
    """Refuses an approval, which fails that step."""
    return call.act(body, answer_as_asked, run_id, step, False, body.asked_at if body else None)


@router.post("/runs/{run_id}/steps/{step}/skip")
def skip_step(call: Operator, run_id: IdInPath, step: str, body: StepSkip | None = None) -> steering.Skipped:
    """Counts a failed step, its failed items or its failed undo as done."""
    given = body or StepSkip()
    return call.act(body, steering.skip_step, run_id, step, given.outputs, given.item)


@router.post("/signals")
def send_signal(call: Operator, body: NewSignal) -> Signalled:
    """Gives a Signal to the run that it fits. One that fits no run, or several, is refused, and is no rejection."""
    about = body.identifier, body.name, body.fields, body.run_id, body.message_id
    return Signalled(call.act(body, signals.send_signal, *about))
