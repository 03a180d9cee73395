"""An endpoint in trouble backs off as a whole, so that an outage costs few runs."""

import asyncio
from dataclasses import dataclass, field, replace

import structlog

from orchestrator.actions.action import Lane, Tools
from orchestrator.actions.http.exchange import NoAnswer, NotSent
from orchestrator.actions.http.servers import Server
from orchestrator.actions.http.verdicts import GATEWAY_STATUSES
from orchestrator.engine.node import Node
from orchestrator.model.outcomes import Outcome, Trouble
from orchestrator.revision.revision import Revision
from orchestrator.rules.claims import Allowance

# The first and the longest wait, in seconds. Refused credentials are tried rarely, so that no account is locked,
# and so is a server that answers probes but not jobs, where each trial costs an `unknown` run.
_WAITS = {Trouble.UNAVAILABLE: (0.5, 15.0), Trouble.SILENT: (0.5, 900.0), Trouble.UNAUTHORISED: (30.0, 900.0)}
_LONGEST_RETRY_AFTER = 3600.0
# A wrong password is refused within this time, so one request goes ahead of the others for no longer.
_HEAD_START_SECONDS = 2.0
_MOST_SUSPECTS = 100

log = structlog.get_logger()


@dataclass
class _Gate:
    """Shut until `opens_at`, and until a probe is answered if one is needed. Then one run at a time goes on trial."""

    server: Server
    reason: str = ""
    opens_at: float = float("-inf")
    setbacks: dict[Trouble, int] = field(default_factory=dict)
    suspects: frozenset[str] = frozenset()
    """Orchestrations that the server has refused. Others get the next trial, in case the fault is only theirs."""
    rotations: int = 0
    seen: tuple[int | None, int] = None, 0
    failed_probes: int = 0
    needs_probe: bool = False
    probe: asyncio.Task[None] | None = None


