"""Reports what has gone wrong, in the commit in which it does."""

from collections.abc import Iterable

from orchestrator.model.alarms import Alarm, Incident
from orchestrator.model.runs import State
from orchestrator.runs.handlers import all_handlers
from orchestrator.runs.run import Run
from orchestrator.store.transaction import Transaction

ALARMING = (State.FAILED, State.UNKNOWN, State.SKIPPED)


def about_run(run: Run, event: str, reason: str) -> Incident | None:
    """A run that an alert has started is no incident, or alerts could start each other for ever."""
    return None if run.is_alert else Incident(Alarm(event), run.identifier, reason, f"runs/{run.id}")


def report(tx: Transaction, found: Iterable[Incident | None]) -> None:
    if incidents := [each for each in found if each]:
        for handlers in all_handlers():
            handlers.incidents_happened(tx, incidents)
