"""The one shape that every action has."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Protocol

from orchestrator.actions.parameters import Binding
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import ActionKind, Job
from orchestrator.secrets.vault import Reference, Vault

if TYPE_CHECKING:
    from orchestrator.actions.http.servers import Server
    from orchestrator.actions.http.sessions import Sessions
    from orchestrator.actions.processes.workers import Workers


@dataclass(frozen=True)
class ConcurrencyGroup:
    """Runs that share limits: those of an endpoint, or of one flow."""

    name: str
    concurrency: int
    timeout: timedelta
    rate: tuple[int, timedelta] | None = None
    has_credentials: bool = False
    account: str | None = None
    """Whom its jobs run as."""
    kind: ActionKind = ActionKind.REMOTE


@dataclass(frozen=True)
class Tools:
    """What a node lends to its actions."""

    vault: Vault
    sessions: "Sessions"
    workers: "Workers"

    def follow(self, secrets: Mapping[str, Reference], endpoints: "Mapping[str, Server]") -> None:
        """Those of the live revision, whose credentials also hold for the attempts of earlier ones."""
        self.vault.live, self.sessions.live = secrets, endpoints


class Action(Protocol):
    @property
    def group(self) -> ConcurrencyGroup: ...

    @property
    def bindings(self) -> tuple[Binding, ...]: ...

    @property
    def longest_run(self) -> timedelta:
        """How long a job in doubt may still be at work."""

    @property
    def is_idempotent(self) -> bool: ...

    @property
    def can_settle_doubt(self) -> bool: ...

    def try_value(self, binding: Binding, text: str) -> None:
        """Raises Unmappable if this parameter could not carry this value."""

    async def submit(self, job: Job, tools: Tools) -> Outcome: ...
