"""What the pages of runs and of orchestrations show of a workflow's steps."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.compiler.revision import Compiled
from orchestrator.model.runs import State
from orchestrator.runs.history import RunView, runs_numbered
from orchestrator.store.database import Store
from orchestrator.web.console import charts
from orchestrator.workflows.configuration.action import workflow_of
from orchestrator.workflows.configuration.definitions import Kind, StepDefinition, StepState
from orchestrator.workflows.running.records import definition_of, workflows_of
from orchestrator.workflows.views import ItemCounts, StepView, steps_of

_WAITS_FOR = {Kind.APPROVAL: "an approval", Kind.DELAY: "a wait for a time", Kind.SIGNAL: "a wait for a Signal"}


@dataclass(frozen=True)
class OpenWait:
    """A wait that a Signal could end, now or when it begins."""

    step: StepView
    match: str
    value: str | None


@dataclass(frozen=True)
class ShownSteps:
    graph: charts.Graph[StepView]
    rows: list[tuple[int, StepView]]
    """Each with how many workflows deep it is."""
    approvals: list[StepView]
    waits: list[OpenWait]
    failures: list[tuple[StepView, str]]
    """Those that may be skipped, each with its `mark_of_failure`."""


def shown_steps(store: Store, run: RunView) -> ShownSteps | None:
    if not (steps := steps_of(store, run.id)):
        return None
    boxes = [
        charts.Box(
            step, step.name, step.name, step.after, step.state, _counts(step.items) if step.items else step.state
        )
        for step in steps
    ]
    return ShownSteps(
        charts.graph(boxes),
        list(_rows(steps, 0)),
        [step for step in steps if step.kind is Kind.APPROVAL and step.state == StepState.WAITING],
        _open_waits(store, run, steps),
        [(step, mark_of_failure(store, run, step)) for step in steps if step.may_be_skipped],
    )


def planned_graph(compiled: Compiled) -> charts.Graph[StepDefinition] | None:
    if not (action := workflow_of(compiled)):
        return None
    steps = action.definition.steps
    return charts.graph(
        [charts.Box(step, at, step.name, step.after, None, _work(step)) for at, step in enumerate(steps)]
    )


def mark_of_failure(store: Store, run: RunView, step: StepView) -> str:
    """A digest that changes when the step is tried again, or when other items of it have failed."""
    failed = step.items.first_failed if step.items else []
    run_ids = [each for each in (step.run_id, step.undo_run_id, *(item.run_id for item in failed)) if each]
    attempts = sorted((each.id, each.attempts) for each in runs_numbered(store, run_ids))
    seen = run.attempts, step.state, step.started_at, step.ended_at, step.items and step.items.failed, attempts
    return hashlib.sha256(repr(seen).encode()).hexdigest()


def _rows(steps: Sequence[StepView], depth: int) -> Iterator[tuple[int, StepView]]:
    for step in steps:
        yield depth, step
        yield from _rows(step.steps, depth + 1)


def _counts(items: ItemCounts) -> str:
    if items.undone:
        return f"{items.undone:,} of {items.done:,} undone"
    return f"{items.done:,} of {items.total:,}{f', {items.failed:,} failed' if items.failed else ' done'}"


def _work(step: StepDefinition) -> str:
    what = _WAITS_FOR.get(step.kind) or f"{step.starts}{' for each item' if step.for_each else ''}"
    return f"{what}, if needed" if step.when else what


def _open_waits(store: Store, run: RunView, steps: Sequence[StepView]) -> list[OpenWait]:
    waits = [step for step in steps if step.kind is Kind.SIGNAL and step.kept_signal is None]
    waits = [step for step in waits if step.state in (StepState.PENDING, StepState.WAITING)]
    if not waits or run.state is not State.RUNNING:
        return []
    with store.read() as tx:
        # The run's own definition, since an edit may have changed what the wait matches on.
        defined = [step for each in workflows_of(tx, [run.id]).values() for step in definition_of(tx, each).steps]
    matches, found = {step.name: step.match for step in defined if step.match}, []
    for step in (each for each in waits if each.name in matches):
        match, before = matches[step.name], [each.outputs for each in steps if each.name in step.after]
        is_waiting = step.state == StepState.WAITING
        values = (each.get(match) for each in (run.fields, *(before if is_waiting else ())) if isinstance(each, dict))
        if (value := next((each for each in values if isinstance(each, str)), None)) or is_waiting:
            found.append(OpenWait(step, match, value))
    return found
