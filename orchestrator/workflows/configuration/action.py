"""Compiles a `<workflow>`, with the checks that need no other orchestration."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from graphlib import CycleError, TopologicalSorter

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.actions.parameters import Binding
from orchestrator.actions.protocol import Action, ActionType
from orchestrator.actions.scope import Scope
from orchestrator.compiler.revision import Compiled
from orchestrator.config.elements import by_name
from orchestrator.config.ignored import refuse_ignored, warn_of_ignored
from orchestrator.model.fields import Fields
from orchestrator.model.problems import Position, Problems, Refusal, hint, quoted
from orchestrator.model.runs import ActionKind, Step
from orchestrator.workflows.configuration.definitions import DONE_STATES, Definition, Kind, StepDefinition
from orchestrator.workflows.configuration.expressions import (
    FIELDS,
    ITEM,
    OWN_NAMES,
    STATES,
    Expression,
    compile_expression,
    fields_taken_for_lists,
    literals_compared,
)
from orchestrator.workflows.configuration.settings import AnyStep, Approval, OnFailure, Wait, WorkflowSettings, WorkStep
from orchestrator.workflows.limits import MOST_PARALLEL, MOST_STEPS

_BEGUN_IN_ONE_COMMIT = 250
_GROUP = ConcurrencyGroup("workflow runs", _BEGUN_IN_ONE_COMMIT, timedelta(), kind=ActionKind.WORKFLOW)


@dataclass
class WorkflowAction(Action):
    """No node submits it. The claim begins its run, and `progress.py` takes that from step to step."""

    settings: WorkflowSettings
    definition: Definition
    written: Sequence[AnyStep]
    """In the order of the definition's steps."""
    bindings: tuple[Binding, ...] = ()
    """The fields of its own that its steps read."""
    can_undo: bool = False
    """Whether any step has an `undo`, also within an inner workflow."""
    repeated: tuple[str, ...] = ()
    """The steps whose work a fresh start would do a second time."""

    def __post_init__(self) -> None:
        self.group, self.output_names = _GROUP, tuple(name for name, _ in self.definition.outputs)
        self.match_fields = frozenset(step.match for step in self.definition.steps if step.match)
        self.started = tuple(dict.fromkeys(step.starts for step in self.definition.steps if step.starts))

    def check(self, problems: Problems) -> None:
        for step in (each for each in self.settings.steps if not each.for_each):
            warn_of_ignored(step, ("item_name", "parallel"), "this step has no items", 'add for_each="..."', problems)
        for wait in (each for each in self.settings.waits if each.length):
            refuse_ignored(wait, ("timeout", "on_failure"), "a wait for a time cannot fail", "", problems)
        for at, expression in self.expressions():
            for function, path in fields_taken_for_lists(expression.tree):
                harm = f"{function} looks at the letters or parts of {path} if a Request in XML has that only once"
                problems.warn(at, f"{harm}; write {path}[] or, to mean its letters, to_string({path})")

    def objection_to(self, fields: Fields) -> Refusal | None:
        """Taken for a Request, a Signal that is wrongly wrapped would start the whole workflow again."""
        if not self.definition.has_signals:
            return None
        read = {binding.field[0] for binding in self.bindings if binding.field}
        marks = [value for name, value in fields.items() if name.lower() in ("name", "signal") and name not in read]
        names = {str(each.get("Name") if isinstance(each, dict) else each).strip().lower() for each in marks}
        for wait in (each for each in self.settings.waits if each.match and each.name.lower() in names):
            form = f'{{"Signal": {{"Identifier": ..., "Name": "{wait.name}", "{wait.match}": ...}}}}'
            way_out = f"give it the root element Signal or, in JSON, write it as {form}"
            return Refusal(f'this Request looks like the Signal "{wait.name}"; {way_out}')
        return None

    def expressions(self) -> Iterator[tuple[Position, Expression]]:
        for step in self.written:
            yield from ((at, expression) for at, expression, _ in expressions_of(step))
        yield from ((each.at, compile_expression(each.expression)) for each in self.settings.outputs)


def workflow_of(compiled: Compiled | None) -> WorkflowAction | None:
    action = compiled.steps.get(Step.ACTION) if compiled else None
    return action if isinstance(action, WorkflowAction) else None


def expressions_of(step: AnyStep) -> Iterator[tuple[Position, Expression, bool]]:
    """Yields each with its place, and with whether it has an item to read."""
    own = (step.when, step.for_each if isinstance(step, WorkStep) else None)
    yield from ((step.at, compile_expression(text), False) for text in own if text)
    if isinstance(step, WorkStep):
        yield from ((each.at, compile_expression(each.expression), "for_each" in step.written) for each in step.fields)


