"""Retrying, cancelling and resolving runs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select, update

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import Fields, can_name_an_output
from orchestrator.model.outcomes import Outcome
from orchestrator.model.portions import in_portions
from orchestrator.model.problems import NotFound, Refusal, counted, quoted
from orchestrator.model.runs import ACTIVE_STATES, ActionKind, State
from orchestrator.runs.advancing import advance
from orchestrator.runs.attempts import archive_attempts, note_repairs
from orchestrator.runs.cancelling import cancel_runs
from orchestrator.runs.correcting import Correction, correct_fields, describe_changes
from orchestrator.runs.endings import end_runs
from orchestrator.runs.enqueue import retry_runs, schema_refusals
from orchestrator.runs.filters import RunFilter, search
from orchestrator.runs.handlers import all_handlers
from orchestrator.runs.history import check_identifier
from orchestrator.runs.outcomes import start_tracking
from orchestrator.runs.records import RUNS, as_runs, find_run, runs_by_id, with_dismissed_steps
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs
from orchestrator.store.audit import Actor, BulkEntry, Subject
from orchestrator.store.database import Store
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction

_PORTION = 2000


@dataclass(frozen=True)
class Repair:
    name: str
    states: Sequence[State]
    """The states of the runs that it applies to."""
    usual_states: Sequence[State]
    """The states that a filter means if it names none."""
    perform: Callable[[Transaction, Revision, Sequence[Run], str], None]
    detail: str | None = None
    """What the audit log says was decided."""
    why_barred: Callable[[Transaction, Revision, Sequence[Run]], dict[int, str]] = lambda *_: {}
    """Returns the reason for each of these runs that it cannot take, although they are in its states."""


def _retry(tx: Transaction, revision: Revision, chosen: Sequence[Run], by: str) -> None:
    for handlers in all_handlers():
        chosen = handlers.redirect_retries(tx, revision, chosen)
    retry_runs(tx, revision, chosen, by)


def _why_no_retry(tx: Transaction, revision: Revision, chosen: Sequence[Run]) -> dict[int, str]:
    removed = {
        run.id: f'its orchestration "{run.identifier}" is removed, so it cannot go; put that back, or dismiss the run'
        for run in chosen
        if run.identifier not in revision.orchestrations
    }
    reasons = schema_refusals(tx, revision, chosen) | removed | why_not_retried(tx, chosen)
    return {run_id: f"cannot be retried: {why}" for run_id, why in reasons.items()}


_RETRIABLE = (State.FAILED, State.UNKNOWN, State.CANCELLED, State.SKIPPED)
# A filter never sweeps up an `unknown` run unasked: sending it again may double its job.
RETRY = Repair("retry", _RETRIABLE, (State.FAILED,), _retry, why_barred=_why_no_retry)
CANCEL = Repair("cancel", ACTIVE_STATES, ACTIVE_STATES, cancel_runs)


def _dismiss(tx: Transaction, _revision: Revision, chosen: Sequence[Run], by: str) -> None:
    tx.change_among(update(runs).where(among(runs.c.id)), [run.id for run in chosen], dismissed_by=by)


DISMISS = Repair("dismiss", (State.FAILED,), (State.FAILED,), _dismiss)


def _why_not_tracked(_tx: Transaction, revision: Revision, chosen: Sequence[Run]) -> dict[int, str]:
    actions = ((run, revision.action(run.identifier, run.step)) for run in chosen)
    why = "cannot be tracked: that needs a job id, and an action with <track>"
    return {run.id: why for run, action in actions if not (run.job_id and action and action.is_tracked)}


def _track_again(tx: Transaction, revision: Revision, chosen: Sequence[Run], by: str) -> None:
    started = []
    for run in chosen:
        action = revision.action(run.identifier, run.step)
        assert action
        started.append((run, Outcome(State.RUNNING, f"tracked again by {by}", track_for=action.longest_run)))
    note_repairs(tx, chosen)
    # By the live revision, since a mistake in <track> may be why it was lost.
    changes = {"revision_id": tx.revision_id, "known_as": None, "cancelled_by": None, "is_cancel_refused": None}
    tx.change_among(update(runs).where(among(runs.c.id)), [run.id for run in chosen], **changes)
    start_tracking(tx, started)


TRACK_AGAIN = Repair("resolve", (State.UNKNOWN,), (State.UNKNOWN,), _track_again, "as running", _why_not_tracked)


def resolution(state: State, outputs: Fields | None = None) -> Repair:
    if outputs and state is not State.SUCCEEDED:
        raise Refusal(f"only a run that has succeeded has outputs, and not one that is {state}")
    check_given_outputs(outputs)

    def perform(tx: Transaction, revision: Revision, chosen: Sequence[Run], by: str) -> None:
        if outputs and len(chosen) > 1:
            raise Refusal("outputs belong to one run, so resolve the runs one by one; nothing was changed")
        for handlers in all_handlers() if state is State.SUCCEEDED else ():
            handlers.check_outputs(tx, revision, chosen, outputs or {})
        archive_attempts(tx, chosen)
        note_repairs(tx, chosen)
        outcome = Outcome(state, f"resolved as {state} by {by}", outputs=outputs or None, is_final=True)
        end_runs(tx, revision, [(run, outcome) for run in chosen])

    if state is State.RUNNING:
        return TRACK_AGAIN
    detail = f"as {state}, with {describe_changes({}, outputs)}" if outputs else f"as {state}"
    return Repair("resolve", (State.UNKNOWN,), (State.UNKNOWN,), perform, detail)


def check_given_outputs(outputs: Fields | None) -> None:
    for name in (each for each in outputs or () if not can_name_an_output(each)):
        raise Refusal(
            f'{quoted(name)} cannot be the name of an output; use letters, digits and _ . - but not "Identifier"'
        )


def _rows(store: Store, tx: Transaction, repair: Repair, chosen: RunFilter, query: Select[Any]) -> Sequence[Row]:
    """Returns what the query gives for the runs that the filter means to this repair."""
    if wrong := [state for state in chosen.states if state not in repair.states]:
        raise Refusal(f"{repair.name} applies to {_either(repair.states)} runs, not to {wrong[0]} ones")
    if chosen.identifier is not None:
        check_identifier(store.joined_to(tx), chosen.identifier)
    chosen = replace(chosen, states=chosen.states or repair.usual_states)
    if chosen.is_search:
        return tx.rows_among(query.where(among(runs.c.id)), sorted(search(tx, chosen)))
    return tx.rows(query.where(*chosen.conditions()))


def matching(store: Store, repair: Repair, chosen: RunFilter) -> dict[int, tuple[State, int]]:
    """Each run as it stands, so that `apply_to_matching` can leave alone those that move on meanwhile.

    A filter never takes a dismissed run: a person has dealt with it, perhaps by doing its work in another way.
    """
    query: Select[Any] = select(*runs.c["id", "state", "attempts"], _may_be_left_out(store).label("is_in_question"))
    with store.read() as tx:
        rows = _rows(store, tx, repair, replace(chosen, is_unseen=True), query.order_by(runs.c.id))
        concerned = [row.id for row in rows if row.is_in_question]
        barred = _why_no_filter_takes(tx, runs_by_id(tx, concerned)) if repair is RETRY else {}
    return {row.id: (State(row.state), row.attempts) for row in rows if row.id not in barred}


def count_dismissed(store: Store, repair: Repair, chosen: RunFilter) -> int:
    """How many runs a filtered retry leaves alone because they are dismissed."""
    if repair is not RETRY:
        return 0
    query = select(func.count()).where(runs.c.dismissed_by.is_not(None))
    with store.read() as tx:
        return sum(count for (count,) in _rows(store, tx, repair, chosen, query))


def left_out(store: Store, repair: Repair, chosen: RunFilter, taken: Collection[int]) -> dict[int, str]:
    """Returns the reason for each run that a filtered retry leaves alone, although it is not dismissed."""
    if repair is not RETRY:
        return {}
    query = RUNS.where(_may_be_left_out(store))
    with store.read() as tx:
        found = as_runs(_rows(store, tx, repair, replace(chosen, is_unseen=True), query))
        return _why_no_filter_takes(tx, [run for run in found if run.id not in taken and run.workflow_id not in taken])


def barred_among(store: Store, catalog: Catalog, repair: Repair, run_ids: Collection[int]) -> dict[int, str]:
    """Returns the reason for each of these runs that the repair would refuse if it were asked for all of them."""
    with store.read() as tx:
        return repair.why_barred(tx, catalog.live(tx), runs_by_id(tx, run_ids))


def _may_be_left_out(store: Store) -> ColumnElement[bool]:
    is_skipped_ahead = (runs.c.state + "" == State.SKIPPED) & (runs.c.due_at > store.clock.now())
    return (runs.c.tree + "" != "") | (runs.c.action_kind == ActionKind.WORKFLOW) | is_skipped_ahead


def _why_no_filter_takes(tx: Transaction, found: Sequence[Run]) -> dict[int, str]:
    dismissed = with_dismissed_steps(tx, [run.id for run in found if run.is_workflow])
    reasons = {run_id: f"run {step}, one of its steps, was dismissed" for run_id, step in dismissed.items()}
    reasons |= {
        run.id: "it was skipped ahead of its time, and is not due yet"
        for run in found
        if run.is_skipped_by_hand and run.due_at > tx.now
    }
    return reasons | why_not_retried(tx, found)


def check_state(store: Store, run_id: int, seen: str) -> None:
    with store.read() as tx:
        if any(run.state != seen for run in runs_by_id(tx, [run_id])):
            raise Refusal(f"run {run_id} is no longer {seen}; look at it again")


@dataclass(frozen=True)
class Repaired:
    run_ids: list[int]
    barred: dict[int, str]
    """Why it has left each of the others alone. One that has moved on meanwhile is in neither."""

    def about_the_barred(self) -> str | None:
        for run_id, why in self.barred.items():
            return f"left out {counted(len(self.barred), 'run')}, such as run {run_id}, which {why}"
        return None


def apply_to_matching(
    store: Store, catalog: Catalog, actor: Actor, repair: Repair, seen: dict[int, tuple[State, int]]
) -> Repaired:
    """Works in portions, so that the daemon's own writes are not held up."""

    def apply(run_ids: Sequence[int]) -> dict[int, str]:
        with catalog.writing(store) as (tx, revision):
            found = runs_by_id(tx, run_ids)
            if repair is CANCEL:
                chosen = [run for run in found if run.state in ACTIVE_STATES]
            else:
                chosen = [run for run in found if (run.state, run.attempts) == seen[run.id] and not run.dismissed_by]
            refused = repair.why_barred(tx, revision, chosen)
            done.extend(_perform(tx, revision, entry, repair, [run for run in chosen if run.id not in refused]))
            return refused

    entry = BulkEntry(actor, repair.name, "run", repair.detail)
    done, run_ids, barred = list[int](), list(seen), dict[int, str]()
    for some in in_portions(run_ids, _PORTION):
        barred |= apply(some)
    if barred and len(run_ids) > _PORTION:
        barred = apply(list(barred))  # The failed steps of a workflow go only together, and portions may part them.
    for run_id, why in () if done else barred.items():
        raise Refusal(f"run {run_id} {why}")
    return Repaired(done, barred)


