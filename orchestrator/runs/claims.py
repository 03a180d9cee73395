"""Takes queued runs for sending, as far as every limit allows. Limits are counted here, in the store."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Update, bindparam, case, func, or_, select, update

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.actions.local import WORKER_LIMIT
from orchestrator.batches.switches import throttles
from orchestrator.compiler.revision import Line, Revision
from orchestrator.model.runs import WORKER_GROUPS, Claim, State, Step
from orchestrator.runs.overlap import is_in_doubt_and_recent
from orchestrator.runs.rates import room_in_rate, use_rate
from orchestrator.store.columns import Instant
from orchestrator.store.nodes import is_alive
from orchestrator.store.queries import among, distinct_values, fixed
from orchestrator.store.tables import READY, UNFINISHED, runs
from orchestrator.store.transaction import Row, Transaction


@dataclass(frozen=True)
class Allowance:
    """What a node's own experience of a group permits just now."""

    limit: int
    avoided: Collection[str] = ()
    """Orchestrations whose runs the server keeps refusing."""
    on_trial: Sequence[Collection[str]] = ()
    """Groups of them. The first that has a run waiting may send one, if the others leave room."""


@dataclass
class Claimed:
    claims: list[Claim] = field(default_factory=list)
    again_in: timedelta | None = None
    """When a rate will next have room for runs that wait."""
    short_of_files: str | None = None
    """An endpoint whose runs wait because the node has too few open files for them."""


_WORKERS = "worker processes"
_now = bindparam("now", type_=Instant)
_READY_LINES = distinct_values(runs.c.line, READY)
_SENDING = (
    select(runs.c.group, runs.c.owner, func.count().label("number"))
    .where(runs.c.state == fixed(State.SENDING))
    .group_by(runs.c.group, runs.c.owner)
)
_TAKES_A_SLOT = UNFINISHED, or_(runs.c.state != fixed(State.UNKNOWN), is_in_doubt_and_recent(runs))
_UNFINISHED = (
    select(runs.c.identifier, func.count().label("number"))
    .where(among(runs.c.identifier), *_TAKES_A_SLOT)
    .group_by(runs.c.identifier)
)
IN_POOL = select(runs.c.tree).where(runs.c.pool == bindparam("pool"), *_TAKES_A_SLOT)
_IN_ORDER = (
    select(runs.c.id)
    .where(READY, runs.c.line == bindparam("in_line"), or_(runs.c.expires_at.is_(None), runs.c.expires_at > _now))
    .order_by(runs.c.priority, runs.c.id)
)
_WAITING_OF = (
    select(runs.c.identifier)
    .where(READY, runs.c.line == bindparam("in_line"), runs.c.identifier.in_(bindparam("names", expanding=True)))
    .distinct()
)
_HEAD = _IN_ORDER.add_columns(runs.c.priority).limit(1)
CLAIMED = (
    runs.c.id,
    runs.c.attempts,
    func.coalesce(runs.c.known_as, runs.c.identifier),
    runs.c.step,
    runs.c.due_at,
    runs.c.fields,
    runs.c.submission_key,
    runs.c.context,
    (runs.c.attempts - 1 - runs.c.resends).label("rerun"),
    runs.c.origin,
)


_ID_OF_A_CHILD = case((runs.c.parent_id.is_not(None), runs.c.message_id))


def _claiming(*conditions: ColumnElement[bool]) -> Update:
    chosen = _IN_ORDER.where(*conditions).limit(bindparam("room")).correlate(None)
    return (
        update(runs)
        .where(runs.c.id.in_(chosen))
        .values(state=fixed(State.SENDING), attempts=runs.c.attempts + 1, started_at=_now)
        .values(revision_id=func.coalesce(runs.c.pinned_revision, bindparam("live")))
        .values(known_as=case((runs.c.pinned_revision.is_not(None), runs.c.known_as)))
        .values(reason=None, status=None, request=None, reply=None)
        .returning(*CLAIMED, runs.c.pinned_revision, runs.c.key, runs.c.parent_id, _ID_OF_A_CHILD)
    )


_CLAIM = _claiming()
_CLAIM_OTHERS = _claiming(runs.c.identifier.not_in(bindparam("names", expanding=True)))
_CLAIM_OF = _claiming(runs.c.identifier.in_(bindparam("names", expanding=True)))


def claim_in(row: Row, owner: str, further: int = 1) -> Claim:
    """From the columns `CLAIMED`, and then a revision and perhaps a key, a parent and a message's id."""
    return Claim(row[0], row[1], owner, row[2], Step(row[3]), *row[4 : len(CLAIMED) + further])


def share_of_files(free: int, own: int) -> int:
    """An endpoint never has more calls under way than it leaves files free, so one that hangs starves no other."""
    return (free - own + 1) // 2


