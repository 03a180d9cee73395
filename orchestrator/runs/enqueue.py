"""The one way into runs, for a message, a timer, a file, a person, a step or a retry."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import Flag, auto
from functools import cache
from itertools import compress
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import insert

from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import from_json
from orchestrator.model.messages import JobRequest, Message
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import ACTIVE_STATES, WAITING_STEPS, Hold, Origin, State
from orchestrator.runs.attempts import next_attempt, note_repairs, requeue, submission_keys
from orchestrator.runs.concurrency_keys import key_of, renew_keys
from orchestrator.runs.endings import end_runs
from orchestrator.runs.firing_policies import apply_overlap, keep_latest, wait_for_turn
from orchestrator.runs.idempotency import KeyLedger, digest_of
from orchestrator.runs.new_run import BULK, URGENT, NewRun
from orchestrator.runs.orphans import adopt_orphans
from orchestrator.runs.overlap import release_firings
from orchestrator.runs.records import fields_of, runs_by_id
from orchestrator.runs.routing import Routed, route
from orchestrator.runs.run import Run
from orchestrator.runs.search_index import index_values
from orchestrator.runs.tables import runs
from orchestrator.runs.trees import NESTING_LIMIT
from orchestrator.store.search_entries import MESSAGE_ID, USER
from orchestrator.store.transaction import Topic, Transaction

DEPTH_LIMIT = 1000

_INSERT = insert(runs)
_STORED_AS_GIVEN = (
    "id",
    "identifier",
    "step",
    "state",
    "origin",
    "user",
    "fields",
    "parent_id",
    "depth",
    "tree",
    "workflow_id",
    "timer",
    "is_alert",
    "cause",
    "pool",
    "concurrency_key",
    "turn",
    "hold",
    "due_at",
    "wake_at",
    "overdue_since",
    "missed",
    "missed_from",
    "retried_by",
    "cancelled_by",
    "message_id",
    "correlation_id",
    "reply_to",
    "result_type",
)
_URGENT_ORIGINS = (Origin.TIMED, Origin.ONLINE)


class Check(Flag):
    """Each applies unless the caller names it in `skip`. The check for a duplicate applies to any run with a key."""

    NONE = 0
    ENABLED = auto()
    """Its orchestration has to exist and be enabled. Without this check, the run waits until it is."""
    SCHEMA = auto()
    """Its fields have to fit the `<request_schema>`."""
    UNDECLARED_FIELDS = auto()
    """The schema also has to allow each of its fields. Fields that we add ourselves are no publisher's mistake."""
    OVERLAP = auto()
    """Its timer's `missed` and `overlap` apply, if it stands for a firing."""
    START_WITHIN = auto()


class Duplicate(NamedTuple):
    """A run with the same key was there before."""

    run_id: int
    has_same_body: bool


def enqueue(
    tx: Transaction, revision: Revision, new: Sequence[NewRun], *, skip: Check = Check.NONE
) -> list[int | Duplicate | Refusal]:
    """Returns for each the id under which it is stored, or else why it is not."""
    ledger = KeyLedger(tx, [run.key for run in new if run.key])
    results: list[NewRun | Duplicate | Refusal] = []
    for run in new:
        digest = digest_of(run.message.body) if run.key and run.message else None
        if run.key and (seen := ledger.find(run.key, digest)) and seen.run_id:
            results.append(Duplicate(seen.run_id, seen.has_same_body))
        elif refusal := _refusal_of(revision, run, skip):
            results.append(refusal)
        else:
            run.id = tx.next_run_id()
            results.append(run)
            if run.key:
                ledger.remember(run.key, digest, run.id)
    _admit(tx, revision, [each for each in results if isinstance(each, NewRun)], skip)
    ledger.save()
    return [each.id if isinstance(each, NewRun) else each for each in results]


def enqueue_or_refuse(tx: Transaction, revision: Revision, run: NewRun, *, skip: Check = Check.NONE) -> int:
    """Enqueues a run for a person, and raises the refusal if there is one."""
    if isinstance(result := enqueue(tx, revision, [run], skip=skip)[0], Refusal):
        raise result
    return run.id


