"""Adds `<workflow>` to the configuration."""

from collections.abc import Callable, Mapping

from orchestrator.actions.scope import Scope
from orchestrator.compiler.extensions import CompilerExtension
from orchestrator.compiler.loops import Dependencies
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.config.nodes import XmlNode
from orchestrator.model.problems import Problems
from orchestrator.workflows.configuration.action import WORKFLOW, workflow_of
from orchestrator.workflows.configuration.linking import link_workflows


class _Workflows(CompilerExtension):
    action_type = WORKFLOW

    def resolve_names(self, node: XmlNode, meant: Callable[[str], str]) -> None:
        for step in (each for workflow in node.named(WORKFLOW.name) for each in workflow.named("step")):
            for name in step.attributes.keys() & {"starts", "undo"}:
                # A step starts one orchestration. A name that means several stays, and is reported as unknown.
                if len(found := meant(step.attributes[name]).split()) == 1:
                    step.attributes[name] = found[0]

    def link(self, orchestrations: Mapping[str, Compiled], shifts: Mapping[str, int], scope: Scope) -> list[Compiled]:
        return link_workflows(orchestrations, shifts, scope)

    def check(self, revision: Revision, dependencies: Dependencies, problems: Problems) -> None:
        actions = {name: action for name, each in revision.orchestrations.items() if (action := workflow_of(each))}

        def report(loop: list[str], _is_waiting: bool) -> str | None:
            for start, name in enumerate(loop[:-1]):
                steps = (
                    zip(actions[name].definition.steps, actions[name].written, strict=True) if name in actions else ()
                )
                for step, written in steps:
                    if loop[start + 1] in (step.starts, step.undo):
                        chain = " > ".join([*loop[start:-1], *loop[: start + 1]])
                        problems.error(written.at, f'the step "{step.name}" makes an endless loop: {chain}; break it')
                        return name
            return None

        for name, action in actions.items():
            for graph in (dependencies.starts, dependencies.waits):
                graph[name] = [*graph.get(name, ()), *sorted(action.definition.started)]
        dependencies.reporters.append(report)


EXTENSION = _Workflows()
