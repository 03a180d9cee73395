"""Makes a revision the live one, whole and at once."""

from sqlalchemy import delete, insert, select

from orchestrator.revision.difference import compare
from orchestrator.revision.revision import Revision
from orchestrator.rules.catalog import Catalog, store_sources
from orchestrator.rules.plans import plan_timers
from orchestrator.rules.routing import reroute_queued
from orchestrator.store.tables import retired_queues, revisions
from orchestrator.store.transaction import Row, Topic, Transaction


def live_record(tx: Transaction) -> "Row | None":
    return tx.first(select(revisions).where(revisions.c.id == tx.revision_id))


def apply_revision(tx: Transaction, catalog: Catalog, revision: Revision, node: str) -> None:
    if revision.snapshot.digest == tx.revision_digest:
        catalog.remember(revision)
        return
    previous = live_record(tx)
    summary = str(compare(catalog.live_if_it_compiles(tx), revision))
    catalog.remember(revision)
    tx.revision_id, tx.revision_digest = (tx.revision_id or 0) + 1, revision.snapshot.digest
    tx.change(
        insert(revisions),
        id=tx.revision_id,
        digest=tx.revision_digest,
        root=revision.snapshot.root,
        loaded_at=tx.now,
        node=node,
        zone=revision.zone.key,
        summary=summary,
        endpoints={name: endpoint.concurrency for name, endpoint in revision.endpoints.items()},
        queues=sorted(revision.consumed_queues),
        request_queue=revision.request_queue,
    )
    store_sources(tx, tx.revision_id, revision.snapshot)
    tx.note("config.loaded", revision=tx.revision_id, summary=summary)
    _retire_queues(tx, set(previous.queues if previous else ()), revision)
    plan_timers(tx, revision)
    reroute_queued(tx, revision)
    tx.topics.update(Topic)


def _retire_queues(tx: Transaction, consumed_before: set[str], revision: Revision) -> None:
    """A queue that the revision no longer names is still read until it is empty."""
    retired = (consumed_before | retired_queue_names(tx)) - revision.consumed_queues - revision.external_queues
    tx.change(delete(retired_queues))
    tx.change_each(insert(retired_queues), [{"name": name} for name in retired])


def retired_queue_names(tx: Transaction) -> set[str]:
    return {row.name for row in tx.rows(select(retired_queues))}


def forget_queue(tx: Transaction, name: str) -> None:
    if tx.change(delete(retired_queues).where(retired_queues.c.name == name)):
        tx.note("queue.drained", queue=name)
