"""Cleanups that are owed: an attempt of a data action has ended without saying that it left nothing behind."""

import logging
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import bindparam, delete, func, insert, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.backoff import backoff
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import ActionKind, Claim, State, Step
from orchestrator.runs.run import Ending
from orchestrator.runs.tables import cleanups, runs
from orchestrator.store.columns import Instant
from orchestrator.store.transaction import Transaction

MOST_TRIES = 3
"""How often a cleanup that the database refuses is tried. One that cannot reach it is tried until it can."""
_MOST_AT_ONCE = 4
_LONGEST_WAIT_SECONDS = 60
_OWED = (
    select(cleanups, runs.c.due_at.label("run_due_at"), runs.c.fields, runs.c.context, runs.c.origin)
    .join(runs, runs.c.id == cleanups.c.run_id)
    .where(cleanups.c.owner.is_(None), cleanups.c.due_at <= bindparam("now", type_=Instant))
    .limit(_MOST_AT_ONCE)
)


def order_cleanups(tx: Transaction, endings: Sequence[Ending]) -> None:
    rows = [
        {"run_id": run.id, "attempt": run.attempts, "identifier": run.known_as or run.identifier, "tries": 0}
        | {"submission_key": run.submission_key, "rerun": run.attempts - 1 - run.resends, "due_at": tx.now}
        | {"revision_id": run.revision_id}
        for run in (
            each.run for each in endings if each.run.action_kind is ActionKind.TRANSACTION and not each.outcome.is_clean
        )
        if run.state is State.SENDING
    ]
    tx.change_each(insert(cleanups), rows)


def take_cleanups(tx: Transaction, node: str) -> list[Claim]:
    claims = []
    for row in tx.rows(_OWED, now=tx.now):
        tx.change(update(cleanups).filter_by(run_id=row.run_id, attempt=row.attempt), owner=node)
        about = row.run_due_at, row.fields, row.submission_key, row.context, row.rerun, row.origin
        claims.append(
            Claim(row.run_id, row.attempt, node, row.identifier, Step.ACTION, *about, None, None, row.revision_id)
        )
    return claims


def record_cleanups(tx: Transaction, _revision: Revision, results: Sequence[tuple[Claim, Outcome]]) -> None:
    for claim, outcome in results:
        which = {"run_id": claim.run_id, "attempt": claim.attempt}
        tries = (tx.scalar(select(cleanups.c.tries).filter_by(**which)) or 0) + (outcome.state is not State.QUEUED)
        if outcome.state is not State.SUCCEEDED and tries < MOST_TRIES:
            due_at = tx.now + timedelta(
                seconds=outcome.again_in or backoff(tries + 1, 1, _LONGEST_WAIT_SECONDS, factor=4)
            )
            tx.change(update(cleanups).filter_by(**which), owner=None, tries=tries, due_at=due_at)
            continue
        tx.change(delete(cleanups).filter_by(**which))
        if outcome.state is not State.SUCCEEDED:
            line = f"\nthe cleanup of attempt {claim.attempt} was given up: {outcome.reason}"
            tx.change(update(runs).filter_by(id=claim.run_id).values(log=func.coalesce(runs.c.log, "") + line))
            tx.note("run.not_cleaned_up", logging.WARNING, run=claim.run_id, reason=outcome.reason)


def release_cleanups(tx: Transaction, node: str) -> None:
    tx.change(update(cleanups).filter_by(owner=node).values(owner=None))
