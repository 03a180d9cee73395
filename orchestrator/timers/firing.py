"""Sends a firing for each timer that is due. The firing and the timer's next plan share a commit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache

from sqlalchemy import bindparam, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.compiler.schedule_settings import Missed
from orchestrator.messaging.formats import firing_message
from orchestrator.messaging.posting import outgoing, post
from orchestrator.model.messages import Firing
from orchestrator.model.runs import State
from orchestrator.runs.handlers import all_handlers, next_waking
from orchestrator.runs.idempotency import INSERT_KEY, find_keys, firing_key
from orchestrator.runs.pauses import why_paused
from orchestrator.runs.records import runs_by_id
from orchestrator.schedule.local_time import instant_at
from orchestrator.schedule.plans import Plan
from orchestrator.store.queries import among
from orchestrator.store.transaction import Transaction
from orchestrator.timers.firings import GRACE
from orchestrator.timers.message_timers import CATCH_UP_LIMIT, fire_message_timers
from orchestrator.timers.missed import Gap, already_fired, count_missed, drop_firings, gap_of
from orchestrator.timers.plans import advance_plans, plan_in
from orchestrator.timers.tables import deferrals, timers
from orchestrator.timers.unsent_firings import withdraw_firings

_PORTION = 1000
_DUE = select(timers).where(timers.c.wake_at <= bindparam("now")).order_by(timers.c.wake_at).limit(_PORTION)
_PARK = update(timers).where(among(timers.c.identifier)).values(wake_at=None)
_DEFERRED = select(deferrals).where(deferrals.c.wake_at <= bindparam("now"))


def fire_due_timers(tx: Transaction, revision: Revision, running_since: int) -> datetime | None:
    """Does a bounded portion of the work, and returns when there is more."""
    plans, parked, gaps = {}, [], []
    firings: list[Firing] = []
    withheld: dict[str, list[Firing]] = {}
    for row in tx.rows(_DUE, now=tx.second):
        name, timer = row.identifier, revision.timers.get(row.identifier)
        if not timer or (timer.is_external and why_paused(tx, revision, name)):
            # Its firings have no runs that could wait, so it is the timer that does.
            parked.append(name)
            continue
        plan = plan_in(row, timer.schedule)
        due = _catch_up(plan, timer.missed, tx.second - timer.schedule.delay)
        if due.dropped:
            cause = "no AutoTrigger was running, the timer was paused, or the clock jumped"
            gaps.append(Gap(name, instant_at(row.next_due), instant_at(due.last_dropped), due.dropped, cause))
        for each in due.kept:
            why = plan.timeline.why_withheld(each)
            (withheld.setdefault(why, []) if why else firings).append(Firing(name, instant_at(each)))
        plans[name] = due.plan
        if len(firings) >= _PORTION:
            break
    tx.change_among(_PARK, parked)
    advance_plans(tx, plans)
    withdraw_firings(tx, revision, [name for name in plans if revision.timers[name].missed is Missed.LATEST])
    count_missed(tx, revision, gaps)
    for why, dropped in withheld.items():
        drop_firings(tx, revision, dropped, why)
    count_missed(tx, revision, list(_repeats(tx, revision, send_firings(tx, revision, firings))))
    _fire_deferred(tx, revision)
    fire_message_timers(tx, revision, running_since)
    for handlers in all_handlers():
        handlers.wake(tx, revision)
    next_due = next_waking(tx)
    return None if next_due is None else instant_at(next_due)


@dataclass(frozen=True)
class _Due:
    kept: Sequence[int]
    dropped: int
    last_dropped: int
    plan: Plan


@lru_cache(maxsize=256)
def _catch_up(plan: Plan, missed: Missed, now: int) -> _Due:
    most = {Missed.LATEST: 1, Missed.ALL: CATCH_UP_LIMIT, Missed.NONE: int(GRACE.total_seconds()) + 1}[missed]
    count, last = plan.overdue(now, most + 1)
    kept = [each for each in last[-most:] if missed is not Missed.NONE or now - each <= GRACE.total_seconds()]
    last_dropped = last[-len(kept) - 1] if count > len(kept) else 0
    return _Due(kept, count - len(kept), last_dropped, replace(plan.from_instant(now), last_due=last[-1]))


def send_firings(
    tx: Transaction, revision: Revision, firings: Sequence[Firing], *, may_be_missed: bool = True
) -> dict[Firing, int | None]:
    """Returns those that were sent before, and so are not sent again, each with its run."""
    keys = {firing_key(firing): firing for firing in firings}
    sent_before = find_keys(tx, keys)
    fresh = {key: firing for key, firing in keys.items() if key not in sent_before}
    tx.change_each(INSERT_KEY, [{"key": key} for key in fresh])
    post_firings(tx, revision, list(fresh.values()), may_be_missed=may_be_missed)
    return {keys[key]: row.run_id for key, row in sent_before.items()}


def _repeats(tx: Transaction, revision: Revision, sent_before: Mapping[Firing, int | None]) -> Iterator[Gap]:
    """A firing that happened ahead of its time does not happen twice, but a person has to hear of that."""
    earlier = {run.id: run for run in runs_by_id(tx, set(filter(None, sent_before.values())))}
    for firing, run_id in sent_before.items():
        if run_id not in earlier or earlier[run_id].state != State.SKIPPED:
            cause = f"{already_fired(run_id)}; `retry` this run if the job has to run again"
            yield gap_of(revision, firing.identifier, [firing.due_at], cause)


def post_firings(tx: Transaction, revision: Revision, firings: Sequence[Firing], *, may_be_missed: bool) -> None:
    messages = []
    for firing in firings:
        timer = revision.timers[firing.identifier]
        message = firing_message(firing, timer.queue, timer.schedule.zone)
        expires_at = firing.due_at + timer.delay + GRACE if timer.missed is Missed.NONE else None
        messages.append(outgoing(message, firing, expires_at) if may_be_missed else outgoing(message))
        due = firing.due_at.astimezone(timer.schedule.zone).isoformat()
        tx.note("timer.fired", identifier=firing.identifier, due=due, queue=timer.queue)
    post(tx, messages)


def _fire_deferred(tx: Transaction, revision: Revision) -> None:
    """The row stays until the firing is received, to say that it is not late."""
    for row in tx.rows(_DEFERRED, now=tx.second):
        firing, timer = Firing(row.identifier, instant_at(row.due)), revision.timers.get(row.identifier)
        this = deferrals.c.id == row.id
        if timer and timer.is_external and why_paused(tx, revision, row.identifier):
            tx.change(update(deferrals).where(this).values(wake_at=tx.second + 2))
            continue
        if timer:
            send_firings(tx, revision, [firing], may_be_missed=False)
        else:
            drop_firings(tx, revision, [firing], "it was deferred, and its timer was then disabled or removed")
        is_awaited = timer and not timer.is_external
        tx.change(update(deferrals).where(this).values(wake_at=None) if is_awaited else deferrals.delete().where(this))
