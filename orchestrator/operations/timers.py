"""Coming firings, and planning a timer afresh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from orchestrator.model.problems import Refusal
from orchestrator.operations.audit import Actor, record
from orchestrator.revision.revision import Revision, Timer
from orchestrator.rules.catalog import Catalog
from orchestrator.rules.plans import Stored, plan_under, replace_plans, stored_plans
from orchestrator.schedule.plans import deploy
from orchestrator.store.database import Store


@dataclass(frozen=True)
class Coming:
    identifier: str
    due_at: datetime
    """In the timer's zone."""


def coming_firings(
    revision: Revision, store: Store | None, identifiers: Sequence[str], after: datetime, count: int
) -> list[Coming]:
    """A timer that the store does not know is taken as deployed at that instant."""
    stored: Mapping[str, Stored] = {}
    now = after
    if store:
        with store.read() as tx:
            stored, now = stored_plans(tx), tx.now
    coming = []
    for name in dict.fromkeys(identifiers or revision.timers):
        schedule = _timer(revision, name).schedule
        plan = plan_under(schedule, stored.get(name), now if name in stored else after)
        if plan.last_due and after < plan.last_due:
            plan = plan.rewound_to(after)
        coming += [Coming(name, due.astimezone(schedule.zone)) for due in islice(plan.firings_after(after), count)]
    return sorted(coming, key=lambda each: each.due_at.timestamp())


def replan(store: Store, catalog: Catalog, actor: Actor, identifier: str) -> tuple[datetime, datetime]:
    """Returns the next firing as it was, and as it is."""
    with catalog.writing(store) as (tx, revision):
        schedule = _timer(revision, identifier).schedule
        stored = stored_plans(tx)
        old = stored[identifier].plan
        plan = replace(deploy(schedule, tx.now), last_due=old.last_due)
        replace_plans(tx, revision, {identifier: plan}, stored, f"{actor} planned the timer afresh")
        record(tx, actor, "replan", f"timer {identifier}")
        return old.next_due.astimezone(schedule.zone), plan.next_due.astimezone(schedule.zone)


def _timer(revision: Revision, identifier: str) -> Timer:
    timer = revision.find_enabled(identifier).timer
    if timer is None:
        raise Refusal(f'"{identifier}" has no <scheduler>')
    return timer
