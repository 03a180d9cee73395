"""An endpoint in trouble backs off as a whole, so that an outage costs few runs.

Once it serves one orchestration, only those that it has failed go on backing off.
"""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import replace

import structlog

from orchestrator.actions.action import Lane, Tools
from orchestrator.actions.http.addresses import folder_of
from orchestrator.actions.http.exchange import NoAnswer, NotSent
from orchestrator.actions.http.servers import Server
from orchestrator.actions.http.verdicts import GATEWAY_STATUSES
from orchestrator.engine.gate import NEVER, Gate, wait_after
from orchestrator.engine.node import Node
from orchestrator.model.outcomes import Outcome, Trouble
from orchestrator.revision.revision import Revision
from orchestrator.rules.claims import Allowance

# A wrong password is refused within this time, so one request goes ahead of the others for no longer.
_HEAD_START_SECONDS = 2.0
_MOST_SUSPECTS = 10_000
_MOST_FOLDERS_PROBED = 8
_UNUSED_SECONDS = 60
_LONG_OUTAGE_SETBACKS = 5

log = structlog.get_logger()


class Gates:
    """The loop changes them and the writer's thread reads them, so a mapping is replaced rather than changed."""

    def __init__(self, node: Node, tools: Tools, reported_as: str) -> None:
        self._node = node
        self._tools = tools
        self._reported_as = reported_as
        self._gates: dict[str, Gate] = {}
        self._own_gates: dict[tuple[str, str], Gate] = {}
        """For an orchestration that fails while others on its endpoint are served."""
        self._first_sent: dict[str, float] = {}
        self._urls: Mapping[str, Mapping[str, str]] = {}

    def key_of(self, server: Server) -> str:
        """The server from which an endpoint has been moved away has a gate of its own."""
        live = self._tools.sessions.live.get(server.name, server)
        return server.name if live is server or live.origin == server.origin else f"{server.name} {server.origin}"

    def gate_of(self, key: str) -> Gate | None:
        if gate := self._gates.get(key):
            gate.used_at = self._node.clock.monotonic()
        return gate

    def allowance_of(self, lane: Lane) -> Allowance:
        now = self._node.clock.monotonic()
        own = self._own_gates_of(lane.name)
        # One trial at a time, since each may hang and would then keep a slot from the healthy orchestrations.
        waiting = () if _has_trial(own.values(), now) else _distinct(own.values())
        # They take turns, or the one with the oldest runs would get every trial.
        on_trial = [each.suspects_on_trial(now) for each in sorted(waiting, key=lambda each: each.used_at)]
        if gate := self._gates.get(lane.name):
            # A suspect's trial may hang, and so does not take the one slot that the others have.
            limit = 0 if gate.is_shut(now) else 1 + (now < gate.trial_until)
            on_trial.insert(0, gate.suspects_on_trial(now))
            return Allowance(min(limit, lane.concurrency), gate.suspects | own.keys(), [*filter(None, on_trial)])
        return Allowance(self.usual_limit(lane), own.keys(), [*filter(None, on_trial)])

    def usual_limit(self, lane: Lane) -> int:
        now = self._node.clock.monotonic()
        is_untried = lane.has_credentials and now - self._first_sent.get(lane.name, now) < _HEAD_START_SECONDS
        return 1 if is_untried else lane.concurrency

    def admit(self, server: Server, identifier: str) -> str | None:
        """Why a run that was claimed may not go after all, if a gate has shut since."""
        self.note_sent(server.name)
        if not (self._gates or self._own_gates):
            return None
        key, now = self.key_of(server), self._node.clock.monotonic()
        gates = [gate for gate in (self.gate_of(key), self._own_gates.get((key, identifier))) if gate]
        for gate in gates:
            if gate.is_shut(now) or (identifier in gate.suspects and now < max(gate.suspects_at, gate.trial_until)):
                return gate.reason
        if (own := self._own_gates.get((key, identifier))) and _has_trial(self._own_gates_of(key).values(), now):
            return own.reason
        for gate in gates:
            gate.used_at = now
        for gate in (each for each in gates if identifier in each.suspects):
            may_hang = Trouble.SILENT in gate.setbacks
            gate.trial_until = now + (server.lane.timeout.total_seconds() if may_hang else _HEAD_START_SECONDS)
        return None

    def note_sent(self, lane: str) -> None:
        if lane not in self._first_sent:
            self._first_sent[lane] = self._node.clock.monotonic()

    def learn(self, server: Server, identifier: str, outcome: Outcome, *, is_answered: bool) -> None:
        if is_answered and not outcome.trouble:
            self._first_sent[server.name] = NEVER
        if not (self._gates or self._own_gates or outcome.trouble):
            return
        key, now = self.key_of(server), self._node.clock.monotonic()
        gate, own = self._gates.get(key), self._own_gates.get((key, identifier))
        if not (gate or own or outcome.trouble):
            return
        if trouble := outcome.trouble:
            may_be_its_own = is_answered or trouble is Trouble.SILENT
            if own and may_be_its_own:
                self._shut(own, trouble, outcome, identifier)
            else:
                self._shut_endpoint(key, gate or Gate(server), trouble, outcome, identifier if may_be_its_own else "")
        elif is_answered:
            if own:
                self._open_own(key, own)
            if gate and not gate.is_shut(now):
                self._open(key, gate, identifier)
        else:
            for each in filter(None, (gate, own)):
                each.trial_until = NEVER if identifier in each.suspects else each.trial_until
        self._publish()

    def review(self, revision: Revision) -> None:
        """An edit, a HUP or a rotated secret may be the repair, so each gate then gets its next trial at once."""
        self._urls = revision.urls
        rotations = self._tools.vault.count_rotations() if self._gates or self._own_gates else 0
        seen, now = (self._node.revision_id, self._node.reloads), self._node.clock.monotonic()
        for key, gate in [*self._gates.items(), *((key, gate) for (key, _), gate in self._own_gates.items())]:
            gate.server = revision.endpoints.get(key, gate.server)
            if seen != gate.seen or (rotations != gate.rotations and Trouble.UNAUTHORISED in gate.setbacks):
                gate.end_wait()
                gate.rotations, gate.seen = rotations, seen
            is_probing = gate.probe and not gate.probe.done()
            if gate.needs_probe and gate.opens_at <= now and not is_probing:
                gate.probe = asyncio.create_task(self._probe(key, gate))
        self._publish()

    def forget_removed(self, revision: Revision) -> None:
        """No run would come to open their gates. One that an earlier revision's runs still use stays."""

        def stays(key: str, gate: Gate, identifier: str | None = None) -> bool:
            is_live = key in revision.endpoints and (not identifier or identifier in revision.orchestrations)
            return is_live or (gate.seen[0] == self._node.revision_id and self._is_in_use(gate))

        gates = {key: gate for key, gate in self._gates.items() if stays(key, gate)}
        own_gates = {each: gate for each, gate in self._own_gates.items() if stays(each[0], gate, each[1])}
        if (len(gates), len(own_gates)) != (len(self._gates), len(self._own_gates)):
            self._gates, self._own_gates = gates, own_gates
            self._publish()

    def forget_unused(self) -> None:
        self._gates = {key: gate for key, gate in self._gates.items() if self._is_in_use(gate)}
        self._publish()

    def close(self) -> None:
        for gate in (*self._gates.values(), *self._own_gates.values()):
            if gate.probe:
                gate.probe.cancel()

    def _is_in_use(self, gate: Gate) -> bool:
        return self._node.clock.monotonic() - max(gate.used_at, gate.opens_at) < _UNUSED_SECONDS

    def _shut_endpoint(self, key: str, gate: Gate, trouble: Trouble, outcome: Outcome, suspect: str) -> None:
        if not gate.setbacks:
            log.warning(f"{self._reported_as}.backing_off", endpoint=gate.server.name, reason=outcome.reason)
        self._shut(gate, trouble, outcome, suspect if len(gate.suspects) < _MOST_SUSPECTS else "")
        if trouble is Trouble.SILENT and (urls := self._urls.get(key)):
            # One orchestration may fail by itself, but when two fail at one URL, it is probably the URL.
            url = urls.get(suspect)
            if any(urls.get(name) == url for name in gate.failed - {suspect}):
                gate.suspects |= set([name for name, each in urls.items() if each == url][:_MOST_SUSPECTS])
        self._gates = self._gates | {key: gate}

    def _shut(self, gate: Gate, trouble: Trouble, outcome: Outcome, suspect: str) -> None:
        gate.shut(self._node.clock.monotonic(), trouble, outcome, suspect)
        gate.rotations, gate.seen = self._tools.vault.rotations, (self._node.revision_id, self._node.reloads)

    def _open(self, key: str, gate: Gate, served: str) -> None:
        self._gates = {other: each for other, each in self._gates.items() if other != key}
        if served not in gate.suspects:
            urls, by_url = self._urls.get(key, {}), dict[str, list[str]]()
            for name in gate.suspects:
                by_url.setdefault(urls.get(name, name), []).append(name)
            at_a_working_url = [[name] for name in by_url.pop(urls.get(served, ""), []) if name in gate.failed]
            self._set_apart(key, gate, [*by_url.values(), *at_a_working_url])
        log.info(f"{self._reported_as}.recovered", endpoint=gate.server.name)

    def _open_own(self, key: str, own: Gate) -> None:
        """Routes that were down together for long often come back together, so the others get their next trial."""
        self._own_gates = {each: other for each, other in self._own_gates.items() if other is not own}
        if own.setbacks.get(Trouble.SILENT, 0) >= _LONG_OUTAGE_SETBACKS:
            for other in self._own_gates_of(key).values():
                other.suspects_at = min(other.suspects_at, self._node.clock.monotonic())

    def _own_gates_of(self, key: str) -> dict[str, Gate]:
        return {name: gate for (endpoint, name), gate in self._own_gates.items() if endpoint == key}

    def _set_apart(self, key: str, gate: Gate, groups: Collection[Collection[str]]) -> None:
        """Gives each group of orchestrations a gate of its own."""
        own_gates: dict[tuple[str, str], Gate] = {}
        for group in map(frozenset, groups):
            own = replace(gate, setbacks=dict(gate.setbacks), probe=None, trial_until=NEVER)
            own.suspects, own.failed, own.retried = group, gate.failed & group, gate.retried & group
            own_gates |= {(key, name): own for name in group}
        self._own_gates = self._own_gates | own_gates

    async def _probe(self, key: str, gate: Gate) -> None:
        failure = await self._why_unanswered(gate.server, gate.server.probe_url)
        if failure is None:
            gate.needs_probe, gate.failed_probes = False, 0
            gate.opens_at = max(gate.opens_at, self._node.clock.monotonic())
            gate.reason = "it answers again, and the next run will show whether it has recovered"
        elif gate.needs_probe:
            gate.failed_probes += 1
            gate.opens_at = self._node.clock.monotonic() + wait_after(Trouble.UNAVAILABLE, gate.failed_probes)
            way_out = "if the server is well, give its <Endpoint> a <probe>, or send HUP to try a run"
            gate.reason = f"the probe OPTIONS {gate.server.probe_url} fails: {failure}; {way_out}"
            if failure.startswith("HTTP") and not gate.server.settings.probe:
                await self._free_other_routes(key, gate)
        self._publish()

    async def _free_other_routes(self, key: str, gate: Gate) -> None:
        """A gateway may lead the endpoint's own URL to the server that is down, and other paths elsewhere.

        A job's own URL is never probed, since some servers start the job whatever the method.
        """
        folders = {name: folder_of(url) for name, url in self._urls.get(key, {}).items()}
        held = folders.keys() if self._gates.get(key) is gate else gate.suspects
        untried = sorted({folders.get(name, "") for name in held} - {folders.get(name) for name in gate.failed} - {""})
        first = gate.failed_probes * _MOST_FOLDERS_PROBED % (len(untried) or 1)
        probed = [*untried[first:], *untried[:first]][:_MOST_FOLDERS_PROBED]
        failures = await asyncio.gather(*(self._why_unanswered(gate.server, folder) for folder in probed))
        answering = {folder for folder, failure in zip(probed, failures, strict=True) if not failure}
        if answering and gate.needs_probe:
            self._gates = {other: each for other, each in self._gates.items() if each is not gate}
            self._own_gates = {other: each for other, each in self._own_gates.items() if each is not gate}
            self._set_apart(key, gate, [[name for name in held if folders.get(name) not in answering]])

    async def _why_unanswered(self, server: Server, url: str) -> str | None:
        try:
            reply = await self._tools.sessions.of(server).probe(url)
        except (NotSent, NoAnswer) as error:
            return str(error)
        return f"HTTP {reply.status}" if reply.status in GATEWAY_STATUSES else None

    def _publish(self) -> None:
        now = self._node.clock.monotonic()
        gates = self._gates | {f"{key} {identifier}": gate for (key, identifier), gate in self._own_gates.items()}
        has_trial = {key for (key, _), gate in self._own_gates.items() if now < gate.trial_until}
        holding = (
            name for name, gate in gates.items() if gate.may_hold_runs(now) or name.partition(" ")[0] in has_trial
        )
        self._node.tell(**{self._reported_as: {name: gates[name].reason for name in holding}})


def _has_trial(gates: Collection[Gate], now: float) -> bool:
    return any(now < gate.trial_until for gate in gates)


def _distinct(gates: Collection[Gate]) -> Collection[Gate]:
    return {id(gate): gate for gate in gates}.values()
