"""Admits TimeoutRequests, and keeps the timers' tables in step with renames."""

from collections.abc import Mapping, Sequence

from sqlalchemy import bindparam, delete, exists, func, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.tables import outbox
from orchestrator.model.messages import Delivery, Firing, TimerControl
from orchestrator.model.problems import Refusal
from orchestrator.runs.handlers import Handlers
from orchestrator.runs.run import Run
from orchestrator.store.records import rename_unless_taken
from orchestrator.store.transaction import Transaction
from orchestrator.timers.firings import admit_firings, current_firing
from orchestrator.timers.message_timers import control_timer
from orchestrator.timers.night_order import why_not_retried
from orchestrator.timers.tables import deferrals, message_timers, sent_firings, timers, watches

_HAS_WORK = select(
    exists().where(watches.c.wake_at <= bindparam("soon")) | exists().where(outbox.c.expires_at.is_not(None))
)
_NEXT_WAKINGS = select(
    *(select(func.min(table.c.wake_at)).scalar_subquery() for table in (timers, deferrals, message_timers))
)


class _Timers(Handlers):
    def admit_messages(
        self, tx: Transaction, revision: Revision, deliveries: Mapping[int, Delivery], is_replay: bool
    ) -> Mapping[int, int | str | Refusal]:
        results: dict[int, int | str | Refusal] = {}
        firings: dict[int, Firing] = {}
        for position, delivery in deliveries.items():
            if isinstance(delivery.content, Firing):
                firings[position] = current_firing(revision, delivery.content)
            elif isinstance(delivery.content, TimerControl):
                results[position] = _control(tx, revision, delivery, delivery.content, is_replay)
        admitted = admit_firings(tx, revision, list(firings.values())) if firings else {}
        return results | {position: admitted[firing] for position, firing in firings.items()}

    def why_not_retried(self, tx: Transaction, runs: Sequence[Run]) -> Mapping[int, str]:
        return why_not_retried(tx, runs)

    def has_work(self, tx: Transaction) -> bool:
        return bool(tx.scalar(_HAS_WORK, soon=tx.second + 60))

    def next_waking(self, tx: Transaction) -> int | None:
        return min((each for each in tx.rows(_NEXT_WAKINGS)[0] if each is not None), default=None)

    def renamed(self, tx: Transaction, old: str, new: str) -> None:
        if tx.first(select(timers).where(timers.c.identifier == old, timers.c.is_active)):
            tx.change(delete(timers).where(timers.c.identifier == new, ~timers.c.is_active))
        for table in (timers, message_timers, watches):
            rename_unless_taken(tx, table, old, new)
        for table in (sent_firings, deferrals):
            tx.change(update(table).where(table.c.identifier == old).values(identifier=new))
        tx.change(update(outbox).where(outbox.c.timer == old).values(timer=new))


def _control(
    tx: Transaction, revision: Revision, delivery: Delivery, control: TimerControl, is_replay: bool
) -> str | Refusal:
    if delivery.suspected_copy_of:
        return Refusal("not applied, since it has no message_id; replay it if it was a separate TimeoutRequest")
    try:
        return control_timer(tx, revision, delivery.message, control, is_replay=is_replay)
    except Refusal as refusal:
        return refusal


HANDLERS = _Timers()
