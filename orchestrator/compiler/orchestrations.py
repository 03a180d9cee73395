"""Compiles one `<Orchestration>`."""

from dataclasses import replace

from orchestrator.actions.action import Action
from orchestrator.actions.command import compile_command
from orchestrator.actions.data.actions import compile_extract, compile_import, compile_sql
from orchestrator.actions.flows.action import compile_flow
from orchestrator.actions.http.endpoints import Endpoints
from orchestrator.actions.mail import compile_email
from orchestrator.actions.remote import compile_http_action
from orchestrator.actions.scope import Scope
from orchestrator.compiler.chains import check_waiting
from orchestrator.compiler.ignored_settings import check_ignored_in_orchestration
from orchestrator.compiler.revision import Compiled
from orchestrator.compiler.settings import ACTIONS, Orchestration
from orchestrator.compiler.timers import Schedules, check_supply
from orchestrator.config.nodes import Node
from orchestrator.config.reader import read_element
from orchestrator.file_triggers.configuration import compile_arrivals
from orchestrator.loads.slicing import compile_slicing
from orchestrator.model.problems import Problems
from orchestrator.model.runs import Step


def compile_orchestration(node: Node, endpoints: Endpoints, schedules: Schedules, outer: Scope) -> Compiled | None:
    errors = outer.problems.errors
    settings = read_element(Orchestration, node, outer.problems)
    compiled = compile_settings(settings, endpoints, schedules, outer) if settings else None
    # After an error, a default stands in for the refused value, and other settings would wrongly look ignored.
    if compiled and outer.problems.errors == errors:
        check_ignored_in_orchestration(compiled, outer.problems)
    return compiled


def compile_settings(settings: Orchestration, endpoints: Endpoints, schedules: Schedules, outer: Scope) -> Compiled:
    if settings.scheduler and settings.scheduler.schedule:
        settings = replace(settings, scheduler=schedules.completed(settings.scheduler))
    zone = settings.scheduler.timezone if settings.scheduler and settings.scheduler.timezone else outer.zone
    scope = replace(
        outer,
        identifier=settings.identifier,
        zone=zone,
        slices_at_once=settings.slices.parallel if settings.slices else 1,
    )
    _check_parts(settings, scope.problems)
    steps: dict[Step, Action] = {}
    if settings.flow and (flow := compile_flow(settings.flow, settings.parameters, scope)):
        steps[Step.FLOW] = flow
    for remote in (settings.webservice, settings.rest):
        if remote and (action := compile_http_action(remote, endpoints, scope)):
            steps[Step.ACTION] = action
    if local := _compile_local_action(settings, scope):
        steps[Step.ACTION] = local
    for step, user_exit in ((Step.BEFORE, settings.before), (Step.AFTER, settings.after)):
        if user_exit and (flow := compile_flow(user_exit, settings.parameters, scope, f" ({step})")):
            steps[step] = flow
    slicing = (
        compile_slicing(settings.slices, zone, bool(settings.scheduler), scope.problems) if settings.slices else None
    )
    arrivals = compile_arrivals(settings.on_file, scope) if settings.on_file else None
    schema = None
    if settings.request_schema:
        from orchestrator.compiler.request_schema import load_request_schema

        schema = load_request_schema(settings.request_schema, settings.position("request_schema"), scope)
    if not steps.keys() & {Step.FLOW, Step.ACTION}:
        steps.clear()
    timer, files = schedules.timer(settings, zone), scope.memo.digests_used()
    compiled = Compiled(settings, zone, timer, steps, schema, files, slicing=slicing, arrivals=arrivals)
    if schema and steps:
        schema.check(compiled.main_action, scope.problems)
    check_supply(compiled, scope.problems)
    check_waiting(compiled, scope.problems)
    return compiled


def _compile_local_action(settings: Orchestration, scope: Scope) -> Action | None:
    if settings.command:
        return compile_command(settings.command, scope)
    if settings.email:
        return compile_email(settings.email, scope)
    if settings.sql:
        return compile_sql(settings.sql, scope)
    if settings.extract:
        return compile_extract(settings.extract, scope)
    return compile_import(settings.import_, scope) if settings.import_ else None


def _check_parts(settings: Orchestration, problems: Problems) -> None:
    written = settings.written
    actions = sorted(name for name in ACTIONS if name in written)
    if len(actions) > 1:
        names = " and ".join(f"<{name.rstrip('_')}>" for name in actions)
        problems.error(max(written[name] for name in actions), f"keep one of {names}")
    for name in written.keys() & {"before", "after"} if not actions else ():
        problems.error(written[name], f"<{name}> runs {name} an action, and there is none")
    for name in written.keys() & {"slices", "on_file"} if "scheduler" in written and not settings.has_work else ():
        problems.error(written[name], f"<{name}> has nothing to start; add an action or a <flow>")
    if "slices" in written and "on_file" in written:
        problems.error(written["on_file"], "keep one of <slices> and <on_file>")
    if "parameters" in written and not written.keys() & {"flow", "before", "after"}:
        problems.error(
            written["parameters"], "<parameters> here are a flow's, and there is none; move them into the action"
        )
    if not settings.has_work and "scheduler" not in written:
        problems.error(
            settings.at,
            f'"{settings.identifier}" does nothing; add an action, such as <rest>, <webservice>, <sql> or <flow>',
        )
