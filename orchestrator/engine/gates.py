"""An endpoint in trouble backs off as a whole, so that an outage costs few runs."""

import asyncio
from dataclasses import dataclass, field

import structlog

from orchestrator.actions.action import Lane
from orchestrator.actions.http.client import HttpClient
from orchestrator.actions.http.endpoints import Endpoint
from orchestrator.actions.http.exchange import HttpRequest, NoAnswer, NotSent
from orchestrator.actions.http.verdicts import GATEWAY_STATUSES
from orchestrator.engine.node import Node
from orchestrator.model.outcomes import Outcome, Trouble

# The first and the longest wait, in seconds. Refused credentials are tried rarely, so that no account is locked.
_WAITS = {Trouble.UNAVAILABLE: (0.5, 15.0), Trouble.SILENT: (0.5, 15.0), Trouble.UNAUTHORISED: (30.0, 900.0)}
# A server that answers probes but not jobs costs one `unknown` run per trial, so trials grow rare.
_LONGEST_WAIT_AFTER_LOST_TRIALS = 900.0
_LONGEST_RETRY_AFTER = 3600.0

log = structlog.get_logger()


@dataclass
class _Gate:
    """Shut until `opens_at`, and until a probe is answered if one is needed. Then one run at a time goes on trial."""

    endpoint: Endpoint
    reason: str = ""
    opens_at: float = float("-inf")
    setbacks: dict[Trouble, int] = field(default_factory=dict)
    failed_probes: int = 0
    needs_probe: bool = False
    probe: asyncio.Task[None] | None = None


class Gates:
    def __init__(self, node: Node, http: HttpClient) -> None:
        self._node = node
        self._http = http
        self._gates: dict[str, _Gate] = {}

    def limit_of(self, lane: Lane) -> int:
        gate = self._gates.get(lane.name)
        if gate is None:
            return lane.concurrency
        return 0 if self._is_shut(gate) else 1

    def reason_if_shut(self, lane: Lane) -> str | None:
        gate = self._gates.get(lane.name)
        return gate.reason if gate and self._is_shut(gate) else None

    def learn(self, endpoint: Endpoint, outcome: Outcome) -> None:
        gate = self._gates.get(endpoint.name)
        if outcome.trouble:
            self._shut(gate or _Gate(endpoint), outcome.trouble, outcome)
        elif gate and outcome.status and not self._is_shut(gate):
            del self._gates[endpoint.name]
            log.info("endpoint.recovered", endpoint=endpoint.name)
            self._publish()

    def reconsider(self, endpoints: dict[str, Endpoint]) -> None:
        """An edit may be the repair, so each endpoint gets its next trial at once."""
        self._gates = {name: gate for name, gate in self._gates.items() if name in endpoints}
        for name, gate in self._gates.items():
            gate.endpoint, gate.opens_at = endpoints[name], float("-inf")
        self._publish()

    def start_probes(self) -> None:
        now = self._node.clock.monotonic()
        for gate in self._gates.values():
            if gate.needs_probe and gate.opens_at <= now and not (gate.probe and not gate.probe.done()):
                gate.probe = asyncio.create_task(self._probe(gate))

    def close(self) -> None:
        for gate in self._gates.values():
            if gate.probe:
                gate.probe.cancel()

    def _is_shut(self, gate: _Gate) -> bool:
        return gate.needs_probe or self._node.clock.monotonic() < gate.opens_at

    def _shut(self, gate: _Gate, trouble: Trouble, outcome: Outcome) -> None:
        if not gate.setbacks:
            log.warning("endpoint.backing_off", endpoint=gate.endpoint.name, reason=outcome.reason)
        # Requests that were in flight together fail together, and count as one setback.
        if trouble not in gate.setbacks or not self._is_shut(gate):
            gate.setbacks[trouble] = gate.setbacks.get(trouble, 0) + 1
        first, longest = _WAITS[trouble]
        if trouble is Trouble.SILENT:
            gate.needs_probe, longest = True, _LONGEST_WAIT_AFTER_LOST_TRIALS
        wait = max(
            _doubled(first, gate.setbacks[trouble], longest), min(outcome.retry_after or 0, _LONGEST_RETRY_AFTER)
        )
        gate.opens_at = max(gate.opens_at, self._node.clock.monotonic() + wait)
        gate.reason = outcome.reason.removesuffix("; the job may have started")
        self._gates[gate.endpoint.name] = gate
        self._publish()

    async def _probe(self, gate: _Gate) -> None:
        endpoint = gate.endpoint
        try:
            reply = await self._http.send(HttpRequest("OPTIONS", endpoint.probe_url, {}, None), endpoint.timeout)
            failure = reply.status_line if reply.status in GATEWAY_STATUSES else None
        except (NotSent, NoAnswer) as error:
            failure = str(error)
        if failure is None:
            gate.needs_probe, gate.failed_probes = False, 0
            gate.reason = "it answers again, and the next run will show whether it has recovered"
        else:
            gate.failed_probes += 1
            first, longest = _WAITS[Trouble.SILENT]
            gate.opens_at = self._node.clock.monotonic() + _doubled(first, gate.failed_probes, longest)
            gate.reason = f"the probe OPTIONS {endpoint.probe_url} fails: {failure}"
        self._publish()

    def _publish(self) -> None:
        self._node.tell(endpoints={name: gate.reason for name, gate in self._gates.items()})


def _doubled(first: float, count: int, longest: float) -> float:
    return float(min(first * 2 ** min(count - 1, 20), longest))
