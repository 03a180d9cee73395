"""Starts what was waiting for other runs. It closes the commit that ended those, so no time is lost between."""

from orchestrator.alerts.sending import raise_alerts
from orchestrator.batches.cycles import begin_cycles, finish_cycles
from orchestrator.batches.days import follow_the_calendar
from orchestrator.batches.jobs import note_endings
from orchestrator.compiler.revision import Revision
from orchestrator.loads.loading import advance_loads, note_loaded
from orchestrator.runs.completion_events import take_stirred
from orchestrator.store.transaction import Topic, Transaction


def advance(tx: Transaction, revision: Revision) -> None:
    # What it starts or ends may itself be what another waits for.
    tx.topics.add(Topic.PROGRESS)
    while Topic.PROGRESS in tx.topics:
        tx.topics.remove(Topic.PROGRESS)
        stirred = take_stirred(tx)
        note_endings(tx, revision, stirred)
        note_loaded(tx, stirred)
        advance_loads(tx, revision)
        follow_the_calendar(tx, revision)
        finish_cycles(tx, revision)
        while begin_cycles(tx, revision) and finish_cycles(tx, revision):
            pass
        raise_alerts(tx, revision)
