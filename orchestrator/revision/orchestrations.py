"""Compiles one `<Orchestration>`."""

from dataclasses import replace

from orchestrator.actions.action import Action
from orchestrator.actions.flows.action import compile_flow
from orchestrator.actions.http.endpoints import Endpoints
from orchestrator.actions.remote import compile_http_action
from orchestrator.actions.scope import Scope
from orchestrator.config.nodes import Node
from orchestrator.config.reader import read_element
from orchestrator.model.problems import Problems
from orchestrator.model.runs import Step
from orchestrator.revision.chains import check_waiting
from orchestrator.revision.revision import Compiled
from orchestrator.revision.settings import Orchestration
from orchestrator.revision.timers import Schedules, check_supply


def compile_orchestration(node: Node, endpoints: Endpoints, schedules: Schedules, outer: Scope) -> Compiled | None:
    settings = read_element(Orchestration, node, outer.problems)
    return compile_settings(settings, endpoints, schedules, outer) if settings else None


def compile_settings(settings: Orchestration, endpoints: Endpoints, schedules: Schedules, outer: Scope) -> Compiled:
    if settings.scheduler and settings.scheduler.schedule:
        settings = replace(settings, scheduler=schedules.completed(settings.scheduler))
    zone = settings.scheduler.timezone if settings.scheduler and settings.scheduler.timezone else outer.zone
    scope = replace(outer, identifier=settings.identifier, zone=zone)
    _check_parts(settings, scope.problems)
    steps: dict[Step, Action] = {}
    if settings.flow and (flow := compile_flow(settings.flow, settings.parameters, scope)):
        steps[Step.FLOW] = flow
    for remote in (settings.webservice, settings.rest):
        if remote and (action := compile_http_action(remote, endpoints, scope)):
            steps[Step.ACTION] = action
    schema = None
    if settings.request_schema:
        from orchestrator.revision.request_schema import load_request_schema

        schema = load_request_schema(settings.request_schema, settings.position("request_schema"), scope)
    compiled = Compiled(settings, zone, schedules.timer(settings, zone), steps, schema, scope.memo.digests_used())
    if schema and steps:
        schema.check(steps[compiled.step_of_request], scope.problems)
    check_supply(compiled, scope.problems)
    check_waiting(compiled, scope.problems)
    return compiled


def _check_parts(settings: Orchestration, problems: Problems) -> None:
    written = settings.written
    if "rest" in written and "webservice" in written:
        problems.error(max(written["rest"], written["webservice"]), "keep one of <rest> and <webservice>")
    if "parameters" in written and "flow" not in written:
        problems.error(
            written["parameters"], "<parameters> here are a flow's, and there is none; move them into the action"
        )
    if not settings.has_work and "scheduler" not in written:
        problems.error(settings.at, f'"{settings.identifier}" does nothing; add <rest>, <webservice> or <flow>')
