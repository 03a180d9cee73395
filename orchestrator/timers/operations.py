"""What a person can do to a timer and to its coming firings. Without a due instant, the next firing is meant."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import delete, insert, select

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.model.messages import Firing
from orchestrator.model.problems import NotFound, Refusal
from orchestrator.model.runs import Origin, State, Step
from orchestrator.runs.amending import remove_skipped
from orchestrator.runs.enqueue import record_unstarted
from orchestrator.runs.firing_keys import assign_firings, firings_between, last_firing_by
from orchestrator.runs.idempotency import firing_key, forget_keys
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.records import find_run
from orchestrator.runs.run import Run
from orchestrator.schedule.local_time import instant_at, seconds_of, wall_time
from orchestrator.schedule.plans import Plan
from orchestrator.schedule.plans import replan as planned_afresh
from orchestrator.store.audit import Actor, Subject, record
from orchestrator.store.database import Store
from orchestrator.store.transaction import Row, Topic, Transaction
from orchestrator.timers.coming import timer_of
from orchestrator.timers.deadlines import watch_timers
from orchestrator.timers.night_order import night_passed
from orchestrator.timers.plans import FARTHEST, advance_plans, replace_plans, stored_plans
from orchestrator.timers.tables import deferrals, message_timers

# A time that has only just passed was meant as "now".
_JUST_NOW = timedelta(minutes=1)


def replan(store: Store, catalog: Catalog, actor: Actor, identifier: str) -> tuple[datetime | None, datetime | None]:
    """Returns the next firing as it was, and as it is."""
    with catalog.writing(store) as (tx, revision):
        compiled = revision.find_enabled(identifier)
        timer_of(revision, name := compiled.identifier)
        stored = stored_plans(tx, [name])
        plan = planned_afresh(old := stored[name].plan, tx.second)
        replace_plans(tx, revision, {name: plan}, stored, f"{actor} planned the timer afresh")
        watch_timers(tx, revision)
        record(tx, actor, "replan", f"timer {name}")
        was, now = (_local(each.next_due, compiled) if each.next_due else None for each in (old, plan))
        return was, now


def skip_firing(
    store: Store, catalog: Catalog, actor: Actor, identifier: str, due_at: datetime | None = None
) -> tuple[datetime, int]:
    """Returns its due instant, and the `skipped` run that records it."""
    with catalog.writing(store) as (tx, revision):
        compiled = revision.find_enabled(identifier)
        name, due = compiled.identifier, _take(tx, revision, compiled, due_at)[0]
        step = compiled.step_of_firing if compiled.settings.has_work else Step.ACTION
        run = NewRun(name, step, Origin.TIMED, instant_at(due), state=State.SKIPPED, user=actor.user, timer=name)
        run.reason = f"skipped by {actor}"
        record_unstarted(tx, revision, [run])
        assign_firings(tx, {Firing(name, run.due_at): run.id})
        record(tx, actor, "skip", Subject(f"{subject_of_firing(name, run.due_at)}, run {run.id}", run.id))
        return _local(due, compiled), run.id


def defer_firing(
    store: Store,
    catalog: Catalog,
    actor: Actor,
    identifier: str,
    how_far: datetime | timedelta,
    due_at: datetime | None = None,
) -> tuple[datetime, datetime]:
    """Returns its due instant, which it keeps, and when it will be sent. No other firing moves."""
    with catalog.writing(store) as (tx, revision):
        compiled = revision.find_enabled(identifier)
        due, sends = _take(tx, revision, compiled, due_at)
        until = how_far if isinstance(how_far, datetime) else instant_at(max(sends, tx.second)) + how_far
        if isinstance(how_far, datetime) and seconds_of(until) < due:
            which = f"the {'' if due_at else 'next '}firing is due at {_in_words(due, compiled)}"
            raise Refusal(f"{which}, which is later; nothing was changed. `orchestrator move` brings one forward")
        return _send_at(tx, actor, "defer", compiled, due, seconds_of(until))


def move_firing(
    store: Store, catalog: Catalog, actor: Actor, identifier: str, to: datetime, due_at: datetime | None = None
) -> tuple[datetime, datetime]:
    """Like `defer_firing`, but the new time may be earlier too."""
    with catalog.writing(store) as (tx, revision):
        compiled = revision.find_enabled(identifier)
        if to < tx.now - _JUST_NOW:
            raise Refusal(f"{wall_time(to, compiled.zone)} is in the past; nothing was changed")
        due = _take(tx, revision, compiled, due_at)[0]
        return _send_at(tx, actor, "move", compiled, due, max(seconds_of(to), tx.second))


def undo_change(store: Store, catalog: Catalog, actor: Actor, identifier: str, due_at: datetime) -> datetime:
    """Gives a skipped or moved firing back to its timer. Returns when it is due, which an edit may have changed."""
    with catalog.writing(store) as (tx, revision):
        compiled = revision.find_enabled(identifier)
        name, due, plan = compiled.identifier, seconds_of(due_at), _plan_of(tx, revision, compiled)
        restored, back = plan.with_restored(due, tx.second, last_firing_by(tx, name, min(tx.second, due - 1)))
        moved, firing = _moved(tx, name, due), f"the firing of {_in_words(due, compiled)}"
        skipped = None if moved else _run_of_skip(tx, compiled, due)
        if not back:
            lack = (
                "its own time has passed" if due <= tx.second else "the schedule has no coming firing for it any more"
            )
            way_out = f"retry run {skipped.id} to start the job now" if skipped else "move or skip it"
            raise Refusal(f"{firing} cannot go back, since {lack}; {way_out}")
        if skipped:
            remove_skipped(tx, skipped)
            forget_keys(tx, [firing_key(Firing(name, instant_at(due)))])
        tx.change(delete(deferrals).filter_by(identifier=name, due=due))
        advance_plans(tx, {name: restored})
        _check_order_of_nights(tx, compiled, back, back + plan.schedule.delay)
        watch_timers(tx, revision)
        tx.topics.add(Topic.TIMERS)
        record(tx, actor, "undo", subject_of_firing(name, due_at), "its move" if moved else "its skip")
        return _local(back, compiled)


def subject_of_firing(identifier: str, due_at: datetime) -> str:
    """Returns the firing's name for the audit log."""
    return f"timer {identifier}, firing {due_at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _run_of_skip(tx: Transaction, compiled: Compiled, due: int) -> Run:
    firing = f"the firing of {_in_words(due, compiled)}"
    sent = firings_between(tx, compiled.identifier, due, due)
    run = find_run(tx, sent.get(due))
    if due not in sent:
        raise NotFound(f"nobody has skipped or moved {firing}")
    if not (run and run.is_skipped_by_hand):
        raise Refusal(f"{firing} has already been sent{f', and is run {run.id}' if run else ''}")
    return run


