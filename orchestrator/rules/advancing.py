"""Starts what was waiting for other runs. It closes the commit that ended those, so no time is lost between."""

from orchestrator.revision.revision import Revision
from orchestrator.rules.batches.cycles import begin_cycles, finish_cycles
from orchestrator.rules.batches.days import follow_the_calendar
from orchestrator.rules.batches.jobs import note_endings
from orchestrator.rules.stirring import take_stirred
from orchestrator.store.transaction import Transaction


def advance(tx: Transaction, revision: Revision) -> None:
    note_endings(tx, revision, take_stirred(tx))
    follow_the_calendar(tx, revision)
    finish_cycles(tx, revision)
    while begin_cycles(tx, revision) and finish_cycles(tx, revision):
        pass
