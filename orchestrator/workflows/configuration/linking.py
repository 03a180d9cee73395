"""Checks each workflow against the orchestrations that it starts, and works out which fields it needs itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from orchestrator.actions.parameters import Binding, field_read
from orchestrator.actions.paths import Path, parse_path
from orchestrator.actions.scope import Scope
from orchestrator.compiler.chains import warn_if_untracked
from orchestrator.compiler.orchestrations import with_action
from orchestrator.compiler.revision import Compiled
from orchestrator.compiler.timers import lacking_fields
from orchestrator.model.problems import Position, Problems, quoted
from orchestrator.model.runs import Step
from orchestrator.workflows.configuration.action import WorkflowAction, workflow_of
from orchestrator.workflows.configuration.definitions import (
    APPROVAL_OUTPUTS,
    PLACEHOLDER,
    USUAL_ITEM_NAME,
    Kind,
    StepDefinition,
)
from orchestrator.workflows.configuration.expressions import FIELDS, compile_expression
from orchestrator.workflows.configuration.repeats import warn_of_repeats, with_repeats
from orchestrator.workflows.limits import DEEPEST


def link_workflows(orchestrations: Mapping[str, Compiled], shifts: Mapping[str, int], scope: Scope) -> list[Compiled]:
    """Inner workflows come first, since the fields that they need are needed by those around them."""
    actions = {name: action for name, each in orchestrations.items() if (action := workflow_of(each))}
    inner = {name: action.definition.started & actions.keys() for name, action in actions.items()}
    try:
        order, has_loop = list(TopologicalSorter(inner).static_order()), False
    except CycleError:
        order, has_loop = list(actions), True  # The check for loops reports it.
    everyone, depths = dict(orchestrations), dict[str, int]()
    for name in order:
        depths[name] = 1 if has_loop else 1 + max((depths[each] for each in inner[name]), default=0)
        with scope.problems.collecting() as found:
            if depths[name] == DEEPEST + 1:
                scope.problems.error(actions[name].settings.at, f"workflows are nested more than {DEEPEST} deep here")
            action = with_repeats(actions[name], everyone)
            warn_of_repeats(everyone[name], action, everyone, scope.problems)
            bindings = _Linker(everyone[name], action, everyone, scope.problems).link()
            everyone[name] = with_action(everyone[name], replace(action, bindings=bindings), scope)
        scope.problems.add_shifted(found, shifts[name])
    return [everyone[name] for name in order]


def may_read_any_field(compiled: Compiled) -> bool:
    """Python code, a cycle, and a parameter that takes the whole Request do not name the fields that they read."""
    if not compiled.steps or compiled.step_of_request is not Step.ACTION or Step.AFTER in compiled.steps:
        return True
    return any(binding.field == () for binding in compiled.fields_of_request)


@dataclass(frozen=True)
class _Outputs:
    names: tuple[str, ...]
    is_open: bool
    """Whether there may be others, whose names only a run shows."""


class _Linker:
    def __init__(
        self, compiled: Compiled, action: WorkflowAction, everyone: Mapping[str, Compiled], problems: Problems
    ) -> None:
        self._compiled, self._action, self._everyone, self._problems = compiled, action, everyone, problems
        self._steps = action.definition.steps
        self._outputs = {step.name: self._outputs_of(step) for step in self._steps}
        self._reads: dict[Path, Binding] = {}

    def link(self) -> tuple[Binding, ...]:
        for step, written in zip(self._steps, self._action.written, strict=True):
            for attribute, name in (("starts", step.starts), ("undo", step.undo)):
                if name and (target := self._target(attribute, name, written.at)):
                    self._link_target(step, written.at, target, is_undo=attribute == "undo")
            if step.match:
                self._need(step, written.at, f'the wait "{step.name}"', (step.match,))
            for path in self._placeholders(step, written.at):
                self._need(step, written.at, f'the approval "{step.name}"', path, is_optional=True)
            if step.for_each and (tree := compile_expression(step.for_each)).tree["type"] == "subexpression":
                for read in (each for each in tree.reads if each[0] == FIELDS and each[1:]):
                    self._read(f'the step "{step.name}"', written.at, read[1:2], is_optional=bool(step.when))
        for at, expression in self._action.expressions():
            for root, *rest in expression.reads:
                if root == FIELDS:
                    self._read(quoted(expression.text), at, tuple(rest[:1]), is_optional=True)
                elif rest and (has := self._outputs.get(root)) and not has.is_open and rest[0] not in has.names:
                    fix = self._problems.hint(rest[0], has.names) or "; it has no outputs"
                    lack = f'reads the output "{rest[0]}", which the step "{root}" does not have'
                    self._problems.error(at, f"{quoted(expression.text)} {lack}{fix}")
        # A `<before>` may give the workflow any field.
        is_supplied = Step.BEFORE in self._compiled.steps
        return (
            (field_read("", self._action.settings.at, (), is_optional=True),)
            if is_supplied
            else (*self._reads.values(),)
        )

    def _outputs_of(self, step: StepDefinition) -> _Outputs:
        if step.kind is not Kind.STEP:
            return _Outputs(APPROVAL_OUTPUTS if step.kind is Kind.APPROVAL else (), step.kind is Kind.SIGNAL)
        target = self._everyone.get(step.starts)
        return _Outputs(tuple(target.output_names), target.has_undeclared_outputs) if target else _Outputs((), True)

    def _target(self, attribute: str, name: str, at: Position) -> Compiled | None:
        if not (target := self._everyone.get(name)):
            fix = self._problems.hint(name, self._everyone)
            self._problems.error(at, f'{attribute} names "{name}", which is no orchestration{fix}')
        elif not target.settings.has_work:
            self._problems.error(at, f'{attribute} names "{name}", which has neither a flow nor an action')
        else:
            if not target.settings.enabled and self._compiled.settings.enabled:
                self._problems.warn(at, f'"{name}" is disabled, so this step will wait')
            warn_if_untracked(target, "this step", at, self._problems)
            return target
        return None

    def _placeholders(self, step: StepDefinition, at: Position) -> Iterator[Path]:
        for match in PLACEHOLDER.finditer(step.question):
            source, _, output = match[1].partition(".")
            if output and source in (FIELDS, *self._outputs):
                meant = output if source == FIELDS else f"{source}/{output}"
                self._problems.error(at, f"{match[0]} is a field's name, and not an expression; write {{{meant}}}")
            try:
                yield parse_path(match[1])
            except ValueError as error:
                self._problems.error(at, f"{match[0]} {error}")

    def _link_target(self, step: StepDefinition, at: Position, target: Compiled, *, is_undo: bool) -> None:
        reader = f'"{target.identifier}" in the step "{step.name}"'
        own = self._outputs[step.name] if is_undo else _Outputs((), False)
        if may_read_any_field(target):
            self._read(reader, at, (), is_optional=True)
        if target.waiting_step:
            return
        wanted = [(binding.field, binding.has_default) for binding in target.fields_of_request if binding.field]
        wanted += [((name,), False) for name in lacking_fields(target, ())]
        for path, has_default in wanted:
            if path[0] not in ("Identifier", *own.names):
                is_optional = has_default or own.is_open or Step.BEFORE in target.steps
                self._need(step, at, reader, path, is_optional=is_optional, also=own.names)

    def _need(
        self,
        step: StepDefinition,
        at: Position,
        reader: str,
        path: Path,
        *,
        is_optional: bool = False,
        also: tuple[str, ...] = (),
    ) -> None:
        """Finds where the step gets this field. What no step before it gives, the workflow itself has to be given."""
        name, before = str(path[0]), [self._steps[position] for position in step.after]
        set_here = [
            *(each for each, _ in step.fields),
            *filter(None, [step.for_each and (step.item_name or USUAL_ITEM_NAME)]),
        ]
        givers = [each.name for each in before if not each.for_each and name in self._outputs[each.name].names]
        if name in set_here:
            return
        if len(givers) > 1 and step.kind is Kind.SIGNAL:
            self._read(reader, at, path, is_optional=False)  # A wait matches on the workflow's own field first.
        elif len(givers) > 1:
            way_out = f"read {givers[0]}/{name}"
            way_out += f', or add <field name="{name}">{givers[0]}.{name}</field>' if step.kind is Kind.STEP else ""
            self._problems.error(at, f'{reader} reads "{name}", which {" and ".join(givers)} each give; {way_out}')
        elif name in (each.name for each in before):
            has = self._outputs[name]
            if len(path) > 1 and isinstance(path[1], str) and not has.is_open and path[1] not in has.names:
                lack = f'reads the output "{path[1]}", which the step "{name}" does not have'
                self._problems.error(at, f"{reader} {lack}{self._problems.hint(path[1], has.names)}")
        elif not givers:
            may_be_given = bool(step.for_each and not step.item_name) or any(
                self._outputs[each.name].is_open and not each.for_each for each in before
            )
            if not (is_optional or may_be_given):
                self._warn_if_meant_otherwise(step, at, reader, name, [*set_here, *also])
            # A schema need not declare what a step can do without.
            if not (is_optional or may_be_given) or not self._compiled.request_schema:
                self._read(reader, at, path, is_optional=is_optional or may_be_given)

    def _warn_if_meant_otherwise(
        self, step: StepDefinition, at: Position, reader: str, name: str, near: list[str]
    ) -> None:
        """Only a Request could give this field, which is suspect if the workflow has one of nearly that name."""
        lack = f'{reader} needs the field "{name}", which only the Request could give'
        near += [each for position in step.after for each in self._outputs[self._steps[position].name].names]
        if giver := next(
            (each for each in self._steps if each is not step and name in self._outputs[each.name].names), None
        ):
            if self._steps.index(giver) < self._steps.index(step):
                source = f"{giver.name}{'[]' if giver.for_each else ''}.{name}"
                self._problems.warn(
                    at, f'{lack}; for the output of "{giver.name}", add <field name="{name}">{source}</field>'
                )
        elif close := self._problems.hints.nearest(name, near, at_least=80):
            self._problems.warn(at, f'{lack}; did you mean "{close}"?')

    def _read(self, reader: str, at: Position, path: Path, *, is_optional: bool) -> None:
        if path not in self._reads or (self._reads[path].has_default and not is_optional):
            self._reads[path] = field_read(reader, at, path, is_optional=is_optional)
