"""The rules on a real store, stepped by hand on a clock that stands still."""

from datetime import timedelta

from click.testing import CliRunner

from orchestrator.cli import main
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.compiler import compile_file
from orchestrator.messaging import outbox
from orchestrator.messaging.intake import accept
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.node.sweep import sweep
from orchestrator.reloading.applying import apply_revision
from orchestrator.runs.advancing import advance
from orchestrator.runs.claims import claim_runs
from orchestrator.runs.outcomes import record_outcomes
from orchestrator.runs.slots import Allowance
from orchestrator.store import nodes
from orchestrator.timers.firing import fire_due_timers
from tests.support.clock import StillClock, at
from tests.support.site import Site


class Desk(Site):
    def __init__(self, folder, db=None, node="node"):
        super().__init__(folder, db=db)
        self.clock = StillClock("2027-01-04T10:00:00")
        self.catalog = Catalog()
        self.events = []
        self.down = set()
        """The endpoints whose circuit breakers are open."""
        if node:
            self.join(node)

    def join(self, node):
        with self.store.write() as tx:
            nodes.join(tx, node, list(nodes.Role), nodes.EMBEDDED)

    def deploy(self, *parts, **options):
        self.write(*parts, **options)
        with self.store.write() as tx:
            apply_revision(tx, self.catalog, compile_file(self.config).require(), "node")
        self.events += tx.events

    def do(self, rule, *arguments, **options):
        with self.catalog.writing(self.store) as (tx, revision):
            result = rule(tx, revision, *arguments, **options)
        self.events += tx.events
        return result

    def invoke(self, *arguments):
        """Runs a command that may be refused."""
        line = [*map(str, arguments), "--config", str(self.config), "--db", self.db]
        return CliRunner().invoke(main, line, obj=self.clock, catch_exceptions=False)

    def move(self, to=None, **length):
        self.clock.instant = at(to) if to else self.clock.instant + timedelta(**length)

    def fire(self):
        while (next_due := self.do(fire_due_timers, 0)) and next_due <= self.clock.now():
            pass
        return next_due

    def take_in(self, most=512):
        def take(tx, revision):
            messages = outbox.oldest(tx, revision.consumed_queues.__contains__, most)
            outbox.remove(tx, messages)
            return accept(tx, revision, list(messages.values()))

        return self.do(take)

    def claim(self, node="node"):
        self.do(sweep)
        self.do(advance)

        def allowance_of(group):
            return Allowance(0 if group.name in self.down else group.concurrency)

        claims = []
        while True:
            claimed = self.do(claim_runs, node, allowance_of, dict.fromkeys(self.down, "it is down"))
            claims += claimed.claims
            if not claimed.has_more:
                return claims
            self.do(advance)

    def finish(self, claims, state=State.SUCCEEDED, reason="by the test", **more):
        def record(tx, revision):
            record_outcomes(tx, revision, [(claim, Outcome(state, reason, **more)) for claim in claims])
            advance(tx, revision, ["workflows"])  # A node does so in the same commit. The others can wait for `claim`.

        self.do(record)

    def tick(self, to=None, **length):
        """Moves the clock, and returns the attempts that then begin."""
        self.move(to, **length)
        self.fire()
        while self.take_in():
            pass
        return self.claim()

    def run_through(self, to=None, **length):
        """Moves the clock, lets all that can succeed, and returns the due instants."""
        done, claims = [], self.tick(to, **length)
        while claims:
            self.finish(claims)
            done += [claim.due_at for claim in claims]
            claims = self.claim()
        return done

    def next_due(self, identifier="JOB"):
        return at(self.json("next", identifier)[0]["due_at"])

    def states(self):
        return [run["state"] for run in self.runs()]
