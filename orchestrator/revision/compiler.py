"""Reads, checks and compiles a configuration, and reports every problem at once."""

import os
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

from orchestrator.actions.action import Action
from orchestrator.actions.authentication import compile_credentials
from orchestrator.actions.flows.action import compile_flow
from orchestrator.actions.http.endpoints import Endpoints
from orchestrator.actions.remote import compile_http_action
from orchestrator.actions.scope import Scope
from orchestrator.config.documents import load_document
from orchestrator.config.places import as_typed
from orchestrator.config.reader import read_element
from orchestrator.config.sources import Snapshot, Sources, beside
from orchestrator.config.values import time_zone
from orchestrator.model.problems import Problem, Problems, Refusal
from orchestrator.model.runs import Step
from orchestrator.revision.chains import check_chains
from orchestrator.revision.revision import Compiled, Revision
from orchestrator.revision.secrets import secret_references
from orchestrator.revision.settings import Orchestration, Root
from orchestrator.revision.timers import check_queues, check_supply, compile_timer


@dataclass(frozen=True)
class Compilation:
    snapshot: Snapshot
    problems: tuple[Problem, ...]
    revision: Revision | None
    """None if any problem is an error."""

    @property
    def error_text(self) -> str:
        return "\n".join(str(problem) for problem in self.problems if problem.is_error)

    def require(self) -> Revision:
        if self.revision is None:
            raise Refusal(self.error_text)
        return self.revision


def compile_file(path: str | os.PathLike[str], *, refetch: bool = False) -> Compilation:
    return _compile(Sources(as_typed(path), refetch=refetch))


def compile_snapshot(snapshot: Snapshot) -> Compilation:
    return _compile(Sources(snapshot.root, snapshot))


def _compile(sources: Sources) -> Compilation:
    problems = Problems()
    document = load_document(sources, problems)
    root = read_element(Root, document, problems) if document else None
    revision = _revision(root, sources, problems) if root else None
    return Compilation(sources.snapshot(), tuple(problems), None if problems.errors else revision)


def _revision(root: Root, sources: Sources, problems: Problems) -> Revision:
    zone = root.timezone or _host_zone(root, sources, problems)
    copies = (
        beside(sources.root, root.wsdl_folder) if root.wsdl_folder else os.path.join(sources.state_folder(), "wsdl")
    )
    scope = Scope(sources, problems, zone, copies, secret_references(root, sources, problems))
    endpoints = Endpoints(root.endpoints, scope)
    compile_credentials(endpoints, scope)
    orchestrations: dict[str, Compiled] = {}
    for settings in root.orchestrations:
        compiled = _orchestration(settings, endpoints, scope)
        if (first := orchestrations.setdefault(settings.identifier, compiled)) is not compiled:
            taken = f'Identifier "{settings.identifier}" is already used at {first.settings.position("identifier")}'
            problems.error(settings.position("identifier"), f"{taken}; rename one")
    revision = Revision(sources.snapshot(), scope.zone, root.request_queue, endpoints.all, orchestrations)
    check_queues(revision, problems)
    check_chains(revision, problems)
    return revision


def _host_zone(root: Root, sources: Sources, problems: Problems) -> ZoneInfo:
    try:
        return time_zone(sources.host_zone() or "")
    except ValueError:
        problems.error(root.at, 'the time zone of this host is unclear; name one, as in timezone="Europe/London"')
        return ZoneInfo("UTC")


def _orchestration(settings: Orchestration, endpoints: Endpoints, outer: Scope) -> Compiled:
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
    compiled = Compiled(settings, zone, compile_timer(settings, scope), steps, schema)
    if schema and steps:
        schema.check(steps[compiled.step_of_request], scope.problems)
    check_supply(compiled, scope.problems)
    return compiled


def _check_parts(settings: Orchestration, problems: Problems) -> None:
    written = settings.written
    if "rest" in written and "webservice" in written:
        problems.error(max(written["rest"], written["webservice"]), "keep one of <rest> and <webservice>")
    if "parameters" in written and "flow" not in written:
        problems.error(
            written["parameters"], "<parameters> here are a flow's, and there is none; move them into the action"
        )
    if not written.keys() & {"scheduler", "flow", "rest", "webservice"}:
        problems.error(settings.at, f'"{settings.identifier}" does nothing; add <rest>, <webservice> or <flow>')
