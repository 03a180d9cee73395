"""Puts queued runs in the ready queue that the live revision gives them, or sets them aside with the reason."""

from typing import NamedTuple

from sqlalchemy import and_, bindparam, case, func, or_, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.runs import State, Step
from orchestrator.runs.new_run import URGENT
from orchestrator.runs.pauses import RESTORED, why_paused
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs
from orchestrator.store.queries import fixed
from orchestrator.store.transaction import Topic, Transaction


class Routed(NamedTuple):
    """What decides a run's ready queue."""

    identifier: str
    step: Step
    pool: str | None
    has_permit: bool
    passes_hold: bool
    """An alert passes the hold on a restored store, since it is how a person hears of that hold."""

    @classmethod
    def of(cls, run: Run) -> "Routed":
        return cls(
            run.identifier, run.step, run.pool, bool(run.has_permit), bool(run.is_alert) and run.priority == URGENT
        )


_IS_QUEUED = runs.c.state == fixed(State.QUEUED)
# An alert that was queued before the store went back may have been sent since, like any other run.
_PASSES_HOLD = and_(runs.c.is_alert.is_not(None), runs.c.priority == URGENT, runs.c.id > bindparam("newest_held"))
_DECIDING = (
    runs.c.identifier,
    runs.c.step,
    func.coalesce(runs.c.pool, ""),
    case((runs.c.has_permit.is_not(None), 1), else_=0),
    case((_PASSES_HOLD, 1), else_=0),
)
_ROUTES = select(*_DECIDING, runs.c.ready_queue).where(_IS_QUEUED).distinct()


def route(tx: Transaction, revision: Revision, run: Routed, reason: str | None = None) -> dict[str, object]:
    """Returns the values that place a queued run. `reason` stands unless something else keeps it waiting."""
    compiled = revision.orchestrations.get(run.identifier)
    if not compiled or not (queue := revision.ready_queue(run.identifier, run.step)):
        lack = "is removed" if not compiled else f"has no {run.step}" if compiled.settings.enabled else "is disabled"
        reason = f'waiting: the orchestration "{run.identifier}" {lack}'
        if compiled and run.step not in compiled.steps:
            tx.topics |= {Topic.REMOVED_STEP, Topic.PROGRESS}
        # It gives up its permit, since only an edit can let it go on.
        return dict.fromkeys(("group", "action_kind", "ready_queue", "has_permit")) | {"reason": reason}
    # A `<before>` does not begin what its action could not go on with.
    group = compiled.steps[Step.ACTION].group if run.step is Step.BEFORE else queue.group
    paused = why_paused(tx, revision, run.identifier, group.name, is_alert=run.passes_hold)
    name = None if paused else queue.group.name if run.has_permit else queue.name_in(run.pool)
    return {
        "group": queue.group.name,
        "action_kind": queue.group.kind.value,
        "ready_queue": name,
        "has_permit": run.has_permit or None,
        "reason": paused or reason,
    }


def reroute_queued(tx: Transaction, revision: Revision) -> None:
    newest_held = tx.pauses.get(RESTORED, {}).get("last_run_id", 0)
    for *deciding, present in tx.rows(_ROUTES, newest_held=newest_held):
        identifier, step, pool, has_permit, passes_hold = deciding
        wanted = route(tx, revision, Routed(identifier, Step(step), pool, bool(has_permit), bool(passes_hold)))
        if wanted["ready_queue"] is None or wanted["ready_queue"] != present:
            is_alike = (column == value for column, value in zip(_DECIDING, deciding, strict=True))
            is_news = or_(*(runs.c[name].is_distinct_from(value) for name, value in wanted.items()))
            tx.change(update(runs).where(_IS_QUEUED, *is_alike, is_news), newest_held=newest_held, **wanted)
