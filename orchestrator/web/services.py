"""What a node provides to the API, the console and the metrics."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.compiler import Compilation
from orchestrator.node.counters import Counters
from orchestrator.store.database import Store
from orchestrator.web.starts import Starts


@dataclass(frozen=True)
class Services:
    store: Store
    catalog: Catalog
    configuration: str
    """The path of the node's own configuration file."""
    compile: Callable[[str], Compilation]
    counters: Counters
    starts: Starts
    reload: Callable[[], object]
    """Reloads the configuration, as SIGHUP does. Any thread may call it."""
