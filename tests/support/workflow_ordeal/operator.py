"""The people and the other systems. Nothing that was once confirmed to them is ever given again, so a loss shows."""

import json
import threading
import time
from math import inf

import psycopg
from pika.exceptions import AMQPError
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from orchestrator.compiler.catalog import Catalog
from orchestrator.model.runs import State
from orchestrator.runs.repairs import CANCEL, RETRY, apply_to_matching, resolution
from orchestrator.store.audit import Actor
from orchestrator.store.outages import Unavailable
from orchestrator.workflows.steering import answer
from tests.support.workflow_ordeal.ledger import Name, outputs_of
from tests.support.workflow_ordeal.orders import Fate, fate_of, is_paid, is_paid_early, signal_for

_OUTAGES = AMQPError, DBAPIError, OSError, Unavailable, psycopg.Error
_LONGEST_OUTAGE_SECONDS = 100
_SECONDS_FOR_A_LATE_CALL = 3
_ORDERS = text("""
    SELECT id, fields, attempts,
        (SELECT steps.name FROM steps, workflows
         WHERE workflows.run_id = runs.id AND steps.execution_id = workflows.execution_id AND steps.state = 'waiting'
        ) AS waits,
        EXISTS (SELECT 1 FROM workflow_signals WHERE run_id = runs.id) AS has_signal
    FROM runs WHERE identifier = 'ORDER' AND state IN ('queued', 'running')
""")
_UNKNOWN = text("SELECT id, identifier, fields, attempts FROM runs WHERE state = 'unknown' AND identifier <> 'TURN'")


class Operator(threading.Thread):
    def __init__(self, site, ledger):
        super().__init__(daemon=True)
        self._site, self._ledger, self._catalog = site, ledger, Catalog()
        self._stopping = threading.Event()
        self._error = None
        self._unknown_since = {}
        self.thawed_at = 0
        """A frozen node may still make a call that it has recorded, so no call counts as unmade until it runs again."""
        self.answered, self.signalled, self.resolved, self.retried = set(), set(), set(), set()

    def run(self):
        worked_at = time.monotonic()
        while not (self._error or self._stopping.wait(0.1)):
            try:
                self._look()
                worked_at = time.monotonic()
            except Exception as error:
                if not isinstance(error, _OUTAGES) or time.monotonic() - worked_at > _LONGEST_OUTAGE_SECONDS:
                    self._error = error

    def stop(self):
        self._stopping.set()
        self.join()
        self.check()

    def check(self):
        if self._error:
            raise self._error

    def _look(self):
        with self._site.store.read() as tx:
            orders, unknown = tx.rows(_ORDERS), tx.rows(_UNKNOWN)
        orders = {int(json.loads(order.fields)["N"]): order for order in orders}
        for run in unknown:
            self._settle(run)
        for number, order in orders.items():
            # The approval comes before the wait, so holding it back makes sure that an early Signal is early.
            if order.waits == "review" and (order.has_signal or not is_paid_early(number)):
                self._answer(number, order)
        self._signal([n for n, order in orders.items() if is_paid_early(n) or (is_paid(n) and order.waits == "paid")])

    def _answer(self, number, order):
        assert number not in self.answered, f"the answer to order {number} was lost"
        store, actor, fate = self._site.store, Actor("manager", "cli", f"answer-{number}"), fate_of(number)
        if fate is Fate.CANCELLED:
            apply_to_matching(store, self._catalog, actor, CANCEL, {order.id: (State.RUNNING, order.attempts)})
        else:
            answer(store, self._catalog, actor, order.id, "review", is_approved=fate is not Fate.REFUSED)
        self.answered.add(number)

    def _signal(self, due):
        """Each goes twice under one id, as from a publisher that missed a confirmation."""
        if numbers := [number for number in due if number not in self.signalled] * 2:
            self._site.send(*map(signal_for, numbers), ids=[f"paid-{number}" for number in numbers])
            self.signalled.update(numbers)

    def _settle(self, run):
        """As the manual says: look on the job server, and then resolve the run or retry it."""
        fields, now = json.loads(run.fields), time.monotonic()
        name = Name(run.identifier, int(fields["N"]), fields["Step"], fields.get("Item", ""))
        since = max(self.thawed_at, self._unknown_since.setdefault((run.id, run.attempts), now))
        call = self._ledger.calls.get(name)
        if call and call.ended < inf:
            repair = resolution(State.FAILED) if name.fails else resolution(State.SUCCEEDED, outputs_of(name))
            self.resolved.update(self._repair(repair, run))
        elif not call and now - since > _SECONDS_FOR_A_LATE_CALL:
            self.retried.update(self._repair(RETRY, run))

    def _repair(self, repair, run):
        seen = {run.id: (State.UNKNOWN, run.attempts)}
        return apply_to_matching(self._site.store, self._catalog, Actor("operator", "cli"), repair, seen).run_ids
