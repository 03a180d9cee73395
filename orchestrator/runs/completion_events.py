"""Records, in the commit that ends a run, that whatever waits for its tree has to look again."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import bindparam, insert, select

from orchestrator.model.fields import Fields
from orchestrator.runs.handlers import handlers_by_feature
from orchestrator.runs.tables import completion_events
from orchestrator.store.transaction import Row, Topic, Transaction

WORKFLOWS = "workflows"

_INSERT = insert(completion_events)
_OF_FEATURE = select(completion_events.c.root_id, completion_events.c.outputs, completion_events.c.news).where(
    completion_events.c.feature == bindparam("name")
)


class News(StrEnum):
    """What an event can say besides "look at this tree"."""

    SUCCEEDED = "succeeded"
    """The root has succeeded and has started nothing, so its tree needs no look."""
    BEGUN = "begun"
    """The run is a workflow's, and an attempt of it has begun."""
    CANCELLED = "cancelled"
    """The run is a workflow's, and someone has asked to cancel it."""


class CompletionEvent(NamedTuple):
    root_id: int
    is_for_a_workflow: bool
    outputs: Fields | None = None
    """They are given, even if empty, when the root's own work has succeeded. Its history may not keep them."""
    news: News | None = None


def add_completion_events(tx: Transaction, events: Sequence[CompletionEvent]) -> None:
    if not events:
        return
    others = [name for name, each in handlers_by_feature().items() if each.waits_for_trees]
    rows = [
        {"feature": name, "root_id": event.root_id, "outputs": event.outputs, "news": event.news}
        for event in events
        for name in ([WORKFLOWS] if event.is_for_a_workflow else others)
    ]
    tx.change_each(_INSERT, rows)
    tx.topics |= {Topic.WORKFLOWS if event.is_for_a_workflow else Topic.PROGRESS for event in events}


def tell_workflows(tx: Transaction, run_ids: Sequence[int], news: News | None) -> None:
    add_completion_events(tx, [CompletionEvent(run_id, True, None, news) for run_id in run_ids])


def take_completion_events(tx: Transaction, feature: str) -> Sequence[Row]:
    return tx.take(_OF_FEATURE, name=feature)


def outputs_by_root(events: Sequence[Row]) -> dict[int, Fields | None]:
    """Returns the newest outputs of each tree that the events name."""
    found: dict[int, Fields | None] = {}
    for root_id, outputs, _ in events:
        found[root_id] = found.get(root_id) if outputs is None else outputs or found.get(root_id) or {}
    return found
