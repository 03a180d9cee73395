"""Lets the features start what was waiting for other runs."""

from collections.abc import Collection

from orchestrator.compiler.revision import Revision
from orchestrator.runs.handlers import handlers_by_feature
from orchestrator.store.transaction import Topic, Transaction


def advance(tx: Transaction, revision: Revision, features: Collection[str] | None = None) -> None:
    """By default all features take part. What one starts or ends may be what another waits for, so they repeat."""
    chosen = [each for name, each in handlers_by_feature().items() if features is None or name in features]
    tx.topics.add(Topic.PROGRESS)
    while Topic.PROGRESS in tx.topics:
        tx.topics.remove(Topic.PROGRESS)
        for handlers in chosen:
            handlers.advance(tx, revision)
