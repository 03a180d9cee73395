"""Looks after jobs that are running or in doubt. An errand holds no slot for sending, and any node may run it."""

from collections.abc import Callable, Sequence
from datetime import timedelta

from sqlalchemy import bindparam, func, select, update

from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Errand, State
from orchestrator.revision.revision import Revision
from orchestrator.rules.attempts import resend_runs
from orchestrator.rules.claims import CLAIMED, claim_in
from orchestrator.rules.endings import end_runs
from orchestrator.rules.nodes import is_alive
from orchestrator.rules.outcomes import start_tracking
from orchestrator.store.columns import Instant, Prose
from orchestrator.store.queries import among, distinct_values
from orchestrator.store.records import STANDING
from orchestrator.store.tables import runs
from orchestrator.store.transaction import Row, Transaction

_now = bindparam("now", type_=Instant)
_IS_FREE = (runs.c.errand_at.is_not(None), runs.c.errand_owner.is_(None))
_LANES = distinct_values(runs.c.lane, *_IS_FREE)
_DUE = (
    select(runs.c.id)
    .where(*_IS_FREE, runs.c.lane == bindparam("in_lane"), runs.c.errand_at <= _now)
    .order_by(runs.c.errand_at)
    .limit(bindparam("room"))
)
_TAKE = (
    update(runs)
    .where(runs.c.id.in_(_DUE.correlate(None)))
    .returning(*CLAIMED, runs.c.revision_id, runs.c.state, runs.c.job_id, runs.c.status, runs.c.cancelled_by)
    .returning(runs.c.reason, runs.c.resends, runs.c.deadline_at, runs.c.ended_at)
)
_OWNED = STANDING.where(among(runs.c.id), runs.c.errand_owner.is_not(None))
_PUT_OFF = (
    update(runs)
    .where(runs.c.id == bindparam("run"))
    .values(errand_owner=None, last_reply=func.coalesce(bindparam("new_reply", type_=Prose), runs.c.last_reply))
    .values(log=func.coalesce(bindparam("new_log", type_=Prose), runs.c.log))
)
_RELEASE = (
    update(runs)
    .where(runs.c.errand_at.is_not(None), runs.c.errand_owner == bindparam("node"))
    .values(errand_owner=None)
)


def lanes_with_errands(tx: Transaction) -> list[str]:
    return [row.value for row in tx.rows(_LANES)]


def take_errands(tx: Transaction, node: str, lanes: Sequence[str], room_in: Callable[[str], int]) -> list[Errand]:
    rooms = {lane: room for lane in lanes if (room := room_in(lane)) > 0}
    if not rooms or not is_alive(tx, node):
        return []
    return [
        _errand(tx, row, node, lane)
        for lane, room in rooms.items()
        for row in tx.rows(_TAKE, in_lane=lane, room=room, now=tx.now, errand_owner=node)
    ]


def _errand(tx: Transaction, row: Row, node: str, lane: str) -> Errand:
    is_overdue = row.deadline_at is not None and row.deadline_at <= tx.now
    in_doubt_for = tx.now - (row.ended_at or tx.now)
    about = row.reason or "", row.job_id, row.status, row.cancelled_by, row.resends
    return Errand(claim_in(row, node), lane, State(row.state), *about, is_overdue, in_doubt_for)


def record_errands(tx: Transaction, revision: Revision, results: Sequence[tuple[Errand, Outcome]]) -> None:
    """An outcome in the run's own state with `again_in` puts the errand off; `queued` asks for a resend."""
    owned = {run.id: run for run in tx.rows_among(_OWNED, [errand.claim.run_id for errand, _ in results])}
    put_off, found, resent, ended = [], [], [], []
    for errand, outcome in results:
        run = owned.get(errand.claim.run_id)
        if run is None or (run.errand_owner, run.attempts, run.state) != (
            errand.claim.owner,
            errand.claim.attempt,
            errand.state,
        ):
            continue  # A person, a late answer or a rescue came first.
        if outcome.state == run.state and outcome.again_in is not None:
            put_off.append(_put_off(tx, run, errand, outcome))
        elif outcome.state is State.RUNNING:
            found.append((run, outcome))
        elif outcome.state is State.QUEUED:
            resent.append((run, outcome.reason))
        else:
            ended.append((run, outcome))
    tx.change_each(_PUT_OFF, put_off)
    start_tracking(tx, found)
    resend_runs(tx, revision, resent)
    end_runs(tx, revision, ended)


def _put_off(tx: Transaction, run: Row, errand: Errand, outcome: Outcome) -> dict[str, object]:
    at = tx.now + timedelta(seconds=outcome.again_in or 0)
    if run.state == State.RUNNING and not errand.is_overdue:
        # The last poll falls on the timeout, and a cancellation that came meanwhile goes at once.
        at = tx.now if run.cancelled_by and not errand.cancelled_by else min(at, run.deadline_at)
    cancelled_by = None if outcome.is_final else run.cancelled_by
    reason = outcome.reason or run.reason
    return {
        "run": run.id,
        "errand_at": at,
        "reason": reason,
        "new_reply": outcome.last_reply,
        "new_log": outcome.log,
        "cancelled_by": cancelled_by,
        "is_cancel_refused": run.is_cancel_refused or outcome.is_final,
    }


def release_errands(tx: Transaction, node: str) -> None:
    tx.change(_RELEASE, node=node)