def claim_runs(
    tx: Transaction,
    revision: Revision,
    node: str,
    allowance_of: Callable[[ConcurrencyGroup], Allowance],
    files: int = sys.maxsize,
) -> Claimed:
    """`files` is how many calls the node can have open."""
    claimed = Claimed()
    lines = [line for row in tx.rows(_READY_LINES) if (line := revision.line_named(row.value))]
    if not lines or not is_alive(tx, node):
        return claimed
    room = _Room(tx, node, lines, allowance_of, files)
    claimed.short_of_files = next((line.group.name for line in lines if room.lacks_files(line)), None)
    lines = [line for line in lines if room.for_line(line) > 0]
    kinds = Counter(_kind(line.group.name) for line in lines)
    # Lines that share a limit are served by the urgency and age of their first runs.
    lines.sort(key=lambda line: _head(tx, line) if kinds[_kind(line.group.name)] > 1 or line.pool else (0, 0))
    for line in lines:
        if (most := room.for_line(line)) <= 0:
            continue
        if line.group.rate:
            in_rate, moves_in = room_in_rate(tx, line.group)
            if in_rate <= most:
                most, claimed.again_in = in_rate, min(moves_in, claimed.again_in or moves_in)
        taken = _claim(tx, line, most, node, room.allowances[line.group.name]) if most > 0 else []
        use_rate(tx, line.group, len(taken))
        room.use(line, len(taken))
        claimed.claims += taken
    return claimed


def unfinished_runs(tx: Transaction, identifiers: Collection[str]) -> Counter[str]:
    return Counter({row.identifier: row.number for row in tx.rows_among(_UNFINISHED, identifiers, now=tx.now)})


def room_in_pools(tx: Transaction, pools: Collection[str]) -> dict[str, int]:
    """For those that have a throttle."""
    limits = throttles(tx)
    return {pool: limits[pool] - len(tx.rows(IN_POOL, pool=pool, now=tx.now)) for pool in pools if pool in limits}


def _kind(group: str) -> str:
    return _WORKERS if group.startswith(WORKER_GROUPS) else group


def _head(tx: Transaction, line: Line) -> tuple[int, int]:
    row = tx.first(_HEAD, in_line=line.name, now=tx.now)
    return (row.priority, row.id) if row else (0, 0)


class _Room:
    def __init__(
        self,
        tx: Transaction,
        node: str,
        lines: list[Line],
        allowance_of: Callable[[ConcurrencyGroup], Allowance],
        files: int,
    ) -> None:
        self.allowances = {line.group.name: allowance_of(line.group) for line in lines}
        self._sending: Counter[str] = Counter()
        self._own: Counter[str] = Counter()
        for group, owner, number in tx.rows(_SENDING):
            self._sending[group] += number
            self._own[_kind(group)] += number if owner == node else 0
        self._free_files = files - self._own.total() + self._own[_WORKERS]
        self._unfinished = unfinished_runs(tx, {line.identifier for line in lines if line.identifier})
        pools = {line.pool for line in lines if line.pool}
        self._left_in_pool = room_in_pools(tx, pools) if pools else {}

    def for_line(self, line: Line) -> int:
        room = self.allowances[line.group.name].limit - self._sending[line.group.name]
        if line.limit:
            room = min(room, line.limit - self._unfinished[line.identifier or ""])
        if line.pool in self._left_in_pool:
            room = min(room, self._left_in_pool[line.pool])
        return min(room, self._on_this_node(line.group.name))

    def lacks_files(self, line: Line) -> bool:
        name = line.group.name
        return (
            _kind(name) != _WORKERS
            and self._on_this_node(name) <= 0 < self.allowances[name].limit - self._sending[name]
        )

    def _on_this_node(self, group: str) -> int:
        own = self._own[kind := _kind(group)]
        return WORKER_LIMIT - own if kind == _WORKERS else share_of_files(self._free_files, own)

    def use(self, line: Line, count: int) -> None:
        self._sending[line.group.name] += count
        self._unfinished[line.identifier or ""] += count
        if line.pool in self._left_in_pool:
            self._left_in_pool[line.pool] -= count
        self._own[kind := _kind(line.group.name)] += count
        self._free_files -= 0 if kind == _WORKERS else count


def _claim(tx: Transaction, line: Line, room: int, node: str, allowance: Allowance) -> list[Claim]:
    def take(statement: Update, most: int, **more: Any) -> list[Row]:
        values = {
            "in_line": line.name,
            "now": tx.now,
            "live": tx.revision_id,
            "timeout_at": tx.now + line.group.timeout,
            "account": line.group.account,
        }
        return list(tx.rows(statement, room=most, owner=node, **values, **more))

    if not allowance.avoided:
        rows = take(_CLAIM, room)
    else:
        rows = take(_CLAIM_OTHERS, room, names=list(allowance.avoided))
        if allowance.on_trial and len(rows) < room:
            rows += take(_CLAIM_OF, 1, names=list(_next_on_trial(tx, line, allowance.on_trial)))
    return [claim_in(row, node, 4) for row in sorted(rows, key=lambda row: row[0])]


def _next_on_trial(tx: Transaction, line: Line, groups: Sequence[Collection[str]]) -> Collection[str]:
    if len(groups) == 1:
        return groups[0]
    names = [name for group in groups for name in group]
    waiting = {row.identifier for row in tx.rows(_WAITING_OF, in_line=line.name, names=names)}
    return next((group for group in groups if not waiting.isdisjoint(group)), ())
