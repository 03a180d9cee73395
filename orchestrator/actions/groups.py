"""Concurrency groups: the runs that share one set of limits."""

from dataclasses import dataclass
from datetime import timedelta

from orchestrator.model.runs import ActionKind

WORKER_LIMIT = 64
"""How many workers one node runs at once."""


@dataclass(frozen=True)
class ConcurrencyGroup:
    """Runs that share limits: those of an endpoint, or of one flow."""

    name: str
    concurrency: int
    timeout: timedelta
    rate: tuple[int, timedelta] | None = None
    has_credentials: bool = False
    account: str | None = None
    """The user that its jobs run as."""
    kind: ActionKind = ActionKind.REMOTE
