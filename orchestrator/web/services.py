"""What a node lends to its HTTP faces."""

from dataclasses import dataclass

from orchestrator.rules.catalog import Catalog
from orchestrator.store.database import Store


@dataclass(frozen=True)
class Services:
    store: Store
    catalog: Catalog
    configuration: str
    """The path of the node's own file."""
