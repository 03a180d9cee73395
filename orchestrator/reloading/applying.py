"""Makes a revision the live one, whole and at once."""

import socket

from sqlalchemy import delete, insert, select

from orchestrator.compiler.catalog import Catalog, store_sources
from orchestrator.compiler.revision import Revision
from orchestrator.messaging.outbox import waiting_queues
from orchestrator.messaging.tables import retired_queues
from orchestrator.reloading.plan import ReloadPlan, changes_in, plan_reload
from orchestrator.runs.amending import rename_runs
from orchestrator.runs.concurrency_keys import follow_edited_keys
from orchestrator.runs.handlers import all_handlers
from orchestrator.runs.routing import reroute_queued
from orchestrator.store.records import live_record
from orchestrator.store.tables import revisions
from orchestrator.store.transaction import Topic, Transaction
from orchestrator.timers.deadlines import watch_timers
from orchestrator.timers.missed import count_missed
from orchestrator.timers.pausing import extend_pause, wake_parked_timers
from orchestrator.timers.plans import overdue_gap, replace_plans


def apply_revision(tx: Transaction, catalog: Catalog, revision: Revision, node: str) -> None:
    if revision.snapshot.digest == tx.revision_digest:
        catalog.remember(revision)
        return
    previous = live_record(tx)
    live = catalog.live_if_it_compiles(tx)
    reload_plan = plan_reload(tx, live, revision)
    summary, changes = str(reload_plan.difference), changes_in(tx, reload_plan)
    catalog.remember(revision)
    tx.revision_id, tx.revision_digest = (tx.revision_id or 0) + 1, revision.snapshot.digest
    tx.change(
        insert(revisions),
        id=tx.revision_id,
        digest=tx.revision_digest,
        fingerprint=revision.snapshot.fingerprint,
        host=socket.gethostname(),
        root=revision.snapshot.root,
        changed_at=revision.snapshot.changed_at(),
        loaded_at=tx.now,
        node=node,
        zone=revision.zone.key,
        summary=summary,
        changes=changes,
        watches_files=any(
            each.trigger.needs_autotrigger
            for each in revision.orchestrations.values()
            if each.trigger and each.settings.enabled
        ),
        endpoints={name: server.group.concurrency for name, server in revision.endpoints.items()},
        rates={
            name: f"{rate[0]} in {rate[1].total_seconds():g} s"
            for name, each in revision.endpoints.items()
            if (rate := each.group.rate)
        },
        limits={name: each.limit for name, each in revision.orchestrations.items()},
        labels={name: each.settings.label for name, each in revision.orchestrations.items() if each.settings.label},
        queues=sorted(revision.consumed_queues),
        request_queue=revision.request_queue,
    )
    store_sources(tx, tx.revision_id, revision.snapshot)
    tx.note("config.loaded", revision=tx.revision_id, summary=summary)
    _retire_queues(tx, set(previous.queues if previous else ()), revision)
    for pause in {pause for _, pause, _ in reload_plan.held}:
        extend_pause(tx, pause, (subject for _, name, subject in reload_plan.held if name == pause))
    for former, name in reload_plan.renames.items():
        rename_runs(tx, former, name)
        for handlers in all_handlers():
            handlers.renamed(tx, former, name)
    replace_plans(
        tx, revision, reload_plan.plans, reload_plan.stored, "the timer was edited, disabled or removed first"
    )
    _show_absences(tx, reload_plan)
    watch_timers(tx, revision)
    follow_edited_keys(tx, live, revision)
    for handlers in all_handlers():
        handlers.revision_went_live(tx, live, revision)
    wake_parked_timers(tx)
    reroute_queued(tx, revision)
    tx.topics.update(Topic)


def _show_absences(tx: Transaction, reload_plan: ReloadPlan) -> None:
    """A timer that comes back catches nothing up, but its absence may have been an accident."""
    gaps = [
        gap
        for name in reload_plan.difference.added
        if (old := reload_plan.stored.get(name)) and not old.is_active and reload_plan.plans.get(name)
        for gap in overdue_gap(tx, name, old.plan, "the orchestration was not in the configuration")
    ]
    count_missed(tx, reload_plan.revision, gaps)


def _retire_queues(tx: Transaction, consumed_before: set[str], revision: Revision) -> None:
    """A queue that the revision no longer names is still read, since its publishers may not know the new name."""
    retired = (consumed_before | retired_queue_names(tx)) - revision.consumed_queues - revision.external_queues
    tx.change(delete(retired_queues))
    tx.change_each(insert(retired_queues), [{"name": name} for name in retired])


def retired_queue_names(tx: Transaction) -> set[str]:
    return {row.name for row in tx.rows(select(retired_queues))}


def forget_queue(tx: Transaction, name: str) -> None:
    """Stops reading a retired queue that someone has deleted in the broker."""
    if name not in waiting_queues(tx) and tx.count_changed(delete(retired_queues).where(retired_queues.c.name == name)):
        tx.note("queue.forgotten", queue=name)
