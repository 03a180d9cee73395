"""Begins the attempts of queued runs, as far as every limit allows."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import accumulate
from operator import itemgetter
from typing import Any

from sqlalchemy import Executable, bindparam, func, select, update

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.compiler.revision import ReadyQueue, Revision, waiting_queue
from orchestrator.model.runs import ActionKind, Claim, State, Step
from orchestrator.runs.completion_events import News, tell_workflows
from orchestrator.runs.key_turns import take_turns
from orchestrator.runs.limits import Limits
from orchestrator.runs.rates import room_in_rate, use_rate
from orchestrator.runs.ready import (
    HEAD,
    IN_ORDER,
    IS_IN_QUEUE,
    IS_IN_TIME,
    KNOWN_AS,
    NEXT,
    NEXT_ATTEMPT,
    READY_QUEUES,
    claim_in,
    next_in,
    prefetch_for_claim,
)
from orchestrator.runs.records import RUNS, with_fields
from orchestrator.runs.run import Run, RunWithFields
from orchestrator.runs.slots import Allowance, Slots, resource_of
from orchestrator.runs.tables import runs
from orchestrator.store.columns import Instant
from orchestrator.store.nodes import is_alive
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Row, Transaction


@dataclass
class Claimed:
    claims: list[Claim] = field(default_factory=list)
    again_in: timedelta | None = None
    """When a rate will next have room for runs that wait."""
    rated: dict[str, tuple[ConcurrencyGroup, list[int]]] = field(default_factory=dict)
    """By name, each group that has a rate, with the ids of its claimed runs."""
    has_more: bool = False
    """Whether another commit should follow at once: workflows have begun, or ready runs were not looked at."""
    is_out_of_workers: bool = False
    short_of_files: str | None = None
    """An endpoint whose runs wait because the node has too few open files for them."""


_FEW = 32
_MOST_WAITING = 1000
_PAGE, _MOST_PAGES = 200, 10
_MOST_BYTES_BEGUN = 250_000
_now = bindparam("now", type_=Instant)
_IS_NAMED = runs.c.identifier.in_(bindparam("names", expanding=True))
_QUEUED_AMONG = select(runs.c.identifier).where(*IS_IN_QUEUE, _IS_NAMED).distinct()
_READY_TO_WAIT = (
    RUNS.add_columns(runs.c.fields, runs.c.key)
    .where(*IS_IN_QUEUE, IS_IN_TIME)
    .order_by(runs.c.priority, runs.c.id)
    .limit(_MOST_WAITING)
)

_BEGIN_ATTEMPT = (
    update(runs)
    .values(attempts=NEXT_ATTEMPT, known_as=KNOWN_AS, started_at=_now, status=None, request=None, reply=None)
    .values(revision_id=func.coalesce(runs.c.pinned_revision, bindparam("live")))
)
_BEGIN_WAITING = _BEGIN_ATTEMPT.where(among(runs.c.id)).values(state=fixed(State.RUNNING), expires_at=None)
_BEGIN_SENDING = _BEGIN_ATTEMPT.where(among(runs.c.id)).values(state=fixed(State.SENDING), reason=None)
_NEXT_OF_OTHERS, _NEXT_OF_NAMED = NEXT.where(~_IS_NAMED), NEXT.where(_IS_NAMED)
_SIZES = select(runs.c.id, func.length(runs.c.fields)).where(among(runs.c.id))
_FIRST_READY = IN_ORDER.limit(bindparam("room")).offset(bindparam("after"))


def ready_to_wait(tx: Transaction, step: Step) -> list[RunWithFields]:
    """Returns the queued runs of a step that only waits for others. Its feature decides when each begins."""
    found = with_fields(tx.rows(_READY_TO_WAIT, in_queue=waiting_queue(step).name, now=tx.now))
    return sorted(found, key=lambda run: run.id)


def begin_waiting(tx: Transaction, chosen: Sequence[Run], **values: object) -> None:
    """Makes such runs `running`. They take no slot, no worker and no permit."""
    tx.change_among(_BEGIN_WAITING, [run.id for run in chosen], now=tx.now, live=tx.revision_id, **values)


def claim_runs(
    tx: Transaction,
    revision: Revision,
    node: str,
    allowance_of: Callable[[ConcurrencyGroup], Allowance],
    outages: Mapping[str, str],
    files: int = sys.maxsize,
) -> Claimed:
    """`outages` are as `Limits` takes them, and `files` is how many calls the node can have open."""
    claimed = Claimed()
    if 0 < tx.enqueued_for.total() <= _FEW:
        # These are probably not part of a backlog, and so find their slots free.
        fed = (revision.ready_queue_named(name) for name in tx.enqueued_for if name)
        prefetch_for_claim(tx, {queue.name: queue.group.concurrency for queue in fed if queue and _is_plain(queue)})
    queues = [queue for row in tx.rows(READY_QUEUES) if (queue := revision.ready_queue_named(row.value))]
    if not queues or not is_alive(tx, node):
        return claimed
    groups = (queue.group for queue in queues if queue.group.kind is not ActionKind.WORKFLOW)
    slots = Slots(tx, node, {group.name: allowance_of(group) for group in groups}, files)
    limits = Limits(tx, outages, {queue.identifier for queue in queues if queue.identifier and queue.limit})

    def room_in(queue: ReadyQueue) -> int:
        shared = limits.on(queue.identifier, queue.step, queue.limit, queue.pool)
        return min([slots.room_in(queue.group), *(limit.room for limit in shared)])

    claimed.short_of_files = next((queue.group.name for queue in queues if slots.lacks_files(queue.group)), None)
    queues, attempts = _in_turn(tx, [queue for queue in queues if room_in(queue) > 0]), _Attempts(tx, node)
    for queue in _likely_served(queues, slots):
        attempts.prefetch(queue, room_in(queue))
    for queue in queues:
        group = queue.group
        if (most := room_in(queue)) <= 0:
            continue
        if group.rate:
            in_rate, moves_in = room_in_rate(tx, group)
            if in_rate <= most:
                most, claimed.again_in = in_rate, min(moves_in, claimed.again_in or moves_in)
        if most > 0 and (queue.limit_per_key or group.kind is ActionKind.WORKFLOW):
            attempts.save()
            first, is_cut_short = _first_in_turn(tx, queue, most)
            most, claimed.has_more = len(first), claimed.has_more or is_cut_short
            if group.kind is ActionKind.WORKFLOW:
                limits.take(queue.identifier, queue.pool, _begin_workflows(tx, first))
                claimed.has_more |= bool(first)
                continue
        taken = attempts.begin(queue, most, slots.allowances[group.name]) if most > 0 else []
        if group.rate and taken:
            use_rate(tx, group, len(taken))
            claimed.rated.setdefault(group.name, (group, []))[1].extend(claim.run_id for claim in taken)
        slots.take(group, len(taken))
        limits.take(queue.identifier, queue.pool, len(taken))
        claimed.claims += taken
    attempts.save()
    claimed.is_out_of_workers = slots.is_out_of_workers
    return claimed


def _begin_workflows(tx: Transaction, first: Sequence[int]) -> int:
    """Returns how many have begun. Long lists make many items, so few large Requests begin in one commit."""
    sizes = {row[0]: row[1] for row in tx.rows_among(_SIZES, first)}
    totals = accumulate((sizes[run_id] for run_id in first), initial=0)
    begun = [run_id for run_id, before in zip(first, totals, strict=False) if before < _MOST_BYTES_BEGUN]
    tx.change_among(_BEGIN_WAITING, begun, now=tx.now, live=tx.revision_id, reason=None)
    tell_workflows(tx, begun, News.BEGUN)
    return len(begun)


def _first_in_turn(tx: Transaction, queue: ReadyQueue, most: int) -> tuple[list[int], bool]:
    """Returns the runs that now head the queue and may begin, and whether it has stopped looking for more."""
    first: list[int] = []
    size = most
    for _ in range(_MOST_PAGES):
        page = [row.id for row in tx.rows(_FIRST_READY, in_queue=queue.name, now=tx.now, room=size, after=len(first))]
        first += take_turns(tx, queue.identifier or "", queue.limit_per_key, page) if queue.limit_per_key else page
        if len(first) >= most or len(page) < size:
            return first[:most], False
        size = max(_PAGE, most)
    return first, True


def _competing(queues: Sequence[ReadyQueue]) -> set[str]:
    """Returns the names of those that share a limit with another."""
    resources = Counter(resource_of(queue.group.name, queue.group.kind) for queue in queues)
    limited = Counter(queue.identifier for queue in queues if queue.limit or queue.limit_per_key)
    return {
        queue.name
        for queue in queues
        if queue.pool or resources[resource_of(queue.group.name, queue.group.kind)] > 1 or limited[queue.identifier] > 1
    }


def _is_plain(queue: ReadyQueue) -> bool:
    """Whether its room alone says how many of its runs begin."""
    return not (queue.group.rate or queue.limit_per_key or queue.group.kind is ActionKind.WORKFLOW)


def _likely_served(queues: Sequence[ReadyQueue], slots: Slots) -> Iterator[ReadyQueue]:
    """Each may have only one run, so a group may serve as many queues as it has free slots."""
    served: Counter[str] = Counter()
    for queue in filter(_is_plain, queues):
        served[queue.group.name] += 1
        if served[queue.group.name] <= slots.room_in(queue.group):
            yield queue


def _in_turn(tx: Transaction, queues: Sequence[ReadyQueue]) -> list[ReadyQueue]:
    """Queues that compete for a limit are served by the urgency and the age of their first runs."""
    for name in (competing := _competing(queues)):
        tx.prefetch(HEAD, in_queue=name, now=tx.now)
    heads = {name: tx.first(HEAD, in_queue=name, now=tx.now) for name in competing}
    return sorted(queues, key=lambda queue: (head.priority, head.id) if (head := heads.get(queue.name)) else (0, 0))


class _Attempts:
    """Reads the runs that begin, and then marks them as `sending` in the round trip of the commit."""

    def __init__(self, tx: Transaction, node: str) -> None:
        self._tx = tx
        self._node = node
        self._prefetched: dict[str, int] = {}
        self._begun: set[int] = set()
        """Until they are saved, a query could find them again."""
        self._unsaved: dict[tuple[timedelta, str | None], list[int]] = {}

    def prefetch(self, queue: ReadyQueue, room: int) -> None:
        self._prefetched[queue.name] = room
        self._tx.prefetch(NEXT, **next_in(self._tx, queue.name, room))

    def begin(self, queue: ReadyQueue, room: int, allowance: Allowance) -> list[Claim]:
        def first(query: Executable, most: int, **more: Any) -> list[Row]:
            values = next_in(self._tx, queue.name, max(most, self._prefetched.get(queue.name, 0)))
            return [row for row in self._tx.rows(query, **values, **more)[:most] if row[0] not in self._begun]

        rows = first(_NEXT_OF_OTHERS, room, names=list(allowance.avoided)) if allowance.avoided else first(NEXT, room)
        self._begun.update(row[0] for row in rows)
        if allowance.avoided and allowance.on_trial and len(rows) < room:
            # The runs of any other name have just been read, and would be found again.
            names = [name for name in _next_on_trial(self._tx, queue, allowance.on_trial) if name in allowance.avoided]
            rows += first(_NEXT_OF_NAMED, 1, names=names)
        if rows:
            self._unsaved.setdefault((queue.group.timeout, queue.group.account), []).extend(row[0] for row in rows)
        return [claim_in(row, self._node) for row in sorted(rows, key=itemgetter(0))]

    def save(self) -> None:
        tx, unsaved, self._unsaved = self._tx, self._unsaved, {}
        for (timeout, account), run_ids in unsaved.items():
            attempt = {"owner": self._node, "timeout_at": tx.now + timeout, "account": account}
            tx.has_changes = True
            tx.change_among(_BEGIN_SENDING, run_ids, now=tx.now, live=tx.revision_id, **attempt)


def _next_on_trial(tx: Transaction, queue: ReadyQueue, candidates: Sequence[Collection[str]]) -> Collection[str]:
    if len(candidates) == 1:
        return candidates[0]
    names = [name for each in candidates for name in each]
    waiting = {row.identifier for row in tx.rows(_QUEUED_AMONG, in_queue=queue.name, names=names)}
    return next((each for each in candidates if not waiting.isdisjoint(each)), ())