class Gates:
    """The loop changes them and the writer's thread reads them, so a mapping is replaced rather than changed."""

    def __init__(self, node: Node, tools: Tools, reported_as: str) -> None:
        self._node = node
        self._tools = tools
        self._reported_as = reported_as
        self._gates: dict[str, _Gate] = {}
        self._own_gates: dict[tuple[str, str], _Gate] = {}
        """For an orchestration that is refused while others on its endpoint are served."""
        self._first_sent: dict[str, float] = {}

    def allowance_of(self, lane: Lane) -> Allowance:
        now = self._node.clock.monotonic()
        own = {name: gate for (endpoint, name), gate in self._own_gates.items() if endpoint == lane.name}
        on_trial = {name for name, gate in own.items() if not self._is_shut(gate)}
        if gate := self._gates.get(lane.name):
            return Allowance(0 if self._is_shut(gate) else 1, gate.suspects | own.keys(), gate.suspects | on_trial)
        is_untried = lane.has_credentials and now - self._first_sent.get(lane.name, now) < _HEAD_START_SECONDS
        return Allowance(1 if is_untried else lane.concurrency, own.keys(), on_trial)

    def admit(self, lane: Lane, identifier: str) -> str | None:
        """Why a run that was claimed may not go after all, if a gate has shut since."""
        own = self._own_gates.get((lane.name, identifier))
        for gate in (self._gates.get(lane.name), own):
            if gate and self._is_shut(gate):
                return gate.reason
        self.note_sent(lane.name)
        if own:
            own.opens_at = self._node.clock.monotonic() + _HEAD_START_SECONDS
        return None

    def note_sent(self, lane: str) -> None:
        self._first_sent.setdefault(lane, self._node.clock.monotonic())

    def learn(self, server: Server, identifier: str, outcome: Outcome, *, is_answered: bool) -> None:
        name = server.name
        gate, own = self._gates.get(name), self._own_gates.get((name, identifier))
        if outcome.trouble:
            is_refusal = is_answered and outcome.trouble is not Trouble.SILENT
            if own and is_refusal:
                own.opens_at = float("-inf")
                self._shut(own, outcome.trouble, outcome)
            else:
                self._shut_endpoint(gate or _Gate(server), identifier if is_refusal else None, outcome.trouble, outcome)
        elif is_answered:
            self._first_sent[name] = float("-inf")
            if own:
                self._own_gates = {key: each for key, each in self._own_gates.items() if each is not own}
            if gate and not self._is_shut(gate):
                self._open(gate, identifier)
        if gate or own or outcome.trouble:
            self._publish()

    def review(self, revision: Revision) -> None:
        """An edit, a HUP or a rotated secret may be the repair, so each gate then gets its next trial at once."""
        rotations = self._tools.vault.count_rotations() if self._gates or self._own_gates else 0
        seen = self._node.revision_id, self._node.reloads
        for gate in [*self._gates.values(), *self._own_gates.values()]:
            gate.server = revision.endpoints.get(gate.server.name, gate.server)
            if seen != gate.seen or (rotations != gate.rotations and Trouble.UNAUTHORISED in gate.setbacks):
                gate.opens_at, gate.needs_probe, gate.rotations, gate.seen = float("-inf"), False, rotations, seen
            is_probing = gate.probe and not gate.probe.done()
            if gate.needs_probe and gate.opens_at <= self._node.clock.monotonic() and not is_probing:
                gate.probe = asyncio.create_task(self._probe(gate))

    def forget_removed(self, revision: Revision) -> None:
        """No run would come to open their gates. One that has shut since the last edit serves a resend, and stays."""

        def stays(gate: _Gate, identifier: str | None = None) -> bool:
            is_in_use = gate.server.name in revision.endpoints and (
                not identifier or identifier in revision.orchestrations
            )
            return is_in_use or gate.seen[0] == self._node.revision_id

        gates = {name: gate for name, gate in self._gates.items() if stays(gate)}
        own_gates = {key: gate for key, gate in self._own_gates.items() if stays(gate, key[1])}
        if (len(gates), len(own_gates)) != (len(self._gates), len(self._own_gates)):
            self._gates, self._own_gates = gates, own_gates
            self._publish()

    def close(self) -> None:
        for gate in self._gates.values():
            if gate.probe:
                gate.probe.cancel()

    def _is_shut(self, gate: _Gate) -> bool:
        return gate.needs_probe or self._node.clock.monotonic() < gate.opens_at

    def _shut_endpoint(self, gate: _Gate, suspect: str | None, trouble: Trouble, outcome: Outcome) -> None:
        if not gate.setbacks:
            log.warning(f"{self._reported_as}.backing_off", endpoint=gate.server.name, reason=outcome.reason)
        if suspect and len(gate.suspects) < _MOST_SUSPECTS:
            gate.suspects |= {suspect}
        self._shut(gate, trouble, outcome)
        self._gates = self._gates | {gate.server.name: gate}

    def _shut(self, gate: _Gate, trouble: Trouble, outcome: Outcome) -> None:
        # Requests that were in flight together fail together, and count as one setback.
        if trouble not in gate.setbacks or not self._is_shut(gate):
            gate.setbacks[trouble] = gate.setbacks.get(trouble, 0) + 1
        asked_for = min(outcome.retry_after or 0, _LONGEST_RETRY_AFTER)
        wait = max(_doubled(*_WAITS[trouble], gate.setbacks[trouble]), asked_for)
        gate.opens_at = max(gate.opens_at, self._node.clock.monotonic() + wait)
        gate.needs_probe |= trouble is Trouble.SILENT
        gate.reason = outcome.reason.removesuffix("; the job may have started")
        gate.rotations, gate.seen = self._tools.vault.rotations, (self._node.revision_id, self._node.reloads)

    def _open(self, gate: _Gate, served: str) -> None:
        name = gate.server.name
        self._gates = {key: each for key, each in self._gates.items() if key != name}
        if served not in gate.suspects:
            own = {(name, suspect): replace(gate, setbacks=dict(gate.setbacks)) for suspect in gate.suspects}
            self._own_gates = self._own_gates | own
        log.info(f"{self._reported_as}.recovered", endpoint=name)

    async def _probe(self, gate: _Gate) -> None:
        try:
            reply = await self._tools.sessions.of(gate.server).probe()
            failure = f"HTTP {reply.status}" if reply.status in GATEWAY_STATUSES else None
        except (NotSent, NoAnswer) as error:
            failure = str(error)
        if failure is None:
            gate.needs_probe, gate.failed_probes = False, 0
            gate.reason = "it answers again, and the next run will show whether it has recovered"
        elif gate.needs_probe:
            gate.failed_probes += 1
            gate.opens_at = self._node.clock.monotonic() + _doubled(*_WAITS[Trouble.UNAVAILABLE], gate.failed_probes)
            way_out = "if the server is well, give its <Endpoint> a <probe>, or send HUP to try a run"
            gate.reason = f"the probe OPTIONS {gate.server.probe_url} fails: {failure}; {way_out}"
        self._publish()

    def _publish(self) -> None:
        reasons = {name: gate.reason for name, gate in self._gates.items()}
        reasons |= {f"{name} {identifier}": gate.reason for (name, identifier), gate in self._own_gates.items()}
        self._node.tell(**{self._reported_as: reasons})


def _doubled(first: float, longest: float, count: int) -> float:
    return float(min(first * 2 ** min(count - 1, 20), longest))