def enqueue_or_fail(tx: Transaction, revision: Revision, new: Sequence[NewRun], *, skip: Check = Check.NONE) -> None:
    """Enqueues runs for a caller that has nobody to tell. One that is refused is stored as `failed`."""
    refusals = [(run, refusal) for run in new if (refusal := _refusal_of(revision, run, skip))]
    for run in new:
        run.id = tx.next_run_id()
    _admit(tx, revision, new, skip)
    end_unstarted(
        tx, revision, {run.id: Outcome(State.FAILED, f"not started: {why}", is_final=True) for run, why in refusals}
    )


def record_unstarted(tx: Transaction, revision: Revision, ended: Sequence[NewRun]) -> None:
    """Stores runs that are never queued, such as those that count missed firings. No check concerns them."""
    for run in ended:
        assert run.state not in ACTIVE_STATES
        run.id = run.id or tx.next_run_id()
    _insert(tx, revision, ended, Check.NONE)


def retry_runs(
    tx: Transaction, revision: Revision, chosen: Sequence[Run], by: str, priority: int | None = None
) -> None:
    """Queues ended runs again for a person. The schema and their timers' `overlap` apply as they do to new runs."""
    for run_id, why in schema_refusals(tx, revision, chosen).items():
        raise Refusal(f"run {run_id} cannot be retried: {why}")
    changes = []
    for run in chosen:
        deadline = revision.deadlines.get(run.identifier)
        afresh = {"retried_by": by, "overdue_at": deadline and tx.now + deadline, "overdue_since": None}
        run = run.but(has_permit=None, priority=run.priority if priority is None else priority)
        changes.append(next_attempt(tx, revision, run, run.state) | afresh | {"priority": run.priority})
    note_repairs(tx, chosen)
    requeue(tx, chosen, changes)
    renew_keys(tx, revision, chosen)
    # A run that only waits is admitted by its feature, and a later one may be waiting for that very run.
    wait_for_turn(tx, revision, [run for run in chosen if run.timer and run.step not in WAITING_STEPS])
    release_firings(tx, {run.timer for run in chosen if run.timer})


def schema_refusals(tx: Transaction, revision: Revision, chosen: Sequence[Run]) -> dict[int, str]:
    """Returns the reason for each run whose fields were refused, and still are."""
    refusals, unstarted = {}, [run for run in chosen if run.state is State.FAILED and not run.attempts]
    fields = fields_of(tx, [run.id for run in unstarted])
    for run in unstarted:
        try:
            _check_schema(revision, run.identifier, fields[run.id], None, Check.UNDECLARED_FIELDS)
            key_of(revision, run.identifier, run.step, fields[run.id])
        except Refusal as refusal:
            refusals[run.id] = str(refusal)
    return refusals


def _refusal_of(revision: Revision, run: NewRun, skip: Check) -> Refusal | None:
    try:
        if Check.ENABLED not in skip:
            revision.find_enabled(run.identifier).check_has_work()
        if Check.SCHEMA not in skip:
            _check_schema(revision, run.identifier, run.fields, run.message, skip)
        if run.identifier in revision.keyed and not run.concurrency_key:
            run.concurrency_key = key_of(revision, run.identifier, run.step, run.fields)
    except Refusal as refusal:
        return refusal
    if run.depth > DEPTH_LIMIT:
        return Refusal(f"runs have started one another {DEPTH_LIMIT:,} deep; this looks like an endless loop")
    if run.tree and run.tree.count("/") > NESTING_LIMIT:
        return Refusal(f"runs with a <then> wait for one another {NESTING_LIMIT} deep; this looks like an endless loop")
    return None


def _check_schema(revision: Revision, identifier: str, fields_json: str, message: Message | None, skip: Check) -> None:
    compiled = revision.orchestrations.get(identifier)
    if compiled and (schema := compiled.request_schema):
        fields = from_json(fields_json)
        checked = schema.declared_among(fields) if Check.UNDECLARED_FIELDS in skip else fields
        schema.validate(JobRequest(identifier, checked), message)


def _admit(tx: Transaction, revision: Revision, new: Sequence[NewRun], skip: Check) -> None:
    for run in new:
        if run.concurrency_key and not run.turn:
            run.turn = run.id
        if run.is_root:
            run.tree = f"{run.id}/"
    new = adopt_orphans(tx, new)
    firings = [] if Check.OVERLAP in skip else [run for run in new if run.timer and not run.parent_id]
    for run in firings:
        run.hold = run.hold or (None if run.is_patient else Hold.OVERLAP)
    _insert(tx, revision, new, skip)
    cancelled = {run.id: _cancellation(run.cancelled_by) for run in new if run.cancelled_by}
    end_unstarted(tx, revision, cancelled)
    if firings:
        keep_latest(tx, revision, {run.identifier for run in firings if run.origin is Origin.TIMED})
        due_now = runs_by_id(tx, [run.id for run in firings if not (run.wake_at or run.is_patient)])
        apply_overlap(tx, revision, [run for run in due_now if run.state is State.QUEUED])
        wait_for_turn(tx, revision, runs_by_id(tx, [run.id for run in firings if run.is_patient]))


