"""Removes old history, in small steps. Unfinished and unknown runs, open rejections and firings' keys stay."""

from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Table, bindparam, delete, exists, func, select, tuple_

from orchestrator.batches.days import prune_a_day
from orchestrator.model.runs import ACTIVE_STATES, State
from orchestrator.store.nodes import Life
from orchestrator.store.queries import among
from orchestrator.store.tables import (
    answers,
    arrived_files,
    attempts,
    audit,
    batch_executions,
    batch_jobs,
    cleanups,
    contents,
    keys,
    nodes,
    rejections,
    revision_sources,
    revisions,
    runs,
    slices,
    threads,
)
from orchestrator.store.transaction import Transaction

_STEP = 500
_KEPT_STATES = (*ACTIVE_STATES, State.UNKNOWN)
# The statuses of a batch's day, and of a slice that is not loaded, are read from their runs.
_IS_NEEDED = (
    exists().where(batch_jobs.c.run_id == runs.c.tree)
    | exists().where(batch_executions.c.request_id == runs.c.id)
    | exists().where(slices.c.run_id == runs.c.tree, slices.c.loaded_at.is_(None))
    | exists().where(cleanups.c.run_id == runs.c.id)
)
_NEXT_RUNS = (
    select(runs.c.id, runs.c.state, runs.c.created_at, runs.c.ended_at, runs.c.key, _IS_NEEDED.label("is_needed"))
    .where(runs.c.id > bindparam("after"))
    .order_by(runs.c.id)
    .limit(_STEP)
)


def age_history(tx: Transaction, lived: timedelta) -> datetime:
    """The instant from which ages are counted. It follows the clock, but only at twice the speed of real time.

    So a clock that jumps ahead prunes nothing, and time that passed with no node running is made up for slowly.
    """
    before = tx.history_time or tx.now
    tx.history_time = max(before, min(tx.now, before + 2 * lived))
    tx.has_changes = True
    return min(tx.now, tx.history_time)


def prune_runs(tx: Transaction, cutoff: datetime, after: int) -> int | None:
    """Returns where the next step starts, if one is needed.

    It goes by the order in which runs were made, so one that a clock set back has dated too early waits its turn.
    """
    page = tx.rows(_NEXT_RUNS, after=after)
    young = next((number for number, run in enumerate(page) if cutoff <= run.created_at <= tx.now), None)
    old = [run for run in page[:young] if run.state not in _KEPT_STATES and run.ended_at < cutoff and not run.is_needed]
    for table in (attempts, threads):
        tx.change_among(delete(table).where(among(table.c.run_id)), [run.id for run in old])
    tx.change_among(delete(keys).where(among(keys.c.key)), [run.key for run in old if run.key])
    if tx.change_among(delete(runs).where(among(runs.c.id)), [run.id for run in old]):
        tx.note("history.pruned", runs=len(old))
    return page[-1].id if young is None and len(page) == _STEP else None


def prune_the_rest(tx: Transaction, cutoff: datetime) -> bool:
    """Returns whether there may be more."""
    removed = [
        _some(tx, rejections, rejections.c.settled_at < cutoff),
        _some(tx, answers, answers.c.at < cutoff),
        _some_removed_files(tx, cutoff),
        _some(tx, audit, audit.c.at < cutoff),
        _some(tx, nodes, (nodes.c.state != Life.ALIVE) & (nodes.c.heartbeat_at < cutoff)),
    ]
    return max(removed) == _STEP or prune_a_day(tx, cutoff) or _prune_a_revision(tx, cutoff)


def _some(tx: Transaction, table: Table, is_old: ColumnElement[bool]) -> int:
    chosen = select(table.c.id).where(is_old).limit(_STEP)
    return tx.change(delete(table).where(table.c.id.in_(chosen.correlate(None))))


def _some_removed_files(tx: Transaction, cutoff: datetime) -> int:
    key = arrived_files.primary_key.columns
    chosen = select(*key).where(arrived_files.c.removed_at < cutoff).limit(_STEP)
    return tx.change(delete(arrived_files).where(tuple_(*key).in_(chosen.correlate(None))))


def _prune_a_revision(tx: Transaction, cutoff: datetime) -> bool:
    """Its files go once it has long been replaced and no run needs it. Its record and its summary stay."""
    oldest = tx.scalar(select(func.min(revision_sources.c.revision_id)))
    if oldest is None or not tx.first(
        select(revisions.c.id).where(revisions.c.id == oldest + 1, revisions.c.loaded_at < cutoff)
    ):
        return False
    is_needed = runs.c.state.in_(_KEPT_STATES) & ((runs.c.revision_id == oldest) | (runs.c.pinned_revision == oldest))
    if tx.scalar(select(exists().where(is_needed, (runs.c.state != State.UNKNOWN) | runs.c.poll_at.is_not(None)))):
        return False
    if tx.scalar(select(exists().where(cleanups.c.revision_id == oldest))):
        return False
    tx.change(delete(revision_sources).where(revision_sources.c.revision_id == oldest))
    in_use = select(revision_sources.c.content).where(revision_sources.c.content.is_not(None))
    tx.change(delete(contents).where(contents.c.digest.not_in(in_use)))
    return True
