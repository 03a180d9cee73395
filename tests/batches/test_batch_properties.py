"""Whatever the graph, the failures and the operators: no job starts early, twice, or past its throttle."""

import asyncio
import random
import time
from collections import Counter
from contextlib import suppress

import pytest

from orchestrator.batches.operations import events, jobs, steering
from orchestrator.batches.states import JobAction
from orchestrator.compiler.catalog import Catalog
from orchestrator.model.fields import from_json
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import State
from orchestrator.node import rescue
from orchestrator.runs import repairs
from orchestrator.store.audit import Actor
from tests.support.batches import WORK, batch, cycle, job, overview
from tests.support.job_server import DROP
from tests.support.waiting import until

ACTOR = Actor("test", "test")
THROTTLES = {"RI": 1, "RMS": 3}


class Night:
    """Two batches with random graphs, an operator who acts at random, and a judge who sees only the job server."""

    def __init__(self, site, seed, size):
        self.site, self.random, self.catalog = site, random.Random(seed), Catalog()
        self.batch_of = {f"J{number}": self.random.choice(["ONE", "ONE", "TWO"]) for number in range(size)}
        self.batch_of |= {"J0": "ONE", "J1": "TWO"}
        names = list(self.batch_of)
        self.after = {
            name: self.random.sample(names[:n], min(n, self.random.randrange(3))) for n, name in enumerate(names)
        }
        self.application = {name: self.random.choice([*THROTTLES, "FREE"]) for name in names}
        self.disabled, self.lenient, self.listening = (set(self.random.sample(names, size // 8)) for _ in range(3))
        self.at_work, self.succeeded, self.failed, self.skipped = set(), set(), set(), set()
        self.starts, self.allowed, self.faults = Counter(), Counter(names), []

    def configuration(self):
        applications = [
            f'<application name="{name}" throttle="{THROTTLES.get(name, 999)}"/>' for name in (*THROTTLES, "FREE")
        ]
        return WORK, *(
            batch(
                *applications, cycle(*(self._job(name) for name, of in self.batch_of.items() if of == each)), name=each
            )
            for each in ("ONE", "TWO")
        )

    def _job(self, name):
        return job(
            name,
            " ".join(f"{self.batch_of[other]}/{other}" for other in self.after[name]),
            application=self.application[name],
            enabled=name not in self.disabled,
            skip_on_error=name in self.lenient,
            external="FILE" * (name in self.listening),
        )

    def _is_through(self, name):
        if name in self.succeeded:
            return True
        is_left_out = name in self.skipped | self.disabled | (self.failed & self.lenient) and name not in self.at_work
        own = [
            other for other in self.after[name] if self.batch_of[other] == self.batch_of[name] or name in self.disabled
        ]
        return is_left_out and all(map(self._is_through, own))

    def started(self, name):
        self.starts[name] += 1
        pool = self.batch_of[name], self.application[name]
        beside = [each for each in self.at_work if (self.batch_of[each], self.application[each]) == pool]
        faults = {
            "early": not all(map(self._is_through, self.after[name])),
            "twice": name in self.succeeded | self.at_work or self.starts[name] > self.allowed[name],
            "past its throttle": len(beside) >= THROTTLES.get(pool[1], 999),
            "though disabled": name in self.disabled,
        }
        self.faults += [f"{name} started {fault}" for fault, is_so in faults.items() if is_so]
        self.at_work.add(name)

    def ended(self, name, is_success):
        (self.succeeded if is_success else self.failed).add(name)
        self.at_work.discard(name)

    def act(self, name, action):
        """The judge hears of it first, since a node may act on it at once."""
        was_skipped = name in self.skipped
        self.allowed[name] += action is JobAction.RETRY
        if action is JobAction.SKIP:
            self.skipped.add(name)
        try:
            if self.today(self.batch_of[name]):
                steering.act_on_jobs(self.site.store, self.catalog, ACTOR, self.batch_of[name], [name], action)
        except Refusal:
            self.allowed[name] -= action is JobAction.RETRY
            if not was_skipped:
                self.skipped.discard(name)
        else:
            if action is JobAction.RELEASE_SKIP:
                self.skipped.discard(name)

    def today(self, name):
        return len(self.site.json("batch", "days", name)) == 1

    def meddle(self):
        self.act(self.random.choice(list(self.batch_of)), self.random.choice(list(JobAction)))

    def repair(self):
        """Returns whether anything is still open."""
        first = self.site.clock.now().date()
        found = [each for name in ("ONE", "TWO") for each in jobs.list_jobs(self.site.store, name, first)]
        for each in found:
            assert each.reason
            if each.status == "Failed":
                self.act(each.name, self.random.choice([JobAction.RETRY, JobAction.SKIP]))
            elif each.status == "Hold":
                self.act(each.name, JobAction.RELEASE)
            elif each.status == "System Held" and each.name not in self.at_work:
                self._resolve(each)
            elif "outside event" in each.reason:
                events.tell_of_event(self.site.store, self.catalog, ACTOR, each.batch, "FILE")
        return any(each.status not in ("Completed", "Skipped", "Disabled") for each in found)

    def _resolve(self, held):
        if held.name not in self.succeeded:
            self.failed.add(held.name)
        repair = repairs.resolution(State.SUCCEEDED if held.name in self.succeeded else State.FAILED)
        with suppress(Refusal):
            repairs.apply_to_runs(self.site.store, self.catalog, ACTOR, repair, [held.run_id])

    def start(self):
        for name in ("ONE", "TWO"):
            self.site.cli("batch", "start", name)

    def judge(self):
        assert self.faults == []
        assert self.succeeded | self.skipped | self.disabled | (self.failed & self.lenient) == set(self.batch_of)
        cycles = [run["state"] for run in self.site.runs() if run["step"] == "cycle"]
        assert cycles == ["succeeded"] * 2, overview(self.site, "ONE")


@pytest.mark.parametrize("seed", range(5))
def test_no_job_starts_early_twice_or_past_a_throttle(desk, seed):
    night, nodes, claims = Night(desk, f"{seed} {'://' in desk.db}", 24), ["node", "other"], {}
    desk.join("other")
    desk.deploy(*night.configuration())
    for _ in range(4):
        night.meddle()
    night.start()
    for step in range(400):
        for claim in desk.claim(night.random.choice(nodes)):
            night.started(name := from_json(claim.fields_json)["JobName"])
            claims[name] = claim
        if claims:
            name = night.random.choice(list(claims))
            night.ended(name, is_success := night.random.random() < 0.7)
            is_lost = night.random.random() < 0.1
            desk.finish(
                [claims.pop(name)], State.UNKNOWN if is_lost else State.SUCCEEDED if is_success else State.FAILED
            )
        if step % 9 == 4:
            desk.do(rescue.declare_dead, dead := nodes.pop(0), 0)
            desk.join(f"node {step}")
            nodes.append(f"node {step}")
            for name in [name for name, claim in claims.items() if claim.owner == dead]:
                night.ended(name, bool(claims.pop(name)))
        if step < 40:
            night.meddle()
        if step % 3 == 0 and not night.repair():
            break
    desk.claim(nodes[0])
    night.judge()


@pytest.mark.both_stores
@pytest.mark.faults
def test_that_holds_for_two_real_nodes_that_are_killed(local, server):
    night, marks, held = Night(local, 7, 120), [10, 40], set()

    async def answer(received):
        night.started(name := received.json["job"])
        # From each mark on, jobs stay running until a node has been killed, so that the night cannot outrun the test.
        while marks and len(night.starts) >= marks[0]:
            held.add(name)
            await asyncio.sleep(0.02)
        held.discard(name)
        await asyncio.sleep(0.05)
        luck = random.Random(f"{name} {night.starts[name]}").random()
        night.ended(name, luck > 0.15)
        return 500 if luck <= 0.15 else DROP if luck > 0.97 else None

    def node_at_work():
        sending = "state = 'sending' AND owner LIKE '%:{}:%'"
        return held and next((node for node in nodes if local.count(sending.format(node.pid))), None)

    server.answer = answer
    local.write(*night.configuration())
    nodes = [local.spawn(), local.spawn()]
    night.start()
    while marks:
        busy = until(lambda: night.meddle() or (night.repair() and node_at_work()), 60)
        busy.kill()
        busy.wait()
        nodes = [local.spawn() if node is busy else node for node in nodes]
        marks.pop(0)
    until(lambda: not night.repair(), 100, pause=0.1)
    time.sleep(0.3)
    night.judge()
    assert len(night.succeeded) > 60
    assert local.count("state = 'dead'", "nodes") == 2
