"""The circuit breaker of one endpoint, or of some of its orchestrations. Times are on the monotonic clock."""

import asyncio
from collections.abc import Set
from dataclasses import dataclass, field

from orchestrator.actions.http.servers import Server
from orchestrator.model.backoff import backoff
from orchestrator.model.outcomes import EndpointFault, Outcome

NEVER = float("-inf")
# The first and the longest wait, in seconds. Refused credentials are tried rarely, so that no account is locked,
# and so is a server that answers probes but not jobs, where each trial costs an `unknown` run.
_WAITS = {
    EndpointFault.UNAVAILABLE: (0.5, 15.0),
    EndpointFault.SILENT: (0.5, 900.0),
    EndpointFault.UNAUTHORISED: (30.0, 900.0),
}
_LONGEST_RETRY_AFTER = 3600.0
_FIRST_CHOICE_SECONDS = 0.5
_UNWANTED_SECONDS = 10.0


@dataclass
class CircuitBreaker:
    """It is open, and lets no run through, until `half_open_at` and until a probe is answered if one is needed.

    Then it is half open: one run at a time goes on trial. A breaker that closes is removed.
    """

    server: Server
    reason: str = ""
    half_open_at: float = NEVER
    failures: dict[EndpointFault, int] = field(default_factory=dict)
    is_told_to_wait: bool = False
    suspects: frozenset[str] = frozenset()
    """Orchestrations that may be at fault by themselves. Others get the next trial, and need not wait as long."""
    failed: frozenset[str] = frozenset()
    """The suspects whose own runs have failed. The rest only share a URL with those."""
    retried: frozenset[str] = frozenset()
    """The suspects that have had their turn, and so come last."""
    suspects_at: float = NEVER
    """When a suspect may have the next trial."""
    trial_until: float = NEVER
    """Until then, a suspect's trial may still be waiting for its answer."""
    spread: int = 0
    """How often answers were lost for an orchestration that was not yet a suspect."""
    rotations: int = 0
    seen: tuple[int | None, int] = None, 0
    used_at: float = NEVER
    failed_probes: int = 0
    needs_probe: bool = False
    probe: asyncio.Task[None] | None = None

    def is_open(self, now: float) -> bool:
        return self.needs_probe or now < self.half_open_at

    def may_hold_runs(self, now: float) -> bool:
        """Returns False once a trial has been on offer for a while, and no run has come to take it."""
        answered_by = self.used_at + self.server.group.timeout.total_seconds()
        return self.needs_probe or now < max(self.half_open_at, self.suspects_at, answered_by) + _UNWANTED_SECONDS

    def suspects_on_trial(self, now: float) -> Set[str]:
        """The suspects that may have a trial now. They take turns, or the oldest runs would get every trial."""
        since = now - max(self.half_open_at, self.suspects_at)
        if self.needs_probe or since < 0 or now < self.trial_until:
            return frozenset()
        return (self.suspects - self.retried if since < _FIRST_CHOICE_SECONDS else None) or self.suspects

    def open(self, now: float, fault: EndpointFault, outcome: Outcome, identifier: str | None) -> None:
        """`identifier` names the orchestration if the fault may be its own."""
        was_suspect, is_further = identifier in self.suspects, fault not in self.failures or not self.is_open(now)
        # Requests that were in flight together fail together, and count as one failure.
        self.failures[fault] = self.failures.get(fault, 0) + is_further
        asked_for = min(outcome.retry_after or 0, _LONGEST_RETRY_AFTER)
        wait = max(wait_after(fault, self.failures[fault]), asked_for)
        if fault is EndpointFault.SILENT:
            self.needs_probe, self.suspects_at = True, max(self.suspects_at, now + wait)
            self.spread += is_further and not was_suspect
            wait = wait_after(fault, 1 if was_suspect else self.spread)
        self.half_open_at, self.trial_until = max(self.half_open_at, now + wait), NEVER
        self.is_told_to_wait = bool(asked_for) or fault is EndpointFault.UNAUTHORISED
        self.reason = outcome.reason.removesuffix("; the job may have started")
        if identifier:
            self.suspects, self.failed = self.suspects | {identifier}, self.failed | {identifier}
            is_new_round = is_further and identifier in self.retried
            self.retried = frozenset([identifier]) if is_new_round else self.retried | {identifier}

    def end_wait(self) -> None:
        self.half_open_at = self.suspects_at = self.trial_until = NEVER
        self.needs_probe = False


def wait_after(fault: EndpointFault, failures: int) -> float:
    return backoff(failures, *_WAITS[fault])
