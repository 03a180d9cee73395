"""Takes queued runs for sending, as far as their lanes have room. Limits are counted here, in the store."""

from collections import Counter
from collections.abc import Callable

from sqlalchemy import bindparam, func, or_, select, update

from orchestrator.actions.action import Lane
from orchestrator.actions.flows.action import LANE_PREFIX, WORKER_LIMIT
from orchestrator.model.runs import Claim, State, Step
from orchestrator.revision.revision import Revision
from orchestrator.rules.nodes import is_alive
from orchestrator.store.columns import Instant
from orchestrator.store.queries import distinct_values, fixed
from orchestrator.store.tables import runs
from orchestrator.store.transaction import Transaction

_IS_READY = (runs.c.state == fixed(State.QUEUED), runs.c.hold.is_(None))
_READY_LANES = distinct_values(runs.c.lane, *_IS_READY)
_SENDING = (
    select(runs.c.lane, runs.c.owner, func.count().label("number"))
    .where(runs.c.state == fixed(State.SENDING))
    .group_by(runs.c.lane, runs.c.owner)
)
_now = bindparam("now", type_=Instant)
_NEXT_IN_LANE = (
    select(runs.c.id)
    .where(*_IS_READY, runs.c.lane == bindparam("in_lane"), or_(runs.c.expires_at.is_(None), runs.c.expires_at > _now))
    .order_by(runs.c.priority, runs.c.id)
    .limit(bindparam("room"))
)
_CLAIM = (
    update(runs)
    .where(runs.c.id.in_(_NEXT_IN_LANE.correlate(None)))
    .values(state=fixed(State.SENDING), attempts=runs.c.attempts + 1, started_at=_now)
    .values(reason=None, status=None, request=None, reply=None)
    .returning(runs.c.id, runs.c.attempts, runs.c.identifier, runs.c.step, runs.c.due_at)
    .returning(runs.c.fields, runs.c.submission_key)
)


def claim_runs(tx: Transaction, revision: Revision, node: str, limit_of: Callable[[Lane], int]) -> list[Claim]:
    lanes = [revision.lanes[row.value] for row in tx.rows(_READY_LANES) if row.value in revision.lanes]
    if not lanes or not is_alive(tx, node):
        return []
    sending: Counter[str] = Counter()
    free_workers = WORKER_LIMIT
    for row in tx.rows(_SENDING):
        sending[row.lane] += row.number
        free_workers -= row.number if row.owner == node and row.lane.startswith(LANE_PREFIX) else 0
    claims: list[Claim] = []
    for lane in lanes:
        is_flow = lane.name.startswith(LANE_PREFIX)
        room = limit_of(lane) - sending[lane.name]
        room = min(room, free_workers) if is_flow else room
        if room > 0:
            taken = _claim(tx, lane, room, node)
            free_workers -= len(taken) if is_flow else 0
            claims += taken
    return claims


def _claim(tx: Transaction, lane: Lane, room: int, node: str) -> list[Claim]:
    rows = tx.rows(
        _CLAIM,
        in_lane=lane.name,
        room=room,
        now=tx.now,
        owner=node,
        revision_id=tx.revision_id,
        deadline_at=tx.now + lane.timeout,
    )
    return [
        Claim(run_id, attempt, node, identifier, Step(step), due_at, fields, key)
        for run_id, attempt, identifier, step, due_at, fields, key in sorted(rows, key=lambda row: row[0])
    ]
