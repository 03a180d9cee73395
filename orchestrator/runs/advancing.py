"""Lets the features start what was waiting for other runs."""

from collections.abc import Collection

from orchestrator.compiler.revision import Revision
from orchestrator.runs.handlers import handlers_by_feature
from orchestrator.store.transaction import Topic, Transaction

_TOPICS = frozenset({Topic.PROGRESS, Topic.WORKFLOWS})


def advance(tx: Transaction, revision: Revision, features: Collection[str] | None = None) -> None:
    """By default all features take part."""
    tx.topics.add(Topic.PROGRESS)
    advance_as_needed(tx, revision, features)


def has_progressed(tx: Transaction) -> bool:
    return not _TOPICS.isdisjoint(tx.topics)


def advance_as_needed(tx: Transaction, revision: Revision, features: Collection[str] | None = None) -> None:
    """What one feature starts or ends may be what another waits for, so they repeat."""
    chosen = [each for name, each in handlers_by_feature().items() if features is None or name in features]
    while topics := _TOPICS & tx.topics:
        tx.topics -= topics
        for handlers in (each for each in chosen if not topics.isdisjoint(each.advances_on)):
            handlers.advance(tx, revision)
