"""Records, in the commit that ends a run, that whatever waits for its tree has to look again."""

from collections.abc import Sequence

from sqlalchemy import bindparam, delete, insert

from orchestrator.model.fields import Fields
from orchestrator.runs.handlers import handlers_by_feature
from orchestrator.runs.tables import completion_events
from orchestrator.store.transaction import Topic, Transaction

_INSERT = insert(completion_events)
_TAKE = (
    delete(completion_events)
    .where(completion_events.c.feature == bindparam("name"))
    .returning(completion_events.c.root_id, completion_events.c.outputs)
)


def add_completion_events(tx: Transaction, events: Sequence[tuple[int, Fields | None]]) -> None:
    """Each is the root of a tree, with its outputs if those are new. The root's own history may not keep them."""
    if events:
        features = [name for name, each in handlers_by_feature().items() if each.waits_for_trees]
        rows = [{"feature": name, "root_id": root, "outputs": outputs} for name in features for root, outputs in events]
        tx.change_each(_INSERT, rows)
        tx.topics.add(Topic.PROGRESS)


def take_completion_events(tx: Transaction, feature: str) -> dict[int, Fields | None]:
    """Returns the newest outputs, by root."""
    found: dict[int, Fields | None] = {}
    for root_id, outputs in tx.rows(_TAKE, name=feature):
        found[root_id] = outputs or found.get(root_id)
    return found
