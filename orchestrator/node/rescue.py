"""Takes over from a node that is gone."""

import logging

from orchestrator.compiler.revision import Revision
from orchestrator.messaging import outbox
from orchestrator.model.alarms import Alarm, Incident
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.runs.cleanups import release_cleanups
from orchestrator.runs.endings import end_runs
from orchestrator.runs.incidents import report
from orchestrator.runs.polls import release_polls
from orchestrator.runs.records import RUNS, read_runs, runs
from orchestrator.runs.threads import is_rolled_back
from orchestrator.store.nodes import Life, end_life
from orchestrator.store.queries import fixed
from orchestrator.store.transaction import Transaction


def declare_dead(tx: Transaction, revision: Revision, node: str, beats: int) -> None:
    if end_life(tx, node, Life.DEAD, beats):
        tx.note("node.dead", logging.WARNING, node=node)
        report(tx, [Incident(Alarm.NODE_DEAD, f"node {node}", "it has stopped beating, and its work is taken over")])
        _take_over(tx, revision, node, f"node {node} died while this run was running")


def leave(tx: Transaction, revision: Revision, node: str) -> None:
    if end_life(tx, node, Life.STOPPED):
        _take_over(tx, revision, node, f"node {node} was stopped before this run had an answer")


def _take_over(tx: Transaction, revision: Revision, node: str, what_happened: str) -> None:
    outbox.release(tx, node)
    release_polls(tx, node)
    running = read_runs(tx, RUNS.where(runs.c.state == fixed(State.SENDING), runs.c.owner == node))
    release_cleanups(tx, node)
    in_doubt = Outcome(State.UNKNOWN, f"{what_happened}; the job may have started")
    # It can commit nothing more, since that needs its thread to be noted first, and the run is no longer its own.
    undone = Outcome(State.FAILED, f"{what_happened}; what it had not committed is rolled back", is_undone=True)
    end_runs(tx, revision, [(run, undone if is_rolled_back(tx, run) else in_doubt) for run in running])
