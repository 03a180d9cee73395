"""Runs the firings of a past range that have not succeeded."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice, takewhile

from sqlalchemy import func, select

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.model.messages import Firing
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import ACTIVE_STATES, Origin, State, Step
from orchestrator.runs.enqueue import Check, enqueue_or_fail, retry_runs
from orchestrator.runs.firing_keys import assign_firings, firings_between
from orchestrator.runs.new_run import NORMAL, NewRun
from orchestrator.runs.overlap import release_firings
from orchestrator.runs.records import RUNS, read_runs, runs
from orchestrator.runs.run import Run
from orchestrator.schedule.local_time import DAY_SECONDS, day_at, instant_at, seconds_of
from orchestrator.schedule.timelines import Timeline
from orchestrator.store.audit import Actor, BulkEntry, Subject, record
from orchestrator.store.database import Store
from orchestrator.store.queries import among
from orchestrator.store.transaction import Transaction
from orchestrator.timers.coming import timer_of
from orchestrator.timers.firing import post_firings
from orchestrator.timers.plans import stored_plans
from orchestrator.timers.tables import deferrals

LIMIT = 10_000


@dataclass
class Backfill:
    identifier: str
    is_external: bool
    new: list[datetime] = field(default_factory=list)
    again: list[Run] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    @property
    def instants(self) -> list[datetime]:
        return sorted([*self.new, *(run.due_at for run in self.again)])


def survey(store: Store, catalog: Catalog, identifier: str, first: datetime, last: datetime | None) -> Backfill:
    with store.read() as tx:
        if first > (last or tx.now):
            raise Refusal("the start of the range must not be after its end, nor in the future")
        return _survey(tx, catalog.live(tx), identifier, first, last or tx.now)


def backfill(store: Store, catalog: Catalog, actor: Actor, seen: Backfill) -> list[int]:
    """Does no more than was seen, and less if something has run meanwhile. Returns the runs."""
    with catalog.writing(store) as (tx, revision):
        agreed = set(seen.instants)
        found = _survey(tx, revision, seen.identifier, min(agreed), max(agreed))
        name, timer = found.identifier, timer_of(revision, found.identifier)
        firings = [Firing(name, due) for due in found.new if due in agreed]
        span = f"timer {name}, {min(agreed):%Y-%m-%dT%H:%M:%SZ} to {max(agreed):%Y-%m-%dT%H:%M:%SZ}"
        if timer.is_external:
            assign_firings(tx, dict.fromkeys(firings))
            post_firings(tx, revision, firings, may_be_missed=False)
            record(tx, actor, "backfill", span)
            return []
        step = revision.find(name).step_of_firing
        # They go behind the timer's own firings.
        new = [
            NewRun(
                name, step, Origin.ONLINE, each.due_at, user=actor.user, timer=name, priority=NORMAL, is_patient=True
            )
            for each in firings
        ]
        enqueue_or_fail(tx, revision, new, skip=Check.SCHEMA | Check.START_WITHIN)
        assign_firings(tx, {firing: run.id for firing, run in zip(firings, new, strict=True)})
        retry_runs(tx, revision, again := [run for run in found.again if run.due_at in agreed], str(actor), NORMAL)
        release_firings(tx, [name])  # Only now, so that the oldest of both kinds goes first.
        run_ids = [run.id for run in new] + [run.id for run in again]
        BulkEntry(actor, "backfill", "run", span).add(tx, [Subject.of_run(each) for each in run_ids])
        return run_ids


def progress(store: Store, run_ids: list[int]) -> Counter[State]:
    counts: Counter[State] = Counter()
    with store.read() as tx:
        for state, count in tx.rows_among(
            select(runs.c.state, func.count()).where(among(runs.c.id)).group_by(runs.c.state), run_ids
        ):
            counts[State(state)] += count
    return counts


def _survey(tx: Transaction, revision: Revision, identifier: str, first: datetime, last: datetime) -> Backfill:
    name = revision.find_enabled(identifier).identifier
    if (waiting_step := revision.orchestrations[name].waiting_step) is Step.CYCLE:
        raise Refusal(f"{name} is a cycle, which runs for its batch's open day; `orchestrator batch start` catches up")
    if waiting_step:
        raise Refusal(f"{name} is sliced, and misses nothing; `orchestrator slices reload` loads a range again")
    timer, plan = timer_of(revision, name), stored_plans(tx, [name])[name].plan
    # What the timer has yet to send is left to the timer.
    through = min(seconds_of(last), tx.second, (plan.next_due or tx.second + 1) - 1)
    instants = list(islice(takewhile(through.__ge__, plan.timeline.all_after(seconds_of(first) - 1)), LIMIT + 1))
    if len(instants) > LIMIT:
        raise Refusal(f"that range has more than {LIMIT:,} firings; backfill it in parts")
    found = Backfill(name, timer.is_external)
    if not instants:
        return found
    slots = _Slots(plan.timeline, instants)
    history, keys = _history(tx, name, slots), firings_between(tx, name, slots.first, slots.last)
    kept = {row.id for row in tx.rows_among(select(runs.c.id).where(among(runs.c.id)), set(keys.values()) - {None})}
    deferred = {slots.of(row.due) for row in tx.rows(select(deferrals.c.due).where(deferrals.c.identifier == name))}
    sent = {slots.of(due) for due, run_id in keys.items() if run_id not in kept}
    for due in instants:
        earlier = history.get(due, [])
        if why := _why_left_out(earlier) or ("deferred" if due in deferred else None):
            found.left_out[why] += 1
        elif due in sent:
            found.left_out["already sent"] += 1
        elif not timer.is_external and (
            own := [run for run in earlier if seconds_of(run.due_at) == due and not run.parent_id]
        ):
            found.again.append(own[-1])
        else:
            found.new.append(instant_at(due))
    return found


class _Slots:
    """Which of today's firings an earlier one stands for: the schedule may have had another time, phase or calendar."""

    def __init__(self, timeline: Timeline, instants: list[int]) -> None:
        following = timeline.after(instants[-1]) or instants[-1]
        reach = max(following - instants[-1], DAY_SECONDS) * 2
        previous = timeline.tail(instants[0] - 2 * reach, instants[0] - 1, 1)[1]
        self._dues = [*(previous or [instants[0] - reach]), *instants, following]
        self._zone = timeline.schedule.zone
        self._by_day = {day_at(due, self._zone): due for due in self._dues if timeline.schedule.is_once_a_day}
        self.first, self.last = self._dues[0], following + (DAY_SECONDS if self._by_day else 0)

    def on_the_day_of(self, due: int) -> int:
        return self._by_day.get(day_at(due, self._zone), due)

    def of(self, due: int) -> int:
        """Returns the firing of the same day, or else the nearest."""
        due = self.on_the_day_of(due)
        position = bisect_left(self._dues, due)
        return min(self._dues[max(position - 1, 0) : position + 1], key=lambda each: abs(each - due))


def _history(tx: Transaction, name: str, slots: _Slots) -> dict[int, list[Run]]:
    span = runs.c.due_at.between(instant_at(slots.first), instant_at(slots.last))
    counts_missed = runs.c.missed.is_not(None) & (runs.c.state == State.SKIPPED)
    history: dict[int, list[Run]] = {}
    for run in read_runs(tx, RUNS.where(runs.c.timer == name, span, ~counts_missed).order_by(runs.c.id)):
        slot_of = slots.on_the_day_of if run.origin == Origin.ONLINE else slots.of
        history.setdefault(slot_of(seconds_of(run.due_at)), []).append(run)
    return history


def _why_left_out(tree: list[Run]) -> str | None:
    states = {run.state for run in tree}
    if State.UNKNOWN in states:
        return "unknown (resolve them first)"
    if states & set(ACTIVE_STATES):
        return "running"
    if State.SUCCEEDED not in states:
        # A person has dealt with it, perhaps by doing its work in another way.
        return "dismissed (retry those by their numbers)" if any(run.dismissed_by for run in tree) else None
    has_lost_child = any(run.parent_id and run.state != State.SUCCEEDED for run in tree)
    return "succeeded, but with children that did not (retry those)" if has_lost_child else "already succeeded"
