"""Adds `<slices>` to the configuration."""

from collections.abc import Callable
from dataclasses import replace

from orchestrator.actions.scope import Scope
from orchestrator.compiler.chains import warn_if_untracked
from orchestrator.compiler.extensions import CompilerExtension
from orchestrator.compiler.loops import Dependencies
from orchestrator.compiler.revision import Compiled, Revision, Trigger
from orchestrator.compiler.settings import Orchestration
from orchestrator.compiler.timers import check_fields
from orchestrator.config.elements import optional_child
from orchestrator.config.nodes import XmlNode
from orchestrator.loads.checks import check_loads
from orchestrator.loads.slicing import Slices, compile_slicing
from orchestrator.model.problems import Problems
from orchestrator.model.runs import Step

SLICES = optional_child("slices", Slices)


class _Loads(CompilerExtension):
    trigger_slot = SLICES

    def resolve_names(self, node: XmlNode, meant: Callable[[str], str]) -> None:
        for slices in (each for each in node.named(SLICES.name) if "after" in each.attributes):
            slices.attributes["after"] = meant(slices.attributes["after"])

    def scope_for(self, settings: Orchestration, scope: Scope) -> Scope:
        return replace(scope, runs_at_once=written.parallel) if (written := SLICES.of(settings)) else scope

    def compile_trigger(self, compiled: Compiled, scope: Scope) -> Trigger | None:
        settings, problems = compiled.settings, scope.problems
        warn_if_untracked(compiled, "<slices>", settings.position(SLICES.name), problems)
        if (step := Step.FLOW if "flow" in settings.written else Step.ACTION) in compiled.steps:
            check_fields(compiled.fields_read_in(step), "a slice", (), "", problems)
        written = SLICES.of(settings)
        return compile_slicing(written, compiled.zone, bool(settings.scheduler), problems) if written else None

    def check(self, revision: Revision, dependencies: Dependencies, problems: Problems) -> None:
        check_loads(revision, dependencies, problems)


EXTENSION = _Loads()
