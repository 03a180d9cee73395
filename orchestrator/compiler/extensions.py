"""What a feature adds to the compiler. Its `extension.py` overrides the parts that it needs."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from orchestrator.actions.protocol import ActionType
from orchestrator.actions.remote.endpoints import Endpoints
from orchestrator.actions.scope import Scope
from orchestrator.compiler.loops import Dependencies
from orchestrator.compiler.revision import Compiled, Revision, Trigger
from orchestrator.compiler.settings import Orchestration, Root
from orchestrator.compiler.timers import Schedules
from orchestrator.config.elements import Extension
from orchestrator.config.nodes import XmlNode
from orchestrator.features import modules_named
from orchestrator.model.problems import Problems


class CompilerExtension:
    action_type: ActionType[Any] | None = None
    trigger_slot: Extension[Any] | None = None
    """Its element in `<Orchestration>`."""
    root_slot: Extension[Any] | None = None
    """Its element in the root."""

    def scope_for(self, settings: Orchestration, scope: Scope) -> Scope:
        """Returns the scope in which the steps of an orchestration with its trigger are compiled."""
        return scope

    def compile_trigger(self, compiled: Compiled, scope: Scope) -> Trigger | None:
        """Is called for an orchestration that has its element. It returns None after reporting an error."""
        return None

    def resolve_names(self, node: XmlNode, meant: Callable[[str], str]) -> None:
        """Rewrites the names of other orchestrations in its elements, as `for_each` does those in `<then>`."""

    def link(self, orchestrations: Mapping[str, Compiled], shifts: Mapping[str, int], scope: Scope) -> list[Compiled]:
        """Returns the orchestrations that it has completed with what only the others can tell.

        `shifts` says how many lines each has moved since it was read.
        """
        return []

    def compile_root(
        self, root: Root, endpoints: Endpoints, schedules: Schedules, scope: Scope
    ) -> tuple[Any, list[Compiled]]:
        """Returns its entry in `Revision.plans`, and the orchestrations that it adds."""
        return None, []

    def check(self, revision: Revision, dependencies: Dependencies, problems: Problems) -> None:
        """Checks its elements against the whole revision, and adds what they start and wait for."""

    def check_ignored(self, revision: Revision, problems: Problems) -> None:
        """Warns of its settings that have no effect. It is called only if the revision has no errors."""


@cache
def all_extensions() -> Mapping[str, CompilerExtension]:
    return {feature: module.EXTENSION for feature, module in modules_named("extension").items()}


def triggers_written(settings: Orchestration) -> dict[str, CompilerExtension]:
    """Returns the extensions whose elements the orchestration has, by the element's name."""
    slots = ((each.trigger_slot, each) for each in all_extensions().values())
    return {slot.name: extension for slot, extension in slots if slot and slot.name in settings.written}