def _send_at(
    tx: Transaction, actor: Actor, action: str, compiled: Compiled, due: int, until: int
) -> tuple[datetime, datetime]:
    name = compiled.identifier
    if until - max(due, tx.second) > FARTHEST.total_seconds():
        raise Refusal(f"a firing can be put off by up to {FARTHEST.days} days; nothing was changed")
    _check_order_of_nights(tx, compiled, due, until)
    tx.change(insert(deferrals), identifier=name, due=due, wake_at=until, deferred_by=str(actor))
    record(tx, actor, action, subject_of_firing(name, instant_at(due)), f"to {_in_words(until, compiled)}")
    return _local(due, compiled), _local(until, compiled)


def _check_order_of_nights(tx: Transaction, compiled: Compiled, due: int, sends: int) -> None:
    plan = stored_plans(tx, [compiled.identifier])[compiled.identifier].plan
    if which := night_passed(tx, compiled.identifier, compiled.waiting_step, plan, due, sends):
        raise Refusal(f"a nightly cycle cannot go {which}, since each runs for the open day; nothing was changed")


def _take(tx: Transaction, revision: Revision, compiled: Compiled, due_at: datetime | None) -> tuple[int, int]:
    """Takes a coming firing out of the timer's hands. Returns when it is due, and when it was to be sent."""
    name, plan = compiled.identifier, _plan_of(tx, revision, compiled)
    tx.topics.add(Topic.TIMERS)
    moved = _moved(tx, name, seconds_of(due_at) if due_at else None)
    if moved and (due_at or plan.next_due is None or moved.wake_at <= plan.next_due):
        tx.change(delete(deferrals).where(deferrals.c.id == moved.id))
        return moved.due, moved.wake_at
    if plan.next_due is None:
        raise Refusal(f'"{name}" has no more firings')
    due = seconds_of(due_at) if due_at else plan.next_due
    if due - tx.second > FARTHEST.total_seconds() and due != plan.next_due:
        raise Refusal(f"that is more than {FARTHEST.days} days ahead; nothing was changed")
    if next(plan.firings_after(due - 1), None) != due:
        raise Refusal(f'"{name}" has no coming firing at {_in_words(due, compiled)}; `orchestrator next` lists them')
    if sent_as := firings_between(tx, name, due, due).get(due):
        raise Refusal(f"the firing of {_in_words(due, compiled)} has already been sent, and is run {sent_as}")
    if due <= tx.second and plan.overdue(tx.second - plan.schedule.delay, 1)[0] > 1:
        raise Refusal(f'several firings of "{name}" are overdue; start the daemon or resume it, or use `replan`')
    advance_plans(tx, {name: plan.with_taken(due)})
    return due, due + plan.schedule.delay


def _plan_of(tx: Transaction, revision: Revision, compiled: Compiled) -> Plan:
    name = compiled.identifier
    if name not in revision.timers and tx.first(select(message_timers).where(message_timers.c.identifier == name)):
        raise Refusal(f'the timer of "{name}" was set by a TimeoutRequest; send another to SET or CANCEL it')
    timer_of(revision, name)
    return stored_plans(tx, [name])[name].plan


def _moved(tx: Transaction, name: str, due: int | None) -> "Row | None":
    """Finds a moved firing that has yet to be sent: the one that is due then, or else the next."""
    waiting = select(deferrals).filter_by(identifier=name).where(deferrals.c.wake_at.is_not(None))
    return tx.first((waiting if due is None else waiting.filter_by(due=due)).order_by(deferrals.c.wake_at).limit(1))


def _local(seconds: int, compiled: Compiled) -> datetime:
    return instant_at(seconds).astimezone(compiled.zone)


def _in_words(seconds: int, compiled: Compiled) -> str:
    return wall_time(instant_at(seconds), compiled.zone)
