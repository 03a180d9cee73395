"""After an undo, a retry begins afresh. This finds the steps whose work that would do a second time."""

from collections.abc import Mapping
from dataclasses import replace

from orchestrator.compiler.revision import Compiled
from orchestrator.model.problems import Problems
from orchestrator.workflows.configuration.action import WorkflowAction, workflow_of
from orchestrator.workflows.configuration.definitions import StepDefinition


def with_repeats(action: WorkflowAction, everyone: Mapping[str, Compiled]) -> WorkflowAction:
    """The inner workflows among `everyone` must have theirs already."""

    def is_repeated(step: StepDefinition) -> bool:
        if step.undo or not (target := everyone.get(step.starts)):
            return False
        inner = workflow_of(target)
        return bool(inner.repeated) if inner else not (target.steps and target.main_action.is_idempotent)

    steps = action.definition.steps
    can_undo = any(
        step.undo or ((inner := workflow_of(everyone.get(step.starts))) and inner.can_undo) for step in steps
    )
    return replace(action, can_undo=can_undo, repeated=tuple(step.name for step in steps if is_repeated(step)))


def warn_of_repeats(
    compiled: Compiled, action: WorkflowAction, everyone: Mapping[str, Compiled], problems: Problems
) -> None:
    """A retry policy would repeat them unasked. A single call that all other steps come before is never repeated."""
    retry, steps = compiled.settings.retry, action.definition.steps
    if not (retry and retry.attempts > 1 and action.can_undo):
        return
    ends = set(range(len(steps))) - {position for step in steps for position in step.after}
    for position, (step, written) in enumerate(zip(steps, action.written, strict=True)):
        is_last_call = ends == {position} and not (step.for_each or workflow_of(everyone.get(step.starts)))
        if step.name in action.repeated and not is_last_call:
            harm = f'<retry> begins this workflow afresh after an undo, and so repeats the step "{step.name}"'
            problems.warn(written.at, f"{harm}; give it an undo, make it idempotent, or remove <retry>")
