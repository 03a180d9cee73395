"""What a node provides to the API, the console and the metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.compiler import Compilation
from orchestrator.messaging.publishing import Publication
from orchestrator.node.counters import Counters
from orchestrator.operations.starting import Start
from orchestrator.store.database import Store
from orchestrator.web.writer_calls import WriterCalls


@dataclass(frozen=True)
class Services:
    store: Store
    catalog: Catalog
    configuration: str
    """The path of the node's own configuration file."""
    compile: Callable[[str], Compilation]
    counters: Counters
    starts: WriterCalls[Start]
    bulk_starts: WriterCalls[Sequence[Start]]
    messages: WriterCalls[Publication]
    reload: Callable[[], object]
    """Reloads the configuration, as SIGHUP does. Any thread may call it."""
