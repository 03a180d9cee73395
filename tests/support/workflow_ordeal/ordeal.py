"""Puts orders through the faults that leave the store whole. A store that goes back loses answers by its nature."""

import asyncio
import time
from math import inf

from tests.support.job_server import DROP
from tests.support.ordeal import Ordeal
from tests.support.short_lease import SHORT_LEASE
from tests.support.workflow_ordeal import orders
from tests.support.workflow_ordeal.judge import judge
from tests.support.workflow_ordeal.ledger import Ledger, outputs_of
from tests.support.workflow_ordeal.operator import Operator
from tests.support.workflow_ordeal.orders import Fate

_ENDINGS = {Fate.SHIPPED: "succeeded", Fate.CANCELLED: "cancelled"}


class WorkflowOrdeal(Ordeal):
    _configuration = staticmethod(orders.configuration)
    _request = staticmethod(orders.request_for)

    def __init__(self, site, server, postgres, nodes, seed, *, is_long):
        super().__init__(site, server, postgres, nodes, seed)
        self._ledger = Ledger()
        self._operator = Operator(site, self._ledger)
        self.kinds = [self.kill, self.freeze, self.terminate, self.drop]
        self.kinds += [self.restart_database if postgres else self.fill_disk]
        self.kinds += [self.restart_broker] if self._rabbit else []
        if is_long:
            self._seconds_to_settle = 900  # Most of its 18,000 runs start only after the last Request has come.
            self.kinds += [self.refuse, self.hang] + [self.fill_disk] * bool(postgres)
            self.kinds += [self.alarm] if self._rabbit else []
        else:
            self._module, self._lease_seconds = "tests.support.short_lease", SHORT_LEASE.lease_seconds

    def run(self, messages, faults):
        self._site.status()  # Two threads must not both create the store.
        self._operator.start()
        try:
            return super().run(messages, faults)
        finally:
            self._operator.stop()

    def freeze(self):
        self._operator.thawed_at = inf
        super().freeze()
        self._operator.thawed_at = time.monotonic()

    def _edit(self, **options):
        self._operator.check()
        super()._edit(**options)

    async def _answer(self, received):
        call = self._ledger.begin(received)
        try:
            if how := self._mistreatment:
                self._mistreated.add(call.name)
            # The pauses differ, so that items end out of order.
            if (treatment := how() if how else asyncio.sleep(call.came % 4 / 200)) is DROP:
                return DROP
            await treatment
            outputs = outputs_of(call.name)
            return 400 if call.name.fails else {"token": outputs["Token"], "lines": outputs["Lines"]}
        finally:
            self._ledger.end(call)

    def _has_settled(self, messages):
        self._operator.check()
        assert self._site.json("rejected", "list") == []
        has_all = self._site.count("identifier IN ('ORDER', 'TURN')") >= messages
        return has_all and not self._site.count("state IN ('queued', 'sending', 'running', 'unknown')")

    def _judge(self, messages):
        runs = [run for run in self._site.runs() if run["identifier"] in ("ORDER", "TURN")]
        accepted, calls = [int(run["fields"]["N"]) for run in runs], list(self._ledger.calls.values())
        assert all(node.poll() is None for node in self._nodes)
        assert "Traceback" not in self._site.log
        assert sorted(accepted) == list(range(messages)), "lost or doubled"
        judge(calls, accepted)
        expected = {n: "succeeded" if n % 2 else _ENDINGS.get(orders.fate_of(n), "failed") for n in accepted}
        assert {int(run["fields"]["N"]): run["state"] for run in runs} == expected
        operator = self._operator
        return {
            "faults": self.faults.total(),
            "messages": messages,
            "steps and items": sum(call.name.job == "DO" for call in calls),
            "undos": sum(call.name.job == "UNDO" for call in calls),
            "answers": len(operator.answered),
            "Signals": len(operator.signalled),
            "unknown and resolved": len(operator.resolved),
            "unknown and retried": len(operator.retried),
        }
