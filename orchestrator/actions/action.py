"""The one shape that every action has."""

from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Protocol

from orchestrator.actions.parameters import Binding
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Job

if TYPE_CHECKING:
    from orchestrator.actions.flows.workers import Workers
    from orchestrator.actions.http.client import HttpClient


@dataclass(frozen=True)
class Lane:
    """Runs that share a limit and wait in one line: those of an endpoint, or of one flow."""

    name: str
    concurrency: int
    timeout: timedelta


@dataclass(frozen=True)
class Tools:
    """What a node lends to its actions."""

    http: "HttpClient"
    workers: "Workers"


class Action(Protocol):
    @property
    def lane(self) -> Lane: ...

    @property
    def bindings(self) -> tuple[Binding, ...]: ...

    async def submit(self, job: Job, tools: Tools) -> Outcome:
        """Raises Unmappable, and only before anything has started, if the job's values do not fit."""
