"""Notes, in the commit that ends a run, that whatever waits for its tree has to look again."""

from collections.abc import Sequence

from sqlalchemy import delete, insert

from orchestrator.model.fields import Fields
from orchestrator.store.tables import stirred
from orchestrator.store.transaction import Topic, Transaction

_INSERT = insert(stirred)
_TAKE = delete(stirred).returning(stirred)


def stir(tx: Transaction, trees: Sequence[tuple[int, Fields | None]]) -> None:
    """Each comes with its first run's outputs, which that run's own history may not keep."""
    if trees:
        tx.change_each(_INSERT, [{"tree": tree, "outputs": outputs} for tree, outputs in trees])
        tx.topics.add(Topic.PROGRESS)


def take_stirred(tx: Transaction) -> dict[int, Fields | None]:
    found: dict[int, Fields | None] = {}
    for tree, outputs in tx.rows(_TAKE):
        found[tree] = outputs or found.get(tree)
    return found
