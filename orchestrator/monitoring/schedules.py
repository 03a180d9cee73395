"""Orchestrations with their past and coming firings."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import bindparam, select

from orchestrator.actions.paths import show_path
from orchestrator.batches.configuration.plans import cycle_of
from orchestrator.batches.operations.overview import overview_of
from orchestrator.batches.states import CycleKind
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.model.fields import FormField
from orchestrator.model.runs import ActionKind, Origin, State, Step, state_in_words
from orchestrator.runs.history import RunView, runs_numbered
from orchestrator.runs.pauses import pause_covering, why_work_is_paused
from orchestrator.runs.records import RUNS, last_successes, read_runs, runs
from orchestrator.runs.repairs import why_not_retried
from orchestrator.runs.run import Run
from orchestrator.schedule.words import describe
from orchestrator.store.columns import Instant
from orchestrator.store.database import Store
from orchestrator.store.transaction import Row, Transaction
from orchestrator.timers.coming import Coming, FiringChange, coming_firings
from orchestrator.timers.tables import message_timers

MOST_MARKS = 60
"""How many firings each timeline shows on either side of now."""

_since, _until, _now = (bindparam(name, type_=Instant) for name in ("since", "until", "now"))
# The run of a firing that is skipped ahead of its time is shown among those that are to come.
_HAS_HAPPENED = runs.c.identifier == bindparam("name"), (runs.c.due_at <= _now) | (runs.c.state + "" != State.SKIPPED)
_LAST = select(runs.c.id).where(*_HAS_HAPPENED).order_by(runs.c.id.desc()).limit(1)
_PAST = (
    select(runs.c.id, runs.c.due_at, runs.c.created_at, runs.c.state, runs.c.action_kind)
    .add_columns(runs.c.origin, runs.c.retried_by, runs.c.repaired_from)
    .where(*_HAS_HAPPENED, runs.c.due_at.between(_since, _until))
    .order_by(runs.c.due_at.desc(), runs.c.id.desc())
    .limit(MOST_MARKS)
)


@dataclass(frozen=True)
class Past:
    run_id: int
    expected_at: datetime
    """When it was due, or when it was sent if a person has moved it."""
    state: State


@dataclass(frozen=True)
class FiringHistory:
    identifier: str
    description: str
    schedule: str
    is_enabled: bool
    paused: str | None
    is_paused_itself: bool
    paused_work: str | None
    """A pause on one of the orchestrations that do its jobs or steps."""
    last_success: datetime | None
    last_run: RunView | None
    stuck_run: Run | None
    """For a load: the run of a slice that it cannot get past, however well the later ones have gone."""
    advice: str | None
    """For a night that has not succeeded: what a person has to do before its batch can go on."""
    past: list[Past]
    coming: list[Coming]
    """With those that are skipped. The first is there even if it is beyond the span."""

    @property
    def next(self) -> Coming | None:
        return next((each for each in self.coming if each.change is not FiringChange.SKIPPED), None)


def matching_names(revision: Revision, words: str) -> list[str]:
    """Searches identifiers, tags, queues and descriptions. Orchestrations with timers come first."""

    def fits(each: Compiled) -> bool:
        texts = each.identifier, each.settings.description, *each.tags, each.timer.queue if each.timer else ""
        return words.casefold() in "\n".join(texts).casefold()

    found = [each for each in revision.orchestrations.values() if not words or fits(each)]
    return [each.identifier for each in sorted(found, key=lambda each: (not each.timer, each.identifier))]


def timelines(store: Store, revision: Revision, names: list[str], span: timedelta) -> list[FiringHistory]:
    with store.read() as tx:
        now, joined, coming = tx.now, store.joined_to(tx), dict[str, list[Coming]]()
        set_by_message = {row.identifier for row in tx.rows(select(message_timers.c.identifier))}
        timed = [name for name in names if name in revision.timers or name in set_by_message]
        timed = [name for name in timed if revision.orchestrations[name].settings.enabled]
        for firing in (
            coming_firings(revision, joined, timed, now, MOST_MARKS, now + span, with_skipped=True) if timed else ()
        ):
            coming.setdefault(firing.identifier, []).append(firing)
        for name in names:
            tx.prefetch(_PAST, name=name, since=now - span, until=now + span, now=now)
            tx.prefetch(_LAST, name=name, now=now)
        last_ids = [run_id for name in names if (run_id := tx.scalar(_LAST, name=name, now=now))]
        last_runs, last = {run.identifier: run for run in runs_numbered(joined, last_ids)}, last_successes(tx, names)
        return [
            FiringHistory(
                name,
                compiled.settings.description,
                _what_starts(compiled),
                compiled.settings.enabled,
                why_work_is_paused(tx, revision, name),
                bool(pause_covering(tx, f"orchestration {name}")),
                _paused_work(tx, revision, compiled) if tx.pauses else None,
                last.get(name),
                last_runs.get(name),
                _stuck_run(tx, name) if compiled.waiting_step is Step.CATCH_UP else None,
                _advice(tx, revision, compiled, last_runs.get(name)),
                list(map(_past, tx.rows(_PAST, name=name, since=now - span, until=now + span, now=now))),
                coming.get(name, []),
            )
            for name, compiled in ((name, revision.orchestrations[name]) for name in names)
        ]


def _stuck_run(tx: Transaction, name: str) -> Run | None:
    is_bad = runs.c.state.in_([State.FAILED, State.UNKNOWN, State.CANCELLED]), runs.c.step != Step.CATCH_UP
    query = RUNS.where(*is_bad, runs.c.identifier + "" == name, runs.c.tree + "" != "").order_by(runs.c.id.desc())
    found = read_runs(tx, query.limit(MOST_MARKS))
    reloaded = why_not_retried(tx, found)
    return next((run for run in found if run.is_in_a_slice and run.id not in reloaded), None)


def _paused_work(tx: Transaction, revision: Revision, compiled: Compiled) -> str | None:
    names = _started_by(compiled)
    for name in names:  # The list grows by what each starts in turn.
        if why := why_work_is_paused(tx, revision, name):
            return f"it needs {name}, but {why.removeprefix('paused: ')}"
        names += [each for each in _started_by(revision.orchestrations[name]) if each not in names]
    return None


def _started_by(compiled: Compiled) -> list[str]:
    flows = cycle.flows.values() if (cycle := cycle_of(compiled)) else ()
    of_steps = (name for action in compiled.steps.values() for name in action.started)
    return list(dict.fromkeys([*(job.settings.starts for flow in flows for job in flow.jobs), *of_steps]))


def _advice(tx: Transaction, revision: Revision, compiled: Compiled, last_run: RunView | None) -> str | None:
    cycle = cycle_of(compiled)
    if not cycle or cycle.kind is not CycleKind.NIGHTLY or not last_run or last_run.state is State.SUCCEEDED:
        return None
    return overview_of(tx, revision, cycle.batch).advice


def _past(row: Row) -> Past:
    is_moved = row.due_at > row.created_at or (row.origin == Origin.TIMED and row.retried_by and not row.repaired_from)
    at = row.created_at if is_moved and row.state != State.SKIPPED else row.due_at
    return Past(row.id, at, state_in_words(State(row.state), row.action_kind and ActionKind(row.action_kind)))


def _what_starts(compiled: Compiled) -> str:
    if compiled.timer:
        return describe(compiled.timer.schedule)
    return (compiled.trigger and compiled.trigger.in_words()) or "on request"


def form_fields(compiled: Compiled) -> list[FormField]:
    """Returns the fields that a Request for the orchestration may give."""
    if compiled.waiting_step is Step.CYCLE:
        return [FormField(name, False, None) for name in ("Flow", "Parameters")]
    fields: dict[str, FormField] = {}
    for binding in () if compiled.waiting_step else compiled.fields_of_request:
        if binding.field and (name := show_path(binding.field)) != "Identifier":
            is_required = not binding.has_default or (name in fields and fields[name].is_required)
            fields[name] = FormField(name, is_required, binding.sample)
    return list(fields.values())
