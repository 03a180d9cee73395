"""A firing that was published to one of our own queues, and has not come back, is taken from the store instead."""

import logging
from collections.abc import Iterable
from datetime import timedelta

from sqlalchemy import bindparam, insert, select

from orchestrator.compiler.revision import Revision
from orchestrator.compiler.schedule_settings import Missed
from orchestrator.messaging.formats import firing_named_by
from orchestrator.model.messages import Firing, Message
from orchestrator.runs.firing_keys import firings_between
from orchestrator.runs.idempotency import find_keys, firing_key
from orchestrator.schedule.local_time import seconds_of
from orchestrator.store.columns import Instant
from orchestrator.store.transaction import Transaction
from orchestrator.timers.firings import admit_firings, current_firing
from orchestrator.timers.missed import drop_firings
from orchestrator.timers.plans import SETBACK
from orchestrator.timers.tables import sent_firings

RETURN_WITHIN = timedelta(seconds=15)
_MOST_NEWER = 100

_INSERT = insert(sent_firings)
_SENT = select(sent_firings.c.identifier, sent_firings.c.due_at)
_SENT_BEFORE = _SENT.where(sent_firings.c.sent_at <= bindparam("at", type_=Instant))
_SENT_AFTER = _SENT.where(sent_firings.c.sent_at > bindparam("at", type_=Instant))


def note_sent_firings(tx: Transaction, revision: Revision, published: Iterable[Message]) -> None:
    firings = (firing_named_by(each.message_id) for each in published if each.queue in revision.consumed_queues)
    rows = [{"identifier": each.identifier, "due_at": each.due_at, "sent_at": tx.now} for each in firings if each]
    tx.change_each(_INSERT, rows)


def recover_lost_firings(tx: Transaction, revision: Revision) -> None:
    """Should one arrive after all, its key keeps it from running twice."""
    # A time in the future was read from a wrong clock.
    rows = [*tx.take(_SENT_BEFORE, at=tx.now - RETURN_WITHIN), *tx.take(_SENT_AFTER, at=tx.now + SETBACK)]
    sent = {firing_key(each): each for each in (current_firing(revision, Firing(*row)) for row in rows)}
    lost = [sent[key] for key, row in find_keys(tx, sent).items() if row.run_id is None]
    outdated = [firing for firing in lost if _is_outdated(tx, revision, firing)]
    drop_firings(tx, revision, outdated, "they did not come back from their queue before a newer one")
    lost = list(set(lost).difference(outdated))
    for firing, run_id in (admit_firings(tx, revision, lost) if lost else {}).items():
        if isinstance(run_id, int):
            about = {"identifier": firing.identifier, "due": firing.due_at.isoformat(), "run": run_id}
            tx.note("timer.recovered", logging.WARNING, **about, cause="its firing did not come back from its queue")


def _is_outdated(tx: Transaction, revision: Revision, firing: Firing) -> bool:
    timer = revision.timers.get(firing.identifier)
    if not (timer and timer.missed is Missed.LATEST):
        return False
    newer = firings_between(tx, firing.identifier, seconds_of(firing.due_at) + 1, tx.second, _MOST_NEWER)
    return any(newer.values())
