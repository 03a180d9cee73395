"""The queries with which each claim begins: what is ready, and which slots are taken."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Update, bindparam, case, func, or_, select

from orchestrator.model.runs import Claim, State, Step
from orchestrator.runs.conditions import READY
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs
from orchestrator.store.columns import Instant
from orchestrator.store.queries import distinct_values, fixed, in_one_fetch, listed
from orchestrator.store.transaction import Transaction


def claim_columns(attempt: ColumnElement[int], known_as: ColumnElement[str]) -> tuple[ColumnElement[Any], ...]:
    return (
        runs.c.id,
        attempt.label("attempt"),
        func.coalesce(known_as, runs.c.identifier).label("name"),
        runs.c.step,
        runs.c.due_at,
        runs.c.fields,
        runs.c.submission_key,
        runs.c.context,
        (attempt - 1 - runs.c.resends).label("rerun"),
        runs.c.origin,
        runs.c.is_alert,
        runs.c.cause,
    )


NEXT_ATTEMPT = runs.c.attempts + 1
KNOWN_AS = case((runs.c.pinned_revision.is_not(None), runs.c.known_as))
IS_IN_QUEUE = READY, runs.c.ready_queue == bindparam("in_queue")
IS_IN_TIME = or_(runs.c.expires_at.is_(None), runs.c.expires_at > bindparam("now", type_=Instant))
IN_ORDER = select(runs.c.id).where(*IS_IN_QUEUE, IS_IN_TIME).order_by(runs.c.priority, runs.c.id)
READY_QUEUES = distinct_values(runs.c.ready_queue, READY)
HEAD = IN_ORDER.add_columns(runs.c.priority).limit(1)
NEXT = in_one_fetch(
    IN_ORDER.with_only_columns(*claim_columns(NEXT_ATTEMPT, KNOWN_AS), runs.c.pinned_revision, runs.c.key)
    .add_columns(runs.c.parent_id, case((runs.c.parent_id.is_not(None), runs.c.message_id)).label("id_of_a_child"))
    .limit(bindparam("room"))
)
_SENDING = (
    select(runs.c.group, runs.c.action_kind, runs.c.owner, listed(runs.c.id))
    .where(runs.c.state == fixed(State.SENDING))
    .group_by(runs.c.group, runs.c.action_kind, runs.c.owner)
)
_USUAL_ROOMS = (1, 4, 16)


def claim_in(row: Sequence[Any], owner: str) -> Claim:
    """The row has the `claim_columns`, then a revision, and perhaps a key, a parent and a message's id."""
    return Claim(row[0], row[1], owner, row[2], Step(row[3]), *row[4:])


def next_in(tx: Transaction, queue: str, room: int) -> dict[str, Any]:
    """Returns the values for `NEXT`. A small room is rounded up, so that a guess at it is usually right."""
    return {"in_queue": queue, "now": tx.now, "room": next((each for each in _USUAL_ROOMS if each >= room), room)}


def slots_taken(tx: Transaction) -> list[tuple[str, str, str, int]]:
    """Returns how many runs are `sending`, for each group, kind of action and node."""
    return [
        (group, kind, owner, len(set(map(int, run_ids.split())) - tx.done_sending))
        for group, kind, owner, run_ids in tx.rows(_SENDING)
    ]


def prefetch_for_claim(tx: Transaction, rooms: Mapping[str, int]) -> None:
    """`rooms` says how many free slots the claim will probably find for each ready queue."""
    tx.prefetch(READY_QUEUES)
    tx.prefetch(_SENDING)
    for queue, room in rooms.items():
        tx.prefetch(NEXT, **next_in(tx, queue, room))


def move_on(tx: Transaction, statement: Update, moved: Sequence[Run], changes: Sequence[Mapping[str, object]]) -> None:
    """Gives runs a state that is neither `queued` nor `sending`.

    Unless one of them was queued, the claim can go by what it read before, and needs no further round trip.
    """
    tx.done_sending.update(run.id for run in moved if run.state is State.SENDING)
    is_any_queued = any(run.state is State.QUEUED for run in moved)
    tx.change_each(statement, changes, spares=() if is_any_queued else (READY_QUEUES, _SENDING, HEAD, NEXT))
