"""Starts what was waiting for other runs. It closes the commit that ended those, so no time is lost between."""

from orchestrator.revision.revision import Revision
from orchestrator.rules.alerts import raise_alerts
from orchestrator.rules.batches.cycles import begin_cycles, finish_cycles
from orchestrator.rules.batches.days import follow_the_calendar
from orchestrator.rules.batches.jobs import note_endings
from orchestrator.rules.slices.loading import advance_loads, note_loaded
from orchestrator.rules.stirring import take_stirred
from orchestrator.store.transaction import Topic, Transaction


def advance(tx: Transaction, revision: Revision) -> None:
    # What it starts or ends may itself be what another waits for.
    tx.topics.add(Topic.FAMILIES)
    while Topic.FAMILIES in tx.topics:
        tx.topics.remove(Topic.FAMILIES)
        stirred = take_stirred(tx)
        note_endings(tx, revision, stirred)
        note_loaded(tx, stirred)
        advance_loads(tx, revision)
        follow_the_calendar(tx, revision)
        finish_cycles(tx, revision)
        while begin_cycles(tx, revision) and finish_cycles(tx, revision):
            pass
        raise_alerts(tx, revision)