def _cancellation(by: str) -> Outcome:
    return Outcome(State.CANCELLED, f"not started, because a run before it was cancelled by {by}; retry it to go on")


def end_unstarted(tx: Transaction, revision: Revision, outcomes: Mapping[int, Outcome]) -> None:
    """Ends runs that have just been enqueued."""
    # They go without their timers, since the ending that started them may start more before a firing can go.
    queued = [run.but(timer=None) for run in runs_by_id(tx, outcomes) if run.state is State.QUEUED]
    end_runs(tx, revision, [(run, outcomes[run.id]) for run in queued])


def _insert(tx: Transaction, revision: Revision, new: Sequence[NewRun], skip: Check) -> None:
    if not new:
        return
    count, priorities = len(new), list(map(_priority, new))
    place = cache(lambda *routed: route(tx, revision, Routed(*routed)))
    places = [
        place(run.identifier, run.step, run.pool, bool(run.has_permit), bool(run.is_alert) and priority == URGENT)
        for run, priority in zip(new, priorities, strict=True)
    ]
    queued = [run.state is State.QUEUED for run in new]
    columns: dict[str, Sequence[Any]] = {
        **dict(zip(_STORED_AS_GIVEN, zip(*map(attrgetter(*_STORED_AS_GIVEN), new), strict=True), strict=True)),
        **{name: [each[name] for each in places] for name in places[0]},
        "context": [run.context or None for run in new],
        "priority": priorities,
        "created_at": [tx.now] * count,
        "ended_at": [None if is_queued else tx.now for is_queued in queued],
        "expires_at": [_expiry(tx, revision, run, skip) if queued[at] else None for at, run in enumerate(new)],
        "overdue_at": [
            _overdue_at(tx, revision, run) if queued[at] or run.missed else None for at, run in enumerate(new)
        ],
        "reason": [places[at]["reason"] if queued[at] else run.reason for at, run in enumerate(new)],
        "attempts": [0] * count,
        "resends": [0] * count,
        "submission_key": list(submission_keys(count)),
        # A flow may yield the same id for years, so a child's key is not pruned with its run.
        "key": [None if run.parent_id else run.key for run in new],
    }
    if any(run.step in WAITING_STEPS for run in compress(new, queued)):
        tx.topics.add(Topic.PROGRESS)
    tx.enqueued_for.update(columns["ready_queue"])
    tx.change_columns(_INSERT, columns)
    index_values(tx, ((run.id, from_json(run.fields) | {MESSAGE_ID: run.message_id, USER: run.user}) for run in new))


def _priority(run: NewRun) -> int:
    if run.priority is not None:
        return run.priority
    return URGENT if run.origin in _URGENT_ORIGINS or run.is_alert else BULK


def _overdue_at(tx: Transaction, revision: Revision, run: NewRun) -> datetime | None:
    """A deadline counts from when a firing was due, also for its children, and for any other run from now."""
    if run.identifier not in revision.deadlines or run.overdue_since:
        return None
    # What a person starts, such as a backfill, is due in the past on purpose. Its children have the same user.
    is_of_a_firing = run.timer and run.origin is not Origin.ONLINE and not (run.retried_by or run.user)
    return (
        run.overdue_at
        or (run.missed_from or run.due_at if is_of_a_firing else tx.now) + revision.deadlines[run.identifier]
    )


def _expiry(tx: Transaction, revision: Revision, run: NewRun, skip: Check) -> datetime | None:
    """`start_within` counts from when a firing was to be sent, and for any other run from now."""
    compiled = revision.orchestrations.get(run.identifier)
    within = compiled.settings.start_within if compiled else None
    if not (compiled and within) or Check.START_WITHIN in skip or run.is_continuation:
        return run.expires_at
    since = tx.now
    if run.origin is Origin.TIMED and not run.retried_by:
        since = run.due_at + compiled.timer.delay if compiled.timer and run.timer else run.due_at
    return min(since + within, run.expires_at or since + within)
