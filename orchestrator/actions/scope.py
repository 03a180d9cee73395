"""What an action may consult while it is compiled."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from orchestrator.config.sources import Sources
from orchestrator.model.problems import Problems

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    sources: Sources
    problems: Problems
    identifier: str
    zone: ZoneInfo
    shared: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """Builds a thing, such as a loaded WSDL, once for all the orchestrations of a revision."""
        if key not in self.shared:
            self.shared[key] = build()
        built: T = self.shared[key]
        return built
