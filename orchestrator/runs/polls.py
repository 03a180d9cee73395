"""Polls and lookups, for jobs that are running or in doubt. They take no slot, and any node may make them."""

from collections.abc import Callable, Sequence
from datetime import timedelta

from sqlalchemy import bindparam, func, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Poll, State
from orchestrator.runs.attempts import resend_runs
from orchestrator.runs.endings import end_runs
from orchestrator.runs.outcomes import start_tracking
from orchestrator.runs.ready import claim_columns, claim_in
from orchestrator.runs.records import RUNS, as_runs
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs
from orchestrator.store.columns import Instant, Prose
from orchestrator.store.nodes import is_alive
from orchestrator.store.queries import among, distinct_values, in_one_fetch
from orchestrator.store.transaction import Row, Transaction

_now = bindparam("now", type_=Instant)
_IS_FREE = (runs.c.poll_at.is_not(None), runs.c.poll_owner.is_(None))
_GROUPS = distinct_values(runs.c.group, *_IS_FREE)
_OF_ITS_CLAIM = *claim_columns(runs.c.attempts, runs.c.known_as), runs.c.revision_id
_DUE = in_one_fetch(
    select(*_OF_ITS_CLAIM, runs.c.state, runs.c.job_id)
    .add_columns(runs.c.status, runs.c.cancelled_by, runs.c.reason, runs.c.resends, runs.c.timeout_at, runs.c.ended_at)
    .where(*_IS_FREE, runs.c.group == bindparam("in_group"), runs.c.poll_at <= _now)
    .order_by(runs.c.poll_at)
    .limit(bindparam("room"))
)
_TAKE = update(runs).where(among(runs.c.id))
_OWNED = in_one_fetch(RUNS.where(among(runs.c.id), runs.c.poll_owner.is_not(None)))
_PUT_OFF = (
    update(runs)
    .where(runs.c.id == bindparam("run"))
    .values(poll_owner=None, last_reply=func.coalesce(bindparam("new_reply", type_=Prose), runs.c.last_reply))
    .values(log=func.coalesce(bindparam("new_log", type_=Prose), runs.c.log))
)
_RELEASE = (
    update(runs).where(runs.c.poll_at.is_not(None), runs.c.poll_owner == bindparam("node")).values(poll_owner=None)
)


def groups_with_polls(tx: Transaction) -> list[str]:
    return [row.value for row in tx.rows(_GROUPS)]


def take_polls(tx: Transaction, node: str, groups: Sequence[str], room_in: Callable[[str], int]) -> list[Poll]:
    rooms = {group: room for group in groups if (room := room_in(group)) > 0}
    if not rooms or not is_alive(tx, node):
        return []
    for group, room in rooms.items():
        tx.prefetch(_DUE, in_group=group, room=room, now=tx.now)
    polls = [
        _poll(tx, row, node, group)
        for group, room in rooms.items()
        for row in tx.rows(_DUE, in_group=group, room=room, now=tx.now)
    ]
    tx.change_among(_TAKE, [poll.claim.run_id for poll in polls], poll_owner=node)
    return polls


def _poll(tx: Transaction, row: Row, node: str, group: str) -> Poll:
    is_overdue = row.timeout_at is not None and row.timeout_at <= tx.now
    in_doubt_for = tx.now - (row.ended_at or tx.now)
    about = row.reason or "", row.job_id, row.status, row.cancelled_by, row.resends
    return Poll(claim_in(row[: len(_OF_ITS_CLAIM)], node), group, State(row.state), *about, is_overdue, in_doubt_for)


def record_polls(tx: Transaction, revision: Revision, results: Sequence[tuple[Poll, Outcome]]) -> None:
    """An outcome in the run's own state with `again_in` puts the poll off; `queued` asks for a resend."""
    owned = {run.id: run for run in as_runs(tx.rows_among(_OWNED, [poll.claim.run_id for poll, _ in results]))}
    put_off, found, resent, ended = [], [], [], []
    for poll, outcome in results:
        run = owned.get(poll.claim.run_id)
        if run is None or (run.poll_owner, run.attempts, run.state) != (
            poll.claim.owner,
            poll.claim.attempt,
            poll.state,
        ):
            continue  # A person, a late answer or a rescue came first.
        if outcome.state == run.state and outcome.again_in is not None:
            put_off.append(_put_off(tx, run, poll, outcome))
        elif outcome.state is State.RUNNING:
            found.append((run, outcome))
        elif outcome.state is State.QUEUED:
            if run.cancelled_by:  # The cancellation came while the lookup was on its way.
                put_off.append(_put_off(tx, run, poll, outcome.but(again_in=0, reason="")))
            else:
                resent.append((run, outcome.reason))
        else:
            ended.append((run, outcome))
    tx.change_each(_PUT_OFF, put_off)
    start_tracking(tx, found)
    resend_runs(tx, revision, resent)
    end_runs(tx, revision, ended)


def _put_off(tx: Transaction, run: Run, poll: Poll, outcome: Outcome) -> dict[str, object]:
    at = tx.now + timedelta(seconds=outcome.again_in or 0)
    if run.state == State.RUNNING and not poll.is_overdue:
        # The last poll falls on the timeout, and a cancellation that came meanwhile goes at once.
        at = tx.now if run.cancelled_by and not poll.cancelled_by else min(at, run.timeout_at or at)
    cancelled_by = None if outcome.is_final else run.cancelled_by
    reason = outcome.reason or run.reason
    return {
        "run": run.id,
        "poll_at": at,
        "reason": reason,
        "new_reply": outcome.last_reply,
        "new_log": outcome.log,
        "cancelled_by": cancelled_by,
        "is_cancel_refused": run.is_cancel_refused or outcome.is_final,
    }


def release_polls(tx: Transaction, node: str) -> None:
    tx.change(_RELEASE, node=node)
