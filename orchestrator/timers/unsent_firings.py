"""Takes firings back out of the outbox once they are outdated, and counts them as missed."""

from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, select

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.tables import outbox
from orchestrator.model.messages import Firing
from orchestrator.runs.idempotency import find_keys, firing_key
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.timers.missed import drop_firings

_UNSENT_FIRINGS = select(outbox.c.timer, outbox.c.due_at).where(outbox.c.owner.is_(None))
_OF_TIMERS = _UNSENT_FIRINGS.where(among(outbox.c.timer))
_EXPIRED = _UNSENT_FIRINGS.where(outbox.c.expires_at < bindparam("now", type_=Instant))


def withdraw_firings(tx: Transaction, revision: Revision, timers: Collection[str]) -> None:
    _count_withdrawn(tx, revision, tx.take_among(_OF_TIMERS, timers))


def withdraw_expired(tx: Transaction, revision: Revision) -> None:
    _count_withdrawn(tx, revision, tx.take(_EXPIRED, now=tx.now))


def _count_withdrawn(tx: Transaction, revision: Revision, rows: Sequence[Row]) -> None:
    firings = {firing_key(firing): firing for firing in (Firing(row.timer, row.due_at) for row in rows)}
    # One that a relay sent just before it died may already have its run.
    received = {key for key, row in find_keys(tx, firings).items() if row.run_id is not None}
    dropped = [firing for key, firing in firings.items() if key not in received]
    drop_firings(tx, revision, dropped, "nothing took them in time; the broker was down, or nobody read their queue")
