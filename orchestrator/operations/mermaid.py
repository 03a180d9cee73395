"""Draws a workflow, a batch or one of its cycles as a Mermaid flowchart."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta

import isodate

from orchestrator.batches.configuration.plans import CyclePlan, JobPlan, batch_plans, cycle_of
from orchestrator.compiler.revision import Revision
from orchestrator.config.values import WEEKDAY_NAMES
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.workflows.configuration.action import workflow_of
from orchestrator.workflows.configuration.definitions import Definition, Kind, StepDefinition

_BOX, _STACK, _HEXAGON, _ROUNDED, _FLAG = ("[", "]"), ("[[", "]]"), ("{{", "}}"), ("([", "])"), (">", "]")
_SHAPES = {Kind.STEP: _BOX, Kind.APPROVAL: _HEXAGON, Kind.DELAY: _ROUNDED, Kind.SIGNAL: _ROUNDED}

# Even between quotes, Mermaid reads HTML, Markdown, formulas, icons, comments and the word "direction".
_SPECIAL = re.compile(
    r"""
    [^\w ,.'?=/(){}\[\]-]
    | ^[\W_] | (?<=^\d)[.)] | (?<=www)\.
    | (?<![^\W_])_ | _(?![^\W_])
    | (?<=\])\(
    | (?<=direction)[ ]
    """,
    re.VERBOSE | re.IGNORECASE,
)


def flowchart(revision: Revision, name: str) -> str:
    compiled, batches = revision.orchestrations.get(revision.current_name(name)), batch_plans(revision)
    if action := workflow_of(compiled):
        lines = _of_workflow(action.definition)
    elif compiled and (cycle := cycle_of(compiled)):
        lines = _of_cycles([cycle])
    elif name in batches:
        lines = _of_cycles(list(batches[name].cycles.values()))
    elif compiled:
        raise Refusal(f"{quoted(name)} has no <workflow> and is no cycle of a batch, so it has no graph")
    else:
        drawn = [key for key, each in revision.orchestrations.items() if workflow_of(each) or cycle_of(each)]
        raise NotFound(f"there is no workflow, batch or cycle {quoted(name)}{hint(name, [*drawn, *batches])}")
    return "\n".join(["flowchart TD", *(f"  {line}" for line in lines)])


def _of_workflow(definition: Definition) -> Iterator[str]:
    """Nodes have numbers for their ids, since a step may be called `end` or `style`."""
    for position, step in enumerate(definition.steps):
        yield _node(f"s{position}", _STACK if step.for_each else _SHAPES[step.kind], step.name, *_about_step(step))
        yield from (f"s{earlier} --> s{position}" for earlier in step.after)
        if step.undo:
            yield _node(f"u{position}", _FLAG, step.undo)
            yield f"s{position} -. undo .-> u{position}"


def _about_step(step: StepDefinition) -> Iterator[str]:
    length = isodate.duration_isoformat(timedelta(seconds=step.seconds)) if step.seconds else None
    if step.when:
        yield f"when {step.when}"
    if step.for_each:
        yield f"for each of {step.for_each}, {step.parallel:,} at a time"
    yield {
        Kind.STEP: f"starts {step.starts}",
        Kind.APPROVAL: "waits for an approval",
        Kind.DELAY: f"waits for {length}",
        Kind.SIGNAL: f"waits for a Signal with the same {step.match}",
    }[step.kind]
    if step.question:
        yield step.question
    if length and step.kind is not Kind.DELAY:
        yield f"fails after {length}"
    if step.may_fail:
        yield "counts as done if it fails"


def _of_cycles(cycles: Sequence[CyclePlan]) -> Iterator[str]:
    flows = [flow for cycle in cycles for flow in cycle.flows.values()]
    ids = {job.path: f"j{number}" for number, job in enumerate(job for flow in flows for job in flow.jobs)}
    for number, flow in enumerate(flows):
        ids[flow.path] = f"f{number}"
        yield f"subgraph f{number} [{_label(flow.path)}]"
        yield from (f"  {_node(ids[job.path], _BOX, job.settings.name, *_about_job(job))}" for job in flow.jobs)
        yield "end"
    for flow in flows:
        for job in flow.jobs:
            events = [f"the outside event {name}" for name in job.settings.external]
            for outside in (each for each in (*job.needs, *events, *job.then) if each not in ids):
                ids[outside] = f"e{len(ids)}"
                yield _node(ids[outside], _ROUNDED, outside)
            earlier = (*(flow.jobs[position].path for position in job.after), *job.needs, *events)
            yield from (f"{ids[each]} --> {ids[job.path]}" for each in earlier)
            yield from (f"{ids[job.path]} -. then .-> {ids[each]}" for each in job.then)


def _about_job(job: JobPlan) -> Iterator[str]:
    yield f"starts {job.settings.starts}"
    if job.settings.days:
        yield f"only on {', '.join(WEEKDAY_NAMES[day][:3].title() for day in job.settings.days)}"
    if job.settings.skip_on_error:
        yield "is skipped if it fails"
    if not job.settings.enabled:
        yield "is disabled"


def _node(node_id: str, shape: tuple[str, str], *lines: str) -> str:
    return f"{node_id}{shape[0]}{_label(*lines)}{shape[1]}"


def _label(*lines: str) -> str:
    escaped = (_SPECIAL.sub(lambda found: f"#{ord(found[0])};", " ".join(line.split())) for line in lines)
    return f'"{"<br>".join(escaped)}"'