def _compile(settings: WorkflowSettings, scope: Scope) -> WorkflowAction | None:
    problems, errors = scope.problems, scope.problems.errors
    if len(settings.all_steps) > MOST_STEPS:
        way_out = "use for_each, or move some into workflows of their own"
        problems.error(settings.at, f"this workflow has more than {MOST_STEPS:,} steps; {way_out}")
        return None
    if not settings.written.keys() & {"steps", "approvals", "waits"}:
        problems.error(settings.at, '<workflow> has no steps; add one, as in <step name="..." starts="..."/>')
    named = by_name(settings.all_steps, "step", problems)
    by_name(settings.outputs, "output", problems)
    for step in named.values():
        _check_step(step, named, problems)
    ordered = _in_order(named, problems)
    if problems.errors > errors:
        return None
    earlier: dict[str, set[str]] = {}
    for step in ordered:
        earlier[step.name] = set(step.after).union(*(earlier[name] for name in step.after))
        for at, expression, has_item in expressions_of(step):
            _check_reads(expression, at, earlier[step.name], named, has_item, problems)
    for output in settings.outputs:
        _check_reads(compile_expression(output.expression), output.at, set(named), named, False, problems)
    positions = {step.name: position for position, step in enumerate(ordered)}
    outputs = tuple((each.name, each.expression) for each in settings.outputs)
    return WorkflowAction(settings, Definition(tuple(_define(step, positions) for step in ordered), outputs), ordered)


def _check_step(step: AnyStep, named: Mapping[str, AnyStep], problems: Problems) -> None:
    for name in (each for each in step.after if each not in named):
        fix = problems.hint(name, named)
        problems.error(step.at, f'after names "{name}", which is no step of this workflow{fix}')
    if isinstance(step, WorkStep):
        by_name(step.fields, "field", problems)
    if isinstance(step, Wait) and ("length" in step.written) == ("match" in step.written):
        problems.error(step.at, '<wait> needs either for="...", to wait for a time, or match="...", for a Signal')
    if isinstance(step, Wait) and step.match in ("Name", "RunId"):
        problems.error(step.at, f'a Signal has a "{step.match}" of its own, so match cannot name that field')


def _in_order(named: Mapping[str, AnyStep], problems: Problems) -> list[AnyStep]:
    """Returns the steps as they are written, but each after all that it follows."""
    graph = {name: [each for each in step.after if each in named] for name, step in named.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        loop = list(reversed(error.args[1]))
        text = f"these steps wait for each other, so none could start: {' after '.join(loop)}; break this loop"
        problems.error(min(named[name].at for name in loop), text)
        return []
    placed: dict[str, AnyStep] = {}
    pending = list(named)[::-1]
    while pending:
        if lacking := [each for each in graph[pending[-1]] if each not in placed]:
            pending += reversed(lacking)
        else:
            name = pending.pop()
            placed[name] = named[name]
    return list(placed.values())


def _check_reads(
    expression: Expression,
    at: Position,
    earlier: set[str],
    named: Mapping[str, AnyStep],
    has_item: bool,
    problems: Problems,
) -> None:
    shown = quoted(expression.text)
    for root, *rest in expression.reads:
        name = rest[0] if root == STATES and rest else root
        if root == ITEM and not has_item:
            problems.error(at, f"{shown} reads item, which only a <field> of a step with for_each has")
        elif name in named and name not in earlier:
            problems.error(at, f'{shown} reads "{name}", which this step is not after; add it to after')
        elif name not in named and (name != root or root not in OWN_NAMES):
            fix = problems.hints.did_you_mean(name, named, OWN_NAMES)
            way_out = fix or f"; for a field write {FIELDS}.{name}, and for the text itself '{name}'"
            problems.error(at, f'{shown} reads "{name}", which is no step{way_out}')
    for read, value in literals_compared(expression.tree):
        if read[0] == STATES and len(read) == 2 and value not in DONE_STATES:
            problems.error(at, f"{shown} names a state that no earlier step can have{hint(str(value), DONE_STATES)}")


def _define(step: AnyStep, positions: Mapping[str, int]) -> StepDefinition:
    after, may_fail = tuple(positions[name] for name in step.after), step.on_failure is OnFailure.CONTINUE
    if isinstance(step, WorkStep):
        fields = tuple((each.name, each.expression) for each in step.fields)
        work = step.starts, step.undo, step.for_each, step.item_name, min(step.parallel, MOST_PARALLEL), fields
        return StepDefinition(step.name, Kind.STEP, after, step.when, may_fail, *work)
    if isinstance(step, Approval):
        seconds, question = _seconds(step.timeout), " ".join(step.question.split())
        return StepDefinition(step.name, Kind.APPROVAL, after, step.when, may_fail, question=question, seconds=seconds)
    assert isinstance(step, Wait)
    kind, seconds = Kind.SIGNAL if step.match else Kind.DELAY, _seconds(step.length or step.timeout)
    return StepDefinition(step.name, kind, after, step.when, may_fail, match=step.match, seconds=seconds)


def _seconds(length: timedelta | None) -> float | None:
    return length.total_seconds() if length else None


WORKFLOW = ActionType("workflow", WorkflowSettings, _compile)
