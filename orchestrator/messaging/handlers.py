"""Sends the result of each Request that asks for one."""

from collections.abc import Sequence

from orchestrator.messaging.results import send_results
from orchestrator.runs.handlers import Handlers
from orchestrator.runs.run import Ending
from orchestrator.store.transaction import Transaction


class _Messaging(Handlers):
    def runs_ended(self, tx: Transaction, endings: Sequence[Ending]) -> None:
        send_results(tx, endings)


HANDLERS = _Messaging()
