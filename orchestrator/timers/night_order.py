"""Keeps the firings of a nightly cycle in order.

A cycle runs for its batch's open day, so a firing that overtook another would take that one's day.
"""

from collections.abc import Sequence
from itertools import islice

from sqlalchemy import select

from orchestrator.model.runs import State, Step
from orchestrator.runs.firing_keys import firings_between
from orchestrator.runs.records import runs, runs_by_id
from orchestrator.runs.run import Run
from orchestrator.schedule.local_time import DAY_SECONDS, instant_at, seconds_of, wall_time
from orchestrator.schedule.plans import Plan
from orchestrator.store.transaction import Transaction
from orchestrator.timers.plans import FARTHEST, stored_plans
from orchestrator.timers.tables import deferrals


def night_passed(tx: Transaction, name: str, step: Step | None, plan: Plan, due: int, sends: int) -> str | None:
    """Says which other firing one would pass if it were sent then. `step` is what the timer's firings start."""
    if not _is_nightly(step, plan):
        return None
    delay = plan.schedule.delay
    planned = plan.firings_after(max(min(due, sends), tx.second) - delay - 1)
    others = {each: each + delay for each in islice(planned, 3)}
    others |= {row.due: row.wake_at or tx.second for row in tx.rows(select(deferrals).filter_by(identifier=name))}
    ahead = firings_between(tx, name, max(due, tx.second) + 1, tx.second + int(FARTHEST.total_seconds()))
    sent = (run for run in runs_by_id(tx, set(filter(None, ahead.values()))) if not run.is_skipped_by_hand)
    others |= {seconds_of(run.due_at): 0 for run in sent}
    for other, its_time in others.items():
        if other != due and (its_time == sends or (its_time < sends) != (other < due)):
            return _passing(plan, due, other)
    return None


def why_not_retried(tx: Transaction, chosen: Sequence[Run]) -> dict[int, str]:
    """To retry a firing that was skipped ahead of its time is to bring it forward."""
    ahead = [run for run in chosen if run.is_skipped_by_hand and run.due_at > tx.now]
    stored, reasons = stored_plans(tx, {run.identifier for run in ahead}), {}
    for run in (run for run in ahead if run.identifier in stored and stored[run.identifier].is_active):
        plan = stored[run.identifier].plan
        which = night_passed(tx, run.identifier, run.step, plan, seconds_of(run.due_at), tx.second)
        if which := which or _waiting_night_passed(tx, run, plan):
            reasons[run.id] = f"it would go {which} and take that one's day; undo the skip, or start the cycle itself"
    return reasons


def _waiting_night_passed(tx: Transaction, run: Run, plan: Plan) -> str | None:
    """A night that is due and has not begun comes first too, wherever it is held up."""
    if not _is_nightly(run.step, plan):
        return None
    name, due = run.identifier, seconds_of(run.due_at)
    queued = select(runs.c.due_at).filter_by(identifier=name).where(runs.c.state + "" == State.QUEUED)
    waiting = [seconds_of(row.due_at) for row in tx.rows(queued)]
    waiting += [row.due for row in tx.rows(select(deferrals).filter_by(identifier=name)) if row.wake_at]
    waiting += [sent for sent, run_id in firings_between(tx, name, tx.second - DAY_SECONDS, due).items() if not run_id]
    first = min([*waiting, plan.next_due or due])
    return _passing(plan, due, first) if first < due else None


def _is_nightly(step: Step | None, plan: Plan) -> bool:
    return step is Step.CYCLE and plan.schedule.is_once_a_day


def _passing(plan: Plan, due: int, other: int) -> str:
    when = wall_time(instant_at(other), plan.schedule.zone)
    return f"{'ahead of' if other < due else 'after'} its firing of {when}"