def retry_with_changes(store: Store, catalog: Catalog, actor: Actor, run_id: int, changes: Correction) -> list[int]:
    with catalog.writing(store) as (tx, revision):
        if not (run := find_run(tx, run_id)):
            raise NotFound(f"there is no run {run_id}; `orchestrator runs` lists them")
        detail = correct_fields(tx, revision, run, changes)
        return apply_to_runs(store.joined_to(tx), catalog, actor, replace(RETRY, detail=detail), [run_id])


def apply_to_runs(store: Store, catalog: Catalog, actor: Actor, repair: Repair, run_ids: Sequence[int]) -> list[int]:
    """Repairs all of the runs, or refuses and repairs none."""
    with catalog.writing(store) as (tx, revision):
        found = {run.id: run for run in runs_by_id(tx, set(run_ids))}
        ended = [run for run in found.values() if repair is CANCEL and run.state is State.SUCCEEDED]
        pending = {
            each for handlers in all_handlers() for each in handlers.cancel_followers(tx, revision, ended, str(actor))
        }
        for run_id in run_ids:
            if run_id not in found:
                raise NotFound(f"there is no run {run_id}; `orchestrator runs` lists them")
            if (state := found[run_id].state) not in repair.states and run_id not in pending:
                way_out = "; settle it with `resolve`" if state == State.UNKNOWN else ""
                raise Refusal(
                    f"run {run_id} is {state}; {repair.name} applies to {_either(repair.states)} runs{way_out}"
                )
        for run_id, why in repair.why_barred(tx, revision, list(found.values())).items():
            raise Refusal(f"run {run_id} {why}")
        return _perform(tx, revision, BulkEntry(actor, repair.name, "run", repair.detail), repair, list(found.values()))


def why_not_retried(tx: Transaction, chosen: Sequence[Run]) -> dict[int, str]:
    """Returns the reason for each run that its batch, its load or its workflow has gone past, or has yet to reach."""
    concerned = [run for run in chosen if run.tree or run.is_skipped_by_hand]
    return {
        run_id: why for handlers in all_handlers() for run_id, why in handlers.why_not_retried(tx, concerned).items()
    }


def _perform(tx: Transaction, revision: Revision, entry: BulkEntry, repair: Repair, chosen: Sequence[Run]) -> list[int]:
    repair.perform(tx, revision, [run for run in chosen if run.state in repair.states], str(entry.actor))
    advance(tx, revision)
    about = {
        run_id: f"{name}, "
        for handlers in all_handlers()
        for run_id, name in handlers.audit_subjects(tx, chosen).items()
    }
    entry.add(tx, [Subject(f"{about.get(run.id, '')}run {run.id}", run.id) for run in chosen])
    return [run.id for run in chosen]


def _either(states: Sequence[State]) -> str:
    return " or ".join(filter(None, [", ".join(states[:-1]), states[-1]]))
