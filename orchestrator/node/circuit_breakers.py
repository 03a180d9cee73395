"""An endpoint that fails backs off as a whole, so that an outage costs few runs.

Once it serves one orchestration, only those that it has failed go on backing off.
"""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import replace

import structlog

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.actions.http.addresses import folder_of
from orchestrator.actions.http.exchange import NoAnswer, NotSent
from orchestrator.actions.http.servers import Server
from orchestrator.actions.http.verdicts import GATEWAY_STATUSES
from orchestrator.actions.protocol import Tools
from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import EndpointFault, Outcome
from orchestrator.node.circuit_breaker import NEVER, CircuitBreaker, wait_after
from orchestrator.node.node import Node
from orchestrator.runs.slots import Allowance

# A wrong password is refused within this time, so one request goes ahead of the others for no longer.
_HEAD_START_SECONDS = 2.0
_MOST_SUSPECTS = 10_000
_MOST_FOLDERS_PROBED = 8
_UNUSED_SECONDS = 60
_LONG_OUTAGE_FAILURES = 5

log = structlog.get_logger()


class CircuitBreakers:
    """The loop changes the breakers and the writer's thread reads them, so a mapping is replaced, never changed."""

    def __init__(self, node: Node, tools: Tools, reported_as: str) -> None:
        self._node = node
        self._tools = tools
        self._reported_as = reported_as
        self._breakers: dict[str, CircuitBreaker] = {}
        self._own_breakers: dict[tuple[str, str], CircuitBreaker] = {}
        """The breakers of orchestrations that fail while others on its endpoint are served."""
        self._first_sent: dict[str, float] = {}
        self._urls: Mapping[str, Mapping[str, str]] = {}

    def key_of(self, server: Server) -> str:
        """The server from which an endpoint has been moved away has a breaker of its own."""
        live = self._tools.sessions.live.get(server.name, server)
        return server.name if live is server or live.origin == server.origin else f"{server.name} {server.origin}"

    def breaker_of(self, key: str) -> CircuitBreaker | None:
        if breaker := self._breakers.get(key):
            breaker.used_at = self._node.clock.monotonic()
        return breaker

    def allowance_of(self, group: ConcurrencyGroup) -> Allowance:
        now = self._node.clock.monotonic()
        own = self._own_breakers_of(group.name)
        # One trial at a time, since each may hang and would then keep a slot from the healthy orchestrations.
        waiting = () if _has_trial(own.values(), now) else _distinct(own.values())
        # They take turns, or the one with the oldest runs would get every trial.
        on_trial = [each.suspects_on_trial(now) for each in sorted(waiting, key=lambda each: each.used_at)]
        if breaker := self._breakers.get(group.name):
            # A suspect's trial may hang, and so does not take the one slot that the others have.
            limit = 0 if breaker.is_open(now) else 1 + (now < breaker.trial_until)
            on_trial.insert(0, breaker.suspects_on_trial(now))
            return Allowance(min(limit, group.concurrency), breaker.suspects | own.keys(), [*filter(None, on_trial)])
        return Allowance(self.usual_limit(group), own.keys(), [*filter(None, on_trial)])

    def usual_limit(self, group: ConcurrencyGroup) -> int:
        now = self._node.clock.monotonic()
        is_untried = group.has_credentials and now - self._first_sent.get(group.name, now) < _HEAD_START_SECONDS
        return 1 if is_untried else group.concurrency

    def admit(self, server: Server, identifier: str) -> str | None:
        """Why a run that was claimed may not go after all, if a breaker has opened since."""
        self.note_sent(server.name)
        if not (self._breakers or self._own_breakers):
            return None
        key, now = self.key_of(server), self._node.clock.monotonic()
        breakers = [breaker for breaker in (self.breaker_of(key), self._own_breakers.get((key, identifier))) if breaker]
        for breaker in breakers:
            if breaker.is_open(now) or (
                identifier in breaker.suspects and now < max(breaker.suspects_at, breaker.trial_until)
            ):
                return breaker.reason
        if (own := self._own_breakers.get((key, identifier))) and _has_trial(self._own_breakers_of(key).values(), now):
            return own.reason
        for breaker in breakers:
            breaker.used_at = now
        for breaker in (each for each in breakers if identifier in each.suspects):
            may_hang = EndpointFault.SILENT in breaker.failures
            breaker.trial_until = now + (server.group.timeout.total_seconds() if may_hang else _HEAD_START_SECONDS)
        return None

    def note_sent(self, group: str) -> None:
        if group not in self._first_sent:
            self._first_sent[group] = self._node.clock.monotonic()

    def learn(self, server: Server, identifier: str, outcome: Outcome, *, is_answered: bool) -> None:
        if is_answered and not outcome.fault:
            self._first_sent[server.name] = NEVER
        if not (self._breakers or self._own_breakers or outcome.fault):
            return
        key, now = self.key_of(server), self._node.clock.monotonic()
        breaker, own = self._breakers.get(key), self._own_breakers.get((key, identifier))
        if not (breaker or own or outcome.fault):
            return
        if fault := outcome.fault:
            may_be_its_own = is_answered or fault is EndpointFault.SILENT
            if own and may_be_its_own:
                self._open(own, fault, outcome, identifier)
            else:
                self._open_endpoint(
                    key, breaker or CircuitBreaker(server), fault, outcome, identifier if may_be_its_own else ""
                )
        elif is_answered:
            if own:
                self._close_own(key, own)
            if breaker and not breaker.is_open(now):
                self._close(key, breaker, identifier)
        else:
            for each in filter(None, (breaker, own)):
                each.trial_until = NEVER if identifier in each.suspects else each.trial_until
        self._publish()

    def review(self, revision: Revision) -> None:
        """An edit, a HUP or a rotated secret may be the repair, so each breaker then gets its next trial at once."""
        self._urls = revision.urls
        rotations = self._tools.vault.count_rotations() if self._breakers or self._own_breakers else 0
        seen, now = (self._node.revision_id, self._node.reloads), self._node.clock.monotonic()
        for key, breaker in [
            *self._breakers.items(),
            *((key, breaker) for (key, _), breaker in self._own_breakers.items()),
        ]:
            breaker.server = revision.endpoints.get(key, breaker.server)
            if seen != breaker.seen or (
                rotations != breaker.rotations and EndpointFault.UNAUTHORISED in breaker.failures
            ):
                breaker.end_wait()
                breaker.rotations, breaker.seen = rotations, seen
            is_probing = breaker.probe and not breaker.probe.done()
            if breaker.needs_probe and breaker.half_open_at <= now and not is_probing:
                breaker.probe = asyncio.create_task(self._probe(key, breaker))
        self._publish()

    def forget_removed(self, revision: Revision) -> None:
        """Drops the breakers of removed endpoints, which no run would close, unless earlier revisions use them."""

        def stays(key: str, breaker: CircuitBreaker, identifier: str | None = None) -> bool:
            is_live = key in revision.endpoints and (not identifier or identifier in revision.orchestrations)
            return is_live or (breaker.seen[0] == self._node.revision_id and self._is_in_use(breaker))

        breakers = {key: breaker for key, breaker in self._breakers.items() if stays(key, breaker)}
        own_breakers = {
            each: breaker for each, breaker in self._own_breakers.items() if stays(each[0], breaker, each[1])
        }
        if (len(breakers), len(own_breakers)) != (len(self._breakers), len(self._own_breakers)):
            self._breakers, self._own_breakers = breakers, own_breakers
            self._publish()

    def forget_unused(self) -> None:
        self._breakers = {key: breaker for key, breaker in self._breakers.items() if self._is_in_use(breaker)}
        self._publish()

    def close(self) -> None:
        for breaker in (*self._breakers.values(), *self._own_breakers.values()):
            if breaker.probe:
                breaker.probe.cancel()

    def _is_in_use(self, breaker: CircuitBreaker) -> bool:
        return self._node.clock.monotonic() - max(breaker.used_at, breaker.half_open_at) < _UNUSED_SECONDS

    def _open_endpoint(
        self, key: str, breaker: CircuitBreaker, fault: EndpointFault, outcome: Outcome, suspect: str
    ) -> None:
        if not breaker.failures:
            log.warning(f"{self._reported_as}.backing_off", endpoint=breaker.server.name, reason=outcome.reason)
        self._open(breaker, fault, outcome, suspect if len(breaker.suspects) < _MOST_SUSPECTS else "")
        if fault is EndpointFault.SILENT and (urls := self._urls.get(key)):
            # One orchestration may fail by itself, but when two fail at one URL, it is probably the URL.
            url = urls.get(suspect)
            if any(urls.get(name) == url for name in breaker.failed - {suspect}):
                breaker.suspects |= set([name for name, each in urls.items() if each == url][:_MOST_SUSPECTS])
        self._breakers = self._breakers | {key: breaker}

    def _open(self, breaker: CircuitBreaker, fault: EndpointFault, outcome: Outcome, suspect: str) -> None:
        breaker.open(self._node.clock.monotonic(), fault, outcome, suspect)
        breaker.rotations, breaker.seen = self._tools.vault.rotations, (self._node.revision_id, self._node.reloads)

    def _close(self, key: str, breaker: CircuitBreaker, served: str) -> None:
        self._breakers = {other: each for other, each in self._breakers.items() if other != key}
        if served not in breaker.suspects:
            urls, by_url = self._urls.get(key, {}), dict[str, list[str]]()
            for name in breaker.suspects:
                by_url.setdefault(urls.get(name, name), []).append(name)
            at_the_served_url = [[name] for name in by_url.pop(urls.get(served, ""), []) if name in breaker.failed]
            self._set_apart(key, breaker, [*by_url.values(), *at_the_served_url])
        log.info(f"{self._reported_as}.recovered", endpoint=breaker.server.name)

    def _close_own(self, key: str, own: CircuitBreaker) -> None:
        """Routes that were down together for long often come back together, so the others get their next trial."""
        self._own_breakers = {each: other for each, other in self._own_breakers.items() if other is not own}
        if own.failures.get(EndpointFault.SILENT, 0) >= _LONG_OUTAGE_FAILURES:
            for other in self._own_breakers_of(key).values():
                other.suspects_at = min(other.suspects_at, self._node.clock.monotonic())

    def _own_breakers_of(self, key: str) -> dict[str, CircuitBreaker]:
        return {name: breaker for (endpoint, name), breaker in self._own_breakers.items() if endpoint == key}

    def _set_apart(self, key: str, breaker: CircuitBreaker, groups: Collection[Collection[str]]) -> None:
        """Gives each group of orchestrations a breaker of its own."""
        own_breakers: dict[tuple[str, str], CircuitBreaker] = {}
        for group in map(frozenset, groups):
            own = replace(breaker, failures=dict(breaker.failures), probe=None, trial_until=NEVER)
            own.suspects, own.failed, own.retried = group, breaker.failed & group, breaker.retried & group
            own_breakers |= {(key, name): own for name in group}
        self._own_breakers = self._own_breakers | own_breakers

    async def _probe(self, key: str, breaker: CircuitBreaker) -> None:
        failure = await self._why_unanswered(breaker.server, breaker.server.probe_url)
        if failure is None:
            breaker.needs_probe, breaker.failed_probes = False, 0
            breaker.half_open_at = max(breaker.half_open_at, self._node.clock.monotonic())
            breaker.reason = "it answers again, and the next run will show whether it has recovered"
        elif breaker.needs_probe:
            breaker.failed_probes += 1
            breaker.half_open_at = self._node.clock.monotonic() + wait_after(
                EndpointFault.UNAVAILABLE, breaker.failed_probes
            )
            way_out = "if the server is well, give its <Endpoint> a <probe>, or send HUP to try a run"
            breaker.reason = f"the probe OPTIONS {breaker.server.probe_url} fails: {failure}; {way_out}"
            if failure.startswith("HTTP") and not breaker.server.settings.probe:
                await self._free_other_routes(key, breaker)
        self._publish()

    async def _free_other_routes(self, key: str, breaker: CircuitBreaker) -> None:
        """A gateway may lead the endpoint's own URL to the server that is down, and other paths elsewhere.

        A job's own URL is never probed, since some servers start the job whatever the method.
        """
        folders = {name: folder_of(url) for name, url in self._urls.get(key, {}).items()}
        held = folders.keys() if self._breakers.get(key) is breaker else breaker.suspects
        untried = sorted(
            {folders.get(name, "") for name in held} - {folders.get(name) for name in breaker.failed} - {""}
        )
        first = breaker.failed_probes * _MOST_FOLDERS_PROBED % (len(untried) or 1)
        probed = [*untried[first:], *untried[:first]][:_MOST_FOLDERS_PROBED]
        failures = await asyncio.gather(*(self._why_unanswered(breaker.server, folder) for folder in probed))
        answering = {folder for folder, failure in zip(probed, failures, strict=True) if not failure}
        if answering and breaker.needs_probe:
            self._breakers = {other: each for other, each in self._breakers.items() if each is not breaker}
            self._own_breakers = {other: each for other, each in self._own_breakers.items() if each is not breaker}
            self._set_apart(key, breaker, [[name for name in held if folders.get(name) not in answering]])

    async def _why_unanswered(self, server: Server, url: str) -> str | None:
        try:
            reply = await self._tools.sessions.of(server).probe(url)
        except (NotSent, NoAnswer) as error:
            return str(error)
        return f"HTTP {reply.status}" if reply.status in GATEWAY_STATUSES else None

    def _publish(self) -> None:
        now = self._node.clock.monotonic()
        breakers = self._breakers | {
            f"{key} {identifier}": breaker for (key, identifier), breaker in self._own_breakers.items()
        }
        has_trial = {key for (key, _), breaker in self._own_breakers.items() if now < breaker.trial_until}
        holding = (
            name
            for name, breaker in breakers.items()
            if breaker.may_hold_runs(now) or name.partition(" ")[0] in has_trial
        )
        self._node.tell(**{self._reported_as: {name: breakers[name].reason for name in holding}})


def _has_trial(breakers: Collection[CircuitBreaker], now: float) -> bool:
    return any(now < breaker.trial_until for breaker in breakers)


def _distinct(breakers: Collection[CircuitBreaker]) -> Collection[CircuitBreaker]:
    return {id(breaker): breaker for breaker in breakers}.values()
