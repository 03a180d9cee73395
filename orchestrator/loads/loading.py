"""Starts the slices that are due, and ends the runs that asked a load to catch up."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache

from sqlalchemy import bindparam, insert, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.loads.coverage import (
    is_gap,
    last_sync,
    note_gap,
    note_later_start,
    planned_through,
    unloaded_slices,
    wake_at,
    wake_loads,
)
from orchestrator.loads.slicing import sliced
from orchestrator.loads.tables import loads, slices
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import UNSUCCESSFUL_STATES, Origin, State, Step
from orchestrator.runs.amending import dismiss_failures, set_reasons
from orchestrator.runs.claims import begin_waiting, ready_to_wait
from orchestrator.runs.completion_events import take_completion_events
from orchestrator.runs.conditions import UNFINISHED
from orchestrator.runs.endings import end_runs
from orchestrator.runs.enqueue import Check, enqueue_or_fail, retry_runs
from orchestrator.runs.new_run import NewRun, Relation, inherit
from orchestrator.runs.records import RUNS, read_runs, runs, runs_by_id
from orchestrator.runs.run import Run
from orchestrator.runs.trees import RunTree, members_in, trees_of
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Row, Transaction

_OPEN_OF_RUNS = select(slices).where(among(slices.c.run_id), slices.c.loaded_at.is_(None))
_MARK_LOADED = update(slices).where(among(slices.c.run_id))
_CHANGE_SLICE = update(slices).where(slices.c.identifier == bindparam("name"), slices.c.starts_at == bindparam("from_"))
_DUE = select(loads.c.identifier).where(loads.c.wake_at <= bindparam("now"))
_CATCHING_UP = RUNS.where(UNFINISHED, runs.c.identifier == bindparam("name"), runs.c.step == fixed(Step.CATCH_UP))
_OPEN_CATCH_UPS = RUNS.where(runs.c.state.in_([State.QUEUED, State.RUNNING]), runs.c.step == Step.CATCH_UP)
_BEGUN = select(slices.c.run_id).where(
    among(slices.c.identifier), slices.c.loaded_at.is_(None), slices.c.run_id + 0 > 0
)


def note_loaded(tx: Transaction) -> None:
    open_slices = tx.rows_among(_OPEN_OF_RUNS, {event.root_id for event in take_completion_events(tx, "loads")})
    trees = trees_of(tx, [each.run_id for each in open_slices])
    tx.change_among(
        _MARK_LOADED, [key for key, each in trees.items() if each.state is State.SUCCEEDED], loaded_at=tx.now
    )
    wake_loads(tx, {each.identifier for each in open_slices})
    for name in {each.identifier for each in open_slices if _is_repaired(each, trees[each.run_id])}:
        others = trees_of(tx, [row.run_id for row in tx.rows_among(_BEGUN, [name])])
        if all(each.is_active for each in others.values()):
            dismiss_failures(tx, name, Step.CATCH_UP, "its load, whose slices have since been repaired")


def _is_repaired(slice_: Row, tree: RunTree) -> bool:
    is_by_hand = slice_.asked_by or tree.run.retried_by or (tree.run.reason or "").startswith("resolved")
    return tree.state is State.SUCCEEDED and bool(is_by_hand)


def advance_loads(tx: Transaction, revision: Revision) -> None:
    due = {row.identifier for row in tx.take(_DUE, now=tx.second)}
    if not sliced(revision):
        return
    due |= _begin_catching_up(tx, revision)
    due |= {name for name, slicing in sliced(revision).items() if not due.isdisjoint(slicing.settings.after)}
    enabled = (name for name in sorted(due & sliced(revision).keys()) if revision.orchestrations[name].settings.enabled)
    wake_at(tx, {name: second for name in enabled if (second := Load(tx, revision, name).advance())})


def end_needless_catch_ups(tx: Transaction, revision: Revision) -> None:
    """Nothing else would end them once `<slices>` is gone, and they would hold up the later firings."""
    unsliced = revision.orchestrations.keys() - sliced(revision).keys()
    outcome = Outcome(State.CANCELLED, "its orchestration is no longer sliced")
    end_runs(tx, revision, [(run, outcome) for run in read_runs(tx, _OPEN_CATCH_UPS) if run.identifier in unsliced])


def slices_to_cancel(tx: Transaction, cancelled: Sequence[Run]) -> list[int]:
    """Returns the runs of the slices that these runs were waiting for, unless another run still asks for the load.

    A slice that fell due by itself, or that a person reloads, has no parent and goes on.
    """
    ids = {run.id for run in cancelled}
    still_asked = {run.identifier for run in read_runs(tx, _OPEN_CATCH_UPS) if run.id not in ids}
    names = {run.identifier for run in cancelled} - still_asked
    return [run.id for run in runs_by_id(tx, [row.run_id for row in tx.rows_among(_BEGUN, names)]) if run.parent_id]


def _horizon_of(catch_up: Run) -> datetime:
    """Returns the instant by which the slices that the run waits for were due."""
    return min(catch_up.due_at, catch_up.started_at or catch_up.due_at)


def _begin_catching_up(tx: Transaction, revision: Revision) -> set[str]:
    begin_waiting(tx, asked := ready_to_wait(tx, Step.CATCH_UP))
    for run in asked:
        if run.attempts and run.retried_by:
            failed = [each.run_id for each in Load(tx, revision, run.identifier).open_slices() if each.run_id]
            retry_runs(tx, revision, members_in(tx, failed, UNSUCCESSFUL_STATES), run.retried_by)
    return {run.identifier for run in asked}


class Load:
    def __init__(self, tx: Transaction, revision: Revision, name: str) -> None:
        self._tx, self._revision, self._name = tx, revision, name
        self._slicing = sliced(revision)[name]
        self._settings = self._slicing.settings

    def open_slices(self) -> list[Row]:
        """The first that are not loaded. A reload may leave any number of them waiting for a run."""
        return unloaded_slices(self._tx, self._name, self._slicing, self._settings.parallel * 4 + 100)

    def limits(self) -> dict[str, datetime]:
        """Returns how far each load that this one follows has come."""
        loads = sliced(self._revision)
        return {name: last_sync(self._tx, name, loads[name]) or self._slicing.start for name in self._settings.after}

    def advance(self) -> int | None:
        """Returns the second at which time alone will give it more to do."""
        tx, slicing, lag = self._tx, self._slicing, self._settings.lag
        self._cut_gaps()
        asked = sorted(read_runs(tx, _CATCHING_UP, name=self._name), key=lambda run: run.id)
        horizon = tx.now if slicing.keeps_pace else max((_horizon_of(run) for run in asked), default=None)
        limit, unloaded = min([tx.now, *self.limits().values()]), self.open_slices()
        again = [each for each in unloaded if not each.run_id and each.ends_at <= limit]
        # A later slice that is open must not keep an earlier one from being reloaded.
        running = sum(
            each.is_active for each in trees_of(tx, [each.run_id for each in unloaded if each.run_id]).values()
        )
        window = unloaded[: self._settings.parallel]
        self._reload([each for each in again if each in window][: max(self._settings.parallel - running, 0)], asked)
        spans = self._spans(min(horizon - lag, limit), self._settings.parallel - len(unloaded)) if horizon else ()
        self._load(list(spans), asked)
        if asked:
            end_runs(tx, self._revision, list(self._verdicts_on(asked)))
        following = slicing.end_of(planned_through(tx, self._name, slicing)) if slicing.keeps_pace else None
        return math.ceil((following + lag).timestamp()) if following and following + lag > tx.now else None

    def _cut_gaps(self) -> None:
        tx, slicing = self._tx, self._slicing
        while long := [
            (row, cut)
            for row in unloaded_slices(tx, self._name, slicing, self._settings.parallel)
            if is_gap(row) and (cut := max(slicing.around(row.starts_at)[1], slicing.start)) < row.ends_at
        ]:
            for row, cut in long:
                tx.change(_CHANGE_SLICE, name=self._name, from_=row.starts_at, ends_at=cut)
                note_gap(tx, self._name, cut, row.ends_at)

    def _spans(self, through: datetime, most: int) -> Iterator[tuple[datetime, datetime]]:
        starts_at = planned_through(self._tx, self._name, self._slicing)
        for _ in range(most):
            if (ends_at := self._slicing.end_of(starts_at)) is None or ends_at > through:
                return
            yield starts_at, ends_at
            starts_at = ends_at

    def _enqueue(self, spans: Sequence[tuple[datetime, datetime, str | None]], asked: Sequence[Run]) -> list[NewRun]:
        """Each span comes with the person who has asked to reload it, if any."""
        step, new = self._revision.orchestrations[self._name].work_of_firing, []
        for starts_at, ends_at, user in spans:
            run = NewRun(self._name, step, Origin.ONLINE if user else Origin.TIMED, ends_at, user=user, is_root=True)
            run.context = self._slicing.context_of(starts_at, ends_at)
            # Of the runs that wait for it, one under a throttle counts, or that throttle would not hold.
            waiting = [each for each in asked if ends_at + self._settings.lag <= _horizon_of(each)]
            if waiting and not user:
                inherit(run, next((each for each in waiting if each.pool), waiting[0]), Relation.SLICE, self._tx.now)
            new.append(run)
        # A slice has no fields, and skipping one would only leave its load stuck.
        enqueue_or_fail(self._tx, self._revision, new, skip=Check.SCHEMA | Check.START_WITHIN)
        return new

    def _load(self, spans: list[tuple[datetime, datetime]], asked: Sequence[Run]) -> None:
        if spans and spans[0][0] == self._slicing.start:
            note_later_start(self._tx, self._name, self._slicing)
        rows = [
            {"identifier": self._name, "starts_at": starts_at, "ends_at": ends_at, "run_id": run.id}
            for (starts_at, ends_at), run in zip(
                spans, self._enqueue([(*span, None) for span in spans], asked), strict=True
            )
        ]
        self._tx.change_each(insert(slices), rows)

    def _reload(self, chosen: list[Row], asked: Sequence[Run]) -> None:
        new = self._enqueue([(each.starts_at, each.ends_at, each.asked_by) for each in chosen], asked)
        for each, run in zip(chosen, new, strict=True):
            self._tx.change(_CHANGE_SLICE, name=self._name, from_=each.starts_at, run_id=run.id)

    def _reach(self, name: str, horizon: datetime) -> datetime:
        """The furthest that a load can come by then, with those that it follows."""
        slicing = sliced(self._revision)[name]
        ends = [horizon - slicing.settings.lag, *(self._reach(other, horizon) for other in slicing.settings.after)]
        return slicing.last_end_by(min(ends))

    def _verdicts_on(self, asked: Sequence[Run]) -> Iterator[tuple[Run, Outcome]]:
        reached, why_behind = last_sync(self._tx, self._name, self._slicing), cache(self.why_behind)
        for run in asked:
            goal = self._reach(self._name, _horizon_of(run))
            if (reached or self._slicing.start) >= goal:
                yield run, Outcome(State.SUCCEEDED, f"loaded through {self.in_words(goal)}")
                continue
            why, is_stuck = why_behind()
            if is_stuck:
                yield run, Outcome(State.FAILED, why, is_final=True)
            else:
                set_reasons(self._tx, [(run, f"catching up to {self.in_words(goal)}: {why}")])

    def why_behind(self) -> tuple[str, bool]:
        """Returns why the load is behind, and whether it needs an operator."""
        unloaded = self.open_slices()
        trees = trees_of(self._tx, [each.run_id for each in unloaded if each.run_id])
        if running := [each for each in unloaded if each.run_id and trees[each.run_id].is_active]:
            first = running[0]
            return f"waiting for run {first.run_id}, the slice from {self.in_words(first.starts_at)}", False
        for each in (each for each in unloaded if each.run_id):
            tree = trees[each.run_id]
            return f"the slice from {self.in_words(each.starts_at)} is {tree.state}, as run {tree.run.id}", True
        ends_at = (
            unloaded[0].ends_at
            if unloaded
            else self._slicing.end_of(planned_through(self._tx, self._name, self._slicing))
        )
        if ends_at is None:
            return "it has reached its end", False
        if ends_at + self._settings.lag > self._tx.now:
            return f"up to date; the next slice is due at {self.in_words(ends_at + self._settings.lag)}", False
        if behind := [name for name, limit in self.limits().items() if limit < ends_at]:
            return f"waiting for {', '.join(behind)} to load through {self.in_words(ends_at)}", False
        return "waiting for a node" if self._slicing.keeps_pace else "waiting for its scheduler, or a request", False

    def in_words(self, instant: datetime) -> str:
        return wall_time(instant, self._slicing.zone)
