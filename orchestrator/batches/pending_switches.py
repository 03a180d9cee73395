"""Decides when a loaded flow takes a changed switch: a person's at once, and the file's with the rest of its edit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.batches.configuration.plans import batch_plans
from orchestrator.batches.executions import (
    CHANGE_EXECUTIONS,
    jobs_by_execution,
    latest_executions,
    path_of,
    running_executions,
)
from orchestrator.batches.loading import edited_flows
from orchestrator.batches.switches import SWITCHED_OFF, Key, Switches, switched_off_in
from orchestrator.compiler.revision import Revision
from orchestrator.store.transaction import Row, Transaction


@dataclass(frozen=True)
class PendingSwitches:
    """The switches that one execution has otherwise than a flow that is loaded now."""

    execution: Row
    switched_off: set[str]
    keys: dict[Key, str]
    """The switches that differ, each with its name in `switched_off`."""


def pending_switches(tx: Transaction, revision: Revision, day: Row) -> list[PendingSwitches]:
    """Finds them in the flows of the day, and in flows that are still running from an earlier day."""
    executions = [*latest_executions(tx, day), *running_executions(tx, day.batch)]
    return pending_among(Switches(tx, batch_plans(revision)[day.batch]), jobs_by_execution(tx, executions))


def pending_among(switches: Switches, loaded: Iterable[tuple[Row, Sequence[Row]]]) -> list[PendingSwitches]:
    found = []
    for execution, jobs in loaded:
        off = switched_off_in(execution, jobs)
        labelled = (each for job in jobs for each in switches.keys_of(path_of(job), job).items())
        if keys := {key: label for label, key in labelled if switches.is_on(key) == (label in off)}:
            found.append(PendingSwitches(execution, off, keys))
    return found


def take_switch(tx: Transaction, revision: Revision, day: Row, key: Key) -> None:
    """Applies a switch that a person has set."""
    for pending in pending_switches(tx, revision, day):
        if key in pending.keys:
            _take(tx, pending, [key])


def take_edited_switches(tx: Transaction, revision: Revision, day: Row) -> None:
    """Applies the file's switches, unless another edit waits: a job may be disabled because a new one replaces it."""
    by_date: dict[str, list[PendingSwitches]] = defaultdict(list)
    for pending in pending_switches(tx, revision, day):
        by_date[pending.execution.business_date].append(pending)
    for of_one_day in by_date.values():
        if not edited_flows(tx, revision, of_one_day[0].execution):
            for pending in of_one_day:
                _take(tx, pending, pending.keys)


def _take(tx: Transaction, pending: PendingSwitches, keys: Iterable[Key]) -> None:
    switched_off = sorted(pending.switched_off ^ {pending.keys[key] for key in keys})
    parameters = (pending.execution.parameters or {}) | {SWITCHED_OFF: switched_off}
    tx.change_among(CHANGE_EXECUTIONS, [pending.execution.id], parameters=parameters)
