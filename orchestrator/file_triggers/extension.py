"""Adds `<on_file>` to the configuration."""

from orchestrator.actions.scope import Scope
from orchestrator.compiler.extensions import CompilerExtension
from orchestrator.compiler.revision import Compiled, Trigger
from orchestrator.compiler.timers import check_fields, check_required
from orchestrator.config.elements import optional_child
from orchestrator.file_triggers.configuration import OnFile, compile_arrivals

ON_FILE = optional_child("on_file", OnFile)


class _FileTriggers(CompilerExtension):
    trigger_slot = ON_FILE

    def compile_trigger(self, compiled: Compiled, scope: Scope) -> Trigger | None:
        written = ON_FILE.of(compiled.settings)
        arrivals = compile_arrivals(written, scope) if written else None
        if arrivals and compiled.steps:
            check_fields(compiled.fields_of_request, "<on_file>", ("File",), "", scope.problems)
            check_required(compiled, "<on_file>", ("File",), compiled.settings.position(ON_FILE.name), scope.problems)
        return arrivals


EXTENSION = _FileTriggers()
