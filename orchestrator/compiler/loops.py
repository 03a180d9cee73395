"""The one check for loops: of what would start itself without end, and of what would wait for itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

_MOST_LOOPS = 100

Graph = dict[str, list[str]]
Reporter = Callable[[list[str], bool], str | None]
"""Is given a loop, and whether it is one of waiting. If the loop is its own, it reports it and returns a name in it."""


@dataclass
class Dependencies:
    """Each feature adds its own edges, so a loop that passes through several features is found too."""

    starts: Graph = field(default_factory=dict)
    waits: Graph = field(default_factory=dict)
    reporters: list[Reporter] = field(default_factory=list)
    """The last that was added is asked first."""

    def check(self) -> None:
        for graph in (self.starts, self.waits):
            for _ in range(_MOST_LOOPS):
                if not (loop := _a_loop(graph)):
                    break
                culprit = next(
                    name for report in reversed(self.reporters) if (name := report(loop, graph is self.waits))
                )
                # One problem is reported once, even if it makes loops of both kinds.
                graph.pop(culprit)
                self.waits.pop(culprit, None)


def _a_loop(graph: Graph) -> list[str]:
    """Returns names of which each leads to the next, and whose last is the first again."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []
