"""Ad hoc mode, throttles, and enabling jobs and applications."""

from dataclasses import dataclass

from orchestrator.batches.admission import AdmissionCheck
from orchestrator.batches.configuration.plans import BatchPlan, find_batch
from orchestrator.batches.days import open_day_of
from orchestrator.batches.enabling import apply_switches
from orchestrator.batches.executions import is_over_for_now, path_of
from orchestrator.batches.operations.board import Board, one_path
from orchestrator.batches.pending_switches import take_switch
from orchestrator.batches.states import LARGEST_THROTTLE, CycleKind, Phase
from orchestrator.batches.switches import ADHOC_MODE, Switch, Switches, apply_throttles, configured, set_switch
from orchestrator.compiler.catalog import Catalog
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.runs.advancing import advance
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.store.transaction import Row

_MOST_NAMED = 5


@dataclass(frozen=True)
class Switched:
    changed_jobs: list[str]
    """The jobs that had not begun, and follow the switch at once."""
    unchanged_jobs: dict[str, str]
    """The jobs that do not follow the switch in their present pass, each with the reason."""

    def in_words(self, subject: str, is_enabled: bool) -> str:
        said = f"{subject} is {'enabled' if is_enabled else 'disabled'}"
        if not self.unchanged_jobs:
            return f"{said} from now on"
        named = [f"{name} ({why})" for name, why in list(self.unchanged_jobs.items())[:_MOST_NAMED]]
        more = len(self.unchanged_jobs) - len(named)
        return f"{said}, but that changes nothing today for {', '.join(named)}{f' and {more:,} more' if more else ''}"


def set_adhoc_mode(store: Store, catalog: Catalog, actor: Actor, batch: str, is_on: bool) -> None:
    with catalog.writing(store) as (tx, revision):
        plan = find_batch(revision, batch)
        if is_on and any(each.kind == CycleKind.NIGHTLY for each in AdmissionCheck(tx, batch).active):
            raise Refusal("the nightly cycle is running; ad hoc mode can be set once it has ended")
        set_switch(tx, plan, ADHOC_MODE, is_on, str(actor))
        record(tx, actor, f"ad hoc mode {'on' if is_on else 'off'}", f"batch {batch}")
        advance(tx, revision)


def set_enabled(
    store: Store, catalog: Catalog, actor: Actor, batch: str, what: Switch, name: str, is_enabled: bool
) -> Switched:
    """Enables or disables a job or an application. This applies at once to every job that has not begun."""
    with catalog.writing(store) as (tx, revision):
        advance(tx, revision)
        plan = find_batch(revision, batch)
        subject = one_path(name, [job.path for job in plan.jobs()], batch) if what is Switch.JOB else _known(plan, name)
        set_switch(tx, plan, (what, subject), is_enabled, str(actor))
        named = subject.removeprefix(f"{batch}/")
        record(tx, actor, "enable" if is_enabled else "disable", f"batch {batch}, {what} {named}")
        take_switch(tx, revision, Board(tx).day(batch), (what, subject))
        changed = apply_switches(tx, revision, batch, open_day_of(tx, batch))
        board, switches = Board(tx), Switches(tx, plan)

        def is_concerned(job: Row) -> bool:
            planned = switches.plan_of(path_of(job), job)
            if what is Switch.APPLICATION:
                return subject in (job.application, planned and planned.settings.application)
            return bool(planned and planned.path == subject)

        present = [each.id for each in board.executions(batch) if not is_over_for_now(each)]
        unchanged = {
            job.name: _why_unchanged(board, job)
            for job in board.jobs(present)
            if bool(job.disabled) == is_enabled and is_concerned(job)
        }
        advance(tx, revision)
        return Switched([job.name for job in changed], unchanged)


def _why_unchanged(board: Board, job: Row) -> str:
    if job.run_id:
        return f"it has begun, and is {board.status(job)}"
    if job.phase == Phase.COMPLETED:
        return "its flow has completed"
    return str(job.disabled or "its day is closed")


def set_throttle(store: Store, catalog: Catalog, actor: Actor, batch: str, application: str, limit: int | None) -> int:
    """Sets a throttle at once: 0 is none, and None is the configured one. Returns the one in force."""
    with catalog.writing(store) as (tx, revision):
        plan = find_batch(revision, batch)
        key = Switch.THROTTLE, _known(plan, application)
        limit = configured(plan)[key] if limit is None else min(limit, LARGEST_THROTTLE)
        set_switch(tx, plan, key, limit, str(actor))
        apply_throttles(tx, plan)
        record(tx, actor, f"throttle to {limit or 'no limit'}", f"batch {batch}, application {application}")
        return limit


def _known(plan: BatchPlan, application: str) -> str:
    if application not in plan.applications:
        raise NotFound(f"{plan.name} has no application {quoted(application)}{hint(application, plan.applications)}")
    return application
