"""Looks for what the mere passing of time has changed."""

from orchestrator.compiler.revision import Revision
from orchestrator.runs.expiry import expire_and_wake
from orchestrator.runs.handlers import all_handlers
from orchestrator.store.transaction import Transaction
from orchestrator.timers.deadlines import check_deadlines
from orchestrator.timers.unsent_firings import withdraw_expired


def sweep(tx: Transaction, revision: Revision) -> None:
    withdraw_expired(tx, revision)
    expire_and_wake(tx, revision)
    check_deadlines(tx, revision)
    for handlers in all_handlers():
        handlers.time_passed(tx, revision)
