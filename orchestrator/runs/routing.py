"""Puts queued runs in the line that the live revision gives them, or sets them aside with the reason."""

from sqlalchemy import and_, bindparam, func, or_, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.runs import Origin, State, Step
from orchestrator.runs.pauses import RESTORED, why_paused
from orchestrator.store.queries import fixed
from orchestrator.store.tables import runs
from orchestrator.store.transaction import Transaction

_IS_QUEUED = runs.c.state == fixed(State.QUEUED)
_ROUTES = select(runs.c.identifier, runs.c.step, runs.c.pool, runs.c.line).where(_IS_QUEUED).distinct()
_MOVE = update(runs).where(
    _IS_QUEUED,
    runs.c.identifier == bindparam("name"),
    runs.c.step == bindparam("of_step"),
    func.coalesce(runs.c.pool, "") == bindparam("of_pool"),
)


def route(
    tx: Transaction,
    revision: Revision,
    identifier: str,
    step: Step,
    reason: str | None = None,
    pool: str | None = None,
    *,
    is_alert: bool = False,
) -> dict[str, str | None]:
    """The `group`, the `line` and the `reason` of a queued run."""
    if line := revision.line(identifier, step):
        if paused := why_paused(tx, revision, identifier, line.group.name, is_alert=is_alert):
            return {"group": line.group.name, "line": None, "reason": paused}
        return {"group": line.group.name, "line": line.name_in(pool), "reason": reason}
    compiled = revision.orchestrations.get(identifier)
    lack = "is removed" if not compiled else f"has no {step}" if compiled.settings.enabled else "is disabled"
    return {"group": None, "line": None, "reason": f'waiting: the orchestration "{identifier}" {lack}'}


def reroute_queued(tx: Transaction, revision: Revision) -> None:
    move = _MOVE
    if newest_held := tx.pauses.get(RESTORED, {}).get("last_run_id"):
        is_new_alert = and_(runs.c.id > newest_held, runs.c.origin == Origin.GENERATED, runs.c.priority == 0)
        move = move.where(~is_new_alert)
    for row in tx.rows(_ROUTES):
        wanted = route(tx, revision, row.identifier, Step(row.step), pool=row.pool)
        if wanted["line"] is None or wanted["line"] != row.line:
            is_news = or_(*(runs.c[name].is_distinct_from(value) for name, value in wanted.items()))
            tx.change(move.where(is_news), name=row.identifier, of_step=row.step, of_pool=row.pool or "", **wanted)
