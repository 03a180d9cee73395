"""What a node lends to its HTTP faces."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.engine.tally import Tally
from orchestrator.revision.compiler import Compilation
from orchestrator.rules.catalog import Catalog
from orchestrator.store.database import Store


@dataclass(frozen=True)
class Services:
    store: Store
    catalog: Catalog
    configuration: str
    """The path of the node's own file."""
    compile: Callable[[str], Compilation]
    tally: Tally
    reload: Callable[[], object]
    """Does what HUP does. Any thread may call it."""
