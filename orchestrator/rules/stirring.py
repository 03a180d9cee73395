"""Notes, in the commit that ends a run, that whatever waits for its family has to look again."""

from collections.abc import Sequence

from sqlalchemy import delete, insert

from orchestrator.model.fields import Fields
from orchestrator.store.tables import stirred
from orchestrator.store.transaction import Topic, Transaction

_INSERT = insert(stirred)
_TAKE = delete(stirred).returning(stirred)


def stir(tx: Transaction, families: Sequence[tuple[int, Fields | None]]) -> None:
    """Each comes with its first run's outputs, which that run's own history may not keep."""
    if families:
        tx.change_each(_INSERT, [{"family": family, "outputs": outputs} for family, outputs in families])
        tx.topics.add(Topic.FAMILIES)


def take_stirred(tx: Transaction) -> dict[int, Fields | None]:
    found: dict[int, Fields | None] = {}
    for family, outputs in tx.rows(_TAKE):
        found[family] = outputs or found.get(family)
    return found
