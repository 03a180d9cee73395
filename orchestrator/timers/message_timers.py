"""Timers that a TimeoutRequest sets. They are apart from an orchestration's scheduler: neither disturbs the other."""

from datetime import datetime

from sqlalchemy import bindparam, delete, insert, select, update

from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.messaging.formats import firing_message
from orchestrator.messaging.posting import outgoing, post
from orchestrator.model.fields import from_json, to_json
from orchestrator.model.messages import Firing, JobRequest, Message, TimerControl
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Origin
from orchestrator.model.xml_text import xml_of
from orchestrator.runs.enqueue import Check, enqueue_or_fail
from orchestrator.runs.idempotency import INSERT_KEY, KeyLedger, digest_of, find_keys, message_key
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.pauses import why_paused
from orchestrator.schedule.local_time import instant_at, instant_of, seconds_of
from orchestrator.store.transaction import Row, Topic, Transaction
from orchestrator.timers.firings import GRACE
from orchestrator.timers.missed import Gap, count_missed
from orchestrator.timers.tables import message_timers

CATCH_UP_LIMIT = 10_000
"""The most missed firings of one timer that are made up for."""

# A start that has only just passed was meant as "now".
_JUST_NOW = 5

_ONE = message_timers.c.identifier == bindparam("name")
_FIND = select(message_timers).where(_ONE)
_REMOVE = delete(message_timers).where(_ONE)
_DUE = (
    select(message_timers)
    .where(message_timers.c.wake_at <= bindparam("now"))
    .order_by(message_timers.c.wake_at)
    .limit(100)
)


def control_timer(
    tx: Transaction, revision: Revision, message: Message, control: TimerControl, *, is_replay: bool = False
) -> str:
    """Returns what became of it, or raises a Refusal before anything is changed."""
    name = revision.current_name(control.identifier)
    key, digest = message_key(message, name, "control"), digest_of(message.body)
    ledger = KeyLedger(tx, [key] if message.message_id else [])
    if (seen := ledger.find(key, digest)) and seen.has_same_body:
        return f"a repeat for the timer of {name}"
    if seen and not is_replay:
        raise Refusal("an earlier TimeoutRequest has this message_id with another body; replay it to apply it too")
    stored = tx.first(_FIND, name=name)
    if control.is_cancel:
        if not stored:
            revision.find(name)
        _remove(tx, revision, stored)
        tx.note("timer.cancelled", identifier=name, user=message.user, was_set=bool(stored))
    else:
        _set(tx, revision, revision.find_enabled(name), stored, message, control)
    if message.message_id and not seen:
        ledger.remember(key, digest)
        ledger.save()
    return f"the {'cancellation' if control.is_cancel else 'setting'} of the timer of {name}"


def _set(
    tx: Transaction,
    revision: Revision,
    compiled: Compiled,
    stored: "Row | None",
    message: Message,
    control: TimerControl,
) -> None:
    name = compiled.identifier
    if stored and not stored.allow_overwrite:
        raise Refusal(f"the timer of {name} was set with AllowOverwrite FALSE; CANCEL it first")
    if compiled.request_schema and control.fields:
        compiled.request_schema.validate(JobRequest(name, control.fields))
    today = tx.now.astimezone(compiled.zone)
    is_now = control.start_time is None and control.start_date in (None, today.date())
    at = today.time() if control.start_time is None else control.start_time
    start = tx.second if is_now else seconds_of(instant_of(control.start_date or today.date(), at, compiled.zone))
    _remove(tx, revision, stored)
    tx.change(
        insert(message_timers),
        identifier=name,
        wake_at=start,
        interval=control.interval,
        remaining=None if control.count == -1 else control.count,
        ignore_missed=control.ignore_missed,
        allow_overwrite=control.allow_overwrite,
        is_absolute=not is_now,
        fields=to_json(control.fields).decode(),
        user=message.user,
    )
    tx.note(
        "timer.set", identifier=name, next=instant_at(start).astimezone(compiled.zone).isoformat(), user=message.user
    )
    # At once, or the next SET in the same portion could replace a firing that is already due.
    _fire(tx, revision, tx.rows(_FIND, name=name)[0], tx.second - _JUST_NOW)
    tx.topics.add(Topic.TIMERS)


