"""`<workflow>` and what it holds."""

import re
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from orchestrator.config.elements import Element, attribute, children, text
from orchestrator.config.values import DURATION, NAME, NAMES, TEXT, ValueKind, one_of, whole_number
from orchestrator.model.fields import can_name_an_output
from orchestrator.workflows.configuration.expressions import OWN_NAMES, compile_expression
from orchestrator.workflows.limits import MOST_ITEMS, USUAL_PARALLEL


class OnFailure(StrEnum):
    FAIL = "fail"
    CONTINUE = "continue"


def _step_name(written: str) -> str:
    if not re.fullmatch(r"[^\W\d][\w-]{0,99}", name := written.strip()):
        raise ValueError("is not a step's name; use up to 100 letters, digits, _ and -, with a letter first")
    if name in (*OWN_NAMES, "Identifier"):
        raise ValueError("already means something else to a step; choose another name")
    return name


def _field_name(written: str) -> str:
    if not can_name_an_output(name := written.strip()):
        raise ValueError('cannot be the name of a field; use letters, digits and _ . - but not "Identifier"')
    return name


def _expression(written: str) -> str:
    return compile_expression(written.strip()).text


_FIELD_NAME = ValueKind("name", _field_name)
_EXPRESSION = ValueKind("expression", _expression)


@dataclass(frozen=True, kw_only=True)
class NamedValue(Element):
    """A field of a step, or an output of the workflow. One whose value is null is left out."""

    title = "field and output in workflow"

    name: str = attribute(_FIELD_NAME, "")
    expression: str = text(_EXPRESSION, "See [Expressions](workflows.md#expressions).")


@dataclass(frozen=True, kw_only=True)
class AnyStep(Element):
    name: str = attribute(ValueKind("name", _step_name), "What `after` and expressions call it.")
    after: tuple[str, ...] = attribute(NAMES, "It starts when all of these are done.", ())
    when: str | None = attribute(_EXPRESSION, "If this is false, it is `skipped`, and counts as done.", None)
    on_failure: OnFailure = attribute(
        one_of(OnFailure), "With `continue`, it counts as done even if it fails.", OnFailure.FAIL
    )


@dataclass(frozen=True, kw_only=True)
class WorkStep(AnyStep):
    """Starts an orchestration, once or for each item of a list."""

    starts: str = attribute(NAME, "Any orchestration, including another workflow.")
    for_each: str | None = attribute(_EXPRESSION, "The list. One value counts as a list of one.", None)
    item_name: str | None = attribute(
        _FIELD_NAME,
        "The field for the item. By default an object gives its own fields, and a value `Item`.",
        None,
        "as",
    )
    parallel: int = attribute(
        whole_number(1, MOST_ITEMS), "How many items may be unfinished at once, up to 10,000.", USUAL_PARALLEL
    )
    undo: str | None = attribute(NAME, "The orchestration that reverses it, if the workflow does not succeed.", None)
    fields: tuple[NamedValue, ...] = children(NamedValue, "", "field")


@dataclass(frozen=True, kw_only=True)
class Approval(AnyStep):
    """Waits for a person to approve or refuse. Its outputs are `By`, `At` and `Comment`."""

    timeout: timedelta | None = attribute(DURATION, "Then it fails. By default it waits without end.", None)
    question: str = text(TEXT, "What the approver is shown. `{Name}` stands for a field.", "")


@dataclass(frozen=True, kw_only=True)
class Wait(AnyStep):
    """Waits for a time, or for a Signal, whose fields become its outputs."""

    length: timedelta | None = attribute(DURATION, "How long it waits.", None, "for")
    match: str | None = attribute(_FIELD_NAME, "The field that a Signal must have in common with the run.", None)
    timeout: timedelta | None = attribute(DURATION, "Then it fails. By default it waits without end.", None)


@dataclass(frozen=True, kw_only=True)
class WorkflowSettings(Element):
    """Several steps for one request. See [Workflows](workflows.md)."""

    steps: tuple[WorkStep, ...] = children(WorkStep, "", "step")
    approvals: tuple[Approval, ...] = children(Approval, "", "approval")
    waits: tuple[Wait, ...] = children(Wait, "", "wait")
    outputs: tuple[NamedValue, ...] = children(NamedValue, "", "output")

    @property
    def all_steps(self) -> list[AnyStep]:
        return sorted([*self.steps, *self.approvals, *self.waits], key=lambda step: step.at)
