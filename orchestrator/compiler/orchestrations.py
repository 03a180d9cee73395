"""Compiles one `<Orchestration>`."""

from dataclasses import replace
from typing import Any

from orchestrator.actions.plugins.loading import unavailable_type
from orchestrator.actions.protocol import Action, ActionType
from orchestrator.actions.python.action import compile_flow
from orchestrator.actions.remote.endpoints import Endpoints
from orchestrator.actions.scope import Scope
from orchestrator.compiler.chains import check_waiting
from orchestrator.compiler.extensions import triggers_written
from orchestrator.compiler.ignored_settings import check_ignored_in_orchestration
from orchestrator.compiler.revision import Compiled
from orchestrator.compiler.settings import Orchestration, action_plugins
from orchestrator.compiler.timers import Schedules, check_supply
from orchestrator.config.elements import Element, declared_slots, find_extension
from orchestrator.config.nodes import XmlNode
from orchestrator.config.reader import read_element
from orchestrator.model.problems import Problems
from orchestrator.model.runs import Step


def compile_orchestration(node: XmlNode, endpoints: Endpoints, schedules: Schedules, outer: Scope) -> Compiled | None:
    errors = outer.problems.errors
    settings = _read(node, outer)
    compiled = compile_settings(settings, endpoints, schedules, outer) if settings else None
    # After an error, a default stands in for the refused value, and other settings would wrongly look ignored.
    if compiled and outer.problems.errors == errors:
        check_ignored_in_orchestration(compiled, outer.problems)
    return compiled


def _read(node: XmlNode, scope: Scope) -> Orchestration | None:
    """A stored revision compiles even on a host that lacks one of its plugins, so that its other jobs go on."""
    own = {slot.name for slot in declared_slots(Orchestration)}
    children: list[XmlNode] = []
    unread: dict[ActionType[Any], Element | None] = {}
    for child in node.children:
        extension = None if child.name in own else find_extension(Orchestration, child.name)
        if isinstance(extension, ActionType) and extension.prepare:
            if prepared := extension.prepare(child, scope):
                children.append(prepared)
            else:
                unread[extension] = None
        elif extension or child.name in own or not scope.sources.had_plugin_action(child.name):
            children.append(child)
        else:
            plugin = action_plugins().get(child.name)
            why = (plugin and plugin.failure) or f"no installed plugin adds the action <{child.name}>"
            unread[unavailable_type(child.name, why)] = Element(at=child.at, written={})
    settings = read_element(Orchestration, replace(node, children=children), scope.problems)
    for action_type, value in unread.items():
        settings = settings and settings.with_value(action_type, value)
    return settings


def compile_settings(settings: Orchestration, endpoints: Endpoints, schedules: Schedules, outer: Scope) -> Compiled:
    if settings.scheduler and settings.scheduler.schedule:
        settings = replace(settings, scheduler=schedules.completed(settings.scheduler))
    zone = settings.scheduler.timezone if settings.scheduler and settings.scheduler.timezone else outer.zone
    scope = replace(outer, identifier=settings.identifier, zone=zone, shared=(endpoints,))
    triggers = triggers_written(settings)
    for extension in triggers.values():
        scope = extension.scope_for(settings, scope)
    _check_parts(settings, list(triggers), scope.problems)
    steps: dict[Step, Action] = {}
    if settings.flow and (flow := compile_flow(settings.flow, settings.parameters, scope)):
        steps[Step.FLOW] = flow
    for action_type in settings.action_types:
        if (written := action_type.of(settings)) and (action := action_type.compile(written, scope)):
            steps[Step.ACTION] = action
    for step, user_exit in ((Step.BEFORE, settings.before), (Step.AFTER, settings.after)):
        if user_exit and (flow := compile_flow(user_exit, settings.parameters, scope, f" ({step})")):
            steps[step] = flow
    schema = None
    if settings.request_schema:
        from orchestrator.compiler.request_schema import load_request_schema

        schema = load_request_schema(settings.request_schema, settings.position("request_schema"), scope)
    if not steps.keys() & {Step.FLOW, Step.ACTION}:
        steps.clear()
    timer, files = schedules.timer(settings, zone), scope.memo.digests_used()
    return _with_trigger(Compiled(settings, zone, timer, steps, schema, files), scope)


def with_action(compiled: Compiled, action: Action, outer: Scope) -> Compiled:
    """Gives it an action that reads further fields, and checks again that whatever starts it can give those."""
    scope = replace(outer, identifier=compiled.identifier, zone=compiled.zone)
    return _with_trigger(replace(compiled, steps={**compiled.steps, Step.ACTION: action}), scope)


def _with_trigger(compiled: Compiled, scope: Scope) -> Compiled:
    for extension in triggers_written(compiled.settings).values():
        compiled = replace(compiled, trigger=extension.compile_trigger(compiled, scope))
    if compiled.request_schema and compiled.steps:
        compiled.request_schema.check(compiled.fields_of_request, compiled.main_action, scope.problems)
    check_supply(compiled, scope.problems)
    check_waiting(compiled, scope.problems)
    return compiled


def _check_parts(settings: Orchestration, triggers: list[str], problems: Problems) -> None:
    written = settings.written
    actions = sorted(each.name for each in settings.action_types)
    if len(actions) > 1:
        names = " and ".join(f"<{name}>" for name in actions)
        problems.error(max(written[name] for name in actions), f"keep one of {names}")
    for name in written.keys() & {"before", "after"} if not actions else ():
        problems.error(written[name], f"<{name}> runs {name} an action, and there is none")
    for name in triggers if "scheduler" in written and not settings.has_work else ():
        problems.error(written[name], f"<{name}> has nothing to start; add an action or a <flow>")
    if len(triggers) > 1:
        problems.error(
            max(written[name] for name in triggers),
            f"keep one of {' and '.join(f'<{name}>' for name in reversed(triggers))}",
        )
    if "parameters" in written and not written.keys() & {"flow", "before", "after"}:
        problems.error(
            written["parameters"], "<parameters> here are a flow's, and there is none; move them into the action"
        )
    if not settings.has_work and "scheduler" not in written:
        problems.error(
            settings.at,
            f'"{settings.identifier}" does nothing; add an action, such as <rest>, <webservice>, <sql> or <flow>',
        )
