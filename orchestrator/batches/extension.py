"""Adds `<Batch>` to the configuration."""

from typing import Any

from orchestrator.actions.remote.endpoints import Endpoints
from orchestrator.actions.scope import Scope
from orchestrator.batches.configuration.checks import check_batches
from orchestrator.batches.configuration.dependencies import add_batches
from orchestrator.batches.configuration.ignored_settings import check_ignored_in_batches
from orchestrator.batches.configuration.orchestrations import orchestrations_of
from orchestrator.batches.configuration.planner import plan_batches
from orchestrator.batches.configuration.settings import Batch
from orchestrator.compiler.extensions import CompilerExtension
from orchestrator.compiler.loops import Dependencies
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.compiler.settings import Root
from orchestrator.compiler.timers import Schedules
from orchestrator.config.elements import repeated_child
from orchestrator.model.problems import Problems

BATCHES = repeated_child("Batch", Batch)


class _Batches(CompilerExtension):
    root_slot = BATCHES

    def compile_root(
        self, root: Root, endpoints: Endpoints, schedules: Schedules, scope: Scope
    ) -> tuple[Any, list[Compiled]]:
        plans = plan_batches(BATCHES.of(root), scope.zone, scope.problems)
        return plans, [
            each for batch in plans.values() for each in orchestrations_of(batch, endpoints, schedules, scope)
        ]

    def check(self, revision: Revision, dependencies: Dependencies, problems: Problems) -> None:
        check_batches(revision, problems)
        add_batches(revision, dependencies, problems)

    def check_ignored(self, revision: Revision, problems: Problems) -> None:
        check_ignored_in_batches(revision, problems)


EXTENSION = _Batches()