def _remove(tx: Transaction, revision: Revision, timer: "Row | None") -> None:
    """The message may have been sent before an overdue firing or after it, so that one is left to a person."""
    if timer:
        _count_dropped(tx, revision, timer, _due(tx, timer), "its timer was replaced or cancelled before it was sent")
        tx.change(_REMOVE, name=timer.identifier)


def _due(tx: Transaction, timer: Row) -> range:
    return range(timer.wake_at, tx.second + 1, timer.interval or 1)[: timer.remaining]


def _count_dropped(tx: Transaction, revision: Revision, timer: Row, dropped: range, cause: str) -> None:
    if dropped:
        first, last, before = map(instant_at, (dropped[0], dropped[-1], dropped[0] - timer.interval))
        gap = Gap(timer.identifier, first, last, len(dropped), cause, before.__eq__, timer.fields)
        count_missed(tx, revision, [gap])


def fire_message_timers(tx: Transaction, revision: Revision, running_since: int) -> None:
    """A firing is missed if it was due before this AutoTrigger began, or is over a minute late."""
    for row in tx.rows(_DUE, now=tx.second):
        _fire(tx, revision, row, max(running_since - 1, tx.second - int(GRACE.total_seconds())))


def _fire(tx: Transaction, revision: Revision, timer: Row, missed_before: int) -> None:
    name = timer.identifier
    due = _due(tx, timer)
    if not due:
        return
    compiled = revision.orchestrations.get(name)
    cause = "no AutoTrigger was running, or it was set to start in the past"
    if not compiled or not compiled.settings.enabled:
        kept, cause = due[:0], "its orchestration is disabled or removed"
    elif timer.ignore_missed and (paused := why_paused(tx, revision, name)):
        # Each firing would pile up behind the pause; the last of all may wait.
        kept, cause = due[-1:] if timer.remaining == len(due) else due[:0], paused
    else:
        kept = (
            range(due[-1], missed_before - 1, -due.step)[: len(due)][::-1]
            if timer.ignore_missed
            else due[-CATCH_UP_LIMIT:]
        )
    _count_dropped(tx, revision, timer, due[: len(due) - len(kept)], cause)
    if compiled and kept:
        _start(tx, revision, compiled, timer, [instant_at(each) for each in kept])
    if timer.remaining == len(due):
        tx.change(_REMOVE, name=name)
    else:
        left = timer.remaining and timer.remaining - len(due)
        tx.change(update(message_timers).where(_ONE), name=name, wake_at=due[-1] + timer.interval, remaining=left)


def _start(tx: Transaction, revision: Revision, compiled: Compiled, timer: Row, instants: list[datetime]) -> None:
    """Starts what a Request starts if the timer has fields, and otherwise what the scheduler's firing starts."""
    name, fields = compiled.identifier, from_json(timer.fields)
    if timer.is_absolute:
        # The same timer, set again, does not fire again for the same instants.
        mark = digest_of(timer.fields.encode()).hex()
        keys = {f"{name} set {seconds_of(due)} {mark}": due for due in instants}
        seen = find_keys(tx, keys)
        instants = [due for key, due in keys.items() if key not in seen]
        tx.change_each(INSERT_KEY, [{"key": key} for key in keys.keys() - seen.keys()])
    if compiled.timer and compiled.timer.is_external and not (fields and compiled.settings.has_work):
        queue = compiled.timer.queue
        post(
            tx, [outgoing(firing_message(Firing(name, due), queue, compiled.zone, xml_of(fields))) for due in instants]
        )
        return
    step = compiled.step_of_request if fields else compiled.step_of_firing
    new = [NewRun(name, step, Origin.TIMED, due, timer.fields, user=timer.user) for due in instants]
    enqueue_or_fail(tx, revision, new, skip=Check.NONE if fields else Check.SCHEMA)
