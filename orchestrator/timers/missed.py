"""Firings that were dropped before they had a run are counted in a `skipped` one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sqlalchemy import bindparam, select

from orchestrator.compiler.revision import Revision
from orchestrator.model.alarms import Alarm, Incident
from orchestrator.model.messages import Firing
from orchestrator.model.problems import counted
from orchestrator.model.runs import Origin, State, Step
from orchestrator.runs.amending import count_more_missed
from orchestrator.runs.enqueue import record_unstarted
from orchestrator.runs.firing_keys import assign_firings
from orchestrator.runs.incidents import report
from orchestrator.runs.new_run import NewRun
from orchestrator.runs.records import runs
from orchestrator.schedule.local_time import seconds_of, wall_time
from orchestrator.schedule.timelines import Timeline
from orchestrator.store.transaction import Row, Transaction

_LATEST_RUN = (
    select(runs.c.id, runs.c.state, runs.c.reason, runs.c.missed, runs.c.missed_from, runs.c.due_at)
    .add_columns(runs.c.timer, runs.c.fields)
    .where(runs.c.identifier == bindparam("identifier"))
    .order_by(runs.c.id.desc())
    .limit(1)
)


@dataclass(frozen=True)
class Gap:
    identifier: str
    first: datetime
    last: datetime
    count: int
    cause: str
    follows: Callable[[datetime], bool] | None = None
    """Whether an instant is the firing just before the first. A gap that ended there is extended into one run."""
    fields: str | None = None
    """The fields of a timer that a TimeoutRequest has set."""


def count_missed(tx: Transaction, revision: Revision, gaps: Sequence[Gap]) -> list[int]:
    """Returns the run that counts each."""
    run_ids, new, incidents = [], [], []
    for gap in gaps:
        compiled = revision.orchestrations.get(gap.identifier)
        zone = compiled.zone if compiled else revision.zone
        latest = _run_to_extend(tx, gap)
        first, count = (latest.missed_from, latest.missed + gap.count) if latest else (gap.first, gap.count)
        when = " to ".join(wall_time(due, zone) for due in sorted({first, gap.last}))
        reason = f"missed {counted(count, 'firing')}, {when}: {gap.cause}"
        run_ids.append(latest.id if latest else tx.next_run_id())
        incidents.append(Incident(Alarm.SKIPPED, gap.identifier, reason, f"runs/{run_ids[-1]}"))
        if latest:
            count_more_missed(tx, latest.id, count, gap.last, reason)
            continue
        step = compiled.step_of_firing if compiled and compiled.settings.has_work else Step.ACTION
        run = NewRun(gap.identifier, step, Origin.TIMED, gap.last, id=run_ids[-1], state=State.SKIPPED, reason=reason)
        run.timer, run.missed, run.missed_from = gap.identifier, count, first
        if gap.fields is not None:
            run.timer, run.fields = None, gap.fields
            run.step = (
                compiled.step_of_request if compiled and compiled.settings.has_work and gap.fields != "{}" else step
            )
        new.append(run)
        tx.note_run(run.id, run.identifier, run.state, reason)
    record_unstarted(tx, revision, new)
    report(tx, incidents)
    return run_ids


def _run_to_extend(tx: Transaction, gap: Gap) -> "Row | None":
    """Finds a run that counts the gap just before. It must have the same timer and fields, which a retry sends."""
    latest = tx.first(_LATEST_RUN, identifier=gap.identifier) if gap.follows else None
    if not (latest and gap.follows and latest.missed and latest.state == State.SKIPPED):
        return None
    is_alike = gap.fields == (None if latest.timer else latest.fields)
    return latest if is_alike and gap.follows(latest.due_at) else None


def _is_just_before(timeline: Timeline, earlier: datetime) -> bool:
    return timeline.after(seconds_of(earlier)) == timeline.anchor


def gap_of(revision: Revision, identifier: str, instants: Sequence[datetime], cause: str) -> Gap:
    first, timer = min(instants), revision.timers.get(identifier)
    before = partial(_is_just_before, Timeline(timer.schedule, seconds_of(first))) if timer else None
    return Gap(identifier, first, max(instants), len(instants), cause, before)


def already_fired(run_id: int | None) -> str:
    return f"it has already fired{f', as run {run_id}' if run_id else ''}, probably while the clock was ahead"


def drop_firings(tx: Transaction, revision: Revision, dropped: Sequence[Firing], cause: str) -> dict[Firing, int]:
    """Counts firings that were sent as missed. Should one arrive after all, its key keeps it from running."""
    dues: dict[str, list[datetime]] = {}
    for firing in dropped:
        dues.setdefault(firing.identifier, []).append(firing.due_at)
    gaps = [gap_of(revision, identifier, instants, cause) for identifier, instants in dues.items()]
    counted_in = dict(zip(dues, count_missed(tx, revision, gaps), strict=True))
    run_ids = {firing: counted_in[firing.identifier] for firing in dropped}
    assign_firings(tx, run_ids)
    return run_ids
