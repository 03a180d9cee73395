"""Ad hoc mode, throttles, and enabling jobs and applications."""

from orchestrator.model.batches import LARGEST_THROTTLE, CycleKind
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.operations.audit import Actor, record
from orchestrator.operations.batches.board import one_path
from orchestrator.revision.batch_plans import BatchPlan
from orchestrator.rules.advancing import advance
from orchestrator.rules.batches.admission import Doorway
from orchestrator.rules.batches.switches import ADHOC_MODE, Switch, configured, set_switch
from orchestrator.rules.catalog import Catalog
from orchestrator.store.database import Store


def set_adhoc_mode(store: Store, catalog: Catalog, actor: Actor, batch: str, is_on: bool) -> None:
    with catalog.writing(store) as (tx, revision):
        plan = revision.find_batch(batch)
        if is_on and any(each.kind == CycleKind.NIGHTLY for each in Doorway(tx, batch).under_way):
            raise Refusal("the nightly cycle is under way; ad hoc mode can be set once it has ended")
        set_switch(tx, plan, ADHOC_MODE, is_on, str(actor))
        record(tx, actor, f"ad hoc mode {'on' if is_on else 'off'}", f"batch {batch}")
        advance(tx, revision)


def set_enabled(
    store: Store, catalog: Catalog, actor: Actor, batch: str, what: Switch, name: str, is_enabled: bool
) -> None:
    """Of a job or an application, from the next day."""
    with catalog.writing(store) as (tx, revision):
        plan = revision.find_batch(batch)
        subject = one_path(name, [job.path for job in plan.jobs()], batch) if what is Switch.JOB else _known(plan, name)
        set_switch(tx, plan, (what, subject), is_enabled, str(actor))
        record(tx, actor, "enable" if is_enabled else "disable", f"batch {batch}, {what} {name}")


def set_throttle(store: Store, catalog: Catalog, actor: Actor, batch: str, application: str, limit: int | None) -> int:
    """At once. 0 is no throttle, and None that of the configuration. Returns the one in force."""
    with catalog.writing(store) as (tx, revision):
        plan = revision.find_batch(batch)
        key = Switch.THROTTLE, _known(plan, application)
        limit = configured(plan)[key] if limit is None else min(limit, LARGEST_THROTTLE)
        set_switch(tx, plan, key, limit, str(actor))
        record(tx, actor, f"throttle to {limit or 'no limit'}", f"batch {batch}, application {application}")
        return limit


def _known(plan: BatchPlan, application: str) -> str:
    if application not in plan.applications:
        raise NotFound(f"{plan.name} has no application {quoted(application)}{hint(application, plan.applications)}")
    return application
