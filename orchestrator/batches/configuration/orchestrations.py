"""A cycle and a callback each stand as an orchestration, so they get timers, pauses, history and repairs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from orchestrator.actions.http.settings import Rest
from orchestrator.actions.parameters import Parameter, Parameters, Type
from orchestrator.actions.remote.compiling import REST
from orchestrator.actions.remote.endpoints import Endpoints
from orchestrator.actions.scope import Scope
from orchestrator.batches.configuration.plans import BatchPlan
from orchestrator.batches.configuration.settings import Callback, CallbackMode
from orchestrator.compiler.concurrency_settings import Concurrency
from orchestrator.compiler.orchestrations import compile_settings
from orchestrator.compiler.revision import Compiled
from orchestrator.compiler.settings import Identifier, Orchestration
from orchestrator.compiler.timers import Schedules
from orchestrator.config.elements import Element

CALLBACK_FIELDS = (
    "callerId",
    "correlationId",
    "processName",
    "processExecutionId",
    "activityName",
    "activityExecutionId",
    "status",
    "activityStatus",
)


def orchestrations_of(batch: BatchPlan, endpoints: Endpoints, schedules: Schedules, scope: Scope) -> Iterator[Compiled]:
    scope = replace(scope, zone=batch.zone)
    for cycle in batch.cycles.values():
        settings = _standing_for(cycle.settings, "cycle", cycle.identifier, scheduler=cycle.settings.scheduler)
        yield replace(compile_settings(settings, endpoints, schedules, scope), trigger=cycle)
    if (callback := batch.settings.callback) and callback.mode is not CallbackMode.NONE:
        # One at a time, so that a job's ERROR does not arrive after its COMPLETED.
        one_at_a_time = Concurrency(at=callback.at, written={}, most=1)
        parts = {"extensions": {REST: _call(callback)}, "retry": callback.retry, "concurrency": one_at_a_time}
        settings = _standing_for(callback, "rest", batch.callback_identifier, **parts)
        yield compile_settings(settings, endpoints, schedules, scope)


def _standing_for(element: Element, work: str, identifier: str, **parts: Any) -> Orchestration:
    name = Identifier(at=element.at, written={}, current=identifier)
    return Orchestration(at=element.at, written={work: element.at}, name=name, **parts)


def _call(callback: Callback) -> Rest:
    at = callback.at
    fields = tuple(Parameter(at=at, written={}, name=name, value=name, type=Type.DYNAMIC) for name in CALLBACK_FIELDS)
    parameters = (Parameters(at=at, written={}, items=fields), *callback.parameters)
    return Rest(at=at, written=callback.written, url=callback.url, endpoint=callback.endpoint, parameters=parameters)
