"""Removes old history, in small steps. Unfinished and unknown runs, open rejections and firings' keys stay."""

from datetime import datetime, timedelta

from sqlalchemy import bindparam, delete, exists, func, select

from orchestrator.model.runs import ACTIVE_STATES, ActionKind, State
from orchestrator.runs.handlers import all_handlers
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.search_index import prune_a_segment
from orchestrator.runs.tables import attempts, cleanups, keys, runs, threads
from orchestrator.store.audit import prune_entries
from orchestrator.store.nodes import Life
from orchestrator.store.queries import among
from orchestrator.store.records import delete_some
from orchestrator.store.tables import contents, nodes, rejections, revision_sources, revisions
from orchestrator.store.transaction import Transaction

_STEP = 500
_KEPT_STATES = (*ACTIVE_STATES, State.UNKNOWN)
_NEXT_RUNS = (
    select(runs.c.id, runs.c.state, runs.c.created_at, runs.c.ended_at, runs.c.due_at, runs.c.key)
    .add_columns(exists().where(cleanups.c.run_id == runs.c.id).label("awaits_cleanup"))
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
    old = [run for run in page[:young] if run.state not in _KEPT_STATES and run.ended_at < cutoff]
    # A firing may be skipped long before its time.
    old = [run for run in old if run.state != State.SKIPPED or run.due_at < cutoff]
    records = runs_by_id(tx, [run.id for run in old])
    needed = {run_id for handlers in all_handlers() for run_id in handlers.runs_in_use(tx, records, cutoff)}
    old = [run for run in old if not (run.awaits_cleanup or run.id in needed)]
    for table in (attempts, threads):
        tx.change_among(delete(table).where(among(table.c.run_id)), [run.id for run in old])
    tx.change_among(delete(keys).where(among(keys.c.key)), [run.key for run in old if run.key])
    if tx.count_changed_among(delete(runs).where(among(runs.c.id)), [run.id for run in old]):
        tx.note("history.pruned", runs=len(old))
        pruned = {run.id for run in old}
        for handlers in all_handlers():
            handlers.runs_pruned(tx, [run for run in records if run.id in pruned])
    return page[-1].id if young is None and len(page) == _STEP else None


def prune_the_rest(tx: Transaction, cutoff: datetime) -> bool:
    """Returns whether there may be more."""
    has_more = [
        delete_some(tx, rejections, rejections.c.settled_at < cutoff),
        delete_some(tx, keys, keys.c.answered_at < cutoff),
        prune_entries(tx, cutoff),
        prune_a_segment(tx, cutoff),
        delete_some(tx, nodes, (nodes.c.state != Life.ALIVE) & (nodes.c.heartbeat_at < cutoff)),
        *(handlers.prune(tx, cutoff) for handlers in all_handlers()),
    ]
    return any(has_more) or _prune_a_revision(tx, cutoff)


def _prune_a_revision(tx: Transaction, cutoff: datetime) -> bool:
    """Its files go once it has long been replaced and no run needs it. Its record and its summary stay."""
    oldest = tx.scalar(select(func.min(revision_sources.c.revision_id)))
    if oldest is None or not tx.first(
        select(revisions.c.id).where(revisions.c.id == oldest + 1, revisions.c.loaded_at < cutoff)
    ):
        return False
    is_needed = runs.c.state.in_(_KEPT_STATES) & ((runs.c.revision_id == oldest) | (runs.c.pinned_revision == oldest))
    is_needed &= runs.c.action_kind.is_distinct_from(ActionKind.WORKFLOW)  # It has a copy of its graph.
    if tx.scalar(select(exists().where(is_needed, (runs.c.state != State.UNKNOWN) | runs.c.poll_at.is_not(None)))):
        return False
    if tx.scalar(select(exists().where(cleanups.c.revision_id == oldest))):
        return False
    tx.change(delete(revision_sources).where(revision_sources.c.revision_id == oldest))
    in_use = select(revision_sources.c.content).where(revision_sources.c.content.is_not(None))
    tx.change(delete(contents).where(contents.c.digest.not_in(in_use)))
    return True
