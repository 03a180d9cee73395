"""Closing, opening and refreshing the scheduler day."""

from dataclasses import dataclass
from datetime import date, timedelta

from orchestrator.batches import days
from orchestrator.batches.configuration.plans import find_batch
from orchestrator.batches.enabling import apply_switches
from orchestrator.batches.executions import flow_path, latest_executions, with_running_jobs
from orchestrator.batches.jobs import consider
from orchestrator.batches.loading import edited_flows, load_executions
from orchestrator.batches.operations.board import Board, check_date
from orchestrator.batches.operations.overview import latest_date
from orchestrator.batches.pending_switches import pending_switches, take_edited_switches
from orchestrator.batches.states import CycleKind, Phase
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import Refusal
from orchestrator.runs.advancing import advance
from orchestrator.runs.cancelling import cancel_runs
from orchestrator.runs.records import runs_by_id
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.store.transaction import Row, Transaction

_FURTHEST_AHEAD = timedelta(days=31)


@dataclass(frozen=True)
class Refreshed:
    business_date: str
    applied: list[str]
    """The flows that have changed, as `CYCLE/FLOW`."""
    not_applied: list[str]
    """The flows that are edited, but stay as they are because work has begun."""

    def in_words(self) -> str:
        on, left = self.business_date, ", ".join(self.not_applied)
        if not self.applied and not left:
            return f"Nothing was changed: {on} already matches the configuration"
        said = f"Applied to {', '.join(self.applied)} of {on}" if self.applied else "Nothing was changed"
        return f"{said}; the edits of {left} wait for the next day, since work has begun" if left else said


def close_day(
    store: Store, catalog: Catalog, actor: Actor, batch: str, *, force: bool = False, on: date | None = None
) -> str:
    """Closes the open day, and returns its date. By force, a nightly cycle that is running is cancelled."""
    with catalog.writing(store) as (tx, revision):
        advance(tx, revision)
        day = _open_day(tx, batch)
        check_date(day.business_date, on)
        nightly = [each for each in latest_executions(tx, day) if each.kind == CycleKind.NIGHTLY]
        if not force and any(each.phase != Phase.COMPLETED for each in nightly):
            lack = f"the nightly cycle of {day.business_date} has not completed"
            raise Refusal(f"{lack}; see it through, or close the day by force to give up what is left")
        running = {each.request_id for each in nightly if each.phase == Phase.RUNNING}
        cancel_runs(tx, revision, runs_by_id(tx, running), f"{actor}, who closed the day")
        days.close_day(tx, day, str(actor))
        record(tx, actor, f"close{' by force' if force else ''}", f"batch {batch}, {day.business_date}")
        advance(tx, revision)
        return str(day.business_date)


def open_day(store: Store, catalog: Catalog, actor: Actor, batch: str, business_date: date | None = None) -> str:
    """Opens a day, by default the one after the last. Returns its date."""
    with catalog.writing(store) as (tx, revision):
        latest = Board(tx).day(find_batch(revision, batch).name)
        if not latest.closed_at:
            raise Refusal(f"{latest.business_date} is still open; close it first")
        on = business_date or days.day_after(latest)
        if (ran := days.last_nightly(tx, batch)) and on.isoformat() < ran.business_date:
            raise Refusal(
                f"the nightly cycle has already run for {ran.business_date}, and no earlier day can be opened"
            )
        if on > max(tx.now.date() + _FURTHEST_AHEAD, days.day_after(latest)):
            raise Refusal(
                f"{on} is more than {_FURTHEST_AHEAD.days} days ahead, and could not be taken back once it had run"
            )
        nightly = [each for each in latest_executions(tx, latest) if each.kind == CycleKind.NIGHTLY]
        if on.isoformat() != latest.business_date and with_running_jobs(tx, nightly):
            raise Refusal(f"nightly jobs of {latest.business_date} are still running; wait for them, or kill them")
        days.open_day(tx, revision, batch, on, str(actor))
        record(tx, actor, "open", f"batch {batch}, {on}")
        advance(tx, revision)
        return on.isoformat()


def refresh_day(store: Store, catalog: Catalog, actor: Actor, batch: str, *, on: date | None = None) -> Refreshed:
    """Loads the flows that have not begun again, with the edits that would apply from the next day."""
    with catalog.writing(store) as (tx, revision):
        advance(tx, revision)
        day = _open_day(tx, find_batch(revision, batch).name)
        check_date(day.business_date, on)
        if edited := _flows_behind(tx, revision, day):
            consider(tx, revision, load_executions(tx, revision, day, None))
            take_edited_switches(tx, revision, day)
        switched = {flow_path(job) for job in apply_switches(tx, revision, batch, day)}
        left = edited and _flows_behind(tx, revision, day)
        record(tx, actor, "refresh", f"batch {batch}, {day.business_date}")
        advance(tx, revision)
        applied, not_applied = (
            sorted(path.partition("/")[2] for path in each) for each in (switched | edited - left, left)
        )
        return Refreshed(day.business_date, applied, not_applied)


def _flows_behind(tx: Transaction, revision: Revision, day: Row) -> set[str]:
    pending = {flow_path(each.execution) for each in pending_switches(tx, revision, day)}
    return edited_flows(tx, revision, day) | pending


def check_day(store: Store, batch: str, seen: date | None) -> None:
    check_date(latest_date(store, batch), seen)


def _open_day(tx: Transaction, batch: str) -> Row:
    day = Board(tx).day(batch)
    if day.closed_at:
        raise Refusal(f"{batch} has no open day; {day.business_date} was closed by {day.closed_by}")
    return day
