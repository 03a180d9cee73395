"""Mixes features, edits, pauses, repairs and crashes at random, and checks the promises after every step.

The judge keeps its own record of what it has seen being sent and ending. Of the store it reads only who started whom.
"""

import os
import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest

from orchestrator.batches.cycle_request import CycleRequest
from orchestrator.batches.operations import cycles, steering
from orchestrator.batches.states import JobAction
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import ACTIVE_STATES, Origin, State, Step
from orchestrator.node import rescue
from orchestrator.operations import pausing, starting
from orchestrator.runs import repairs
from orchestrator.runs.polls import record_polls, take_polls
from orchestrator.runs.records import RUNS, read_runs
from orchestrator.store.audit import Actor
from tests.support.batches import batch, hourly, job
from tests.support.features import AFTER, BEFORE, FLOW, calling, write_files, yielded
from tests.support.site import endpoint, orchestration, request, scheduler

SEEDS = range(int(os.environ.get("SEEDS", "3")))
STEPS = 250
ACTOR = Actor("operator", "test")
LIMITED = ("TIMED", "ORDER", "LINE", "LOAD", "FAN")
JOBS = {"A": "ORDER", "B": "LOAD", "C": "FAN", "D": "LINE"}


class World:
    def __init__(self, desk, seed):
        self.desk, self.random = desk, random.Random(seed)
        self.node, self.nodes = "node", 0
        self.runs = {}
        self.sending, self.tracked, self.lost = {}, {}, []
        self.may_send_again, self.sent, self.successes = set(), set(), Counter()
        self.permits = set()
        """The first runs of the requests that have begun and not ended."""
        self.cancelled = {}
        """For each run that was cancelled, the runs that a person has retried since."""
        self.shared = set()
        """Runs that catch up, and whose slices another was waiting for too at a cancellation."""
        self.replaced = set()
        """Followers that a newer firing has cancelled, whatever they were waiting for."""
        self.in_doubt = set()
        """An `unknown` run keeps its permit for a time, which the judge does not follow."""
        self.seen = Counter()
        self.edit()

    # What happens

    def edit(self, is_last=False):
        pick = self.random
        self.limits = {name: pick.randint(1, 2) for name in (*LIMITED, "throttle")} | {"server": pick.randint(1, 4)}
        limit = {name: f"<concurrency>{self.limits[name]}</concurrency>" for name in self.limits}
        timer = "" if is_last else scheduler(every="PT2M", overlap=pick.choice(["wait", "skip", "allow", "cancel"]))
        disabled = 'enabled="false"' if not is_last and pick.random() < 0.2 else ""
        jobs = (job(name, "A" * (name == "D"), starts, application="app") for name, starts in JOBS.items())
        self.desk.deploy(
            endpoint(limit["server"]),
            orchestration("TIMED", timer, FLOW, limit["TIMED"], "<then>ORDER</then>"),
            calling(
                "ORDER", BEFORE, AFTER, limit["ORDER"], "<then>SHIP</then>", '<retry attempts="2" backoff="PT1S"/>'
            ),
            calling("LINE", limit["LINE"]),
            calling("SHIP"),
            calling(
                "LOAD",
                '<slices start="2027-01-04T09:45" duration="PT5M" parallel="3" keep_pace="false"/>',
                AFTER,
                limit["LOAD"],
                attributes=disabled,
            ),
            orchestration("FAN", FLOW, limit["FAN"], "<then>SHIP</then>"),
            calling("TELL"),
            '<Alert on="failed" starts="TELL" at_most_every="PT5M"/>',
            batch(f'<application name="app" throttle="{self.limits["throttle"]}"/>', hourly(*jobs)),
        )

    def operate(self, operation, *arguments, **options):
        with suppress(Refusal):
            return operation(self.desk.store, self.desk.catalog, ACTOR, *arguments, **options) or True

    def ask(self):
        match self.random.randrange(4):
            case 0:
                self.desk.send(request(self.random.choice(["ORDER", "FAN", "LINE"])))
            case 1:
                name = self.random.choice(["ORDER", "LOAD"])
                self.operate(lambda store, catalog, actor: starting.start(store, catalog, starting.Start(actor, name)))
            case _ if not self.among(*ACTIVE_STATES, of="RSP.Hourly"):
                self.operate(cycles.start_cycle, "RSP", "Hourly", CycleRequest())

    def pause(self):
        name = self.random.choice(["server", "ORDER", "LOAD"])
        self.operate(pausing.resume, name, None) or self.operate(pausing.pause, name, None, None)

    def cancel(self):
        catching_up = {run.id for run in self.among(*ACTIVE_STATES) if run.step is Step.CATCH_UP}
        self.shared |= catching_up if len(catching_up) > 1 else set()
        name = self.random.choice(list(JOBS))
        if self.random.random() < 0.5 and (killed := self.operate(steering.act_on_jobs, "RSP", [name], JobAction.KILL)):
            self.cancelled[killed[0].run_id] = set()
            self.seen["kill"] += 1
        elif chosen := self.some(self.among(*ACTIVE_STATES)):
            assert self.operate(repairs.apply_to_runs, repairs.CANCEL, [chosen.id])
            self.cancelled[chosen.id] = set()

    def repair(self, run=None):
        if not (run := run or self.some(self.among(State.FAILED, State.CANCELLED, State.UNKNOWN))):
            return False
        repair = repairs.resolution(State.SUCCEEDED) if run.state is State.UNKNOWN else repairs.RETRY
        if not self.operate(repairs.apply_to_runs, repair, [run.id]):
            return False
        for retried in self.cancelled.values() if repair is repairs.RETRY else ():
            # Repairing a line lets the `<then>` that waits for it go on.
            retried |= {run.id, ("then of", run.parent_id)} if run.identifier == "LINE" else {run.id}
        if run.state is State.UNKNOWN:
            self.lost = [claim for claim in self.lost if claim.run_id != run.id]
            self.count_success(run)
        else:
            self.may_send_again.add(run.id)
        return True

    def crash(self):
        self.desk.do(rescue.declare_dead, self.node, 0)
        self.permits -= {self.first_of(self.runs[run_id]).id for run_id in self.sending}
        self.in_doubt |= self.sending.keys()
        self.lost, self.sending = [*self.lost, *self.sending.values()], {}
        self.nodes += 1
        self.node = f"node {self.nodes}"
        self.desk.join(self.node)

    def answer_late(self):
        if self.lost:
            claim = self.lost.pop(self.random.randrange(len(self.lost)))
            self.desk.finish([claim])
            self.count_success(self.runs[claim.run_id])

    def end_some(self, is_kind=False):
        for run_id in [each for each in self.sending if is_kind or self.random.random() < 0.6]:
            claim, chance = self.sending.pop(run_id), 1 if is_kind else self.random.random()
            if chance < 0.15:
                self.desk.finish([claim], State.QUEUED if chance < 0.05 else State.FAILED)
                self.note_end(run_id, State.QUEUED if chance < 0.05 else State.FAILED)
            elif chance < 0.35 and claim.step is Step.ACTION:
                self.desk.finish([claim], State.RUNNING, track_for=timedelta(days=1))
                self.tracked[run_id] = claim
            else:
                yields = claim.step is not Step.ACTION and claim.identifier != "LOAD"
                lines = [yielded("LINE", N=number) for number in range(self.random.randrange(3) * yields)]
                self.desk.finish([claim], requests=tuple(lines))
                self.note_end(run_id, State.SUCCEEDED)

    def poll(self):
        polls = self.desk.do(lambda tx, _: take_polls(tx, self.node, ["server"], lambda _: 9))
        for poll in polls:
            state = State.SUCCEEDED if poll.state is State.RUNNING else State.UNKNOWN
            self.desk.do(record_polls, [(poll, Outcome(state, "by the test", is_final=state is State.UNKNOWN))])
            if self.tracked.pop(poll.claim.run_id, None):
                self.note_end(poll.claim.run_id, State.SUCCEEDED)

    # The judge

    def look(self):
        with self.desk.store.read() as tx:
            self.runs = {run.id: run for run in sorted(read_runs(tx, RUNS), key=lambda each: each.id)}

    def among(self, *states, of=None):
        return [run for run in self.runs.values() if run.state in states and of in (None, run.identifier)]

    def some(self, runs):
        return self.random.choice(runs) if runs else None

    def ancestry(self, run):
        while run:
            yield run
            run = self.runs.get(run.parent_id)

    def first_of(self, run):
        """The first step of its request."""
        parent = self.runs.get(run.parent_id)
        continues = parent and parent.identifier == run.identifier and parent.step in (Step.BEFORE, Step.ACTION)
        return self.first_of(parent) if continues else run

    def is_throttled(self, run):
        return any(each.origin is Origin.SCHEDULED for each in self.ancestry(run))

    def count_success(self, run):
        self.successes[run.id] += 1
        assert self.successes[run.id] == 1, f"run {run.id} has succeeded twice"

    def note_end(self, run_id, state):
        self.look()
        run = self.runs[run_id]
        if state is State.SUCCEEDED and run.state is State.SUCCEEDED:
            self.count_success(run)
        elif run.state is State.QUEUED:
            self.may_send_again.add(run_id)
        first = self.first_of(run)
        goes_on = [each for each in self.among(State.QUEUED) if each is not first and self.first_of(each) is first]
        # A step that a person has retried needs a permit of its own, like a first step.
        if all(each.retried_by for each in goes_on):
            self.permits.discard(first.id)

    def claim(self, **length):
        self.desk.move(**length)
        self.desk.fire()
        self.desk.take_in()
        claims = self.desk.claim(self.node)
        self.look()
        # A run between two steps loses its permit if it is cancelled, or if its orchestration is disabled.
        self.permits &= {self.first_of(run).id for run in self.among(*ACTIVE_STATES) if run.group}
        for claim in claims:
            self.judge(claim, self.runs[claim.run_id])
            self.sending[claim.run_id] = claim
        to_server = [each for each in self.sending.values() if each.step is Step.ACTION]
        assert len(to_server) <= self.limits["server"] or not any(each.step is Step.ACTION for each in claims)
        return claims

    def judge(self, claim, run):
        self.seen[claim.identifier, claim.step] += 1
        is_retried_with_load = run.identifier == "LOAD" and run.retried_by and not self.successes[run.id]
        assert run.id not in self.sent or run.id in self.may_send_again or is_retried_with_load, f"{run} is sent twice"
        self.sent.add(run.id)
        self.may_send_again.discard(run.id)

        path = [each.id for each in self.ancestry(run)]
        for position, run_id in enumerate(path):
            if run_id in self.shared or (self.runs[run_id].identifier == "LOAD" and self.runs[run_id].retried_by):
                break
            below = path[: position + 1]
            thens = [("then of", self.runs[each].parent_id) for each in below if self.runs[each].identifier != "LINE"]
            is_retried = self.cancelled.get(run_id, {run.id}) & {*below, *thens}
            assert is_retried, f"{run} starts after run {run_id} was cancelled"

        first = self.first_of(run)
        if first.id not in self.permits and not (run.parent_id in self.in_doubt and run is not first):
            holders = [self.runs[each] for each in self.permits]
            assert sum(each.identifier == run.identifier for each in holders) < self.limits.get(run.identifier, 999)
            assert not self.is_throttled(run) or sum(map(self.is_throttled, holders)) < self.limits["throttle"]
        self.permits.add(first.id)

    def check_nothing_is_doubled(self):
        children = Counter(
            (run.parent_id, run.identifier, run.step)
            for run in self.runs.values()
            if run.origin is Origin.GENERATED and run.parent_id and run.identifier != "LINE"
        )
        slices = Counter((run.context["slice_start"], run.step) for run in self.runs.values() if run.is_in_a_slice)
        firings = Counter(run.due_at for run in self.runs.values() if run.identifier == "TIMED")
        assert max([*children.values(), *slices.values(), *firings.values()], default=1) == 1

    def check_nothing_is_lost(self):
        """Each step that has succeeded has its next, and each `<then>` has started unless it is held up."""
        following = {("ORDER", Step.BEFORE): "ORDER", ("ORDER", Step.ACTION): "ORDER", ("LOAD", Step.ACTION): "LOAD"}
        following |= {("ORDER", Step.AFTER): "SHIP", ("FAN", Step.FLOW): "SHIP", ("TIMED", Step.FLOW): "ORDER"}
        for run in self.among(State.SUCCEEDED):
            if name := following.get((run.identifier, run.step)):
                children = [each for each in self.runs.values() if each.parent_id == run.id]
                is_then = run.step in (Step.AFTER, Step.FLOW)
                is_held_up = is_then and any(
                    each.identifier == "LINE" and each.state is not State.SUCCEEDED for each in children
                )
                followers = [each for each in children if each.identifier == name]
                self.replaced |= {each.id for each in followers if "a newer firing" in (each.cancelled_by or "")}
                was_given_up = any(each.id in self.replaced for each in followers)
                assert bool(followers) == (was_given_up or not is_held_up), (run, children)

    # The course of a test

    def step(self):
        events = {self.ask: 4, self.end_some: 12, self.poll: 4, self.repair: 3, self.cancel: 1.5, self.pause: 0.7}
        events |= {self.edit: 0.4, self.crash: 0.4, self.answer_late: 0.5}
        self.random.choices(list(events), list(events.values()))[0]()
        self.claim(seconds=self.random.choice([0, 0, 1, 30]))
        self.check_nothing_is_doubled()
        self.check_nothing_is_lost()

    def finish(self):
        """With every pause ended and every failure repaired, all that can end does."""
        self.edit(is_last=True)
        for name in ("server", "ORDER", "LOAD"):
            self.operate(pausing.resume, name, None)
        for _ in range(2000):
            self.end_some(is_kind=True)
            self.poll()
            if self.claim(seconds=2) or self.sending or self.tracked:
                continue
            broken = self.among(State.FAILED, State.CANCELLED, State.UNKNOWN)
            if not any(self.repair(run) for run in broken if run.step is not Step.CYCLE) and not self.claim(seconds=2):
                break
        self.check_nothing_is_doubled()
        self.check_nothing_is_lost()
        assert self.among(*ACTIVE_STATES, State.UNKNOWN) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_whatever_happens(desk, seed):
    write_files(desk)
    world = World(desk, seed)
    for _ in range(STEPS):
        world.step()
    world.finish()
    assert {("ORDER", Step.AFTER), ("LOAD", Step.AFTER), ("SHIP", Step.ACTION)} <= world.seen.keys()
